/* Finds a routine by name. */
#include "routines.h"

#include <string.h>

static const struct {
    const char *name;
    MoLoop loop;
} routines[] = {
    {"gather", mo_gather},
    {"scatter", mo_scatter},
    {"scan", mo_scan},
    {"scan_columns", mo_scan_columns},
    {"arg_extreme", mo_arg_extreme},
    {"sort", mo_sort},
    {"argsort", mo_argsort},
};

MoLoop mo_find_routine(MoIsa isa, const char *name) {
    (void)isa;
    for (size_t i = 0; i < sizeof routines / sizeof *routines; i++) {
        if (strcmp(routines[i].name, name) == 0) return routines[i].loop;
    }
    return NULL;
}
