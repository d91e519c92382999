/* Matrix products that run on one thread, so that they can share a tile with their neighbours.
 *
 *     product  (m,k),(k,n)->(m,n)      parameter: whether B is packed already
 *
 * The method is Goto's. B is cut into panels two vectors wide, each packed so that its rows follow one
 * another; a panel stays in L1 while rows of A stream past it, and a block of C stays in registers.
 * An element's terms are added in the order of k whatever the tile, so tiling never changes a result.
 */
#include "../tables.h"
#include "multiply.h"

#define BLOCK_PANELS (MO_PRODUCT_B_BYTES / MO_PRODUCT_PANEL_BYTES)

typedef struct {
    const char *data;
    intptr_t row, col;
} Matrix;

#define DEFINE_PRODUCT(T, V)                                                                                   \
    MO_INLINE void multiply_##T(int rows, int vectors, Matrix a, const char *panel, intptr_t depth, char *c,   \
                                intptr_t c_row, intptr_t bytes, bool adds, const char *ahead) {                \
        V sums[ROWS][2];                                                                                       \
        MO_UNROLL for (int i = 0; i < rows; i++) start_row_##T(sums[i], c + i * c_row, bytes);                 \
        _Pragma("GCC unroll 4") for (intptr_t p = 0; p < depth; p++, a.data += a.col, panel += PANEL_BYTES) {  \
            if (ahead) __builtin_prefetch(ahead + p * PANEL_BYTES, 0, 2);                                      \
            MO_UNROLL for (int i = 0; i < rows; i++) add_term_##T(sums[i], vectors, a.data + i * a.row, panel);\
        }                                                                                                      \
        MO_UNROLL for (int i = 0; i < rows; i++) finish_row_##T(sums[i], vectors, c + i * c_row, bytes, adds); \
    }                                                                                                          \
                                                                                                               \
    /* `ahead` is the panel to fetch meanwhile, if that is still far away in memory. */                        \
    static void multiply_panel_##T(intptr_t m, Matrix a, const char *panel, intptr_t depth,  \
                                   char *c, intptr_t c_row, intptr_t bytes, bool adds, const char *ahead) {    \
        for (intptr_t i = 0; i < m; i += ROWS, a.data += ROWS * a.row, c += ROWS * c_row) {                         \
            /* Short rows that touch are stored as whole vectors, since later rows will replace the excess. */ \
            const bool spills = !adds && c_row == bytes && (m - i - ROWS) * bytes >= MO_VECTOR_BYTES;          \
            const intptr_t room = spills ? PANEL_BYTES : bytes;                                                \
            if (bytes <= MO_VECTOR_BYTES) {                                                                    \
                FOR_ROWS(m - i, multiply_##T, 1, a, panel, depth, c, c_row, room, adds, NULL)                  \
            } else if (ahead && i == 0) {                                                                      \
                FOR_ROWS(m - i, multiply_##T, 2, a, panel, depth, c, c_row, room, adds, ahead)                 \
            } else {                                                                                           \
                FOR_ROWS(m - i, multiply_##T, 2, a, panel, depth, c, c_row, room, adds, NULL)                  \
            }                                                                                                  \
        }                                                                                                      \
    }                                                                                                          \
                                                                                                               \
    MO_ROUTINE(MO_FOR_ISA(mo_product_##T)) { product(args, dims, steps, data, sizeof(T), multiply_panel_##T); }

typedef void MultiplyPanel(intptr_t m, Matrix a, const char *panel, intptr_t depth, char *c,
                           intptr_t c_row, intptr_t bytes, bool adds, const char *ahead);

MO_INLINE void pack_b(char *packed, Matrix b, intptr_t depth, intptr_t cols, intptr_t size) {
    const intptr_t width = PANEL_BYTES / size, whole = b.col == size ? cols / width : 0;
    for (intptr_t p = 0; p < depth && whole; p++) {
        const char *from = b.data + p * b.row;
        for (intptr_t j = 0; j < whole; j++, from += PANEL_BYTES) {
            __builtin_prefetch(from + 8 * b.row);
            memcpy(packed + (j * depth + p) * PANEL_BYTES, from, PANEL_BYTES);
        }
    }
    MoCopy copy = MO_FOR_ISA(mo_find_copy)(size);
    for (intptr_t j = whole; j * width < cols; j++) {
        char *panel = packed + j * depth * PANEL_BYTES;
        intptr_t count = least(width, cols - j * width);
        if (count < width) memset(panel, 0, (size_t)(depth * PANEL_BYTES));
        copy(panel, PANEL_BYTES, size, b.data + j * width * b.col, b.row, b.col, depth, count);
    }
}

MO_INLINE void product(char **args, const intptr_t *dims, const intptr_t *steps, const MoRoutineCall *call,
                       intptr_t size, MultiplyPanel *multiply_panel) {
    const intptr_t m = dims[1], k = dims[2], n = dims[3], c_row = steps[7], width = PANEL_BYTES / size;
    const bool b_is_packed = call->parameters[0];
    /* Equal parts, since a short last one would not repay its pass over C. */
    const intptr_t parts = (k + DEPTH - 1) / DEPTH, part = (k + parts - 1) / parts;
    const intptr_t block_rows = MO_PRODUCT_A_BYTES / (DEPTH * size + 64) / ROWS * ROWS;
    const intptr_t block_cols = BLOCK_PANELS * width;
    char *b_block = call->scratch, *a_block = call->scratch + MO_PRODUCT_B_BYTES;

    for (intptr_t batch = 0; batch < dims[0]; batch++) {
        const char *a_data = args[0] + batch * steps[0], *b_data = args[1] + batch * steps[1];
        char *c = args[2] + batch * steps[2];
        for (intptr_t i = 0; i < m; i += block_rows) {
            intptr_t rows = least(block_rows, m - i);
            for (intptr_t p = 0; p < k; p += part) {
                intptr_t depth = least(part, k - p);
                Matrix a = {a_data + i * steps[3] + p * steps[4], steps[3], steps[4]};
                /* A's rows are read in place unless they are scattered, or would share cache sets. */
                if ((a.col != size || a.row % 2048 == 0) && n > 2 * width) {
                    intptr_t row = (depth * size + 63) / 64 * 64 | 64;
                    MO_FOR_ISA(mo_find_copy)(size)(a_block, row, size, a.data, a.row, a.col, rows, depth);
                    a = (Matrix){a_block, row, size};
                }
                for (intptr_t j = 0; j < n; j += width) {
                    const char *panel, *ahead = NULL;
                    if (b_is_packed) {
                        panel = b_data + j * k * size + p * PANEL_BYTES;
                        ahead = j + width < n ? panel + k * PANEL_BYTES : b_data + (p + depth) * PANEL_BYTES;
                    } else {
                        if (j % block_cols == 0) {
                            Matrix b = {b_data + p * steps[5] + j * steps[6], steps[5], steps[6]};
                            pack_b(b_block, b, depth, least(block_cols, n - j), size);
                        }
                        panel = b_block + j % block_cols / width * depth * PANEL_BYTES;
                    }
                    multiply_panel(rows, a, panel, depth, c + i * c_row + j * size, c_row,
                                   least(width, n - j) * size, p > 0, ahead);
                    if (mo_must_stop(call->watch, rows * depth)) return;
                }
            }
        }
    }
}

DEFINE_PRODUCT(float, vf32)
DEFINE_PRODUCT(double, vf64)
