/* Contiguous bools: counting them, listing the true ones, and packing them. Any byte but 0 is true.
 *
 *     count_true   (n)->()
 *     nonzero      (n)->(count)
 *     pack_bits    (8)->()       parameter: whether the first is the lowest bit
 *     unpack_bits  ()->(8)       the same
 */
#include "../routines.h"
#include "../tables.h"
#include "scalars.h"
#include "vector.h"

#define WIDTH MO_VECTOR_BYTES
#define EVERY_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

static int64_t count_true(const char *mask, intptr_t n) {
    int64_t count = 0;
    intptr_t i = 0;
    while (i + WIDTH <= n) {
        vu8 zeros = {0};
        const intptr_t first = i;
        for (int turn = 0; turn < 255 && i + WIDTH <= n; turn++, i += WIDTH) zeros -= (vu8)(vu8_load(mask + i) == 0);
        int zero_count = 0;
        for (int lane = 0; lane < WIDTH; lane++) zero_count += zeros[lane];
        count += i - first - zero_count;
    }
    for (; i < n; i++) count += mask[i] != 0;
    return count;
}

void MO_FOR_ISA(mo_fold_count)(char *acc, intptr_t acc_row, intptr_t acc_col, const char *x, intptr_t x_row,
                               intptr_t rows, intptr_t cols, bool first) {
    for (intptr_t r = 0; r < rows; r++, x += x_row, first = first && acc_row) {
        mo_i8 *totals = (mo_i8 *)(acc + r * acc_row);
        if (first) memset(totals, 0, (size_t)(acc_col ? cols : 1) * sizeof *totals);
        if (acc_col) {
            MO_INDEPENDENT for (intptr_t c = 0; c < cols; c++) totals[c] += x[c] != 0;
        } else {
            *totals += count_true(x, cols);
        }
    }
}

MO_ROUTINE(MO_FOR_ISA(mo_count_true)) {
    const MoRoutineCall *call = data;
    for (intptr_t vector = 0; vector < dims[0]; vector++) {
        int64_t count = 0;
        for (intptr_t i = 0; i < dims[1] && !mo_must_stop(call->watch, mo_piece_of(dims[1] - i)); i += MO_PIECE)
            count += count_true(args[0] + vector * steps[0] + i, mo_piece_of(dims[1] - i));
        *(int64_t *)(args[1] + vector * steps[1]) = count;
    }
}

/* A bit for each of a vector of bools, with the first lowest. */
MO_INLINE uint64_t bits_of(vu8 bools) {
#if defined(MO_AVX512)
    return _mm512_test_epi8_mask((vbits)bools, (vbits)bools);
#elif defined(MO_X86)
    return (uint32_t)MO_X86(movemask_epi8)((vbits)(bools != 0));
#else
    const vu64 words = (vu64)(bools != 0) & EVERY_BYTE(1);
    uint64_t bits = 0;
    MO_UNROLL for (int i = 0; i < WIDTH / 8; i++) bits |= words[i] * UINT64_C(0x0102040810204080) >> 56 << 8 * i;
    return bits;
#endif
}

/* For each four bits, where the set ones are, and then how many. */
static const int64_t PLACES[16][4] = {
    {0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
    {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3},
};
static const uint8_t COUNTS[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};

typedef int64_t FourWords __attribute__((vector_size(32), aligned(8), may_alias));

/* Each of these writes a few positions too many, which later ones replace, so there is no branch to guess. */
MO_INLINE int64_t *list_many(int64_t *positions, uint64_t bits, intptr_t start) {
    FourWords starts = (FourWords){0} + start;
    MO_UNROLL for (int k = 0; k < 16; k++, bits >>= 4, starts += 4) {
        *(FourWords *)positions = *(const FourWords *)PLACES[bits & 15] + starts;
        positions += COUNTS[bits & 15];
    }
    return positions;
}

MO_INLINE int64_t *list_few(int64_t *positions, uint64_t bits, intptr_t start) {
    do {
        MO_UNROLL for (int k = 0; k < 3; k++, bits &= bits - 1) {
            *positions = start + __builtin_ctzll(bits | UINT64_C(1) << 63);
            positions += bits != 0;
        }
    } while (bits);
    return positions;
}

MO_ROUTINE(MO_FOR_ISA(mo_nonzero)) {
    const MoRoutineCall *call = data;
    const intptr_t n = dims[1], count = dims[2];
    const bool are_few = count < n / 12;
    for (intptr_t vector = 0; vector < dims[0]; vector++) {
        const char *mask = args[0] + vector * steps[0];
        int64_t *next = (int64_t *)(args[1] + vector * steps[1]), *const end = next + count, last[64 + 4];
        intptr_t i = 0;
        for (; i + 64 <= n && next < end; i += 64) {
            if (i % MO_PIECE == 0 && mo_must_stop(call->watch, mo_piece_of(n - i))) return;
            uint64_t bits = 0;
            MO_UNROLL for (int k = 0; k < 64; k += WIDTH) bits |= bits_of(vu8_load(mask + i + k)) << k;
            if (!bits) continue;
            int64_t *const to = end - next >= 64 + 4 ? next : last;
            intptr_t found = (are_few ? list_few(to, bits, i) : list_many(to, bits, i)) - to;
            if (to == last) memcpy(next, last, (size_t)(found = found < end - next ? found : end - next) * sizeof *last);
            next += found;
        }
        for (; i < n && next < end; i++) *next = i, next += mask[i] != 0;
        /* Another thread may have changed the mask since it was counted. */
        memset(next, 0, (size_t)(end - next) * sizeof *next);
    }
}

MO_INLINE uint64_t with_bytes_mirrored(uint64_t bits) {
    bits = (bits & EVERY_BYTE(0x0f)) << 4 | (bits >> 4 & EVERY_BYTE(0x0f));
    bits = (bits & EVERY_BYTE(0x33)) << 2 | (bits >> 2 & EVERY_BYTE(0x33));
    return (bits & EVERY_BYTE(0x55)) << 1 | (bits >> 1 & EVERY_BYTE(0x55));
}

MO_ROUTINE(MO_FOR_ISA(mo_pack_bits)) {
    const bool is_little = ((const MoRoutineCall *)data)->parameters[0];
    const char *const from = args[0];
    char *const to = args[1];
    const intptr_t n = dims[0], from_step = steps[0], to_step = steps[1];
    intptr_t i = 0;
    for (; from_step == 8 && to_step == 1 && i + 8 <= n; i += 8) {
        uint64_t bits = 0;
        MO_UNROLL for (int k = 0; k < 64; k += WIDTH) bits |= bits_of(vu8_load(from + 8 * i + k)) << k;
        *(mo_u8 *)(to + i) = is_little ? bits : with_bytes_mirrored(bits);
    }
    for (; i < n; i++) {
        const uint64_t bits = bits_of((vu8)(vu64){*(const mo_u8 *)(from + i * from_step)});
        to[i * to_step] = (char)(is_little ? bits : with_bytes_mirrored(bits));
    }
}

MO_ROUTINE(MO_FOR_ISA(mo_unpack_bits)) {
    const bool is_little = ((const MoRoutineCall *)data)->parameters[0];
    const uint64_t own_bits = is_little ? UINT64_C(0x8040201008040201) : UINT64_C(0x0102040810204080);
    const uint8_t *const from = (const uint8_t *)args[0];
    char *const to = args[1];
    const intptr_t n = dims[0], from_step = steps[0], to_step = steps[1];
    for (intptr_t i = 0; i < n; i++) {
        const uint64_t bits = EVERY_BYTE(from[i * from_step]) & own_bits;
        *(mo_u8 *)(to + i * to_step) = (bits + EVERY_BYTE(0x7f)) >> 7 & EVERY_BYTE(1);
    }
}
