/* Scalar casts between all pairs of dtypes. simd/conversions.c has vector loops for the common ones. */
#include "scalars.h"
#include "tables.h"

#define EACH_TARGET(X, from)                                                            \
    X(from, b1) X(from, i1) X(from, i2) X(from, i4) X(from, i8) X(from, u1) X(from, u2) \
    X(from, u4) X(from, u8) X(from, f2) X(from, f4) X(from, f8) X(from, c8) X(from, c16)

#define EACH_PAIR(X)                                                                               \
    EACH_TARGET(X, b1) EACH_TARGET(X, i1) EACH_TARGET(X, i2) EACH_TARGET(X, i4) EACH_TARGET(X, i8) \
    EACH_TARGET(X, u1) EACH_TARGET(X, u2) EACH_TARGET(X, u4) EACH_TARGET(X, u8) EACH_TARGET(X, f2) \
    EACH_TARGET(X, f4) EACH_TARGET(X, f8) EACH_TARGET(X, c8) EACH_TARGET(X, c16)

#define DEFINE_CAST(from, to)                                                    \
    MO_DEFINE_LOOP(cast_##from##_##to) {                                         \
        const char *in = args[0];                                                \
        char *out = args[1];                                                     \
        const intptr_t in_step = steps[0], out_step = steps[1];                  \
        for (intptr_t n = dims[0]; n > 0; n--, in += in_step, out += out_step) { \
            mo_##from x = *(const mo_##from *)in;                                \
            *(mo_##to *)out = MO_CAST(from, to, x);                              \
        }                                                                        \
    }

EACH_PAIR(DEFINE_CAST)

#define CAST_ENTRY(from, to) {"cast." #from "." #to, cast_##from##_##to},

const MoLoopEntry mo_portable_casts[] = {EACH_PAIR(CAST_ENTRY){NULL, NULL}};
