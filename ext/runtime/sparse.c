/* Products of a sparse matrix and a dense one, with every index checked. A row's terms are added in stored order.
 *
 *     sparse_rows     (s),(s),(n,k),(),()->(k)    the values and columns of CSR; x; where one row starts and stops
 *     sparse_scatter  (s),(s),(n,k),(c)->(m,k)    the values and rows; x; the columns, or where each starts for CSC
 *
 * The parameters are the size of an index, and whether the columns are compressed. Values, indices and a vector x
 * are contiguous.
 */
#include <complex.h>
#include <string.h>

#include "routines.h"
#include "scalars.h"

#define INLINE static inline __attribute__((always_inline))

INLINE intptr_t index_at(const char *place, bool is_wide) {
    return is_wide ? (intptr_t)ITEM(const int64_t, place, 0) : ITEM(const int32_t, place, 0);
}

INLINE bool is_outside(MoRoutineCall *call, intptr_t index, intptr_t end) {
    if (__builtin_expect((uintptr_t)index < (uintptr_t)end, 1)) return false;
    call->value = index;
    call->limit = end;
    return call->failed = true;
}

#define DEFINE_SPARSE(name, T)                                                                                   \
    INLINE void add_row_##name(T *restrict total, T value, const char *x, intptr_t step, intptr_t k) {           \
        if (step == sizeof(T)) {                                                                                 \
            for (intptr_t c = 0; c < k; c++) total[c] += value * ((const T *)x)[c];                              \
        } else {                                                                                                 \
            for (intptr_t c = 0; c < k; c++) total[c] += value * ITEM(const T, x, c * step);                     \
        }                                                                                                        \
    }                                                                                                            \
                                                                                                                 \
    INLINE void rows_##name(char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call,       \
                            bool is_wide, bool is_vector) {                                                      \
        const intptr_t stored = dims[1], n = dims[2], k = dims[3];                                               \
        const intptr_t value_step = sizeof(T), column_step = is_wide ? 8 : 4;                                    \
        const intptr_t x_row = is_vector ? (intptr_t)sizeof(T) : steps[8], x_column = steps[9];                  \
        for (intptr_t row = 0; row < dims[0]; row++) {                                                           \
            const char *values = args[0] + row * steps[0], *columns = args[1] + row * steps[1];                  \
            const char *x = args[2] + row * steps[2];                                                            \
            const intptr_t start = index_at(args[3] + row * steps[3], is_wide);                                  \
            const intptr_t stop = index_at(args[4] + row * steps[4], is_wide);                                   \
            if (is_outside(call, stop, stored + 1) || is_outside(call, start, stop + 1)) return;                 \
            T sum = 0, *total = (T *)(args[5] + row * steps[5]);                                                 \
            if (!is_vector) memset(total, 0, (size_t)k * sizeof(T));                                             \
            for (intptr_t s = start; s < stop; s++) {                                                            \
                const intptr_t column = index_at(columns + s * column_step, is_wide);                            \
                const T value = ITEM(const T, values, s * value_step);                                           \
                if (is_outside(call, column, n)) return;                                                         \
                if (is_vector) sum += value * ITEM(const T, x, column * x_row);                                  \
                if (!is_vector) add_row_##name(total, value, x + column * x_row, x_column, k);                   \
            }                                                                                                    \
            if (is_vector) *total = sum;                                                                         \
            if (mo_must_stop(call->watch, (stop - start + 1) * k)) return;                                       \
        }                                                                                                        \
    }                                                                                                            \
                                                                                                                 \
    INLINE void scatter_##name(char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call,    \
                               bool is_wide, bool is_vector) {                                                   \
        const intptr_t stored = dims[1], n = dims[2], k = is_vector ? 1 : dims[3], m = dims[5];                  \
        const intptr_t value_step = sizeof(T), row_step = is_wide ? 8 : 4, column_step = row_step;               \
        const intptr_t x_row = is_vector ? (intptr_t)sizeof(T) : steps[7], x_column = is_vector ? x_row : steps[8]; \
        for (intptr_t matrix = 0; matrix < dims[0]; matrix++) {                                                  \
            const char *values = args[0] + matrix * steps[0], *rows = args[1] + matrix * steps[1];               \
            const char *x = args[2] + matrix * steps[2], *columns = args[3] + matrix * steps[3];                 \
            T *total = memset(args[4] + matrix * steps[4], 0, (size_t)(m * k) * sizeof(T));                      \
            for (intptr_t column = 0; call->parameters[1] && column < n; column++) {                             \
                const intptr_t start = index_at(columns + column * column_step, is_wide);                        \
                const intptr_t stop = index_at(columns + (column + 1) * column_step, is_wide);                   \
                if (is_outside(call, stop, stored + 1) || is_outside(call, start, stop + 1)) return;             \
                const T first = ITEM(const T, x, column * x_row);                                                \
                const char *line = is_vector ? (const char *)&first : x + column * x_row;                        \
                for (intptr_t s = start; s < stop; s++) {                                                        \
                    const intptr_t row = index_at(rows + s * row_step, is_wide);                                 \
                    if (is_outside(call, row, m)) return;                                                        \
                    add_row_##name(total + row * k, ITEM(const T, values, s * value_step), line, x_column, k);   \
                }                                                                                                \
                if (mo_must_stop(call->watch, (stop - start + 1) * k)) return;                                   \
            }                                                                                                    \
            for (intptr_t s = 0; !call->parameters[1] && s < stored;) {                                          \
                for (const intptr_t stop = s + mo_piece_of(stored - s); s < stop; s++) {                         \
                    const intptr_t row = index_at(rows + s * row_step, is_wide);                                 \
                    const intptr_t column = index_at(columns + s * column_step, is_wide);                        \
                    if (is_outside(call, row, m) || is_outside(call, column, n)) return;                         \
                    const T value = ITEM(const T, values, s * value_step);                                       \
                    add_row_##name(total + row * k, value, x + column * x_row, x_column, k);                     \
                }                                                                                                \
                if (mo_must_stop(call->watch, MO_PIECE)) return;                                                 \
            }                                                                                                    \
        }                                                                                                        \
    }                                                                                                            \
                                                                                                                 \
    MO_ROUTINE(mo_sparse_rows_##name) { SPECIALISED(rows_##name) }                                               \
    MO_ROUTINE(mo_sparse_scatter_##name) { SPECIALISED(scatter_##name) }

#define SPECIALISED(function)                                                      \
    MoRoutineCall *call = data;                                                    \
    if (dims[3] != 1) {                                                            \
        function(args, dims, steps, call, call->parameters[0] == 8, false);        \
    } else if (call->parameters[0] == 8) {                                         \
        function(args, dims, steps, call, true, true);                             \
    } else {                                                                       \
        function(args, dims, steps, call, false, true);                            \
    }

DEFINE_SPARSE(f4, float)
DEFINE_SPARSE(f8, double)
DEFINE_SPARSE(c8, float complex)
DEFINE_SPARSE(c16, double complex)
