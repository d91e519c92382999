/* Loops over the vector maths functions of glibc's libmvec, each looked up when it is first asked for.
 * Older versions of the library have only a few of them. With glibc 2.36, on SSE and AVX2, the largest
 * error found in 360,000 random inputs to each was 3.6 ulps, from the float32 tan. */
#include <stdatomic.h>
#include <stdio.h>

#include "map.h"

/* The letter for our instruction set in the vector function ABI's symbols. */
#if defined(MO_AVX512)
#define ABI_LETTER 'e'
#elif defined(MO_AVX2)
#define ABI_LETTER 'd'
#elif defined(MO_SSE2)
#define ABI_LETTER 'b'
#endif

#ifdef ABI_LETTER

/* NumPy's name, C's name, the number of inputs and the dtype. */
#define BOTH(X, name, c_name, arity) X(name, c_name##f, arity, f4) X(name, c_name, arity, f8)
#define EACH_FUNCTION(X)                                                                        \
    BOTH(X, exp2, exp2, 1) BOTH(X, expm1, expm1, 1) BOTH(X, cbrt, cbrt, 1)                      \
    X(log, log, 1, f8) BOTH(X, log2, log2, 1) BOTH(X, log10, log10, 1) BOTH(X, log1p, log1p, 1) \
    BOTH(X, sin, sin, 1) BOTH(X, cos, cos, 1) BOTH(X, tan, tan, 1)                              \
    BOTH(X, sinh, sinh, 1) BOTH(X, cosh, cosh, 1)                                               \
    BOTH(X, arcsin, asin, 1) BOTH(X, arccos, acos, 1) BOTH(X, arctan, atan, 1)                  \
    BOTH(X, arcsinh, asinh, 1) BOTH(X, arccosh, acosh, 1) BOTH(X, arctanh, atanh, 1)            \
    BOTH(X, arctan2, atan2, 2) BOTH(X, hypot, hypot, 2) BOTH(X, power, pow, 2)                  \
    X(erf, erf, 1, f8) BOTH(X, erfc, erfc, 1)

typedef vbits (*Unary)(vbits);
typedef vbits (*Binary)(vbits, vbits);

/* Vectors of every lane type travel in the same registers. */
#define CALL_1(address) ((Unary)atomic_load_explicit(&address, memory_order_relaxed))((vbits)a)
#define CALL_2(address) ((Binary)atomic_load_explicit(&address, memory_order_relaxed))((vbits)a, (vbits)b)
#define VECTOR_f4 vf32
#define VECTOR_f8 vf64

#define DEFINE(name, c_name, inputs, dtype)                                                        \
    static void *_Atomic c_name##_address;                                                         \
    MO_DEFINE_MAP(c_name##_loop, VECTOR_##dtype, CALL_##inputs(c_name##_address), .arity = inputs, \
                  .costly = true)

EACH_FUNCTION(DEFINE)

typedef struct {
    const char *name, *c_name;
    int arity, lanes;
    void *_Atomic *address;
    MoLoop loop;
} Function;

#define ENTRY(name, c_name, arity, dtype)                                                \
    {#name "." #dtype, #c_name, arity, MO_VECTOR_BYTES / sizeof((VECTOR_##dtype){0}[0]), \
     &c_name##_address, c_name##_loop},

static const Function functions[] = {EACH_FUNCTION(ENTRY)};

MoLibmvecEntry MO_FOR_ISA(mo_find_in_libmvec)(const char *name) {
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        const Function *function = &functions[i];
        if (strcmp(function->name, name) != 0) continue;
        if (!atomic_load(function->address)) {
            char symbol[32];
            snprintf(symbol, sizeof symbol, "_ZGV%cN%d%s_%s", ABI_LETTER, function->lanes,
                     function->arity == 1 ? "v" : "vv", function->c_name);
            atomic_store(function->address, mo_libmvec_symbol(symbol));
        }
        void *address = atomic_load(function->address);
        if (address) return (MoLibmvecEntry){function->loop, address};
    }
    return (MoLibmvecEntry){NULL, NULL};
}

#else
MoLibmvecEntry MO_FOR_ISA(mo_find_in_libmvec)(__attribute__((unused)) const char *name) {
    return (MoLibmvecEntry){NULL, NULL};
}
#endif
