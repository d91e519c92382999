/* Reductions of a block, along its rows or down its columns.
 *
 * Each fold is a vector function and its identity. The generic code below is inlined into four
 * functions for each, which call one another through a constant Fold. The total of a row depends on
 * that row alone, not on how many others share its block.
 */
#include <math.h>

#include "scalars.h"
#include "tables.h"
#include "vector.h"

#define WIDTH MO_VECTOR_BYTES

/* No lane takes more terms than this in sequence before sums are paired, as in NumPy's pairwise sum. */
#define CHAIN 16

/* Rows or columns whose partial results are held on the stack at once. */
#define BATCH 256

/* A row of up to this many columns is cheaper to handle in one lane than across a vector. */
#define NARROW 4

typedef struct {
    int size;
    vbits (*identity)(void);
    vbits (*combine)(vbits, vbits);
    vbits (*long_row)(const char *x, intptr_t bytes);
    void (*row_totals)(char *totals, const char *x, intptr_t x_row, intptr_t rows, intptr_t cols);
    void (*columns)(char *acc, const char *x, intptr_t x_row, intptr_t rows, intptr_t bytes, bool first);
} Fold;

MO_INLINE intptr_t smaller(intptr_t a, intptr_t b) { return a < b ? a : b; }

/* Leaves the fold of all the lanes in the first. */
MO_INLINE vbits across_lanes(const Fold *fold, vbits x) {
    if (WIDTH >= 64) x = fold->combine(x, MO_SWAP_LANES(x, 8));
    if (WIDTH >= 32) x = fold->combine(x, MO_SWAP_LANES(x, 4));
    x = fold->combine(x, MO_SWAP_LANES(x, 2));
    return fold->size == 4 ? fold->combine(x, MO_SWAP_LANES(x, 1)) : x;
}

MO_INLINE void store_first_lane(const Fold *fold, char *to, vbits x) {
    if (fold->size == 4) *(mo_u4 *)to = ((vu32)x)[0];
    else *(mo_u8 *)to = ((vu64)x)[0];
}

/* Folds a row of at least one vector into `total`. The last vector overlaps the others, and the
 * lanes that have been seen are replaced by the identity. */
MO_INLINE vbits finish_row(const Fold *fold, vbits total, const char *x, intptr_t done, intptr_t bytes) {
    _Pragma("GCC unroll 1") for (; done + WIDTH <= bytes; done += WIDTH)
        total = fold->combine(total, vbits_load(x + done));
    if (done == bytes) return total;
    vi32 seen = first_bytes_mask(WIDTH - bytes % WIDTH);
    return fold->combine(total, MO_SELECT(seen, fold->identity(), vbits_load(x + bytes - WIDTH)));
}

MO_INLINE vbits fold_long_row(const Fold *fold, const char *x, intptr_t bytes) {
    if (bytes > CHAIN * 4 * WIDTH) {
        intptr_t half = (bytes / 2 + 2 * WIDTH) & -(4 * WIDTH);
        vbits left = fold->long_row(x, half);
        return fold->combine(left, fold->long_row(x + half, bytes - half));
    }
    vbits totals[4] = {fold->identity(), fold->identity(), fold->identity(), fold->identity()};
    intptr_t done = 0;
    _Pragma("GCC unroll 1") for (; done + 4 * WIDTH <= bytes; done += 4 * WIDTH) {
        MO_UNROLL for (int k = 0; k < 4; k++)
            totals[k] = fold->combine(totals[k], vbits_load(x + done + k * WIDTH));
    }
    totals[0] = finish_row(fold, totals[0], x, done, bytes);
    return fold->combine(fold->combine(totals[0], totals[1]), fold->combine(totals[2], totals[3]));
}

MO_INLINE vbits load_column(const Fold *fold, const char *x, intptr_t x_row) {
#define ITEM_AT(lane, unused) *(const mo_u4 *)(x + lane * x_row)
    if (fold->size == 4) return (vbits)(vu32){MO_EACH_LANE(ITEM_AT, 0)};
#undef ITEM_AT
    vu64 column = {0};
    MO_UNROLL for (int i = 0; i < MO_F64_LANES; i++) column[i] = *(const mo_u8 *)(x + i * x_row);
    return (vbits)column;
}

/* Gives each row a lane. */
MO_INLINE void total_narrow_rows(const Fold *fold, char *totals, const char *x, intptr_t x_row, intptr_t rows,
                                 intptr_t cols) {
    const intptr_t size = fold->size, lanes = WIDTH / size;
    intptr_t r = 0;
    for (; r + lanes <= rows; r += lanes) {
        vbits total = fold->identity();
        _Pragma("GCC unroll 1") for (intptr_t c = 0; c < cols; c++)
            total = fold->combine(total, load_column(fold, x + r * x_row + c * size, x_row));
        vbits_store(totals + r * size, total);
    }
    _Pragma("GCC unroll 1") for (; r < rows; r++) {
        vbits total = fold->identity();
        for (intptr_t c = 0; c < cols; c++)
            total = fold->combine(total, splat_item(x + r * x_row + c * size, size));
        store_first_lane(fold, totals + r * size, total);
    }
}

MO_INLINE void total_rows(const Fold *fold, char *totals, const char *x, intptr_t x_row, intptr_t rows,
                          intptr_t cols) {
    const intptr_t size = fold->size, bytes = cols * size;
    if (cols <= NARROW) {
        total_narrow_rows(fold, totals, x, x_row, rows, cols);
        return;
    }
    for (intptr_t r = 0; r < rows; r++) {
        const char *row = x + r * x_row;
        vbits total = fold->identity();
        if (bytes < WIDTH) total = fold->combine(total, load_partial(row, bytes, size, total));
        else if (bytes < 8 * WIDTH) total = finish_row(fold, total, row, 0, bytes);
        else total = fold->long_row(row, bytes);
        store_first_lane(fold, totals + r * size, across_lanes(fold, total));
    }
}

/* Keeps `bytes` of accumulators in `count` vectors. Where the last overlaps the one before, both compute
 * the same values. */
MO_INLINE void fold_strip(const Fold *fold, char *acc, const char *x, intptr_t x_row, intptr_t rows,
                          intptr_t bytes, bool first, int count) {
    vbits totals[4];
    intptr_t offsets[4];
    MO_UNROLL for (int k = 0; k < count; k++) {
        offsets[k] = k == count - 1 ? bytes - WIDTH : k * WIDTH;
        totals[k] = first ? fold->identity() : vbits_load(acc + offsets[k]);
    }
    for (intptr_t r = 0; r < rows; r++) {
        MO_UNROLL for (int k = 0; k < count; k++)
            totals[k] = fold->combine(totals[k], vbits_load(x + r * x_row + offsets[k]));
    }
    MO_UNROLL for (int k = 0; k < count; k++) vbits_store(acc + offsets[k], totals[k]);
}

MO_INLINE void fold_columns(const Fold *fold, char *acc, const char *x, intptr_t x_row, intptr_t rows,
                            intptr_t bytes, bool first) {
    const intptr_t size = fold->size, lanes = WIDTH / size;
    if (bytes < WIDTH) {
        if (x_row == bytes && rows >= 4 * lanes) {
            /* Short rows that touch are taken `lanes` at a time, as one row of whole vectors. */
            char partial[WIDTH * MO_F32_LANES];
            fold->columns(partial, x, lanes * bytes, rows / lanes, lanes * bytes, true);
            fold->columns(acc, partial, bytes, lanes, bytes, first);
            x += (rows - rows % lanes) * x_row;
            rows %= lanes;
            first = false;
        }
        const vbits identity = fold->identity();
        vbits total = first ? identity : load_partial(acc, bytes, size, identity);
        for (intptr_t r = 0; r < rows; r++)
            total = fold->combine(total, load_partial(x + r * x_row, bytes, size, identity));
        store_partial(acc, bytes, size, total);
        return;
    }
    for (; bytes >= 5 * WIDTH; acc += 4 * WIDTH, x += 4 * WIDTH, bytes -= 4 * WIDTH)
        fold_strip(fold, acc, x, x_row, rows, 4 * WIDTH, first, 4);
    if (bytes > 4 * WIDTH) {
        fold_strip(fold, acc, x, x_row, rows, 2 * WIDTH, first, 2);
        acc += 2 * WIDTH, x += 2 * WIDTH, bytes -= 2 * WIDTH;
    }
    if (bytes > 3 * WIDTH) fold_strip(fold, acc, x, x_row, rows, bytes, first, 4);
    else if (bytes > 2 * WIDTH) fold_strip(fold, acc, x, x_row, rows, bytes, first, 3);
    else fold_strip(fold, acc, x, x_row, rows, bytes, first, 2);
}

MO_INLINE void accumulate_item(const Fold *fold, char *acc, const char *item, bool first) {
    vbits total = splat_item(item, fold->size);
    store_first_lane(fold, acc, first ? total : fold->combine(splat_item(acc, fold->size), total));
}

MO_INLINE void fold_block(const Fold *fold, char *acc, intptr_t acc_row, intptr_t acc_col, const char *x,
                          intptr_t x_row, intptr_t rows, intptr_t cols, bool first) {
    const intptr_t size = fold->size;
    if (acc_col && !acc_row) {
        fold->columns(acc, x, x_row, rows, cols * size, first);
    } else if (acc_col) {
        for (intptr_t r = 0; r < rows; r++)
            fold->columns(acc + r * acc_row, x + r * x_row, 0, 1, cols * size, first);
    } else if (first && (acc_row == size || rows == 1)) {
        fold->row_totals(acc, x, x_row, rows, cols);
    } else {
        if (!acc_row && x_row == cols * size) cols *= rows, rows = 1;
        if (!acc_row && first) store_first_lane(fold, acc, fold->identity());
        for (intptr_t r = 0; r < rows; r += BATCH) {
            char totals[BATCH * 8], total[8];
            intptr_t count = smaller(rows - r, BATCH);
            fold->row_totals(totals, x + r * x_row, x_row, count, cols);
            if (!acc_row) {
                if (count > 1) fold->row_totals(total, totals, 0, 1, count);
                accumulate_item(fold, acc, count > 1 ? total : totals, false);
            } else if (acc_row == size && count >= WIDTH / size) {
                fold->columns(acc + r * size, totals, 0, 1, count * size, first);
            } else {
                for (intptr_t i = 0; i < count; i++)
                    accumulate_item(fold, acc + (r + i) * acc_row, totals + i * size, first);
            }
        }
    }
}

#define OUTLINED static __attribute__((noinline))

#define DEFINE_FOLD(name, V, expression, start)                                                           \
    MO_INLINE vbits name##_identity(void) { return (vbits)((V){0} + start); }                             \
    MO_INLINE vbits name##_combine(vbits first, vbits second) {                                           \
        const V a = (V)first, b = (V)second;                                                              \
        return (vbits)(expression);                                                                       \
    }                                                                                                     \
    OUTLINED vbits name##_long_row(const char *x, intptr_t bytes);                                        \
    OUTLINED void name##_row_totals(char *totals, const char *x, intptr_t x_row,                          \
                                    intptr_t rows, intptr_t cols);                                        \
    OUTLINED void name##_columns(char *acc, const char *x, intptr_t x_row, intptr_t rows, intptr_t bytes, \
                                 bool first);                                                             \
    static const Fold name##_fold = {sizeof((V){0}[0]), name##_identity,   name##_combine,                \
                                     name##_long_row,   name##_row_totals, name##_columns};               \
    OUTLINED vbits name##_long_row(const char *x, intptr_t bytes) {                                       \
        return fold_long_row(&name##_fold, x, bytes);                                                     \
    }                                                                                                     \
    OUTLINED void name##_row_totals(char *totals, const char *x, intptr_t x_row,                          \
                                    intptr_t rows, intptr_t cols) {                                       \
        total_rows(&name##_fold, totals, x, x_row, rows, cols);                                           \
    }                                                                                                     \
    OUTLINED void name##_columns(char *acc, const char *x, intptr_t x_row, intptr_t rows, intptr_t bytes, \
                                 bool first) {                                                            \
        fold_columns(&name##_fold, acc, x, x_row, rows, bytes, first);                                    \
    }                                                                                                     \
    static void name(char *acc, intptr_t acc_row, intptr_t acc_col, const char *x, intptr_t x_row,        \
                     intptr_t rows, intptr_t cols, bool first) {                                          \
        fold_block(&name##_fold, acc, acc_row, acc_col, x, x_row, rows, cols, first);                     \
    }

#define ORDER(X, dtype, V, lowest, highest)         \
    X(maximum, dtype, V, V##_maximum(a, b), lowest) \
    X(minimum, dtype, V, V##_minimum(a, b), highest)

#define EACH_FOLD(X)                                                                \
    X(add, f4, vf32, a + b, 0) X(add, f8, vf64, a + b, 0)                           \
    X(add, i4, vu32, a + b, 0) X(add, i8, vu64, a + b, 0)                           \
    X(multiply, f4, vf32, a * b, 1) X(multiply, f8, vf64, a * b, 1)                 \
    ORDER(X, f4, vf32, -INFINITY, INFINITY) ORDER(X, f8, vf64, -INFINITY, INFINITY) \
    ORDER(X, i4, vi32, INT32_MIN, INT32_MAX) ORDER(X, i8, vi64, INT64_MIN, INT64_MAX)

#define DEFINITION(name, dtype, ...) DEFINE_FOLD(name##_##dtype, __VA_ARGS__)

EACH_FOLD(DEFINITION)

MO_INLINE void add_widened(char *acc, intptr_t step, const float *sums, intptr_t count, bool first) {
    MO_INDEPENDENT for (intptr_t i = 0; i < count; i++) {
        mo_f8 *total = (mo_f8 *)(acc + i * step);
        *total = first ? sums[i] : *total + sums[i];
    }
}

/* Sums each row, or each few rows of a column, in float32, and adds those sums in float64. */
static void add_f4_f8(char *acc, intptr_t acc_row, intptr_t acc_col, const char *x, intptr_t x_row,
                      intptr_t rows, intptr_t cols, bool first) {
    float sums[BATCH];
    if (first && !acc_row) {
        for (intptr_t c = 0; c < (acc_col ? cols : 1); c++) ((mo_f8 *)acc)[c] = 0;
        first = false;
    }
    if (acc_col) {
        bool packed = cols < MO_F32_LANES && x_row == cols * 4;
        intptr_t group = acc_row ? 1 : packed ? CHAIN * MO_F32_LANES : CHAIN;
        for (intptr_t r = 0; r < rows; r += group) {
            for (intptr_t c = 0; c < cols; c += BATCH) {
                intptr_t count = smaller(cols - c, BATCH);
                add_f4_columns((char *)sums, x + r * x_row + c * 4, x_row, smaller(rows - r, group),
                               count * 4, true);
                add_widened(acc + r * acc_row + c * 8, 8, sums, count, first);
            }
        }
        return;
    }
    if (!acc_row && x_row == cols * 4) cols *= rows, rows = 1;
    for (intptr_t r = 0; r < rows; r += BATCH) {
        intptr_t count = smaller(rows - r, BATCH);
        add_f4_row_totals((char *)sums, x + r * x_row, x_row, count, cols);
        if (acc_row == 8) {
            add_widened(acc + r * 8, 8, sums, count, first);
        } else if (acc_row) {
            add_widened(acc + r * acc_row, acc_row, sums, count, first);
        } else {
            double total = *(mo_f8 *)acc;
            for (intptr_t i = 0; i < count; i++) total += sums[i];
            *(mo_f8 *)acc = total;
        }
    }
}

#define ENTRY(name, dtype, ...) {#name "." #dtype "." #dtype, name##_##dtype},

const MoFoldEntry MO_FOR_ISA(mo_folds)[] = {
    EACH_FOLD(ENTRY){"add.f4.f8", add_f4_f8}, {"add.b1.i8", MO_FOR_ISA(mo_fold_count)}, {NULL, NULL}};
