/* Finds a routine by name. */
#include "routines.h"

#include <string.h>

static const struct {
    const char *name;
    MoLoop loop;
} routines[] = {
    {"gather", mo_gather},
    {"scatter", mo_scatter},
};

MoLoop mo_find_routine(MoIsa isa, const char *name) {
    (void)isa;
    for (size_t i = 0; i < sizeof routines / sizeof *routines; i++) {
        if (strcmp(routines[i].name, name) == 0) return routines[i].loop;
    }
    return NULL;
}
