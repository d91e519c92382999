/* The tables of loops that registry.c searches. Each ends with an entry whose name is NULL. */
#ifndef MEGAOPS_TABLES_H
#define MEGAOPS_TABLES_H

#include <stddef.h>

#include "loops.h"

typedef struct {
    const char *name;
    MoLoop loop;
} MoLoopEntry;

typedef struct {
    const char *name;
    MoFold fold;
} MoFoldEntry;

/* Opens the definition of an MoLoop. */
#define MO_DEFINE_LOOP(name)                                                   \
    static void name(char **args, const intptr_t *dims, const intptr_t *steps, \
                     __attribute__((unused)) void *data)

/* Compiled once. */
extern const MoLoopEntry mo_portable_casts[], mo_portable_selections[], mo_error_functions[];

/* Compiled once for each instruction set. */
#define MO_DECLARE_ISA(isa)                                                \
    extern const MoLoopEntry mo_arithmetic_##isa[], mo_predicates_##isa[]; \
    extern const MoLoopEntry mo_conversions_##isa[], mo_maths_##isa[];     \
    extern const MoLoopEntry mo_pairs_##isa[], mo_complex_##isa[];         \
    extern const MoFoldEntry mo_folds_##isa[];                             \
    extern const MoLoop mo_exp_f8_##isa;                                   \
    MoLibmvecEntry mo_find_in_libmvec_##isa(const char *name);             \
    MoLoop mo_find_complex_exp_##isa(const char *name);                    \
    void mo_fold_count_##isa(char *, intptr_t, intptr_t, const char *,     \
                             intptr_t, intptr_t, intptr_t, bool);          \
    MoDot mo_find_dot_##isa(intptr_t itemsize);                            \
    MoCopy mo_find_copy_##isa(intptr_t itemsize);

MO_DECLARE_ISA(baseline)
MO_DECLARE_ISA(avx2)
MO_DECLARE_ISA(avx512)

/* The address of a function in libmvec, or NULL if either is missing. */
void *mo_libmvec_symbol(const char *symbol);

#endif
