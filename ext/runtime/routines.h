/* Our own loops with a generalised ufunc's signature. Their `data` is an MoRoutineCall. */
#ifndef MEGAOPS_ROUTINES_H
#define MEGAOPS_ROUTINES_H

#include <fenv.h>

#include "program.h"

#define MO_ROUTINE(name) void name(char **args, const intptr_t *dims, const intptr_t *steps, void *data)

/* A long row is walked in pieces of this many elements, between which a call can stop. */
#define MO_PIECE ((intptr_t)1 << 16)

static inline intptr_t mo_piece_of(intptr_t left) { return left < MO_PIECE ? left : MO_PIECE; }

/* SciPy's loops report the floating-point flags that they find, whatever has raised them. */
static inline void mo_clear_float_flags(void) {
    const int raised = fetestexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW);
    if (raised) feclearexcept(raised);
}

MO_ROUTINE(mo_gather);
MO_ROUTINE(mo_search_sorted);
MO_ROUTINE(mo_symmetric_eigen);
MO_ROUTINE(mo_scatter);
MO_ROUTINE(mo_scan);
MO_ROUTINE(mo_scan_columns);
MO_ROUTINE(mo_arg_extreme);
MO_ROUTINE(mo_sort);
MO_ROUTINE(mo_partition);
MO_ROUTINE(mo_top_k);
MO_ROUTINE(mo_plain_product);
MO_ROUTINE(mo_banded);
#define MO_EACH_INEXACT(X, ...) X(f4, __VA_ARGS__) X(f8, __VA_ARGS__) X(c8, __VA_ARGS__) X(c16, __VA_ARGS__)
#define MO_DECLARE_TYPED(dtype, name, suffix) MO_ROUTINE(mo_##name##_##dtype##suffix);
#define MO_EACH_COMMON(X, ...) X(f4, __VA_ARGS__) X(f8, __VA_ARGS__) X(i4, __VA_ARGS__) X(i8, __VA_ARGS__)
#define MO_EACH_SCATTER(X)                                                                                 \
    MO_EACH_COMMON(X, scatter_add) MO_EACH_COMMON(X, scatter_subtract) MO_EACH_COMMON(X, scatter_multiply) \
    MO_EACH_COMMON(X, scatter_maximum) MO_EACH_COMMON(X, scatter_minimum)
#define MO_DECLARE_SCATTER(dtype, name) MO_DECLARE_TYPED(dtype, name, )
MO_EACH_SCATTER(MO_DECLARE_SCATTER)
MO_EACH_INEXACT(MO_DECLARE_TYPED, sparse_rows, )
MO_EACH_INEXACT(MO_DECLARE_TYPED, sparse_scatter, )
/* For control code alone. */
MO_ROUTINE(mo_plan_stretch);
MO_ROUTINE(mo_small_lapack);
extern atomic_llong mo_gradient_budget;
/* Among how many threads, this one included, that is divided. */
extern _Thread_local int mo_gradient_sharers;

/* A product's scratch memory: a block of B's panels, and then a block of A. */
#define MO_PRODUCT_PANEL_BYTES (24 << 10)
#define MO_PRODUCT_B_BYTES (144 << 10)
#define MO_PRODUCT_A_BYTES (288 << 10)

/* A convolution's: a panel, a block of patches, and its tables. */
#define MO_CONVOLUTION_BYTES (464 << 10)
/* With fewer channels than this, stepping from run to run costs more than gathering. */
#define MO_SHORTEST_RUN 16

#define MO_DECLARE_FOR_ISA(isa)              \
    MO_ROUTINE(mo_product_float_##isa);      \
    MO_ROUTINE(mo_product_double_##isa);     \
    MO_ROUTINE(mo_convolution_float_##isa);  \
    MO_ROUTINE(mo_convolution_double_##isa); \
    MO_ROUTINE(mo_depthwise_float_##isa);    \
    MO_ROUTINE(mo_depthwise_double_##isa);   \
    MO_ROUTINE(mo_correlate_f4_##isa);       \
    MO_ROUTINE(mo_correlate_f8_##isa);       \
    MO_ROUTINE(mo_count_true_##isa);         \
    MO_ROUTINE(mo_nonzero_##isa);            \
    MO_ROUTINE(mo_pack_bits_##isa);          \
    MO_ROUTINE(mo_unpack_bits_##isa);        \
    MO_EACH_INEXACT(MO_DECLARE_TYPED, triangular, _##isa)

MO_DECLARE_FOR_ISA(baseline)
MO_DECLARE_FOR_ISA(avx2)
MO_DECLARE_FOR_ISA(avx512)

#endif
