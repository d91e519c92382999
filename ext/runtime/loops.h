/* The inner loops that the interpreter calls, and how they are found.
 *
 * The files in simd/ are compiled once for each instruction set. Loops see only counts and
 * pointers, never read or write past the count, and keep no state.
 */
#ifndef MEGAOPS_LOOPS_H
#define MEGAOPS_LOOPS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { MO_ISA_BASELINE, MO_ISA_AVX2, MO_ISA_AVX512, MO_ISA_COUNT } MoIsa;

/* The signature of a NumPy ufunc's inner loop, so that NumPy's and SciPy's loops run beside ours.
 * Our elementwise loops take inputs whose step is 0 or their item size, and a contiguous output
 * that either is one of the inputs exactly or overlaps none. */
typedef void (*MoLoop)(char **args, const intptr_t *dims, const intptr_t *steps, void *data);

/* Folds a block of `rows` x `cols` elements, contiguous within a row, into accumulators: element
 * (r, c) goes to `acc + r * acc_row + c * acc_col`. `acc_col` is 0 or the accumulator's item size,
 * and `acc_row` is any step, 0 included. With `first`, the accumulators hold nothing yet. */
typedef void (*MoFold)(char *acc, intptr_t acc_row, intptr_t acc_col, const char *x, intptr_t x_row,
                       intptr_t rows, intptr_t cols, bool first);

/* Adds the products of two float blocks into float64 accumulators, as an MoFold would. Either `acc_col` is 0, or
 * `acc_row` is, and only then may `y_col` be 0 and not the item size. */
typedef void (*MoDot)(char *acc, intptr_t acc_row, intptr_t acc_col, const char *x, intptr_t x_row, const char *y,
                      intptr_t y_row, intptr_t y_col, intptr_t rows, intptr_t cols, bool first);

/* Copies `rows` x `cols` items between any two layouts that do not overlap. Steps are in bytes, and
 * those of the source may be 0. */
typedef void (*MoCopy)(char *to, intptr_t to_row, intptr_t to_col, const char *from, intptr_t from_row,
                       intptr_t from_col, intptr_t rows, intptr_t cols);

/* The widest instruction set that both this build and this processor have. */
MoIsa mo_best_isa(void);

/* Whether maths functions may come from glibc's libmvec; returns whether they now do. */
bool mo_use_libmvec(bool wanted);

/* Each of these returns NULL where there is no such loop. Dtypes are spelled b1, i1 to i8, u1 to u8,
 * f2, f4, f8, c8 and c16. */

/* "add.f4" (NumPy's name, then the inputs' dtype), "where.f8", "cast.i4.f8" (from, to). */
MoLoop mo_find_loop(MoIsa isa, const char *name);
/* The same from libmvec alone, with the function on one vector that the loop calls. */
typedef struct {
    MoLoop loop;
    void *function;
} MoLibmvecEntry;
MoLibmvecEntry mo_find_in_libmvec(MoIsa isa, const char *name);
/* "add.f4.f8": the operation, the elements' dtype, the accumulators' dtype. */
MoFold mo_find_fold(MoIsa isa, const char *name);
MoDot mo_find_dot(MoIsa isa, intptr_t itemsize);
MoCopy mo_find_copy(MoIsa isa, intptr_t itemsize);

#endif
