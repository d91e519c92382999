/* Functions of complex numbers, from vectors of their real and imaginary parts, in float64.
 *
 * The short formulas hold for moderate numbers. Each of the others is worked out again by itself.
 */
#include <complex.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "tables.h"
#include "vector.h"

#define CHUNK 128

typedef struct {
    double real[CHUNK], imag[CHUNK];
} Parts;

static void apply(MoLoop loop, const double *x, double *y, intptr_t count) {
    loop((char *[]){(char *)x, (char *)y}, &count, (intptr_t[]){sizeof *x, sizeof *y}, NULL);
}

static _Atomic MoLoop sin_loop, cos_loop;

static void exponentials(const Parts *restrict z, Parts *restrict out, intptr_t count) {
    double size[CHUNK];
    apply(MO_FOR_ISA(mo_exp_f8), z->real, size, count);
    apply(cos_loop, z->imag, out->real, count);
    apply(sin_loop, z->imag, out->imag, count);
    for (intptr_t i = 0; i < count; i++) {
        const double complex y = fabs(z->real[i]) < 700 && isfinite(z->imag[i])
                                     ? __builtin_complex(size[i] * out->real[i], size[i] * out->imag[i])
                                     : cexp(__builtin_complex(z->real[i], z->imag[i]));
        out->real[i] = creal(y), out->imag[i] = cimag(y);
    }
}

/* As NumPy has it: 0 at 0, and the direction of a single infinite part. */
static double complex extreme_sign(double x, double y) {
    const double size = hypot(x, y);
    if (isnan(size) || (isinf(x) && isinf(y))) return __builtin_complex((double)NAN, (double)NAN);
    if (isinf(x)) return __builtin_complex(copysign(1, x), 0.0);
    if (isinf(size)) return __builtin_complex(0.0, copysign(1, y));
    return size == 0 ? 0 : __builtin_complex(x / size, y / size);
}

static void signs(const Parts *restrict z, Parts *restrict out, intptr_t count) {
    double size[CHUNK];
    for (intptr_t i = 0; i < count; i++) {
        size[i] = sqrt(z->real[i] * z->real[i] + z->imag[i] * z->imag[i]);
        out->real[i] = z->real[i] / size[i], out->imag[i] = z->imag[i] / size[i];
    }
    for (intptr_t i = 0; i < count; i++) {
        if (size[i] > 1e-140 && size[i] < 1e140) continue;
        const double complex y = extreme_sign(z->real[i], z->imag[i]);
        out->real[i] = creal(y), out->imag[i] = cimag(y);
    }
}

#define DEFINE(name, dtype, T, function)                                              \
    MO_DEFINE_LOOP(name##_##dtype##_loop) {                                           \
        Parts z, y;                                                                   \
        for (intptr_t first = 0; first < dims[0]; first += CHUNK) {                   \
            const intptr_t count = dims[0] - first < CHUNK ? dims[0] - first : CHUNK; \
            for (intptr_t i = 0; i < count; i++) {                                    \
                const T *item = (const T *)(args[0] + (first + i) * steps[0]);        \
                z.real[i] = item[0], z.imag[i] = item[1];                             \
            }                                                                         \
            function(&z, &y, count);                                                  \
            T *out = (T *)args[1] + 2 * first;                                        \
            for (intptr_t i = 0; i < count; i++) {                                    \
                out[2 * i] = (T)y.real[i], out[2 * i + 1] = (T)y.imag[i];             \
            }                                                                         \
        }                                                                             \
    }

DEFINE(exp, c8, float, exponentials)
DEFINE(exp, c16, double, exponentials)
DEFINE(sign, c8, float, signs)
DEFINE(sign, c16, double, signs)

const MoLoopEntry MO_FOR_ISA(mo_complex)[] = {{"sign.c8", sign_c8_loop}, {"sign.c16", sign_c16_loop}, {NULL, NULL}};

/* It takes libmvec's sine and cosine. Without those, NumPy's loop is as good. */
MoLoop MO_FOR_ISA(mo_find_complex_exp)(const char *name) {
    const MoLoop loop = strcmp(name, "exp.c8") == 0 ? exp_c8_loop : strcmp(name, "exp.c16") == 0 ? exp_c16_loop : NULL;
    if (!loop) return NULL;
    sin_loop = MO_FOR_ISA(mo_find_in_libmvec)("sin.f8").loop;
    cos_loop = MO_FOR_ISA(mo_find_in_libmvec)("cos.f8").loop;
    return sin_loop && cos_loop ? loop : NULL;
}
