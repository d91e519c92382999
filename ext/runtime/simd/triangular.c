/* Substitution, for the small blocks on the diagonal of a triangular system.
 *
 *     triangular  (n,n),(n,k)->(n,k)    parameters: whether a is upper, whether its diagonal is ones
 *
 * Every column has the same operations in the same order, whichever of the two loops takes it.
 */
#include <complex.h>

#include "../routines.h"
#include "scalars.h"
#include "vector.h"

#define DEFINE_TRIANGULAR(name, T)                                                                            \
    MO_ROUTINE(MO_FOR_ISA(mo_triangular_##name)) {                                                            \
        enum { WIDTH = 8 * MO_VECTOR_BYTES / sizeof(T) };                                                     \
        const MoRoutineCall *call = data;                                                                     \
        const bool is_unit = call->parameters[1];                                                             \
        const intptr_t n = dims[1], k = dims[2], b_column = steps[6];                                         \
        /* An upper system is a lower one, read from its end. */                                              \
        const intptr_t first = call->parameters[0] ? n - 1 : 0, sign = call->parameters[0] ? -1 : 1;          \
        const intptr_t a_row = sign * steps[3], a_column = sign * steps[4];                                   \
        const intptr_t b_row = sign * steps[5], x_row = sign * steps[7];                                      \
        for (intptr_t matrix = 0; matrix < dims[0]; matrix++) {                                               \
            const char *a = args[0] + matrix * steps[0] + first * (steps[3] + steps[4]);                      \
            const char *b = args[1] + matrix * steps[1] + first * steps[5];                                   \
            char *x = args[2] + matrix * steps[2] + first * steps[7];                                         \
            intptr_t left = k;                                                                                \
            for (; left > 0 && k >= WIDTH; left -= WIDTH, b += WIDTH * b_column, x += WIDTH * sizeof(T)) {    \
                /* The last block overlaps the one before. */                                                 \
                if (left < WIDTH) b -= (WIDTH - left) * b_column, x -= (WIDTH - left) * sizeof(T);            \
                for (intptr_t i = 0; i < n; i++) {                                                            \
                    T rest[WIDTH];                                                                            \
                    for (int c = 0; c < WIDTH; c++) rest[c] = ITEM(T, b, i * b_row + c * b_column);           \
                    for (intptr_t j = 0; j < i; j++) {                                                        \
                        const T factor = ITEM(T, a, i * a_row + j * a_column), *known = &ITEM(T, x, j * x_row); \
                        for (int c = 0; c < WIDTH; c++) rest[c] -= factor * known[c];                         \
                    }                                                                                         \
                    const T pivot = ITEM(T, a, i * (a_row + a_column));                                       \
                    for (int c = 0; c < WIDTH && !is_unit; c++) rest[c] /= pivot;                             \
                    memcpy(x + i * x_row, rest, sizeof rest);                                                 \
                }                                                                                             \
                if (mo_must_stop(call->watch, n * n)) return;                                                 \
            }                                                                                                 \
            for (; left > 0; left--, b += b_column, x += sizeof(T)) {                                         \
                for (intptr_t i = 0; i < n; i++) ITEM(T, x, i * x_row) = ITEM(T, b, i * b_row);               \
                for (intptr_t j = 0; j < n; j++) {                                                            \
                    if (!is_unit) ITEM(T, x, j * x_row) /= ITEM(T, a, j * (a_row + a_column));                \
                    const T known = ITEM(T, x, j * x_row);                                                    \
                    for (intptr_t i = j + 1; i < n; i++) {                                                    \
                        ITEM(T, x, i * x_row) -= ITEM(T, a, i * a_row + j * a_column) * known;                \
                    }                                                                                         \
                }                                                                                             \
                if (mo_must_stop(call->watch, n * n)) return;                                                 \
            }                                                                                                 \
        }                                                                                                     \
    }

DEFINE_TRIANGULAR(f4, float)
DEFINE_TRIANGULAR(f8, double)
DEFINE_TRIANGULAR(c8, float complex)
DEFINE_TRIANGULAR(c16, double complex)
