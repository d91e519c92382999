/* The operands of the two convolution routines, which both compute
 *
 *     y[i, j, g, o] = sum of x[top[i] + r * dilation_h, left[j] + s * dilation_w, g, c] * w[g, o, r, s, c]
 *
 * over r, s and c, for each image. A position outside x reads as 0, so no top or left can lead out of it.
 */
#ifndef MEGAOPS_CONVOLUTION_H
#define MEGAOPS_CONVOLUTION_H

#include "../routines.h"

/* These three name the entries of a call's dims, steps and parameters. */
typedef struct {
    intptr_t images, height, width, groups, inputs, outputs, taps_h, taps_w, rows, cols;
} Lengths;

typedef struct {
    intptr_t x_image, w_image, top_image, left_image, y_image;
    intptr_t x_row, x_col, x_group, x_input;
    intptr_t w_group, w_output, w_row, w_col, w_input;
    intptr_t top, left;
    /* y's last two axes are (g, o) for `convolution` and (o, g) for `depthwise`. */
    intptr_t y_row, y_col, y_outer, y_inner;
} Steps;

typedef struct {
    intptr_t dilation_h, dilation_w;
    /* Whether terms are in the order (r, s, c) and not (c, r, s), and whether w is in panels already. */
    intptr_t by_tap, is_packed;
} Parameters;

typedef struct {
    Lengths n;
    Steps step;
    Parameters is;
    const char *x, *w, *tops, *lefts;
    char *y;
} Convolution;

static inline Convolution read_convolution(char **args, const intptr_t *dims, const intptr_t *steps,
                                           const MoRoutineCall *call) {
    return (Convolution){*(const Lengths *)dims, *(const Steps *)steps, *(const Parameters *)call->parameters,
                         args[0], args[1], args[2], args[3], args[4]};
}

static inline intptr_t top_of(const Convolution *v, intptr_t row) {
    return *(const int64_t *)(v->tops + row * v->step.top);
}

static inline intptr_t left_of(const Convolution *v, intptr_t col) {
    return *(const int64_t *)(v->lefts + col * v->step.left);
}

static inline bool is_within(intptr_t position, intptr_t length) { return (uintptr_t)position < (uintptr_t)length; }

#endif
