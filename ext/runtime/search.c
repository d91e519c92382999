/* Finds where values would go in a sorted vector, with NaN last.
 *
 *     search_sorted  (n),()->()    parameters: whether they are float64 or int64; whether a value goes after its equals
 */
#include "routines.h"

/* So many values bisect in step, without a branch, so that their loads overlap. */
#define GROUP 8

#define DEFINE_SEARCH(name, T, HAS_PASSED, is_right)                                                       \
    static void name(char **args, const intptr_t *dims, const intptr_t *steps, MoWatch *watch) {           \
        const intptr_t count = dims[0], n = dims[1], step = steps[3], group = steps[0] ? 1 : GROUP;        \
        for (intptr_t first = 0; first < count && !mo_must_stop(watch, 8 * group); first += group) {       \
            const char *table = args[0] + first * steps[0];                                                \
            const intptr_t taken = count - first < group ? count - first : group;                          \
            T values[GROUP];                                                                               \
            intptr_t low[GROUP] = {0};                                                                     \
            for (int k = 0; k < GROUP; k++) values[k] = *(T *)(args[1] + (first + (k < taken ? k : 0)) * steps[1]); \
            /* Each answer is from `low` to `low + span`. */                                               \
            for (intptr_t span = n, half; span; span -= half) {                                            \
                half = span / 2 + (span == 1);                                                             \
                _Pragma("GCC unroll 8") for (int k = 0; k < GROUP; k++) {                                  \
                    const T entry = *(const T *)(table + (low[k] + half - 1) * step), value = values[k];   \
                    low[k] += half & -(intptr_t)(HAS_PASSED);                                              \
                }                                                                                          \
            }                                                                                              \
            for (int k = 0; k < taken; k++) {                                                              \
                intptr_t found = low[k];                                                                   \
                /* No comparison holds for NaN, which goes before the table's own or after them all. */    \
                if (values[k] != values[k]) found = place_of_nan(table, n, step, is_right);                \
                *(int64_t *)(args[2] + (first + k) * steps[2]) = found;                                    \
            }                                                                                              \
        }                                                                                                  \
    }

static intptr_t place_of_nan(const char *table, intptr_t n, intptr_t step, bool is_right) {
    intptr_t low = is_right ? n : 0;
    while (low < n) {
        const intptr_t middle = low + (n - low) / 2;
        const double entry = *(const double *)(table + middle * step);
        if (entry == entry) {
            low = middle + 1;
        } else {
            n = middle;
        }
    }
    return low;
}

DEFINE_SEARCH(left_of_floats, double, entry < value, false)
DEFINE_SEARCH(right_of_floats, double, entry <= value, true)
DEFINE_SEARCH(left_of_integers, int64_t, entry < value, false)
DEFINE_SEARCH(right_of_integers, int64_t, entry <= value, true)

MO_ROUTINE(mo_search_sorted) {
    const MoRoutineCall *call = data;
    const bool is_right = call->parameters[1];
    (call->parameters[0] ? (is_right ? right_of_floats : left_of_floats)
                         : (is_right ? right_of_integers : left_of_integers))(args, dims, steps, call->watch);
}
