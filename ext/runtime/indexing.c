/* Integer-array indexing of k axes, with every index checked.
 *
 *     gather   (a,b,...),(),(),...->()      parameters: k, item size
 *     scatter  (),(),(),...->(a,b,...)      parameters: k, item size, a binary loop or 0, its data
 *     scatter_add and the like are scatter with one index and the commonest loops written in
 *
 * These walk two batch dims, rows and columns, since a row is often too short to repay a call.
 */
#include <string.h>

#include "routines.h"

#define INLINE static inline __attribute__((always_inline))

/* What to do with `count` elements. */
typedef void Action(char *to, intptr_t to_step, const char *from, intptr_t from_step, intptr_t count,
                    const intptr_t *parameters);

/* Counts a negative index from the end. Returns false, with the fault noted, if it is out of bounds. */
INLINE bool wrap(int64_t *index, int64_t length, MoRoutineCall *call) {
    if (__builtin_expect((uint64_t)*index < (uint64_t)length, 1)) return true;
    const int64_t wrapped = *index + length;
    if (*index >= 0 || wrapped < 0) {
        call->failed = true;
        call->value = *index;
        call->limit = length;
        return false;
    }
    *index = wrapped;
    return true;
}

/* With `by_rows`, each row has one set of indices, and is acted on whole. */
INLINE void walk(char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call, intptr_t k,
                 bool scatters, bool by_rows, Action *act) {
    const intptr_t rows = dims[0], cols = dims[1], *col_steps = steps + k + 2, *strides = col_steps + k + 2;
    /* Local copies need no loading again after each store. */
    const intptr_t from_step = col_steps[0], to_step = col_steps[k + 1];
    const intptr_t first_step = col_steps[1], first_length = dims[2], first_stride = strides[0];
    const intptr_t from_row = steps[0], first_row = steps[1], to_row = steps[k + 1];
    const char *const from_start = args[0], *const first_start = args[1];
    char *const to_start = args[k + 1];
    const intptr_t band = rows > 1 && cols < MO_PIECE ? MO_PIECE / (cols + 1) : 1;
    /* Between two looks for signals come some rows, or a piece of one. */
    for (intptr_t top = 0; top < rows; top += band) {
        for (intptr_t left = 0; left < cols; left += MO_PIECE) {
            const intptr_t bottom = rows - top < band ? rows : top + band, piece = mo_piece_of(cols - left);
            for (intptr_t row = top; row < bottom; row++) {
                const char *from = from_start + row * from_row, *first_indices = first_start + row * first_row;
                char *to = to_start + row * to_row;
                const intptr_t right = left + (by_rows ? 1 : piece);
                _Pragma("GCC unroll 4") for (intptr_t col = left; col < right; col++) {
                    int64_t index = *(const int64_t *)(first_indices + col * first_step);
                    if (!wrap(&index, first_length, call)) return;
                    intptr_t offset = index * first_stride;
                    for (intptr_t i = 2; i <= k; i++) {
                        index = *(const int64_t *)(args[i] + row * steps[i] + col * col_steps[i]);
                        if (!wrap(&index, dims[i + 1], call)) return;
                        offset += index * strides[i - 1];
                    }
                    act(to + col * to_step + (scatters ? offset : 0), to_step,
                        from + col * from_step + (scatters ? 0 : offset), from_step, by_rows ? piece : 1, call->parameters);
                }
            }
            if (mo_must_stop(call->watch, (bottom - top) * piece)) return;
        }
    }
}

/* Unless all of a row's elements land on one place. */
static bool takes_whole_rows(const intptr_t *steps, intptr_t k) {
    const intptr_t *col_steps = steps + k + 2;
    for (intptr_t i = 1; i <= k; i++) {
        if (col_steps[i]) return false;
    }
    return col_steps[k + 1];
}

#define ACTION(name)                                                                                   \
    INLINE void name(char *to, intptr_t to_step, const char *from, intptr_t from_step, intptr_t count, \
                     __attribute__((unused)) const intptr_t *parameters)

#define DEFINE_MOVE(name, size) \
    ACTION(name) { for (intptr_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, (size_t)size); }

DEFINE_MOVE(move_1, 1)
DEFINE_MOVE(move_4, 4)
DEFINE_MOVE(move_8, 8)
DEFINE_MOVE(move_any, parameters[1])

INLINE void move_ends(char *to, const char *from, size_t bytes, size_t piece) {
    memcpy(to, from, piece);
    memcpy(to + bytes - piece, from + bytes - piece, piece);
}

/* A short row takes two moves that may overlap, which is less than a call. */
ACTION(move_row) {
    const size_t bytes = (size_t)(count * to_step);
    (void)from_step;
    if (bytes > 64 || bytes < 4) memcpy(to, from, bytes);
    else if (bytes >= 32) move_ends(to, from, bytes, 32);
    else if (bytes >= 16) move_ends(to, from, bytes, 16);
    else if (bytes >= 8) move_ends(to, from, bytes, 8);
    else move_ends(to, from, bytes, 4);
}

ACTION(combine) {
    char *operands[] = {to, (char *)from, to};
    ((MoLoop)parameters[2])(operands, &count, (intptr_t[]){to_step, from_step, to_step}, (void *)parameters[3]);
}

INLINE void move(char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call, bool scatters) {
    const intptr_t k = call->parameters[0], size = call->parameters[1], *col_steps = steps + k + 2;
    const bool by_rows = takes_whole_rows(steps, k) && col_steps[0] == size && col_steps[k + 1] == size;
    if (by_rows && k == 1) walk(args, dims, steps, call, 1, scatters, true, move_row);
    else if (by_rows) walk(args, dims, steps, call, k, scatters, true, move_row);
    else if (size == 1 && k == 1) walk(args, dims, steps, call, 1, scatters, false, move_1);
    else if (size == 4 && k == 1) walk(args, dims, steps, call, 1, scatters, false, move_4);
    else if (size == 8 && k == 1) walk(args, dims, steps, call, 1, scatters, false, move_8);
    else if (size == 4) walk(args, dims, steps, call, k, scatters, false, move_4);
    else if (size == 8 && k == 2) walk(args, dims, steps, call, 2, scatters, false, move_8);
    else if (size == 8) walk(args, dims, steps, call, k, scatters, false, move_8);
    else walk(args, dims, steps, call, k, scatters, false, move_any);
}

MO_ROUTINE(mo_gather) { move(args, dims, steps, data, false); }

MO_ROUTINE(mo_scatter) {
    MoRoutineCall *call = data;
    const intptr_t k = call->parameters[0];
    if (call->parameters[2]) walk(args, dims, steps, call, k, true, takes_whole_rows(steps, k), combine);
    else move(args, dims, steps, call, true);
}

/* From this length on, NumPy's vector loop repays its call. */
#define LONG_ROW 16
/* This many take well under a second, so a tally need not look for signals. */
#define LONGEST_TALLY (1 << 22)

/* One row into one vector, with no gaps in either. */
static bool is_plain_tally(const intptr_t *dims, const intptr_t *steps, intptr_t size) {
    const intptr_t *col_steps = steps + 3;
    return dims[0] == 1 && dims[1] > 0 && dims[1] <= LONGEST_TALLY && (!col_steps[0] || col_steps[0] == size) &&
           col_steps[1] == sizeof(int64_t) && !col_steps[2] && col_steps[3] == size;
}

#define DEFINE_SCATTER(name, dtype, T, expression)                                                     \
    ACTION(name##_##dtype) {                                                                           \
        for (intptr_t i = 0; i < count; i++) {                                                         \
            const T a = *(T *)(to + i * to_step), b = *(const T *)(from + i * from_step);              \
            *(T *)(to + i * to_step) = expression;                                                     \
        }                                                                                              \
    }                                                                                                  \
    static MO_ROUTINE(tally_##name##_##dtype) {                                                        \
        const T *values = (const T *)args[0];                                                          \
        const int64_t *indices = (const int64_t *)args[1], count = dims[1], length = dims[2];          \
        T *totals = (T *)args[2];                                                                      \
        const T first = *values;                                                                       \
        const bool are_alike = !steps[3];                                                              \
        _Pragma("GCC unroll 4") for (intptr_t i = 0; i < count; i++) {                                 \
            int64_t index = indices[i];                                                                \
            if (!wrap(&index, length, data)) return;                                                   \
            const T a = totals[index], b = are_alike ? first : values[i];                              \
            totals[index] = expression;                                                                \
        }                                                                                              \
    }                                                                                                  \
    MO_ROUTINE(mo_scatter_##name##_##dtype) {                                                          \
        if (dims[1] >= LONG_ROW && takes_whole_rows(steps, 1)) mo_scatter(args, dims, steps, data);    \
        else if (is_plain_tally(dims, steps, sizeof(T))) tally_##name##_##dtype(args, dims, steps, data); \
        else walk(args, dims, steps, data, 1, true, false, name##_##dtype);                            \
    }

#define DEFINE_SCATTERS(dtype, T)                                    \
    DEFINE_SCATTER(add, dtype, T, a + b)                             \
    DEFINE_SCATTER(subtract, dtype, T, a - b)                        \
    DEFINE_SCATTER(multiply, dtype, T, a * b)                        \
    DEFINE_SCATTER(maximum, dtype, T, (a >= b || a != a) ? a : b)    \
    DEFINE_SCATTER(minimum, dtype, T, (a <= b || a != a) ? a : b)

DEFINE_SCATTERS(f4, float)
DEFINE_SCATTERS(f8, double)
DEFINE_SCATTERS(i4, int32_t)
DEFINE_SCATTERS(i8, int64_t)
