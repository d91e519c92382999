/* A stable argsort at the speed of NumPy's vectorised sort of values.
 *
 * Each element becomes one word: as many of the leading bits of its key as there is room for, and then its position.
 * Those are sorted, and then each run that the leading bits could not tell apart is treated in the same way.
 */
#include <string.h>

#include "sorting.h"

#define INLINE static inline __attribute__((always_inline))
#define FEW 12
#define NARROW_RANGE 4096
/* NumPy's stable sort merges runs, and is quicker if they are this long. */
#define LONG_RUN 4096

/* Keys are in the order of the values, with the two zeros equal and every NaN last. */
INLINE int64_t key_of_float(uint64_t bits, int width, uint64_t infinity) {
    const uint64_t magnitude = bits & ~(UINT64_MAX << (width - 1)), sign = -(bits >> (width - 1));
    return (int64_t)(magnitude > infinity ? infinity + 1 : (magnitude ^ sign) - sign);
}

INLINE int64_t key_at(const char *values, uint64_t position, MoSortKind kind) {
    switch (kind) {
        case MO_SORTS_F4: return key_of_float(((const uint32_t *)values)[position], 32, 0x7f800000);
        case MO_SORTS_F8: return key_of_float(((const uint64_t *)values)[position], 64, UINT64_C(0x7ff) << 52);
        case MO_SORTS_I4: return ((const int32_t *)values)[position];
        default: return ((const int64_t *)values)[position];
    }
}

INLINE uint64_t at_most(uint64_t x, uint64_t most) { return x < most ? x : most; }

static int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

INLINE void insert_each(const char *values, uint64_t *positions, intptr_t n, MoSortKind kind) {
    int64_t keys[FEW];
    for (intptr_t i = 0, j; i < n; i++) {
        const uint64_t position = positions[i];
        const int64_t key = key_at(values, position, kind);
        for (j = i; j && keys[j - 1] > key; j--) keys[j] = keys[j - 1], positions[j] = positions[j - 1];
        keys[j] = key, positions[j] = position;
    }
}

static bool sort_positions(const MoSorter *sorter, char *values, uint64_t *positions, intptr_t n, int position_bits);

/* `positions` are in rising order. */
INLINE bool sort_by_keys(const MoSorter *sorter, char *values, uint64_t *positions, intptr_t n, int position_bits,
                         MoSortKind kind) {
    if (n <= FEW) return insert_each(values, positions, n, kind), true;
    int64_t low = INT64_MAX, high = INT64_MIN, previous = INT64_MIN;
    intptr_t falls = 0;
    for (intptr_t i = 0; i < n; i++) {
        const int64_t key = key_at(values, positions[i], kind);
        low = key < low ? key : low, high = key > high ? key : high;
        falls += key < previous;
        previous = key;
    }
    if (!falls) return true;
    if (falls <= n / LONG_RUN) return sorter->stable_argsort(values, (intptr_t *)positions, n, NULL) >= 0;
    const int excess = bit_length((uint64_t)high - (uint64_t)low) + position_bits - 64, shift = excess > 0 ? excess : 0;
    for (intptr_t i = 0; i < n; i++)
        positions[i] |= ((uint64_t)key_at(values, positions[i], kind) - (uint64_t)low) >> shift << position_bits;
    if (sorter->sort_words(positions, n, NULL) < 0) return false;
    const uint64_t mask = ~(UINT64_MAX << position_bits);
    for (intptr_t start = 0, end; start < n; start = end) {
        const uint64_t leading = positions[start] | mask;
        positions[start] &= mask;
        for (end = start + 1; shift && end < n && positions[end] <= leading; end++) positions[end] &= mask;
        if (end - start > 1 && !sort_positions(sorter, values, positions + start, end - start, position_bits)) return false;
    }
    return true;
}

static bool sort_positions(const MoSorter *sorter, char *values, uint64_t *positions, intptr_t n, int position_bits) {
    switch (sorter->kind) {
        case MO_SORTS_F4: return sort_by_keys(sorter, values, positions, n, position_bits, MO_SORTS_F4);
        case MO_SORTS_F8: return sort_by_keys(sorter, values, positions, n, position_bits, MO_SORTS_F8);
        case MO_SORTS_I4: return sort_by_keys(sorter, values, positions, n, position_bits, MO_SORTS_I4);
        case MO_SORTS_I8: return sort_by_keys(sorter, values, positions, n, position_bits, MO_SORTS_I8);
        default: return sorter->stable_argsort(values, (intptr_t *)positions, n, NULL) >= 0;
    }
}

/* Integers from a narrow range, such as labels, are counted instead. Returns false if these are not such. */
INLINE bool count_each(const char *values, intptr_t *positions, intptr_t n, MoSortKind kind) {
    int64_t low = INT64_MAX, high = INT64_MIN;
    const uint64_t widest = n < NARROW_RANGE ? (uint64_t)n : NARROW_RANGE;
    for (intptr_t i = 0; i < n; i++) {
        const int64_t key = key_at(values, (uint64_t)i, kind);
        low = key < low ? key : low, high = key > high ? key : high;
        if ((uint64_t)high - (uint64_t)low >= widest) return false;
    }
    intptr_t starts[NARROW_RANGE + 1];
    memset(starts, 0, (size_t)(high - low + 2) * sizeof *starts);
    /* The clamps matter only if another thread changes the values meanwhile. */
    const uint64_t range = (uint64_t)(high - low);
    for (intptr_t i = 0; i < n; i++) starts[at_most((uint64_t)(key_at(values, (uint64_t)i, kind) - low), range) + 1]++;
    for (uint64_t k = 0; k < range; k++) starts[k + 1] += starts[k];
    for (intptr_t i = 0; i < n; i++) {
        const intptr_t place = starts[at_most((uint64_t)(key_at(values, (uint64_t)i, kind) - low), range)]++;
        positions[at_most((uint64_t)place, (uint64_t)n - 1)] = i;
    }
    return true;
}

bool mo_stable_argsort(const MoSorter *sorter, char *values, intptr_t *positions, intptr_t n) {
    if (n > FEW && sorter->kind == MO_SORTS_I4 && count_each(values, positions, n, MO_SORTS_I4)) return true;
    if (n > FEW && sorter->kind == MO_SORTS_I8 && count_each(values, positions, n, MO_SORTS_I8)) return true;
    uint64_t *words = (uint64_t *)positions;
    for (intptr_t i = 0; i < n; i++) words[i] = (uint64_t)i;
    return sort_positions(sorter, values, words, n, bit_length((uint64_t)n));
}
