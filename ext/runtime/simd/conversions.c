/* The common casts. Compilers vectorise a change of width well, so these loop over the scalar
 * definitions that casts.c uses too. */
#include "scalars.h"
#include "tables.h"
#include "vector.h"

#define EACH_PAIR(X)                                  \
    X(b1, u1) X(b1, i4) X(b1, i8) X(b1, f4) X(b1, f8) \
    X(u1, b1) X(u1, i4) X(u1, i8) X(u1, f4) X(u1, f8) \
    X(i4, b1) X(i4, u1) X(i4, i8) X(i4, f4) X(i4, f8) \
    X(i8, b1) X(i8, u1) X(i8, i4) X(i8, f4) X(i8, f8) \
    X(f4, b1) X(f4, u1) X(f4, i4) X(f4, i8) X(f4, f8) \
    X(f8, b1) X(f8, u1) X(f8, i4) X(f8, i8) X(f8, f4)

#define DEFINE_CAST(from, to)                                                                      \
    MO_DEFINE_LOOP(cast_##from##_##to) {                                                           \
        const mo_##from *in = (const mo_##from *)args[0];                                          \
        mo_##to *out = (mo_##to *)args[1];                                                         \
        const intptr_t count = dims[0];                                                            \
        if (steps[0]) {                                                                            \
            MO_INDEPENDENT for (intptr_t i = 0; i < count; i++) out[i] = MO_CAST(from, to, in[i]); \
        } else if (count > 0) {                                                                    \
            const mo_##to value = MO_CAST(from, to, *in);                                          \
            for (intptr_t i = 0; i < count; i++) out[i] = value;                                   \
        }                                                                                          \
    }

EACH_PAIR(DEFINE_CAST)

#define CAST_ENTRY(from, to) {"cast." #from "." #to, cast_##from##_##to},

const MoLoopEntry MO_FOR_ISA(mo_conversions)[] = {EACH_PAIR(CAST_ENTRY){NULL, NULL}};
