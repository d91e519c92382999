/* The register block that matrix products and convolutions share: up to ROWS rows of C, two vectors wide.
 *
 * B comes as a panel of that width, packed so that its rows follow one another.
 */
#ifndef MEGAOPS_MULTIPLY_H
#define MEGAOPS_MULTIPLY_H

#include "../routines.h"
#include "vector.h"

/* Twelve accumulators fill 16 registers; with 32 there is room for sixteen. */
#if defined(MO_AVX512) || defined(MO_NEON)
#define ROWS 8
#else
#define ROWS 6
#endif
#define PANEL_BYTES (2 * MO_VECTOR_BYTES)
#define DEPTH (MO_PRODUCT_PANEL_BYTES / PANEL_BYTES)

static inline intptr_t least(intptr_t a, intptr_t b) { return a < b ? a : b; }

/* A row of C has `bytes` bytes, in one or two `vectors`. */
#define DEFINE_ROW(T, V)                                                                                 \
    MO_INLINE void start_row_##T(V sums[2], const char *c, intptr_t bytes) {                             \
        sums[0] = sums[1] = (V){0};                                                                      \
        __builtin_prefetch(c, 1);                                                                        \
        __builtin_prefetch(c + bytes - 1, 1);                                                            \
    }                                                                                                    \
                                                                                                         \
    MO_INLINE void add_term_##T(V sums[2], int vectors, const char *a, const char *panel) {              \
        V x = V##_splat(*(const T *)a);                                                                  \
        sums[0] = V##_fma(x, V##_load(panel), sums[0]);                                                  \
        if (vectors > 1) sums[1] = V##_fma(x, V##_load(panel + MO_VECTOR_BYTES), sums[1]);               \
    }                                                                                                    \
                                                                                                         \
    static __attribute__((noinline)) void finish_short_##T(char *to, intptr_t bytes, V sum, bool adds) { \
        if (adds) sum += (V)load_partial(to, bytes, sizeof(T), (vbits){0});                              \
        store_partial(to, bytes, sizeof(T), (vbits)sum);                                                 \
    }                                                                                                    \
                                                                                                         \
    MO_INLINE void finish_row_##T(V sums[2], int vectors, char *c, intptr_t bytes, bool adds) {          \
        MO_UNROLL for (int v = 0; v < vectors; v++) {                                                    \
            char *to = c + v * MO_VECTOR_BYTES;                                                          \
            intptr_t room = bytes - v * MO_VECTOR_BYTES;                                                 \
            if (room >= MO_VECTOR_BYTES) {                                                               \
                V##_store(to, adds ? V##_load(to) + sums[v] : sums[v]);                                  \
            } else {                                                                                     \
                finish_short_##T(to, room, sums[v], adds);                                               \
            }                                                                                            \
        }                                                                                                \
    }

DEFINE_ROW(float, vf32)
DEFINE_ROW(double, vf64)

/* Calls `f` with the number of rows as a constant, so that the accumulators are registers. */
#define ROW_CASE(n, f, ...) \
    case n:                 \
        if (n < ROWS) f(n < ROWS ? n : 1, __VA_ARGS__); \
        break;
#define FOR_ROWS(left, f, ...)                                                                   \
    switch ((left) < ROWS ? (left) : 0) {                                                        \
        ROW_CASE(1, f, __VA_ARGS__) ROW_CASE(2, f, __VA_ARGS__) ROW_CASE(3, f, __VA_ARGS__)      \
        ROW_CASE(4, f, __VA_ARGS__) ROW_CASE(5, f, __VA_ARGS__) ROW_CASE(6, f, __VA_ARGS__)      \
        ROW_CASE(7, f, __VA_ARGS__) default: f(ROWS, __VA_ARGS__);                               \
    }

#endif
