/* Cheap elementwise operations whose result has the dtype of their inputs. They give NumPy's bits. */
#include "map.h"

/* Integers come here as unsigned vectors, which wrap. */
#define RING(X, dtype, V)                    \
    X(add, dtype, V, a + b, .arity = 2)      \
    X(subtract, dtype, V, a - b, .arity = 2) \
    X(multiply, dtype, V, a * b, .arity = 2) \
    X(negative, dtype, V, -a, .arity = 1)    \
    X(square, dtype, V, a * a, .arity = 1)

#define ORDER(X, dtype, V)                              \
    X(maximum, dtype, V, V##_maximum(a, b), .arity = 2) \
    X(minimum, dtype, V, V##_minimum(a, b), .arity = 2)

#define INTEGER(X, dtype, V, Unsigned)                                 \
    RING(X, dtype, Unsigned)                                           \
    ORDER(X, dtype, V)                                                 \
    X(absolute, dtype, V, V##_maximum(a, (V)-(Unsigned)a), .arity = 1) \
    X(sign, dtype, V, (a < 0) - (a > 0), .arity = 1)                   \
    X(bitwise_and, dtype, V, a & b, .arity = 2)                        \
    X(bitwise_or, dtype, V, a | b, .arity = 2)                         \
    X(bitwise_xor, dtype, V, a ^ b, .arity = 2)                        \
    X(invert, dtype, V, ~a, .arity = 1)

#define FLOAT(X, dtype, V)                                     \
    RING(X, dtype, V)                                          \
    ORDER(X, dtype, V)                                         \
    X(absolute, dtype, V, V##_abs(a), .arity = 1)              \
    X(sign, dtype, V, V##_sign(a), .arity = 1)                 \
    X(divide, dtype, V, a / b, .arity = 2, .costly = true)     \
    X(reciprocal, dtype, V, 1 / a, .arity = 1, .costly = true) \
    X(copysign, dtype, V, V##_copysign(a, b), .arity = 2)

/* Both zeros give +0.0, and NaN gives itself. */
#define DEFINE_SIGN(V)                                                \
    MO_INLINE V V##_sign(V x) {                                       \
        V unit = MO_SELECT(x == x, V##_copysign(V##_splat(1), x), x); \
        return (V)((vbits)unit & (vbits)(x != 0));                    \
    }

DEFINE_SIGN(vf32)
DEFINE_SIGN(vf64)

/* Without an instruction for these, NumPy's loops are as good as any. */
#if defined(MO_X86)
#define ROOT(X, dtype, V, x86, neon) X(sqrt, dtype, V, MO_X86(sqrt_##x86)(a), .arity = 1, .costly = true)
#elif defined(MO_NEON)
#define ROOT(X, dtype, V, x86, neon) X(sqrt, dtype, V, vsqrtq_##neon(a), .arity = 1, .costly = true)
#else
#define ROOT(X, dtype, V, x86, neon)
#endif

#if defined(MO_AVX512)
#define ROUND(x, x86, mode, neon) _mm512_roundscale_##x86(x, mode | _MM_FROUND_NO_EXC)
#elif defined(MO_AVX2)
#define ROUND(x, x86, mode, neon) _mm256_round_##x86(x, mode | _MM_FROUND_NO_EXC)
#elif defined(MO_NEON)
#define ROUND(x, x86, mode, neon) neon(x)
#endif

#ifdef ROUND
#define ROUNDING(X, dtype, V, x86, neon)                                                \
    X(floor, dtype, V, ROUND(a, x86, _MM_FROUND_TO_NEG_INF, vrndmq_##neon), .arity = 1) \
    X(ceil, dtype, V, ROUND(a, x86, _MM_FROUND_TO_POS_INF, vrndpq_##neon), .arity = 1)  \
    X(trunc, dtype, V, ROUND(a, x86, _MM_FROUND_TO_ZERO, vrndq_##neon), .arity = 1)     \
    X(rint, dtype, V, ROUND(a, x86, _MM_FROUND_TO_NEAREST_INT, vrndnq_##neon), .arity = 1)
#else
#define ROUNDING(X, dtype, V, x86, neon)
#endif

#define EACH_LOOP(X)                                                             \
    FLOAT(X, f4, vf32) ROOT(X, f4, vf32, ps, f32) ROUNDING(X, f4, vf32, ps, f32) \
    FLOAT(X, f8, vf64) ROOT(X, f8, vf64, pd, f64) ROUNDING(X, f8, vf64, pd, f64) \
    INTEGER(X, i4, vi32, vu32)                                                   \
    INTEGER(X, i8, vi64, vu64)

EACH_LOOP(MO_MAP_DEFINITION)

const MoLoopEntry MO_FOR_ISA(mo_arithmetic)[] = {EACH_LOOP(MO_MAP_ENTRY){NULL, NULL}};
