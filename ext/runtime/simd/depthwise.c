/* Convolution with many narrow groups, a group to each lane. Groups are contiguous in x, w and y.
 *
 * Each row of taps is summed by itself first, which keeps the long sums of a filter's gradient accurate.
 */
#include "convolution.h"
#include "vector.h"

#define VECTORS 4

static const char zeros[VECTORS * MO_VECTOR_BYTES];

/* `vectors` whole vectors of one output pixel or, if that is 0, `bytes` bytes of it. */
#define DEFINE_DEPTHWISE(T, V)                                                                                \
    MO_INLINE V load_##T(const char *from, int vectors, intptr_t bytes) {                                     \
        return vectors ? V##_load(from) : (V)load_partial(from, bytes, sizeof(T), (vbits){0});                \
    }                                                                                                         \
                                                                                                              \
    MO_INLINE void pixel_##T(int vectors, intptr_t bytes, const Convolution *v, const char *x, const char *w, \
                             char *y, intptr_t top, intptr_t left) {                                          \
        const int count = vectors ? vectors : 1;                                                              \
        V totals[VECTORS] = {0};                                                                              \
        for (intptr_t input = 0; input < v->n.inputs; input++, x += v->step.x_input, w += v->step.w_input) {  \
            for (intptr_t r = 0, row = top; r < v->n.taps_h; r++, row += v->is.dilation_h) {                  \
                const intptr_t width = is_within(row, v->n.height) ? v->n.width : 0;                          \
                const char *weights = w + r * v->step.w_row;                                                  \
                V sums[VECTORS] = {0};                                                                        \
                for (intptr_t s = 0, col = left; s < v->n.taps_w; s++, col += v->is.dilation_w) {             \
                    const char *from =                                                                        \
                        is_within(col, width) ? x + row * v->step.x_row + col * v->step.x_col : zeros;        \
                    MO_UNROLL for (int i = 0; i < count; i++) {                                               \
                        sums[i] = V##_fma(load_##T(from + i * MO_VECTOR_BYTES, vectors, bytes),               \
                                          load_##T(weights + i * MO_VECTOR_BYTES, vectors, bytes), sums[i]);  \
                    }                                                                                         \
                    weights += v->step.w_col;                                                                 \
                }                                                                                             \
                MO_UNROLL for (int i = 0; i < count; i++) totals[i] += sums[i];                               \
            }                                                                                                 \
        }                                                                                                     \
        MO_UNROLL for (int i = 0; i < vectors; i++) V##_store(y + i * MO_VECTOR_BYTES, totals[i]);            \
        if (!vectors) store_partial(y, bytes, sizeof(T), (vbits)totals[0]);                                   \
    }                                                                                                         \
                                                                                                              \
    static void row_##T(const Convolution *v, const char *x, const char *w, char *y, intptr_t top,            \
                        MoWatch *watch) {                                                                     \
        const intptr_t work = v->n.groups * v->n.inputs * v->n.taps_h * v->n.taps_w / 64 + 1;                 \
        const intptr_t end = v->n.groups * (intptr_t)sizeof(T);                                               \
        for (intptr_t col = 0; col < v->n.cols && !mo_must_stop(watch, work); col++, y += v->step.y_col) {    \
            intptr_t left = left_of(v, col), at = 0;                                                          \
            for (; at + VECTORS * MO_VECTOR_BYTES <= end; at += VECTORS * MO_VECTOR_BYTES) {                  \
                pixel_##T(VECTORS, 0, v, x + at, w + at, y + at, top, left);                                  \
            }                                                                                                 \
            for (; at + MO_VECTOR_BYTES <= end; at += MO_VECTOR_BYTES) {                                      \
                pixel_##T(1, 0, v, x + at, w + at, y + at, top, left);                                        \
            }                                                                                                 \
            if (at < end) pixel_##T(0, end - at, v, x + at, w + at, y + at, top, left);                       \
        }                                                                                                     \
    }                                                                                                         \
                                                                                                              \
    MO_ROUTINE(MO_FOR_ISA(mo_depthwise_##T)) {                                                                \
        const Convolution v = read_convolution(args, dims, steps, data);                                      \
        each_row(&v, row_##T, ((MoRoutineCall *)data)->watch);                                                \
    }

typedef void Row(const Convolution *v, const char *x, const char *w, char *y, intptr_t top, MoWatch *watch);

static void each_row(const Convolution *v, Row *convolve_row, MoWatch *watch) {
    for (intptr_t image = 0; image < v->n.images; image++) {
        for (intptr_t row = 0; row < v->n.rows; row++) {
            const char *x = v->x + image * v->step.x_image, *w = v->w + image * v->step.w_image;
            char *y = v->y + image * v->step.y_image + row * v->step.y_row;
            for (intptr_t output = 0; output < v->n.outputs; output++) {
                convolve_row(v, x, w + output * v->step.w_output, y + output * v->step.y_outer, top_of(v, row), watch);
                if (mo_must_stop(watch, 1)) return;
            }
        }
    }
}

DEFINE_DEPTHWISE(float, vf32)
DEFINE_DEPTHWISE(double, vf64)
