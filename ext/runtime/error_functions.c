/* The error function and its relatives, one element at a time in float64. NumPy has none of them.
 *
 * The inverses start from Winitzki's closed form, which is good to about 0.2%, and refine it by
 * Halley's method, which triples the correct digits with each step.
 */
#include <math.h>

#include "scalars.h"
#include "tables.h"

#define HALF_ROOT_PI 0.88622692545275801365
#define HALLEY_STEPS 2

/* An estimate of |erfinv(y)|, given log(1 - y^2). */
static double estimate_inverse(double logarithm) {
    const double a = 0.147;
    double b = 2 / (M_PI * a) + logarithm / 2, c = -logarithm / a, root = sqrt(b * b + c);
    return sqrt(b > 0 ? c / (root + b) : root - b);
}

/* Solves erf(x) = y for |y| <= 1/2. */
static double invert_centre(double y) {
    if (fabs(y) < 0x1p-28) return y * HALF_ROOT_PI;
    double x = copysign(estimate_inverse(log1p(-y * y)), y);
    for (int i = 0; i < HALLEY_STEPS; i++) {
        double newton = (erf(x) - y) * HALF_ROOT_PI * exp(x * x);
        x -= newton / (1 + x * newton);
    }
    return x;
}

/* erfc(x) exp(x^2) sqrt(pi) / 2 by its asymptotic series, for x > 20. */
static double scaled_tail(double x) {
    double sum = 1;
    for (int odd = 15; odd > 0; odd -= 2) sum = 1 - sum * odd / (2 * x * x);
    return sum / (2 * x);
}

/* Solves erfc(x) = y for y <= 1/2, as log(erfc(x) / y) = 0, which is nearly a parabola. */
static double invert_tail(double y) {
    if (!(y > 0)) return y == 0 ? INFINITY : NAN;
    double x = estimate_inverse(log(y * (2 - y)));
    for (int i = 0; i < HALLEY_STEPS; i++) {
        double residual, scaled; /* The residual's slope is -1 / scaled. */
        if (x > 20) {            /* erfc itself soon underflows. */
            scaled = scaled_tail(x);
            residual = log(scaled / HALF_ROOT_PI) - (x * x + log(y));
        } else {
            double tail = erfc(x);
            scaled = tail * exp(x * x) * HALF_ROOT_PI;
            residual = log1p((tail - y) / y);
        }
        x += residual * scaled / (1 + residual * (0.5 - x * scaled));
    }
    return x;
}

/* Every subtraction in these two is exact. */
static double erfinv(double y) {
    return fabs(y) <= 0.5 ? invert_centre(y) : copysign(invert_tail(1 - fabs(y)), y);
}

static double erfcinv(double y) {
    if (y < 0.5) return invert_tail(y);
    return y <= 1.5 ? invert_centre(1 - y) : -invert_tail(2 - y);
}

#define EACH_LOOP(X) \
    X(erf, f4) X(erf, f8) X(erfc, f4) X(erfc, f8) X(erfinv, f4) X(erfinv, f8) X(erfcinv, f4) X(erfcinv, f8)

#define DEFINE(function, dtype)                                                                   \
    MO_DEFINE_LOOP(function##_##dtype) {                                                          \
        for (intptr_t i = 0; i < dims[0]; i++)                                                    \
            ((mo_##dtype *)args[1])[i] = function(*(const mo_##dtype *)(args[0] + i * steps[0])); \
    }

EACH_LOOP(DEFINE)

#define ENTRY(function, dtype) {#function "." #dtype, function##_##dtype},

const MoLoopEntry mo_error_functions[] = {EACH_LOOP(ENTRY){NULL, NULL}};
