/* Loops that give or take bools. Any byte but 0 is true on the way in, and true is 1 on the way out. */
#include <math.h>

#include "map.h"

#define COMPARISONS(X, dtype, V)                                    \
    X(equal, dtype, V, a == b, .arity = 2, .gives_bool = true)      \
    X(not_equal, dtype, V, a != b, .arity = 2, .gives_bool = true)  \
    X(less, dtype, V, a < b, .arity = 2, .gives_bool = true)        \
    X(less_equal, dtype, V, a <= b, .arity = 2, .gives_bool = true) \
    X(greater, dtype, V, a > b, .arity = 2, .gives_bool = true)     \
    X(greater_equal, dtype, V, a >= b, .arity = 2, .gives_bool = true)

/* Only -0.0 is unused. */
#define USE(X, dtype, V, Bits) X(is_used, dtype, V, (Bits)a != (Bits)V##_splat(-0.0), .arity = 1, .gives_bool = true)

#define CLASSES(X, dtype, V)                                                   \
    X(isnan, dtype, V, a != a, .arity = 1, .gives_bool = true)                 \
    X(isinf, dtype, V, V##_abs(a) == INFINITY, .arity = 1, .gives_bool = true) \
    X(isfinite, dtype, V, V##_abs(a) < INFINITY, .arity = 1, .gives_bool = true)

#define LOGIC(X)                                                    \
    X(logical_and, b1, vu8, ~((a == 0) | (b == 0)) & 1, .arity = 2) \
    X(logical_or, b1, vu8, ((a | b) != 0) & 1, .arity = 2)          \
    X(logical_xor, b1, vu8, ((a == 0) ^ (b == 0)) & 1, .arity = 2)  \
    X(logical_not, b1, vu8, (a == 0) & 1, .arity = 1)

#define EACH_LOOP(X)                                                                                    \
    COMPARISONS(X, f4, vf32) COMPARISONS(X, f8, vf64) COMPARISONS(X, i4, vi32) COMPARISONS(X, i8, vi64) \
    CLASSES(X, f4, vf32) CLASSES(X, f8, vf64) USE(X, f4, vf32, vi32) USE(X, f8, vf64, vi64) LOGIC(X)

EACH_LOOP(MO_MAP_DEFINITION)

MO_DEFINE_MAP(where_1, vu8, MO_SELECT(a == 0, c, b), .arity = 3, .takes_bool = true)
MO_DEFINE_MAP(where_2, vu16, MO_SELECT(a == 0, c, b), .arity = 3, .takes_bool = true)
MO_DEFINE_MAP(where_4, vu32, MO_SELECT(a == 0, c, b), .arity = 3, .takes_bool = true)
MO_DEFINE_MAP(where_8, vu64, MO_SELECT(a == 0, c, b), .arity = 3, .takes_bool = true)

const MoLoopEntry MO_FOR_ISA(mo_predicates)[] = {
    EACH_LOOP(MO_MAP_ENTRY)
    {"where.b1", where_1}, {"where.i1", where_1}, {"where.u1", where_1},
    {"where.i2", where_2}, {"where.u2", where_2}, {"where.f2", where_2},
    {"where.i4", where_4}, {"where.u4", where_4}, {"where.f4", where_4},
    {"where.i8", where_8}, {"where.u8", where_8}, {"where.f8", where_8}, {"where.c8", where_8},
    {NULL, NULL},
};
