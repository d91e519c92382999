/* Slides weights along a vector. Both are contiguous, and so is the result.
 *
 *     correlate  (n),(m),()->(count)
 *
 * With `start` the third operand, element i is the sum of x[start + i + j] * w[j] over the j that both have.
 * So nothing is padded, and an infinite weight meets no zeros.
 */
#include "../routines.h"
#include "vector.h"

#define VECTORS 8
/* Terms are added in blocks of this many, which keeps a long float32 sum accurate. */
#define DEPTH 512

MO_INLINE intptr_t clamp(intptr_t x, intptr_t low, intptr_t high) { return x < low ? low : x > high ? high : x; }

#define DEFINE_CORRELATE(dtype, T, V)                                                                               \
    /* The terms from `from` to `to` of the element whose first would be at `x[at]`. */                             \
    MO_INLINE double dot_##dtype(const T *x, intptr_t at, const T *w, intptr_t from, intptr_t to) {                 \
        const intptr_t lanes = sizeof(V) / sizeof(T);                                                               \
        double total = 0;                                                                                           \
        while (from + 2 * lanes <= to) {                                                                            \
            V sums[2] = {{0}};                                                                                      \
            for (int turn = 0; turn < DEPTH / 2 && from + 2 * lanes <= to; turn++) {                                \
                MO_UNROLL for (int k = 0; k < 2; k++, from += lanes)                                                \
                    sums[k] = V##_fma(V##_load(x + (at + from)), V##_load(w + from), sums[k]);                      \
            }                                                                                                       \
            sums[0] += sums[1];                                                                                     \
            for (int lane = 0; lane < lanes; lane++) total += sums[0][lane];                                        \
        }                                                                                                           \
        for (; from < to; from++) total += x[at + from] * w[from];                                                  \
        return total;                                                                                               \
    }                                                                                                               \
                                                                                                                    \
    /* Takes the terms that all of its elements have in vectors, and the rest one element at a time. */             \
    MO_INLINE void block_##dtype(T *out, const T *x, intptr_t n, intptr_t at, const T *w, intptr_t m, int vectors) { \
        const intptr_t lanes = sizeof(V) / sizeof(T), count = vectors * lanes;                                      \
        const intptr_t from = clamp(-at, 0, m), to = clamp(n - at - count + 1, from, m);                            \
        V totals[VECTORS] = {{0}};                                                                                  \
        for (intptr_t j = from; j < to;) {                                                                          \
            V sums[VECTORS] = {{0}};                                                                                \
            for (const intptr_t end = clamp(j + DEPTH, 0, to); j < end; j++) {                                      \
                MO_UNROLL for (int k = 0; k < vectors; k++)                                                         \
                    sums[k] = V##_fma(V##_load(x + (at + j + k * lanes)), V##_splat(w[j]), sums[k]);                \
            }                                                                                                       \
            MO_UNROLL for (int k = 0; k < vectors; k++) totals[k] += sums[k];                                       \
        }                                                                                                           \
        MO_UNROLL for (int k = 0; k < vectors; k++) V##_store(out + k * lanes, totals[k]);                          \
        for (intptr_t i = 0; to - from < m && i < count; i++) {                                                     \
            const intptr_t first = clamp(-at - i, 0, m), end = clamp(n - at - i, first, m);                         \
            out[i] += (T)(dot_##dtype(x, at + i, w, first, clamp(from, first, end)) +                               \
                          dot_##dtype(x, at + i, w, clamp(to, first, end), end));                                   \
        }                                                                                                           \
    }                                                                                                               \
                                                                                                                    \
    MO_ROUTINE(MO_FOR_ISA(mo_correlate_##dtype)) {                                                                  \
        const MoRoutineCall *call = data;                                                                           \
        const intptr_t n = dims[1], m = dims[2], count = dims[3], lanes = sizeof(V) / sizeof(T);                    \
        for (intptr_t vector = 0; vector < dims[0]; vector++) {                                                     \
            const T *x = (const T *)(args[0] + vector * steps[0]), *w = (const T *)(args[1] + vector * steps[1]);   \
            const int64_t start = clamp(*(const int64_t *)(args[2] + vector * steps[2]), INT64_MIN / 2, n) +        \
                                  (call->tiled_dim == 3 ? call->tile_start : 0);                                    \
            T *out = (T *)(args[3] + vector * steps[3]);                                                            \
            for (intptr_t i = 0, taken; i < count; i += taken) {                                                    \
                const intptr_t at = start + i, first = clamp(-at, 0, m), end = clamp(n - at, first, m);             \
                taken = count - i >= VECTORS * lanes ? VECTORS * lanes : count - i >= lanes && m < 8 * lanes ? lanes : 1; \
                if (taken == 1) out[i] = (T)dot_##dtype(x, at, w, first, end);                                      \
                else if (taken == lanes) block_##dtype(out + i, x, n, at, w, m, 1);                                 \
                else block_##dtype(out + i, x, n, at, w, m, VECTORS);                                               \
                if (mo_must_stop(call->watch, taken * (1 + end - first))) return;                                   \
            }                                                                                                       \
        }                                                                                                           \
    }

DEFINE_CORRELATE(f4, float, vf32)
DEFINE_CORRELATE(f8, double, vf64)
