/* The constants of our maths functions, for simd/maths.c and for machine code. tools/fit_polynomials.py fits them. */
#ifndef MEGAOPS_COEFFICIENTS_H
#define MEGAOPS_COEFFICIENTS_H

/* expm1(r) = r + r^2 P(r) for |r| <= log(2) / 2. */
static const float EXPM1_F32[] = {0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f};
static const double EXPM1_F64[] = {
    0.5000000000000006,    0.16666666666666646,    0.04166666666657612,   0.00833333333336186,
    0.001388888893145565,  0.00019841269766863982, 2.480150552297446e-05, 2.755737221731053e-06,
    2.762592508188632e-07, 2.506325301018627e-08,
};

/* log1p(f) = f + f^2 P(f) for sqrt(1/2) <= 1 + f <= sqrt(2). */
static const float LOG1P_F32[] = {-0.4999999f,  0.33333948f, -0.2500178f,  0.19962141f,
                                  -0.16570207f, 0.1491722f,  -0.14308624f, 0.08737377f};

/* log(erfc(x)) = -x + x P(x) for 0 <= x <= 4, loosely where erfc(x) is too small to matter to erf(x). */
static const float LOG_ERFC_F32[] = {-0.12837917f,   -0.63661957f,   -0.102776304f,
                                     0.019147823f,   0.00016950339f, -0.0016756736f,
                                     0.0006373604f,  -0.00011885992f, 9.387731e-06f};

/* log(2) in two parts. The first is short, so its product with an exponent is exact. */
#define LN2_HIGH_F32 0x1.62e4p-1f
#define LN2_LOW_F32 0x1.7f7d1cp-20f
#define LN2_HIGH_F64 0x1.62e42fefa38p-1
#define LN2_LOW_F64 0x1.ef35793c7673p-45

#endif
