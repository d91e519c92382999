/* Finds a routine by name. */
#include "routines.h"

#include <string.h>

static MO_ROUTINE(clear_flags) {
    (void)args, (void)dims, (void)steps, (void)data;
    mo_clear_float_flags();
}

#define TYPED(dtype, name) {#name "." #dtype, mo_##name##_##dtype},

static const struct {
    const char *name;
    MoLoop loop;
} routines[] = {
    {"gather", mo_gather},
    {"scatter", mo_scatter},
    MO_EACH_SCATTER(TYPED)
    {"scan", mo_scan},
    {"scan_columns", mo_scan_columns},
    {"arg_extreme", mo_arg_extreme},
    {"sort", mo_sort},
    {"partition", mo_partition},
    {"top_k", mo_top_k},
    {"plain_product", mo_plain_product},
    {"clear_flags", clear_flags},
    {"search_sorted", mo_search_sorted},
    {"symmetric_eigen", mo_symmetric_eigen},
    {"banded", mo_banded},
    MO_EACH_INEXACT(TYPED, sparse_rows)
    MO_EACH_INEXACT(TYPED, sparse_scatter)
    {"plan_stretch", mo_plan_stretch},
    {"small_lapack", mo_small_lapack},
};

#ifdef __x86_64__
#define FOR_EACH_ISA(name) {name##_baseline, name##_avx2, name##_avx512}
#else
#define FOR_EACH_ISA(name) {name##_baseline}
#endif
#define TYPED_FOR_EACH_ISA(dtype, name) {#name "." #dtype, FOR_EACH_ISA(mo_##name##_##dtype)},

static const struct {
    const char *name;
    MoLoop loops[MO_ISA_COUNT];
} for_each_isa[] = {
    {"product.f4", FOR_EACH_ISA(mo_product_float)},
    {"product.f8", FOR_EACH_ISA(mo_product_double)},
    {"convolution.f4", FOR_EACH_ISA(mo_convolution_float)},
    {"convolution.f8", FOR_EACH_ISA(mo_convolution_double)},
    {"depthwise.f4", FOR_EACH_ISA(mo_depthwise_float)},
    {"depthwise.f8", FOR_EACH_ISA(mo_depthwise_double)},
    TYPED_FOR_EACH_ISA(f4, correlate) TYPED_FOR_EACH_ISA(f8, correlate)
    {"count_true", FOR_EACH_ISA(mo_count_true)},
    {"nonzero", FOR_EACH_ISA(mo_nonzero)},
    {"pack_bits", FOR_EACH_ISA(mo_pack_bits)},
    {"unpack_bits", FOR_EACH_ISA(mo_unpack_bits)},
    MO_EACH_INEXACT(TYPED_FOR_EACH_ISA, triangular)
};

MoLoop mo_find_routine(MoIsa isa, const char *name) {
    for (size_t i = 0; i < sizeof for_each_isa / sizeof *for_each_isa; i++) {
        if (strcmp(for_each_isa[i].name, name) == 0) return for_each_isa[i].loops[isa];
    }
    for (size_t i = 0; i < sizeof routines / sizeof *routines; i++) {
        if (strcmp(routines[i].name, name) == 0) return routines[i].loop;
    }
    return NULL;
}
