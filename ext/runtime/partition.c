/* Selection, after Floyd and Rivest. NumPy's own cannot be called without the GIL.
 *
 * A sorted sample gives two values that almost surely lie either side of the places wanted. One pass sends the
 * elements outside them to the two ends, and the few between are sorted. If it has missed, so is the whole row.
 */
#include <math.h>
#include <string.h>

#include "buffers.h"
#include "sorting.h"

#define SHORTEST_ROW 256
#define MAX_SAMPLE 2048
/* In standard deviations of a rank in the sample. */
#define MARGIN 3

typedef struct {
    /* The result is filled up to `front`, and from past `back`. */
    intptr_t front, back, middle_count;
    char *middle;
    intptr_t *middle_positions;
} Parts;

/* Each element is stored at both ends and stays at one at most, so there is no branch to guess. NaN is above. */
#define DEFINE_SPLIT(dtype, T, LOWEST, HIGHEST)                                                                   \
    static void split_##dtype(Parts *parts, char *to, const char *from, intptr_t start, intptr_t end,             \
                              const char *low, const char *high, bool by_position) {                              \
        const T least = low ? *(const T *)low : LOWEST, most = high ? *(const T *)high : HIGHEST;                 \
        intptr_t front = parts->front, back = parts->back;                                                        \
        for (intptr_t i = start; i < end; i++) {                                                                  \
            const T value = ((const T *)from)[i];                                                                 \
            if (by_position) ((intptr_t *)to)[front] = ((intptr_t *)to)[back] = i;                                \
            else ((T *)to)[front] = ((T *)to)[back] = value;                                                      \
            const intptr_t is_above = !(value <= most), is_below = value < least;                                 \
            front += is_below, back -= is_above;                                                                  \
            if (__builtin_expect(is_below == is_above, 0)) {                                                      \
                if (by_position) parts->middle_positions[parts->middle_count] = i;                                \
                ((T *)parts->middle)[parts->middle_count++] = value;                                              \
            }                                                                                                     \
        }                                                                                                         \
        parts->front = front, parts->back = back;                                                                 \
    }                                                                                                             \
                                                                                                                  \
    static bool is_number_##dtype(const char *item) { return *(const T *)item <= HIGHEST; }

DEFINE_SPLIT(f4, float, -INFINITY, INFINITY)
DEFINE_SPLIT(f8, double, -INFINITY, INFINITY)
DEFINE_SPLIT(i4, int32_t, INT32_MIN, INT32_MAX)
DEFINE_SPLIT(i8, int64_t, INT64_MIN, INT64_MAX)

static const struct {
    void (*split)(Parts *, char *, const char *, intptr_t, intptr_t, const char *, const char *, bool);
    bool (*is_number)(const char *);
} kinds[] = {
    [MO_SORTS_F4] = {split_f4, is_number_f4}, [MO_SORTS_F8] = {split_f8, is_number_f8},
    [MO_SORTS_I4] = {split_i4, is_number_i4}, [MO_SORTS_I8] = {split_i8, is_number_i8},
};

/* One element from each of `count` equal stretches, at scattered places so that no period hides. */
static bool take_sample(const MoSorter *sorter, char *sample, const char *from, intptr_t n, intptr_t count) {
    const intptr_t size = sorter->itemsize, stretch = n / count;
    for (intptr_t i = 0; i < count; i++) {
        const intptr_t jitter = (intptr_t)((double)((uint32_t)i * 0x9e3779b9u) * 0x1p-32 * (double)stretch);
        memcpy(sample + i * size, from + (i * stretch + jitter) * size, (size_t)size);
    }
    return sorter->sort(sample, count, NULL) >= 0;
}

/* The one of the sample that should lie on one `side` of a place. NULL for no bound. */
static const char *bound_for(const MoSorter *sorter, const char *sample, intptr_t count, double share, int side) {
    const double rank = share * (double)count + side * (2 + MARGIN * sqrt((double)count * share * (1 - share)));
    const char *item = rank >= 0 && rank < (double)count ? sample + (intptr_t)rank * sorter->itemsize : NULL;
    return item && kinds[sorter->kind].is_number(item) ? item : NULL;
}

bool mo_partition_row(const MoSorter *sorter, char *to, char *from, intptr_t n, intptr_t first, intptr_t last,
                      bool by_position, MoWatch *watch) {
    if (sorter->kind == MO_SORTS_OTHER || n < SHORTEST_ROW || first < 0 || last >= n || first > last ||
        last - first > n / 2)
        return mo_sort_row(sorter, to, from, n, by_position, watch);
    int64_t sample[MAX_SAMPLE];
    const intptr_t count = (intptr_t)fmin(3 * sqrt((double)n), MAX_SAMPLE), size = by_position ? 8 : sorter->itemsize;
    if (!take_sample(sorter, (char *)sample, from, n, count)) return false;
    const char *low = bound_for(sorter, (char *)sample, count, (double)first / (double)n, -1);
    const char *high = bound_for(sorter, (char *)sample, count, (double)last / (double)n, 1);
    intptr_t *memory = mo_buffer_alloc((size_t)n * (by_position ? 16 : 8));
    if (!memory) return false;
    Parts parts = {0, n - 1, 0, (char *)memory, memory + n};
    bool is_over = false, had_memory = true;
    for (intptr_t i = 0; i < n && !(is_over = mo_must_stop(watch, mo_piece_of(n - i))); i += MO_PIECE)
        kinds[sorter->kind].split(&parts, to, from, i, i + mo_piece_of(n - i), low, high, by_position);
    if (!is_over && (first < parts.front || last > parts.back)) {
        had_memory = mo_sort_row(sorter, to, from, n, by_position, watch);
    } else if (!is_over) {
        char *gap = to + parts.front * size;
        had_memory = mo_sort_row(sorter, gap, parts.middle, parts.middle_count, by_position, watch);
        for (intptr_t i = 0; by_position && had_memory && i < parts.middle_count && !mo_must_stop(watch, 1); i++)
            ((intptr_t *)gap)[i] = parts.middle_positions[((intptr_t *)gap)[i]];
    }
    mo_buffer_free(memory);
    return had_memory;
}
