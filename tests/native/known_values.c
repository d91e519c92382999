/* Checks a loop of each family against scalar C, for a processor that is at hand only as an emulator with no
 * Python. `make check-aarch64` runs it. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "program.h"
#include "routines.h"

/* Past an unrolled body of four vectors of bytes, and a tail. */
#define MAX_COUNT 83

static int checks, failures;

static void expect(const char *name, intptr_t count, long double found, long double wanted, double tolerance) {
    checks++;
    if (found == wanted || (isnan(found) && isnan(wanted))) return;
    if (isfinite(wanted) && fabsl(found - wanted) <= tolerance * fabsl(wanted)) return;
    failures++;
    printf("%s of %ld elements gave %.17Lg, not %.17Lg\n", name, (long)count, found, wanted);
}

static double fraction(intptr_t i) { return (i * 37 % 101 - 50) / 8.0; }

static double edgy(intptr_t i) {
    static const double edges[] = {NAN, INFINITY, -INFINITY, 0};
    return i % 7 == 3 ? edges[i / 7 % 4] : fraction(i);
}

static int whole(intptr_t i) { return (int)(i * 37 % 201) - 100; }

/* `wanted` is an expression in the inputs, `a` and `b`. */
#define CHECK_MAP(name, In, Out, arity, sample, wanted, tolerance)                        \
    for (intptr_t count = 1; count <= MAX_COUNT; count++) {                               \
        In x[MAX_COUNT], y[MAX_COUNT];                                                    \
        Out out[MAX_COUNT];                                                               \
        for (intptr_t i = 0; i < count; i++) x[i] = sample(i + count), y[i] = sample(3 * i); \
        char *args[] = {(char *)x, arity == 2 ? (char *)y : (char *)out, (char *)out};    \
        intptr_t steps[] = {sizeof(In), arity == 2 ? sizeof(In) : sizeof(Out), sizeof(Out)}; \
        mo_find_loop(mo_best_isa(), name)(args, &count, steps, NULL);                     \
        for (intptr_t i = 0; i < count; i++) {                                            \
            __attribute__((unused)) In a = x[i], b = y[i];                                \
            expect(name, count, out[i], wanted, tolerance);                               \
        }                                                                                 \
    }

#define CHECK_FLOATS(dtype, T, epsilon)                                                       \
    CHECK_MAP("add." dtype, T, T, 2, edgy, a + b, 0)                                          \
    CHECK_MAP("divide." dtype, T, T, 2, edgy, a / b, 0)                                       \
    CHECK_MAP("maximum." dtype, T, T, 2, edgy, isnan(a) || a > b ? a : b, 0)                  \
    CHECK_MAP("less." dtype, T, bool, 2, edgy, a < b, 0)                                      \
    CHECK_MAP("isnan." dtype, T, bool, 1, edgy, a != a, 0)                                    \
    CHECK_MAP("floor." dtype, T, T, 1, edgy, floorl(a), 0)                                    \
    CHECK_MAP("rint." dtype, T, T, 1, edgy, rintl(a), 0)                                      \
    CHECK_MAP("sqrt." dtype, T, T, 1, edgy, sqrtl(a), epsilon)                                \
    CHECK_MAP("exp." dtype, T, T, 1, edgy, expl(a), 4 * epsilon)                              \
    CHECK_MAP("tanh." dtype, T, T, 1, edgy, tanhl(a), 4 * epsilon)                            \
    CHECK_MAP("erf." dtype, T, T, 1, edgy, erfl(a), 4 * epsilon)                              \
    CHECK_MAP("cast." dtype ".i4", T, int32_t, 1, fraction, (int32_t)a, 0)                    \
    CHECK_MAP("cast.i1." dtype, int8_t, T, 1, whole, a, 0)

static void check_maps(void) {
    CHECK_FLOATS("f4", float, FLT_EPSILON)
    CHECK_FLOATS("f8", double, DBL_EPSILON)
    CHECK_MAP("log.f4", float, float, 1, edgy, logl(a), 4 * FLT_EPSILON)
    CHECK_MAP("multiply.i4", int32_t, int32_t, 2, whole, a * b, 0)
    CHECK_MAP("subtract.i8", int64_t, int64_t, 2, whole, a - b, 0)
    CHECK_MAP("cast.f4.f8", float, double, 1, edgy, a, 0)
}

/* Sums of eighths are exact in any order, here and in the product. */
static void check_folds(void) {
    float x[MAX_COUNT], largest, wanted_largest = -INFINITY;
    double total, wanted_total = 0;
    for (intptr_t count = 1; count <= MAX_COUNT; count++) {
        wanted_total += x[count - 1] = fraction(count);
        wanted_largest = fmaxf(wanted_largest, x[count - 1]);
        mo_find_fold(mo_best_isa(), "add.f4.f8")((char *)&total, 0, 0, (char *)x, 0, 1, count, true);
        mo_find_fold(mo_best_isa(), "maximum.f4.f4")((char *)&largest, 0, 0, (char *)x, 0, 1, count, true);
        expect("sum", count, total, wanted_total, 0);
        expect("max", count, largest, wanted_largest, 0);
    }
}

static void check_transpose_and_product(void) {
    enum { M = 19, K = 21 };
    float a[M][K], b[K][M], c[M][M];
    for (int i = 0; i < M * K; i++) a[i / K][i % K] = fraction(i);
    mo_find_copy(mo_best_isa(), 4)((char *)b, sizeof *b, 4, (char *)a, 4, sizeof *a, K, M);
    for (int i = 0; i < M * K; i++) expect("transpose", M * K, b[i % K][i / K], fraction(i), 0);

    MoRoutineCall call = {.parameters = (intptr_t[]){false},
                          .scratch = aligned_alloc(64, MO_PRODUCT_A_BYTES + MO_PRODUCT_B_BYTES)};
    intptr_t dims[] = {1, M, K, M}, steps[] = {0, 0, 0, sizeof *a, 4, sizeof *b, 4, sizeof *c, 4};
    mo_find_routine(mo_best_isa(), "product.f4")((char *[]){(char *)a, (char *)b, (char *)c}, dims, steps, &call);
    free(call.scratch);
    for (int i = 0; i < M * M; i++) {
        double wanted = 0;
        for (int k = 0; k < K; k++) wanted += a[i / M][k] * a[i % M][k];
        expect("product", M * M, c[i / M][i % M], wanted, 0);
    }
}

int main(void) {
    check_maps();
    check_folds();
    check_transpose_and_product();
    printf("%d of %d values are right\n", checks - failures, checks);
    return failures > 0;
}
