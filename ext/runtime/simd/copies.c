/* Copies between two-dimensional layouts.
 *
 * A copy may write the same byte twice, so every ragged edge is a whole move that overlaps the one
 * before it.
 */
#include "scalars.h"
#include "tables.h"
#include "vector.h"

#define WIDTH MO_VECTOR_BYTES
#define LINE_BYTES 64

/* From here on a call to memcpy costs little, and it knows the processor's fastest way. */
#define MEMCPY_BYTES 4096

typedef struct {
    char *to;
    intptr_t to_row, to_col;
    const char *from;
    intptr_t from_row, from_col, rows, cols;
} Copy;

MO_INLINE intptr_t smaller(intptr_t a, intptr_t b) { return a < b ? a : b; }

MO_INLINE Copy swap_axes(Copy copy) {
    return (Copy){copy.to, copy.to_col, copy.to_row,
                  copy.from, copy.from_col, copy.from_row, copy.cols, copy.rows};
}

/* Writes rows of `piece` to `2 * piece` bytes with a move at each end. With `splat_size`, a row of the
 * source is one item of that size. */
MO_INLINE void move_ends(Copy copy, intptr_t bytes, int piece, int splat_size) {
    for (intptr_t r = 0; r < copy.rows; r++) {
        char *to = copy.to + r * copy.to_row;
        const char *from = copy.from + r * copy.from_row;
        if (splat_size) {
            vbits items = splat_item(from, splat_size);
            memcpy(to, &items, piece);
            memcpy(to + bytes - piece, &items, piece);
        } else {
            memcpy(to, from, piece);
            memcpy(to + bytes - piece, from + bytes - piece, piece);
        }
    }
}

MO_INLINE void move_rows(Copy copy, intptr_t bytes, int splat_size) {
    MO_UNROLL for (int piece = 1; piece <= WIDTH; piece *= 2) {
        if (piece >= splat_size && bytes <= 2 * piece) {
            move_ends(copy, bytes, piece, splat_size);
            return;
        }
    }
    for (intptr_t r = 0; r < copy.rows; r++) {
        char *to = copy.to + r * copy.to_row;
        const char *from = copy.from + r * copy.from_row;
        const vbits items = splat_size ? splat_item(from, splat_size) : (vbits){0};
        for (intptr_t done = 0; done < bytes; done += 2 * WIDTH) {
            intptr_t at = smaller(done, bytes - 2 * WIDTH);
            vbits_store(to + at, splat_size ? items : vbits_load(from + at));
            vbits_store(to + at + WIDTH, splat_size ? items : vbits_load(from + at + WIDTH));
        }
    }
}

static void copy_contiguous(char *to, intptr_t to_row, const char *from, intptr_t from_row, intptr_t rows,
                            intptr_t bytes) {
    if (to_row == bytes && from_row == bytes) bytes *= rows, rows = 1;
    if (bytes >= MEMCPY_BYTES) {
        for (intptr_t r = 0; r < rows; r++) memcpy(to + r * to_row, from + r * from_row, bytes);
    } else if (from_row == 0 && to_row == bytes && bytes < WIDTH && rows > 64) {
        /* A short row that repeats is written 32 times, and then repeated as one long row. */
        const intptr_t group = 32 * bytes;
        copy_contiguous(to, bytes, from, 0, 32, bytes);
        copy_contiguous(to + group, group, to, 0, rows / 32 - 1, group);
        memcpy(to + rows / 32 * group, to, rows % 32 * bytes);
    } else {
        Copy copy = {.to = to, .to_row = to_row, .from = from, .from_row = from_row, .rows = rows};
        move_rows(copy, bytes, 0);
    }
}

/* Reads every `stride`th item, which for a constant stride compiles to whole loads and shuffles. */
MO_INLINE void read_with_stride(Copy copy, int size, int stride) {
    for (intptr_t r = 0; r < copy.rows; r++) {
        char *to = copy.to + r * copy.to_row;
        const char *from = copy.from + r * copy.from_row;
#define READ(Item)                                              \
    if (size == sizeof(Item)) {                                 \
        MO_INDEPENDENT for (intptr_t c = 0; c < copy.cols; c++) \
            ((Item *)to)[c] = ((const Item *)from)[c * stride]; \
    }
        READ(mo_u1) READ(mo_u2) READ(mo_u4) READ(mo_u8)
#undef READ
    }
}

MO_INLINE void copy_items(Copy copy, int size) {
    if (copy.cols < 8 && copy.rows > copy.cols) copy = swap_axes(copy);
    for (intptr_t r = 0; r < copy.rows; r++) {
        char *to = copy.to + r * copy.to_row;
        const char *from = copy.from + r * copy.from_row;
        _Pragma("GCC unroll 4") for (intptr_t c = 0; c < copy.cols; c++)
            memcpy(to + c * copy.to_col, from + c * copy.from_col, size);
    }
}

/* A transpose reads 16 bytes from each of several columns, since shuffles are cheap only within 16
 * bytes. With AVX, two such squares are turned side by side. */
#if defined(MO_AVX2) || defined(MO_AVX512)
#define TURN_BYTES 32
typedef __m256 Turn;
#define LOAD_TURN(low, high) _mm256_loadu2_m128((const float *)(high), (const float *)(low))
#define ZIP(a, b, i) MO_SHUFFLE(a, b, i, i + 8, i + 1, i + 9, i + 4, i + 12, i + 5, i + 13)
#define ZIP_PAIRS(a, b, i) MO_SHUFFLE(a, b, i, i + 1, i + 8, i + 9, i + 4, i + 5, i + 12, i + 13)
#else
#define TURN_BYTES 16
typedef uint32_t Turn __attribute__((vector_size(16), aligned(1), may_alias));
#define LOAD_TURN(low, high) (*(const Turn *)(low))
#define ZIP(a, b, i) MO_SHUFFLE(a, b, i, i + 4, i + 1, i + 5)
#define ZIP_PAIRS(a, b, i) MO_SHUFFLE(a, b, i, i + 1, i + 4, i + 5)
#endif

/* Writes 16 / size rows of TURN_BYTES each. */
MO_INLINE void turn_block(char *to, intptr_t to_row, const char *from, intptr_t from_col, int size) {
    const int side = 16 / size;
    Turn in[4], out[4];
    MO_UNROLL for (int k = 0; k < side; k++)
        in[k] = LOAD_TURN(from + k * from_col, from + (k + side) * from_col);
    if (size == 4) {
        Turn low01 = ZIP(in[0], in[1], 0), high01 = ZIP(in[0], in[1], 2);
        Turn low23 = ZIP(in[2], in[3], 0), high23 = ZIP(in[2], in[3], 2);
        out[0] = ZIP_PAIRS(low01, low23, 0), out[1] = ZIP_PAIRS(low01, low23, 2);
        out[2] = ZIP_PAIRS(high01, high23, 0), out[3] = ZIP_PAIRS(high01, high23, 2);
    } else {
        out[0] = ZIP_PAIRS(in[0], in[1], 0), out[1] = ZIP_PAIRS(in[0], in[1], 2);
    }
    MO_UNROLL for (int k = 0; k < side; k++) memcpy(to + k * to_row, &out[k], TURN_BYTES);
}

/* Works in bands one cache line of the source deep, so that each line is used up while it is near. */
MO_INLINE void transpose(Copy copy, int size) {
    const intptr_t height = 16 / size, width = TURN_BYTES / size, band = LINE_BYTES / size;
    for (intptr_t top = 0; top < copy.rows; top += band) {
        for (intptr_t left = 0; left < copy.cols; left += width) {
            const intptr_t c = smaller(left, copy.cols - width), bottom = smaller(top + band, copy.rows);
            for (intptr_t row = top; row < bottom; row += height) {
                const intptr_t r = smaller(row, copy.rows - height);
                turn_block(copy.to + r * copy.to_row + c * size, copy.to_row,
                           copy.from + r * size + c * copy.from_col, copy.from_col, size);
            }
        }
    }
}

MO_INLINE void copy_block(Copy copy, int size) {
    if (copy.rows <= 0 || copy.cols <= 0) return;
    if (copy.cols == 1 || (copy.to_col != size && copy.to_row == size && copy.rows > 1))
        copy = swap_axes(copy);
    const intptr_t step = copy.from_col, bytes = copy.cols * size;
    const bool shuffles = size <= 8 && copy.cols >= 16;
    const bool turns = (size == 4 || size == 8) && copy.rows * size >= 16 && bytes >= TURN_BYTES;

    if (copy.to_col != size) copy_items(copy, size);
    else if (step == size)
        copy_contiguous(copy.to, copy.to_row, copy.from, copy.from_row, copy.rows, bytes);
    else if (step == 0 && copy.rows == 1 && bytes >= MEMCPY_BYTES && !memcmp(copy.from, (char[16]){0}, (size_t)size))
        memset(copy.to, 0, (size_t)bytes);
    else if (step == 0) move_rows(copy, bytes, size);
    else if (turns && copy.from_row == size) transpose(copy, size);
    else if (shuffles && step == -size) read_with_stride(copy, size, -1);
    else if (shuffles && step == 2 * size) read_with_stride(copy, size, 2);
    else if (shuffles && step == 3 * size) read_with_stride(copy, size, 3);
    else if (shuffles && step == 4 * size) read_with_stride(copy, size, 4);
    else copy_items(copy, size);
}

#define COPY_PARAMETERS                                                                                 \
    char *to, intptr_t to_row, intptr_t to_col, const char *from, intptr_t from_row, intptr_t from_col, \
    intptr_t rows, intptr_t cols

#define DEFINE_COPIES(size)                                                                 \
    static void copy_##size(COPY_PARAMETERS) {                                              \
        copy_block((Copy){to, to_row, to_col, from, from_row, from_col, rows, cols}, size); \
    }

DEFINE_COPIES(1)
DEFINE_COPIES(2)
DEFINE_COPIES(4)
DEFINE_COPIES(8)
DEFINE_COPIES(16)

MoCopy MO_FOR_ISA(mo_find_copy)(intptr_t itemsize) {
    switch (itemsize) {
    case 1: return copy_1;
    case 2: return copy_2;
    case 4: return copy_4;
    case 8: return copy_8;
    case 16: return copy_16;
    default: return NULL;
    }
}
