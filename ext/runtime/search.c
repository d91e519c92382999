/* Finds where values would go in a sorted vector, with NaN last.
 *
 *     search_sorted  (n),()->()    parameters: their MoSortKind; whether a value goes after its equals
 */
#include <math.h>
#include <string.h>

#include "sorting.h"

/* So many values bisect in step, without a branch, so that their loads overlap. */
#define GROUP 8

#define MAX_BUCKETS 4096

/* Cuts the table's range into equal buckets, so that a value need only be looked for among a few entries. */
typedef struct {
    double first, scale, last_bucket;
    intptr_t span;                    /* The most entries in one bucket. */
    uint16_t starts[MAX_BUCKETS + 1]; /* From where `span` entries cover each bucket. */
} Guide;

/* It never falls as the value rises, so entries in other buckets are strictly less or greater. */
static inline int bucket_of(const Guide *guide, double value) {
    double place = (value - guide->first) * guide->scale;
    place = place < guide->last_bucket ? place : guide->last_bucket;
    return (int)(place > 0 ? place : 0);
}

static double entry_at(const char *place, MoSortKind kind) {
    switch (kind) {
        case MO_SORTS_F4: return *(const float *)place;
        case MO_SORTS_F8: return *(const double *)place;
        case MO_SORTS_I4: return *(const int32_t *)place;
        default: return (double)*(const int64_t *)place;
    }
}

/* Returns whether it is worth using for `count` values. */
static bool make_guide(Guide *guide, const char *table, intptr_t n, intptr_t step, MoSortKind kind, intptr_t count) {
    const int buckets = count / 2 < MAX_BUCKETS ? (int)count / 2 : MAX_BUCKETS;
    guide->first = entry_at(table, kind);
    guide->scale = buckets / (entry_at(table + (n - 1) * step, kind) - guide->first);
    guide->last_bucket = buckets - 1;
    if (!(guide->scale > 0 && guide->scale < INFINITY)) return false;
    memset(guide->starts, 0, (size_t)(buckets + 1) * sizeof *guide->starts);
    guide->span = 0;
    for (intptr_t i = 0; i < n; i++) {
        const intptr_t filled = ++guide->starts[1 + bucket_of(guide, entry_at(table + i * step, kind))];
        if (filled > guide->span) guide->span = filled;
    }
    for (intptr_t bucket = 0, before = 0; bucket < buckets; bucket++) {
        before += guide->starts[bucket];
        guide->starts[bucket] = (uint16_t)(before < n - guide->span ? before : n - guide->span);
    }
    return 4 * guide->span <= n;
}

#define DEFINE_SEARCH(name, T, kind, HAS_PASSED, is_right)                                                 \
    static void name(char **args, const intptr_t *dims, const intptr_t *steps, const Guide *guide,         \
                     MoWatch *watch) {                                                                     \
        const intptr_t count = dims[0], n = dims[1], step = steps[3], group = steps[0] ? 1 : GROUP;        \
        for (intptr_t first = 0; first < count && !mo_must_stop(watch, 8 * group); first += group) {       \
            const char *table = args[0] + first * steps[0];                                                \
            const intptr_t taken = count - first < group ? count - first : group;                          \
            T values[GROUP];                                                                               \
            intptr_t low[GROUP];                                                                           \
            for (int k = 0; k < GROUP; k++) {                                                              \
                values[k] = *(T *)(args[1] + (first + (k < taken ? k : 0)) * steps[1]);                    \
                low[k] = guide ? guide->starts[bucket_of(guide, (double)values[k])] : 0;                   \
            }                                                                                              \
            /* Each answer is from `low` to `low + span`. */                                               \
            for (intptr_t span = guide ? guide->span : n, half; span; span -= half) {                      \
                half = span / 2 + (span == 1);                                                             \
                _Pragma("GCC unroll 8") for (int k = 0; k < GROUP; k++) {                                  \
                    const T entry = *(const T *)(table + (low[k] + half - 1) * step), value = values[k];   \
                    low[k] += half & -(intptr_t)(HAS_PASSED);                                              \
                }                                                                                          \
            }                                                                                              \
            for (int k = 0; k < taken; k++) {                                                              \
                intptr_t found = low[k];                                                                   \
                /* No comparison holds for NaN, which goes before the table's own or after them all. */    \
                if (values[k] != values[k]) found = place_of_nan(table, n, step, kind, is_right);          \
                *(int64_t *)(args[2] + (first + k) * steps[2]) = found;                                    \
            }                                                                                              \
        }                                                                                                  \
    }

static intptr_t place_of_nan(const char *table, intptr_t n, intptr_t step, MoSortKind kind, bool is_right) {
    intptr_t low = is_right ? n : 0;
    while (low < n) {
        const intptr_t middle = low + (n - low) / 2;
        const double entry = entry_at(table + middle * step, kind);
        if (entry == entry) {
            low = middle + 1;
        } else {
            n = middle;
        }
    }
    return low;
}

#define EACH_KIND(X) X(F4, float) X(F8, double) X(I4, int32_t) X(I8, int64_t)
#define DEFINE_SIDES(kind, T)                                            \
    DEFINE_SEARCH(left_##kind, T, MO_SORTS_##kind, entry < value, false) \
    DEFINE_SEARCH(right_##kind, T, MO_SORTS_##kind, entry <= value, true)
#define SIDES(kind, T) [MO_SORTS_##kind] = {left_##kind, right_##kind},

EACH_KIND(DEFINE_SIDES)

static void (*const searches[][2])(char **, const intptr_t *, const intptr_t *, const Guide *, MoWatch *) = {
    EACH_KIND(SIDES)};

/* Integers from a narrow range, such as labels, have each answer listed. Returns false if these are not. */
static bool look_up(char **args, const intptr_t *dims, const intptr_t *steps, bool is_right, MoWatch *watch) {
    const intptr_t count = dims[0], n = dims[1], step = steps[3], value_step = steps[1], out_step = steps[2];
    const char *table = args[0], *values = args[1];
    const int64_t first = *(const int64_t *)table, last = *(const int64_t *)(table + (n - 1) * step);
    const uint64_t range = (uint64_t)last - (uint64_t)first;
    if (last < first || range > (uint64_t)count || range > 4 * MAX_BUCKETS) return false;
    uint16_t answers[4 * MAX_BUCKETS + 1];
    for (intptr_t k = 0, passed = 0; k <= (intptr_t)range; answers[k++] = (uint16_t)passed) {
        for (; passed < n; passed++) {
            const int64_t entry = *(const int64_t *)(table + passed * step);
            if (is_right ? entry > first + k : entry >= first + k) break;
        }
    }
    char *out = args[2];
    for (intptr_t i = 0; i < count && !mo_must_stop(watch, mo_piece_of(count - i));) {
        for (const intptr_t stop = i + mo_piece_of(count - i); i < stop; i++) {
            const int64_t value = *(const int64_t *)(values + i * value_step);
            const uint64_t place = (uint64_t)value - (uint64_t)first;
            *(int64_t *)(out + i * out_step) = place <= range ? answers[place] : value < first ? 0 : n;
        }
    }
    return true;
}

MO_ROUTINE(mo_search_sorted) {
    const MoRoutineCall *call = data;
    const MoSortKind kind = (MoSortKind)call->parameters[0];
    const bool is_right = call->parameters[1];
    const intptr_t count = dims[0], n = dims[1];
    const bool repays_a_list = !steps[0] && n >= 16 && n <= UINT16_MAX && count >= 2 * n;
    if (repays_a_list && kind == MO_SORTS_I8 && look_up(args, dims, steps, is_right, call->watch)) return;
    Guide guide;
    const bool is_guided = repays_a_list && make_guide(&guide, args[0], n, steps[3], kind, count);
    searches[kind][is_right](args, dims, steps, is_guided ? &guide : NULL, call->watch);
}
