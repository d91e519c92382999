/* Scalar loops that only pick bytes: the parts of a complex number, and `where` on the largest items. */
#include <string.h>

#include "tables.h"

static inline void pick_part(char **args, intptr_t count, intptr_t step, intptr_t size, intptr_t part) {
    const char *in = args[0] + part * size;
    char *out = args[1];
    for (intptr_t i = 0; i < count; i++) memmove(out + i * size, in + i * step, size);
}

MO_DEFINE_LOOP(real_c8) { pick_part(args, dims[0], steps[0], 4, 0); }
MO_DEFINE_LOOP(imag_c8) { pick_part(args, dims[0], steps[0], 4, 1); }
MO_DEFINE_LOOP(real_c16) { pick_part(args, dims[0], steps[0], 8, 0); }
MO_DEFINE_LOOP(imag_c16) { pick_part(args, dims[0], steps[0], 8, 1); }

MO_DEFINE_LOOP(where_c16) {
    const char *condition = args[0], *choices[2] = {args[2], args[1]};
    const intptr_t count = dims[0], condition_step = steps[0], choice_steps[2] = {steps[2], steps[1]};
    char *out = args[3];
    for (intptr_t i = 0; i < count; i++) {
        bool chosen = condition[i * condition_step];
        memmove(out + i * 16, choices[chosen] + i * choice_steps[chosen], 16);
    }
}

const MoLoopEntry mo_portable_selections[] = {
    {"real.c8", real_c8},   {"imag.c8", imag_c8},     {"real.c16", real_c16},
    {"imag.c16", imag_c16}, {"where.c16", where_c16}, {NULL, NULL},
};
