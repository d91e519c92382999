/* Finds a routine by name. */
#include "routines.h"

#include <string.h>

static const struct {
    const char *name;
    MoLoop loop;
} routines[] = {
    {"gather", mo_gather},
    {"scatter", mo_scatter},
    {"scan", mo_scan},
    {"scan_columns", mo_scan_columns},
    {"arg_extreme", mo_arg_extreme},
    {"sort", mo_sort},
    {"argsort", mo_argsort},
    {"top_k", mo_top_k},
};

static const MoLoop products[][2] = {
    [MO_ISA_BASELINE] = {mo_product_float_baseline, mo_product_double_baseline},
#ifdef __x86_64__
    [MO_ISA_AVX2] = {mo_product_float_avx2, mo_product_double_avx2},
    [MO_ISA_AVX512] = {mo_product_float_avx512, mo_product_double_avx512},
#endif
};

MoLoop mo_find_routine(MoIsa isa, const char *name) {
    if (strcmp(name, "product.f4") == 0) return products[isa][0];
    if (strcmp(name, "product.f8") == 0) return products[isa][1];
    for (size_t i = 0; i < sizeof routines / sizeof *routines; i++) {
        if (strcmp(routines[i].name, name) == 0) return routines[i].loop;
    }
    return NULL;
}
