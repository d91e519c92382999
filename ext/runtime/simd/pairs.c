/* Two float operations in one pass, such as (a - b) * c. Each still rounds, so the bits are those of two loops.
 *
 * A simple loop is bound by its stores, so this halves the cost of a chain of them.
 */
#include "map.h"

#define WITH_FIRST(X, dtype, V, name, first)                                 \
    X(name##_add, dtype, V, (first) + c, .arity = 3)                         \
    X(name##_subtract, dtype, V, (first) - c, .arity = 3)                    \
    X(name##_subtract_from, dtype, V, c - (first), .arity = 3)               \
    X(name##_multiply, dtype, V, (first) * c, .arity = 3)                    \
    X(name##_divide, dtype, V, (first) / c, .arity = 3, .costly = true)      \
    X(name##_square, dtype, V, (first) * (first), .arity = 2)

#define PAIRS(X, dtype, V)                   \
    WITH_FIRST(X, dtype, V, add, a + b)      \
    WITH_FIRST(X, dtype, V, subtract, a - b) \
    WITH_FIRST(X, dtype, V, multiply, a * b)

#define EACH_LOOP(X) PAIRS(X, f4, vf32) PAIRS(X, f8, vf64)

EACH_LOOP(MO_MAP_DEFINITION)

const MoLoopEntry MO_FOR_ISA(mo_pairs)[] = {EACH_LOOP(MO_MAP_ENTRY){NULL, NULL}};
