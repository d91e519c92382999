/* Sums of products, which never leave the registers. Rows that share a factor go several at once.
 *
 * As in folds.c, the total of a row or a column does not depend on its place in the block.
 */
#include "scalars.h"
#include "tables.h"
#include "vector.h"

#define WIDTH MO_VECTOR_BYTES

/* A lane takes this many terms in sequence, and then starts again. */
#define CHAIN 16
#define ROWS_ALONG 4
#define ROWS_DOWN 8
#define BATCH_BYTES 1024

#define DEFINE_DOT(dtype, T, V)                                                                                      \
    MO_INLINE V part_##dtype(const char *x, intptr_t bytes) {                                                        \
        return bytes >= WIDTH ? V##_load(x) : (V)load_partial(x, bytes, sizeof(T), (vbits){0});                      \
    }                                                                                                                \
                                                                                                                     \
    MO_INLINE void along_##dtype(char *acc, intptr_t acc_row, const char *x, intptr_t x_row, const char *y,          \
                                 int rows, intptr_t bytes) {                                                         \
        V totals[ROWS_ALONG] = {{0}};                                                                                \
        intptr_t at = 0;                                                                                             \
        while (at + 2 * WIDTH <= bytes) {                                                                            \
            V sums[ROWS_ALONG][2] = {{{0}}};                                                                         \
            const intptr_t left = (bytes - at) / (2 * WIDTH), turns = left < CHAIN ? left : CHAIN;                   \
            _Pragma("GCC unroll 1") for (intptr_t turn = 0; turn < turns; turn++) {                                  \
                MO_UNROLL for (int k = 0; k < 2; k++, at += WIDTH) {                                                 \
                    MO_UNROLL for (int r = 0; r < rows; r++)                                                         \
                        sums[r][k] += V##_load(x + r * x_row + at) * V##_load(y + at);                               \
                }                                                                                                    \
            }                                                                                                        \
            MO_UNROLL for (int r = 0; r < rows; r++) totals[r] += sums[r][0] + sums[r][1];                           \
        }                                                                                                            \
        MO_UNROLL for (int r = 0; r < rows; r++) {                                                                   \
            for (intptr_t i = at; i < bytes; i += WIDTH)                                                             \
                totals[r] += part_##dtype(x + r * x_row + i, bytes - i) * part_##dtype(y + i, bytes - i);            \
            MO_UNROLL for (int half = WIDTH / 8; half * 4 >= (int)sizeof(T); half /= 2)                              \
                totals[r] += (V)swap_lanes((vbits)totals[r], half);                                                  \
            *(mo_f8 *)(acc + r * acc_row) += totals[r][0];                                                           \
        }                                                                                                            \
    }                                                                                                                \
                                                                                                                     \
    MO_INLINE void down_##dtype(mo_f8 *acc, const char *x, intptr_t x_row, const char *y, intptr_t y_row,            \
                                bool y_is_column, intptr_t rows, intptr_t bytes) {                                   \
        V factors[ROWS_DOWN] = {{0}};                                                                                \
        for (intptr_t r = 0; y_is_column && r < rows; r++) factors[r] = V##_splat(*(const T *)(y + r * y_row));      \
        for (intptr_t start = 0; start < bytes; start += BATCH_BYTES) {                                              \
            const intptr_t length = bytes - start < BATCH_BYTES ? bytes - start : BATCH_BYTES;                       \
            T sums[BATCH_BYTES / sizeof(T)];                                                                         \
            for (intptr_t at = start; at < start + length; at += WIDTH) {                                            \
                V sum = {0};                                                                                         \
                if (at + WIDTH <= bytes) {                                                                           \
                    _Pragma("GCC unroll 8") for (intptr_t r = 0; r < rows; r++)                                      \
                        sum += V##_load(x + r * x_row + at) * (y_is_column ? factors[r] : V##_load(y + r * y_row + at)); \
                } else {                                                                                             \
                    for (intptr_t r = 0; r < rows; r++)                                                              \
                        sum += part_##dtype(x + r * x_row + at, bytes - at) *                                        \
                               (y_is_column ? factors[r] : part_##dtype(y + r * y_row + at, bytes - at));            \
                }                                                                                                    \
                V##_store((char *)sums + at - start, sum);                                                           \
            }                                                                                                        \
            for (size_t i = 0; i < (size_t)length / sizeof(T); i++) acc[(size_t)start / sizeof(T) + i] += sums[i];   \
        }                                                                                                            \
    }                                                                                                                \
                                                                                                                     \
    static void dot_##dtype(char *acc, intptr_t acc_row, intptr_t acc_col, const char *x, intptr_t x_row,            \
                            const char *y, intptr_t y_row, intptr_t y_col, intptr_t rows, intptr_t cols, bool first) { \
        const intptr_t bytes = cols * (intptr_t)sizeof(T);                                                           \
        for (intptr_t r = 0; first && r < (acc_row ? rows : 1); r++) {                                               \
            for (intptr_t c = 0; c < (acc_col ? cols : 1); c++) ((mo_f8 *)(acc + r * acc_row))[c] = 0;               \
        }                                                                                                            \
        for (intptr_t taken; rows; rows -= taken, acc += taken * acc_row, x += taken * x_row, y += taken * y_row) {  \
            if (acc_col) {                                                                                           \
                taken = rows < ROWS_DOWN ? rows : ROWS_DOWN;                                                         \
                if (y_col) down_##dtype((mo_f8 *)acc, x, x_row, y, y_row, false, taken, bytes);                      \
                else if (taken < ROWS_DOWN) down_##dtype((mo_f8 *)acc, x, x_row, y, y_row, true, taken, bytes);      \
                else down_##dtype((mo_f8 *)acc, x, x_row, y, y_row, true, ROWS_DOWN, bytes);                         \
            } else {                                                                                                 \
                taken = rows < ROWS_ALONG || y_row ? 1 : ROWS_ALONG;                                                 \
                if (taken == 1) along_##dtype(acc, 0, x, 0, y, 1, bytes);                                            \
                else along_##dtype(acc, acc_row, x, x_row, y, ROWS_ALONG, bytes);                                    \
            }                                                                                                        \
        }                                                                                                            \
    }

MO_INLINE vbits swap_lanes(vbits x, int distance) {
    return distance == 8   ? MO_SWAP_LANES(x, 8)
           : distance == 4 ? MO_SWAP_LANES(x, 4)
           : distance == 2 ? MO_SWAP_LANES(x, 2)
                           : MO_SWAP_LANES(x, 1);
}

DEFINE_DOT(f4, float, vf32)
DEFINE_DOT(f8, double, vf64)

MoDot MO_FOR_ISA(mo_find_dot)(intptr_t itemsize) { return itemsize == 4 ? dot_f4 : itemsize == 8 ? dot_f8 : NULL; }
