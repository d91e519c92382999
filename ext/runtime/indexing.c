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
    const int64_t wrapped = *index < 0 ? *index + length : *index;
    if (__builtin_expect((uint64_t)wrapped >= (uint64_t)length, 0)) {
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
    for (intptr_t row = 0; row < rows; row++) {
        const char *from = args[0] + row * steps[0], *first_indices = args[1] + row * steps[1];
        char *to = args[k + 1] + row * steps[k + 1];
        for (intptr_t col = 0; col < cols;) {
            const intptr_t piece = mo_piece_of(cols - col), count = by_rows ? piece : 1;
            for (const intptr_t end = col + piece; col < end; col += count) {
                int64_t index = *(const int64_t *)(first_indices + col * first_step);
                if (!wrap(&index, first_length, call)) return;
                intptr_t offset = index * first_stride;
                for (intptr_t i = 2; i <= k; i++) {
                    index = *(const int64_t *)(args[i] + row * steps[i] + col * col_steps[i]);
                    if (!wrap(&index, dims[i + 1], call)) return;
                    offset += index * strides[i - 1];
                }
                act(to + col * to_step + (scatters ? offset : 0), to_step,
                    from + col * from_step + (scatters ? 0 : offset), from_step, count, call->parameters);
            }
            if (mo_must_stop(call->watch, piece)) return;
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

/* A short row takes two moves that may overlap, which is less than a call. */
ACTION(move_row) {
    const size_t bytes = (size_t)(count * to_step);
    (void)from_step;
    _Pragma("GCC unroll 4") for (size_t piece = 4; piece <= 32; piece *= 2) {
        if (bytes >= piece && bytes <= 2 * piece) {
            memcpy(to, from, piece);
            memcpy(to + bytes - piece, from + bytes - piece, piece);
            return;
        }
    }
    memcpy(to, from, bytes);
}

ACTION(combine) {
    char *operands[] = {to, (char *)from, to};
    ((MoLoop)parameters[2])(operands, &count, (intptr_t[]){to_step, from_step, to_step}, (void *)parameters[3]);
}

INLINE void move(char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call, bool scatters) {
    const intptr_t k = call->parameters[0], size = call->parameters[1], *col_steps = steps + k + 2;
    const bool by_rows = takes_whole_rows(steps, k) && col_steps[0] == size && col_steps[k + 1] == size;
    if (by_rows) walk(args, dims, steps, call, k, scatters, true, move_row);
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

#define DEFINE_SCATTER(name, dtype, T, expression)                                                     \
    ACTION(name##_##dtype) {                                                                           \
        for (intptr_t i = 0; i < count; i++) {                                                         \
            const T a = *(T *)(to + i * to_step), b = *(const T *)(from + i * from_step);              \
            *(T *)(to + i * to_step) = expression;                                                     \
        }                                                                                              \
    }                                                                                                  \
    MO_ROUTINE(mo_scatter_##name##_##dtype) {                                                          \
        if (dims[1] >= LONG_ROW && takes_whole_rows(steps, 1)) mo_scatter(args, dims, steps, data);    \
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
