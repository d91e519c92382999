/* The maths functions that models spend their time in.
 *
 * None has a slow path; the one short cut, in exp, gives the same bits, and so does the
 * machine code for each, from megaops/compiler/cpu/llvm/maths.py. The errors
 * quoted are the largest with or without fused multiply-add. For float32 they are over every input
 * from 2^-31 in size to where the function saturates (for log, from 2^-139), and for float64 over two
 * million random ones. Each function takes any input.
 */
#include <math.h>

#include "coefficients.h"
#include "map.h"

#define POLYNOMIAL(V, x, coefficients) \
    V##_polynomial(x, coefficients, sizeof coefficients / sizeof *coefficients)

#define DEFINE_EXPONENTIALS(V, Lane, Bits, F, FRACTION_BITS, BIAS, UNDERFLOWS, OVERFLOWS, TANH_IS_ONE)    \
    /* Horner's rule on the even and the odd terms side by side, which halves the wait for a result. */   \
    MO_INLINE V V##_polynomial(V x, const Lane *coefficients, int count) {                                \
        V square = x * x, sums[2];                                                                        \
        MO_UNROLL for (int k = count - 1; k > 0; k--) {                                                   \
            V term = V##_splat(coefficients[k]);                                                          \
            sums[k % 2] = k >= count - 2 ? term : V##_fma(sums[k % 2], square, term);                     \
        }                                                                                                 \
        return V##_fma(V##_fma(sums[0], x, sums[1]), x, V##_splat(coefficients[0]));                      \
    }                                                                                                     \
                                                                                                          \
    /* Writes x as n log(2) + r and returns expm1(r). Adding a large constant rounds n to an integer and  \
     * leaves n + bias in the low bits, which go to `exponent`. */                                        \
    MO_INLINE V V##_reduced_expm1(V x, int bias, Bits *exponent) {                                        \
        const V rounder = V##_splat((Lane)(3LL << (FRACTION_BITS - 1)) + bias);                           \
        V shifted = V##_fma(x, V##_splat(M_LOG2E), rounder), n = shifted - rounder;                       \
        V r = V##_fma(n, V##_splat(-LN2_LOW_##F), V##_fma(n, V##_splat(-LN2_HIGH_##F), x));               \
        *exponent = (Bits)shifted;                                                                        \
        return V##_fma(r * r, POLYNOMIAL(V, r, EXPM1_##F), r);                                            \
    }                                                                                                     \
                                                                                                          \
    /* For x whose exp(x) is a normal number. */                                                          \
    MO_INLINE V V##_moderate_expm1(V x) {                                                                 \
        Bits exponent;                                                                                    \
        V reduced = V##_reduced_expm1(x, BIAS, &exponent), scale = (V)(exponent << FRACTION_BITS);        \
        return V##_fma(reduced, scale, scale - 1);                                                        \
    }                                                                                                     \
                                                                                                          \
    /* 2^n is applied in two halves, so that results overflow and turn subnormal by themselves. Inputs    \
     * that give 0 are set aside, since an underflow stalls some processors for a hundred cycles. */      \
    MO_INLINE V V##_exp(V x) {                                                                            \
        if (all_lanes((vbits)(V##_abs(x) < (Lane)((BIAS - FRACTION_BITS - 4) * M_LN2)))) {                \
            Bits biased;                                                                                  \
            V reduced = V##_reduced_expm1(x, 2 * BIAS, &biased);                                          \
            V scale = (V)((biased - BIAS) << FRACTION_BITS);                                              \
            return V##_fma(reduced, scale, scale);                                                        \
        }                                                                                                 \
        const Bits vanishes = (Bits)(x < UNDERFLOWS);                                                     \
        Bits exponent;                                                                                    \
        x = (V)((Bits)V##_at_most(V##_splat(OVERFLOWS), x) & ~vanishes);                                  \
        V reduced = V##_reduced_expm1(x, 2 * BIAS, &exponent);                                            \
        Bits half = exponent >> 1;                                                                        \
        V scale = (V)(half << FRACTION_BITS), rest = (V)((exponent - half) << FRACTION_BITS & ~vanishes); \
        return V##_fma(reduced, scale, scale) * rest;                                                     \
    }                                                                                                     \
                                                                                                          \
    /* e / (e + 2) with e = expm1(2 |x|). Unlike a fitted rational, it cannot pass 1. */                  \
    MO_INLINE V V##_tanh(V x) {                                                                           \
        V magnitude = V##_at_most(V##_splat(TANH_IS_ONE), V##_abs(x));                                    \
        V e = V##_moderate_expm1(magnitude + magnitude);                                                  \
        return V##_copysign(e / (e + 2), x);                                                              \
    }

/* Errors in ulps: exp 1.1 for float32 and 1.0 for float64; tanh 2.7 and 2.5. */
DEFINE_EXPONENTIALS(vf32, float, vu32, F32, 23, 127, -104, 89, 10)
DEFINE_EXPONENTIALS(vf64, double, vu64, F64, 52, 1023, -746, 710, 20)

/* Writes x as 2^n (1 + f) and adds n log(2) to log1p(f). Error: 1.3 ulps. */
MO_INLINE vf32 vf32_log(vf32 x) {
    const uint32_t root_half = 0x3f3504f3, fraction = 0x7fffff;
    /* A subnormal's bits, read as an integer, are its value times 2^149. */
    const vi32 subnormal = (vi32)x <= (int32_t)fraction;
    vu32 bits = (vu32)MO_SELECT(subnormal, __builtin_convertvector((vi32)x, vf32), x) - root_half;
    vf32 n = __builtin_convertvector(((vi32)bits >> 23) - (subnormal & 149), vf32);
    vf32 f = (vf32)((bits & fraction) + root_half) - 1;
    vf32 small = vf32_fma(f * f, POLYNOMIAL(vf32, f, LOG1P_F32), n * LN2_LOW_F32) + f;
    vf32 result = vf32_fma(n, vf32_splat(LN2_HIGH_F32), small);
    result = MO_SELECT(x < INFINITY, result, x);
    result = MO_SELECT(x == 0, vf32_splat(-INFINITY), result);
    return MO_SELECT(x < 0, vf32_splat(NAN), result);
}

/* -expm1(log(erfc(|x|))), one formula that is accurate near both 0 and 1. Error: 2.2 ulps. */
MO_INLINE vf32 vf32_erf(vf32 x) {
    vf32 magnitude = vf32_at_most(vf32_splat(4), vf32_abs(x));
    vf32 logarithm = vf32_fma(magnitude, POLYNOMIAL(vf32, magnitude, LOG_ERFC_F32), -magnitude);
    return vf32_copysign(vf32_moderate_expm1(logarithm), x);
}

#define FUNCTION(X, name, dtype, V) X(name, dtype, V, V##_##name(a), .arity = 1, .costly = true)
#define EACH_LOOP(X)                                        \
    FUNCTION(X, exp, f4, vf32) FUNCTION(X, exp, f8, vf64)   \
    FUNCTION(X, tanh, f4, vf32) FUNCTION(X, tanh, f8, vf64) \
    FUNCTION(X, log, f4, vf32) FUNCTION(X, erf, f4, vf32)

EACH_LOOP(MO_MAP_DEFINITION)

const MoLoopEntry MO_FOR_ISA(mo_maths)[] = {EACH_LOOP(MO_MAP_ENTRY){NULL, NULL}};
const MoLoop MO_FOR_ISA(mo_exp_f8) = exp_f8_loop;
