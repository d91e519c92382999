/* Loops over the vector maths functions of glibc's libmvec, each looked up when it is first asked for.
 * Older versions of the library have only a few of them. With glibc 2.36, on SSE and AVX2, the largest
 * error found in 360,000 random inputs to each was 3.6 ulps, from the float32 tan.
 *
 * That much is enough to take a sine past 1, or to miss the cube root of 27, so some results are mended. */
#include <math.h>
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

/* NumPy's name, C's name, the number of inputs, the dtype, and how to mend a result. */
#define BOTH(X, name, c_name, arity, mend) X(name, c_name##f, arity, f4, mend) X(name, c_name, arity, f8, mend)
#define EACH_FUNCTION(X)                                                                                       \
    BOTH(X, exp2, exp2, 1, EXACT) BOTH(X, expm1, expm1, 1, AS_IT_IS) BOTH(X, cbrt, cbrt, 1, EXACT_ROOT)        \
    X(log, log, 1, f8, AS_IT_IS) BOTH(X, log2, log2, 1, EXACT) BOTH(X, log10, log10, 1, EXACT)                 \
    BOTH(X, log1p, log1p, 1, AS_IT_IS) BOTH(X, sin, sin, 1, WITHIN_ONE) BOTH(X, cos, cos, 1, WITHIN_ONE)       \
    BOTH(X, tan, tan, 1, AS_IT_IS) BOTH(X, sinh, sinh, 1, AS_IT_IS) BOTH(X, cosh, cosh, 1, EXACT)              \
    BOTH(X, arcsin, asin, 1, AS_IT_IS) BOTH(X, arccos, acos, 1, AS_IT_IS) BOTH(X, arctan, atan, 1, AS_IT_IS)   \
    BOTH(X, arcsinh, asinh, 1, AS_IT_IS) BOTH(X, arccosh, acosh, 1, AS_IT_IS)                                  \
    BOTH(X, arctanh, atanh, 1, AS_IT_IS) BOTH(X, arctan2, atan2, 2, ON_AXES) BOTH(X, hypot, hypot, 2, EXACT)   \
    BOTH(X, power, pow, 2, EXACT_POWERS) X(erf, erf, 1, f8, WITHIN_ONE) BOTH(X, erfc, erfc, 1, EXACT)

typedef vbits (*Unary)(vbits);
typedef vbits (*Binary)(vbits, vbits);

/* Vectors of every lane type travel in the same registers. */
#define CALL_1(address) ((Unary)atomic_load_explicit(&address, memory_order_relaxed))((vbits)a)
#define CALL_2(address) ((Binary)atomic_load_explicit(&address, memory_order_relaxed))((vbits)a, (vbits)b)
#define VECTOR_f4 vf32
#define VECTOR_f8 vf64

#define SCALAR_1(function, lane) function(a[lane])
#define SCALAR_2(function, lane) function(a[lane], b[lane])

/* A number is short if these last bits of its fraction are zeros, as those of most exact results are. */
#define TAIL_f4 0x3fffu
#define TAIL_f8 0xfffffffu
#define BITS_f4 vu32
#define BITS_f8 vu64
#define IS_SHORT(x, dtype) (((BITS_##dtype)(x) & TAIL_##dtype) == 0)
#define IS_NEARLY_SHORT(x, dtype) (((((BITS_##dtype)(x) + 4) & TAIL_##dtype) <= 8) & ~IS_SHORT(x, dtype))

/* The C library's scalar functions get exact cases right. */
#define AGAIN_WHERE(condition, function, inputs)                             \
    const __typeof__(y == y) is_doubtful = (condition);                      \
    if (__builtin_expect(!all_lanes((vbits)~is_doubtful), 0)) {              \
        for (size_t lane = 0; lane < sizeof y / sizeof y[0]; lane++) {       \
            if (is_doubtful[lane]) y[lane] = SCALAR_##inputs(function, lane); \
        }                                                                    \
    }

#define AS_IT_IS(function, inputs, dtype)
#define WITHIN_ONE(function, inputs, dtype) y = CLAMPED_##dtype(y);
#define CLAMPED_f4(y) vf32_copysign(vf32_at_most(vf32_splat(1), vf32_abs(y)), y)
#define CLAMPED_f8(y) vf64_copysign(vf64_at_most(vf64_splat(1), vf64_abs(y)), y)
#define EXACT(function, inputs, dtype) AGAIN_WHERE(IS_NEARLY_SHORT(y, dtype), function, inputs)
#define EXACT_POWERS(function, inputs, dtype) \
    AGAIN_WHERE(IS_NEARLY_SHORT(y, dtype) | (IS_SHORT(a, dtype) & IS_SHORT(b, dtype)) | (b == 1), function, inputs)
/* The scalar cbrt misses some too. */
#define EXACT_ROOT(function, inputs, dtype)                                                       \
    const VECTOR_##dtype root = (VECTOR_##dtype)(((BITS_##dtype)y + 4) & ~(TAIL_##dtype + (BITS_##dtype){0})); \
    y = MO_SELECT(IS_NEARLY_SHORT(y, dtype) & (root * root * root == a), root, y);
#define ON_AXES(function, inputs, dtype) AGAIN_WHERE((a == 0) | (b == 0), function, inputs)

#define DEFINE(name, c_name, inputs, dtype, MEND)                                                       \
    static void *_Atomic c_name##_address;                                                              \
    static vbits c_name##_mended(vbits first, vbits second) {                                           \
        __attribute__((unused)) const VECTOR_##dtype a = (VECTOR_##dtype)first, b = (VECTOR_##dtype)second; \
        VECTOR_##dtype y = (VECTOR_##dtype)CALL_##inputs(c_name##_address);                             \
        MEND(c_name, inputs, dtype)                                                                     \
        return (vbits)y;                                                                                \
    }                                                                                                   \
    MO_DEFINE_MAP(c_name##_loop, VECTOR_##dtype, c_name##_mended(first, second), .arity = inputs, .costly = true)

EACH_FUNCTION(DEFINE)

typedef struct {
    const char *name, *c_name;
    int arity, lanes;
    void *_Atomic *address;
    Binary mended;
    MoLoop loop;
} Function;

#define ENTRY(name, c_name, arity, dtype, mend)                                          \
    {#name "." #dtype, #c_name, arity, MO_VECTOR_BYTES / sizeof((VECTOR_##dtype){0}[0]), \
     &c_name##_address, c_name##_mended, c_name##_loop},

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
        if (atomic_load(function->address)) return (MoLibmvecEntry){function->loop, (void *)function->mended};
    }
    return (MoLibmvecEntry){NULL, NULL};
}

#else
MoLibmvecEntry MO_FOR_ISA(mo_find_in_libmvec)(__attribute__((unused)) const char *name) {
    return (MoLibmvecEntry){NULL, NULL};
}
#endif
