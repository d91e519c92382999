/* Finds a loop by name. Our vector loops come first, then libmvec's, then the scalar ones. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "tables.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif
#ifdef __GLIBC__
#include <dlfcn.h>
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
    const MoLoopEntry *loops[6];
    const MoFoldEntry *folds;
    MoLibmvecEntry (*find_in_libmvec)(const char *name);
    MoLoop (*find_complex_exp)(const char *name);
    MoDot (*find_dot)(intptr_t itemsize);
    MoCopy (*find_copy)(intptr_t itemsize);
} IsaTables;

#define ISA_TABLES(isa)                                                                \
    {{mo_arithmetic_##isa, mo_predicates_##isa, mo_conversions_##isa, mo_maths_##isa,  \
      mo_pairs_##isa, mo_complex_##isa},                                               \
     mo_folds_##isa, mo_find_in_libmvec_##isa, mo_find_complex_exp_##isa, mo_find_dot_##isa, mo_find_copy_##isa}

static const IsaTables isa_tables[] = {
    [MO_ISA_BASELINE] = ISA_TABLES(baseline),
#ifdef __x86_64__
    [MO_ISA_AVX2] = ISA_TABLES(avx2),
    [MO_ISA_AVX512] = ISA_TABLES(avx512),
#endif
};

static const MoLoopEntry *const scalar_tables[] = {mo_portable_casts, mo_portable_selections,
                                                   mo_error_functions};

static MoIsa best_isa = MO_ISA_BASELINE;

static void detect_isa(void) {
#ifdef __x86_64__
    /* __builtin_cpu_supports also checks that the system saves the wide registers, but not every
     * compiler's knows F16C. */
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_F16C)) return;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    best_isa = wide ? MO_ISA_AVX512 : MO_ISA_AVX2;
#endif
}

MoIsa mo_best_isa(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect_isa);
    return best_isa;
}

static bool is_available(MoIsa isa) { return (unsigned)isa <= (unsigned)mo_best_isa(); }

static atomic_bool libmvec_wanted = true;

/* Only the x86-64 functions have had their errors measured. The library is never closed, since
 * programs hold its addresses. */
#if defined(__GLIBC__) && defined(__x86_64__)
static void *libmvec;

static void open_libmvec(void) { libmvec = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL); }

void *mo_libmvec_symbol(const char *symbol) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_libmvec);
    return libmvec ? dlsym(libmvec, symbol) : NULL;
}
#else
void *mo_libmvec_symbol(__attribute__((unused)) const char *symbol) { return NULL; }
#endif

bool mo_use_libmvec(bool wanted) {
    atomic_store(&libmvec_wanted, wanted);
    return wanted && mo_find_in_libmvec_baseline("sin.f4").loop;
}

static MoLoop search(const MoLoopEntry *const *tables, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        for (const MoLoopEntry *entry = tables[i]; entry->name; entry++)
            if (strcmp(entry->name, name) == 0) return entry->loop;
    return NULL;
}

MoLoop mo_find_loop(MoIsa isa, const char *name) {
    if (!is_available(isa)) return NULL;
    const IsaTables *tables = &isa_tables[isa];
    MoLoop loop = search(tables->loops, COUNT(tables->loops), name);
    if (atomic_load(&libmvec_wanted)) {
        if (!loop) loop = tables->find_in_libmvec(name).loop;
        if (!loop) loop = tables->find_complex_exp(name);
    }
    return loop ? loop : search(scalar_tables, COUNT(scalar_tables), name);
}

MoLibmvecEntry mo_find_in_libmvec(MoIsa isa, const char *name) {
    return is_available(isa) ? isa_tables[isa].find_in_libmvec(name) : (MoLibmvecEntry){NULL, NULL};
}

MoFold mo_find_fold(MoIsa isa, const char *name) {
    if (!is_available(isa)) return NULL;
    for (const MoFoldEntry *entry = isa_tables[isa].folds; entry->name; entry++)
        if (strcmp(entry->name, name) == 0) return entry->fold;
    return NULL;
}

MoDot mo_find_dot(MoIsa isa, intptr_t itemsize) {
    return is_available(isa) ? isa_tables[isa].find_dot(itemsize) : NULL;
}

MoCopy mo_find_copy(MoIsa isa, intptr_t itemsize) {
    return is_available(isa) ? isa_tables[isa].find_copy(itemsize) : NULL;
}
