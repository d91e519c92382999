/* Convolution as a matrix product whose left side is never built: a row for each output pixel, and a
 * column for each term of its sum.
 *
 * The terms are taken a part at a time, as in products.c. Where channels are contiguous, a part is a few
 * runs of x, one for each tap, which are read in place through a table of pointers; padding points at
 * zeros, and is skipped where a whole block has nothing else. Otherwise the part is gathered for a
 * block of pixels, and is one run.
 */
#include "convolution.h"

#include "multiply.h"

#define BLOCK_PIXELS 240
#define MAX_RUNS (DEPTH / MO_SHORTEST_RUN + 2)

/* Where a pixel's window starts: its position, and its offset in x as if that had no edges. */
typedef struct {
    intptr_t top, left, offset;
} Window;

/* Where a term lies: from the start of a window, and in w. */
typedef struct {
    intptr_t down, across, x_offset, w_offset;
} Term;

typedef struct {
    char panel[MO_PRODUCT_PANEL_BYTES];
    char patches[MO_PRODUCT_A_BYTES];
    char zeros[DEPTH * sizeof(double)];
    Window windows[BLOCK_PIXELS];
    char *results[BLOCK_PIXELS];
    Term terms[DEPTH];
    intptr_t height, run_count, run_lengths[MAX_RUNS];
    const char *runs[MAX_RUNS][BLOCK_PIXELS];
} Scratch;

_Static_assert(sizeof(Scratch) <= MO_CONVOLUTION_BYTES, "a convolution's scratch memory is too small");

/* One panel's share of the work. Meanwhile `ahead`, the next panel, is fetched. */
typedef struct {
    const char *panel, *ahead;
    intptr_t y_offset, bytes;
    bool adds;
} Pass;

MO_INLINE bool is_all_padding(const Scratch *s, const char *const *runs, int rows) {
    for (int i = 0; i < rows; i++) {
        if (runs[i] != s->zeros) return false;
    }
    return true;
}

#define DEFINE_CONVOLUTION(T, V)                                                                             \
    MO_INLINE void multiply_##T(int rows, int vectors, const Scratch *s, intptr_t first, Pass *pass,         \
                                intptr_t pace) {                                                             \
        V sums[ROWS][2];                                                                                     \
        const char *panel = pass->panel, *ahead = pass->ahead;                                               \
        MO_UNROLL for (int i = 0; i < rows; i++) {                                                           \
            start_row_##T(sums[i], s->results[first + i] + pass->y_offset, pass->bytes);                     \
        }                                                                                                    \
        for (intptr_t run = 0; run < s->run_count; run++) {                                                  \
            const char *const *a = &s->runs[run][first];                                                     \
            const intptr_t size = sizeof(T), end = s->run_lengths[run] * size;                               \
            if (is_all_padding(s, a, rows)) {                                                                \
                panel += s->run_lengths[run] * PANEL_BYTES;                                                  \
                continue;                                                                                    \
            }                                                                                                \
            _Pragma("GCC unroll 4") for (intptr_t p = 0; p < end; p += size, panel += PANEL_BYTES) {         \
                __builtin_prefetch(ahead, 0, 2);                                                             \
                ahead += pace;                                                                               \
                MO_UNROLL for (int i = 0; i < rows; i++) add_term_##T(sums[i], vectors, a[i] + p, panel);    \
            }                                                                                                \
        }                                                                                                    \
        pass->ahead = ahead;                                                                                 \
        MO_UNROLL for (int i = 0; i < rows; i++) {                                                           \
            finish_row_##T(sums[i], vectors, s->results[first + i] + pass->y_offset, pass->bytes, pass->adds); \
        }                                                                                                    \
    }                                                                                                        \
                                                                                                             \
    /* Blocks of nearly equal height, since a short last one would wait on its own sums. */                  \
    static __attribute__((noinline)) void multiply_panel_##T(const Scratch *s, intptr_t pixels, Pass pass) { \
        const intptr_t blocks = (pixels + s->height - 1) / s->height, pace = PANEL_BYTES / blocks + 1;       \
        const intptr_t height = pixels / blocks, taller = pixels % blocks;                                   \
        for (intptr_t block = 0, first = 0; block < blocks; block++) {                                       \
            intptr_t rows = height + (block < taller);                                                       \
            if (pass.bytes <= MO_VECTOR_BYTES) {                                                             \
                FOR_ROWS(rows, multiply_##T, 1, s, first, &pass, pace)                                       \
            } else {                                                                                         \
                FOR_ROWS(rows, multiply_##T, 2, s, first, &pass, pace)                                       \
            }                                                                                                \
            first += rows;                                                                                   \
        }                                                                                                    \
    }                                                                                                        \
                                                                                                             \
    MO_ROUTINE(MO_FOR_ISA(mo_convolution_##T)) {                                                             \
        const MoRoutineCall *call = data;                                                                    \
        Convolution v = read_convolution(args, dims, steps, call);                                           \
        /* Only images that share their filter can share a block of pixels. */                               \
        intptr_t left = v.n.images;                                                                          \
        for (v.n.images = v.step.w_image ? 1 : left; left > 0; left -= v.n.images) {                         \
            convolve(&v, (Scratch *)call->scratch, sizeof(T), multiply_panel_##T, call->watch);              \
            if (left > v.n.images) v.x += v.step.x_image, v.w += v.step.w_image, v.y += v.step.y_image;      \
        }                                                                                                    \
    }

typedef void MultiplyPanel(const Scratch *s, intptr_t pixels, Pass pass);

static void list_windows(const Convolution *v, Scratch *s, intptr_t first, intptr_t pixels) {
    intptr_t col = first % v->n.cols, row = first / v->n.cols % v->n.rows, image = first / v->n.cols / v->n.rows;
    for (intptr_t i = 0; i < pixels; i++) {
        intptr_t top = top_of(v, row), left = left_of(v, col);
        s->windows[i] = (Window){top, left, image * v->step.x_image + top * v->step.x_row + left * v->step.x_col};
        s->results[i] = v->y + image * v->step.y_image + row * v->step.y_row + col * v->step.y_col;
        if (++col < v->n.cols) continue;
        col = 0;
        if (++row == v->n.rows) row = 0, image++;
    }
}

static inline Term term_at(const Convolution *v, intptr_t row, intptr_t col, intptr_t input) {
    intptr_t down = row * v->is.dilation_h, across = col * v->is.dilation_w;
    return (Term){down, across, down * v->step.x_row + across * v->step.x_col + input * v->step.x_input,
                  row * v->step.w_row + col * v->step.w_col + input * v->step.w_input};
}

static void list_terms(const Convolution *v, Scratch *s, intptr_t first, intptr_t depth) {
    const intptr_t taps = v->n.taps_h * v->n.taps_w, tap = v->is.by_tap ? first / v->n.inputs : first % taps;
    intptr_t input = v->is.by_tap ? first % v->n.inputs : first / taps;
    intptr_t row = tap / v->n.taps_w, col = tap % v->n.taps_w;
    for (intptr_t p = 0; p < depth; p++) {
        s->terms[p] = term_at(v, row, col, input);
        if (v->is.by_tap) {
            if (++input < v->n.inputs) continue;
            input = 0;
        }
        if (++col < v->n.taps_w) continue;
        col = 0;
        if (++row == v->n.taps_h) row = 0, input++;
    }
}

static inline bool is_inside(const Convolution *v, Window window, intptr_t down, intptr_t across) {
    return (int)is_within(window.top + down, v->n.height) & is_within(window.left + across, v->n.width);
}

static void point_at_runs(const Convolution *v, Scratch *s, const char *x, intptr_t pixels, intptr_t first,
                          intptr_t depth) {
    intptr_t tap = first / v->n.inputs, input = first % v->n.inputs, run = 0;
    for (; depth > 0; depth -= s->run_lengths[run++], tap++, input = 0) {
        const Term term = term_at(v, tap / v->n.taps_w, tap % v->n.taps_w, input);
        s->run_lengths[run] = least(v->n.inputs - input, depth);
        for (intptr_t i = 0; i < pixels; i++) {
            bool inside = is_inside(v, s->windows[i], term.down, term.across);
            s->runs[run][i] = inside ? x + (s->windows[i].offset + term.x_offset) : s->zeros;
        }
    }
    s->run_count = run;
}

MO_INLINE void gather_patches(const Convolution *v, Scratch *s, const char *x, intptr_t pixels, intptr_t depth,
                              intptr_t patch_bytes, intptr_t size) {
    const intptr_t last_down = (v->n.taps_h - 1) * v->is.dilation_h, last_across = (v->n.taps_w - 1) * v->is.dilation_w;
    for (intptr_t i = 0; i < pixels; i++) {
        const Window window = s->windows[i];
        char *patch = s->patches + i * patch_bytes;
        if (is_inside(v, window, 0, 0) && is_inside(v, window, last_down, last_across)) {
            const char *corner = x + window.offset;
            _Pragma("GCC unroll 4") for (intptr_t p = 0; p < depth; p++) {
                memcpy(patch + p * size, corner + s->terms[p].x_offset, (size_t)size);
            }
        } else {
            for (intptr_t p = 0; p < depth; p++) {
                const Term *term = &s->terms[p];
                bool inside = is_inside(v, window, term->down, term->across);
                memcpy(patch + p * size, inside ? x + (window.offset + term->x_offset) : s->zeros, (size_t)size);
            }
        }
        s->runs[0][i] = patch;
    }
    s->run_count = 1;
    s->run_lengths[0] = depth;
}

MO_INLINE void pack_panel(Scratch *s, const char *w, intptr_t w_output, intptr_t depth, intptr_t count,
                          intptr_t size) {
    if (w_output == size && count * size == PANEL_BYTES) {
        for (intptr_t p = 0; p < depth; p++) memcpy(s->panel + p * PANEL_BYTES, w + s->terms[p].w_offset, PANEL_BYTES);
        return;
    }
    if (count * size < PANEL_BYTES) memset(s->panel, 0, (size_t)(depth * PANEL_BYTES));
    for (intptr_t p = 0; p < depth; p++) {
        const char *from = w + s->terms[p].w_offset;
        char *to = s->panel + p * PANEL_BYTES;
        _Pragma("GCC unroll 4") for (intptr_t j = 0; j < count; j++) {
            memcpy(to + j * size, from + j * w_output, (size_t)size);
        }
    }
}

/* The size of the fewest equal pieces, none larger than `most`, that cover `total`. */
static inline intptr_t even_piece(intptr_t total, intptr_t most) {
    intptr_t pieces = (total + most - 1) / most;
    return (total + pieces - 1) / pieces;
}

MO_INLINE void convolve(const Convolution *v, Scratch *s, intptr_t size, MultiplyPanel *multiply_panel,
                        MoWatch *watch) {
    const intptr_t all_pixels = v->n.images * v->n.rows * v->n.cols, outputs = v->n.outputs;
    const intptr_t k = v->n.taps_h * v->n.taps_w * v->n.inputs, width = PANEL_BYTES / size;
    const bool in_place = v->is.by_tap && v->step.x_input == size && v->n.inputs >= MO_SHORTEST_RUN;
    const intptr_t part = least((even_piece(k, DEPTH) + 15) / 16 * 16, k);
    /* An odd number of cache lines, so that patches do not share cache sets. */
    const intptr_t patch_bytes = (part * size + 63) / 64 * 64 | 64;
    /* A block within one row of an image can skip the padding above and below it. That is worth one row of
     * sums in eight, but not one in six. */
    s->height = ROWS == 8 && v->n.cols % ROWS && v->n.cols % (ROWS - 1) == 0 ? ROWS - 1 : ROWS;
    const intptr_t most = in_place ? BLOCK_PIXELS : least(BLOCK_PIXELS, MO_PRODUCT_A_BYTES / patch_bytes);
    const intptr_t block = even_piece((all_pixels + s->height - 1) / s->height, most / s->height) * s->height;
    memset(s->zeros, 0, (size_t)(part * size));

    for (intptr_t first = 0; first < all_pixels; first += block) {
        const intptr_t pixels = least(block, all_pixels - first);
        list_windows(v, s, first, pixels);
        for (intptr_t p = 0; p < k; p += part) {
            const intptr_t depth = least(part, k - p);
            if (!in_place || !v->is.is_packed) list_terms(v, s, p, depth);
            for (intptr_t group = 0; group < v->n.groups; group++) {
                const char *x = v->x + group * v->step.x_group, *w = v->w + group * v->step.w_group;
                if (in_place) {
                    point_at_runs(v, s, x, pixels, p, depth);
                } else {
                    gather_patches(v, s, x, pixels, depth, patch_bytes, size);
                }
                for (intptr_t j = 0; j < outputs; j += width) {
                    const intptr_t count = least(width, outputs - j);
                    Pass pass = {s->panel, s->panel, group * v->step.y_outer + j * size, count * size, p > 0};
                    if (v->is.is_packed) {
                        pass.panel = w + j * k * size + p * PANEL_BYTES;
                        pass.ahead = j + width < outputs ? pass.panel + k * PANEL_BYTES : w + (p + depth) * PANEL_BYTES;
                    } else {
                        pack_panel(s, w + j * v->step.w_output, v->step.w_output, depth, count, size);
                    }
                    multiply_panel(s, pixels, pass);
                    if (mo_must_stop(watch, pixels * depth)) return;
                }
            }
        }
    }
}

DEFINE_CONVOLUTION(float, vf32)
DEFINE_CONVOLUTION(double, vf64)
