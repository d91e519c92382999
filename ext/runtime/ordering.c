/* Routines that walk along one axis.
 *
 *     scan          (n)->(n)         parameters: a typed scan or -1, item size, a binary loop, its data
 *     scan_columns  (n,m)->(n,m)     the same, down m columns side by side
 *     arg_extreme   (n)->()          parameters: NumPy's function for the dtype, item size
 *
 * For numeric dtypes, NumPy's functions ignore their array argument and never touch Python.
 */
#include "routines.h"
#include "rows.h"

typedef int (*ArgFunction)(void *values, intptr_t n, intptr_t *position, void *array);

/* Goes on from the total at `to`, with `n` more elements. */
#define TYPED_SCAN(name, T, op)                                                                       \
    static void name(char *to, intptr_t to_step, const char *from, intptr_t from_step, intptr_t n) { \
        T total = *(const T *)to;                                                                     \
        for (intptr_t i = 0; i < n; i++) {                                                            \
            total = total op(*(const T *)(from + i * from_step));                                     \
            *(T *)(to + (i + 1) * to_step) = total;                                                   \
        }                                                                                             \
    }

/* Integers are unsigned, so that they wrap. */
TYPED_SCAN(add_f4, float, +)
TYPED_SCAN(add_f8, double, +)
TYPED_SCAN(add_i8, uint64_t, +)
TYPED_SCAN(multiply_f4, float, *)
TYPED_SCAN(multiply_f8, double, *)
TYPED_SCAN(multiply_i8, uint64_t, *)

static void (*const typed_scans[])(char *, intptr_t, const char *, intptr_t, intptr_t) = {
    add_f4, add_f8, add_i8, multiply_f4, multiply_f8, multiply_i8,
};

MO_ROUTINE(mo_scan) {
    const MoRoutineCall *call = data;
    const intptr_t *parameters = call->parameters;
    intptr_t typed = parameters[0], n = dims[1], from_step = steps[2], to_step = steps[3];
    MoLoop combine = (MoLoop)parameters[2];
    for (intptr_t row = 0; row < dims[0]; row++) {
        char *from = args[0] + row * steps[0], *to = args[1] + row * steps[1];
        copy_row(to, 0, from, 0, 1, parameters[1]);
        for (intptr_t done = 0; done < n - 1; done += MO_PIECE) {
            intptr_t count = mo_piece_of(n - 1 - done);
            char *total = to + done * to_step, *next = from + (done + 1) * from_step;
            if (typed >= 0) {
                typed_scans[typed](total, to_step, next, from_step, count);
            } else {
                /* As in NumPy's accumulate: a loop whose output overlaps an input goes one element at a time. */
                char *operands[] = {total, next, total + to_step};
                intptr_t operand_steps[] = {to_step, from_step, to_step};
                combine(operands, &count, operand_steps, (void *)parameters[3]);
            }
            if (mo_must_stop(call->watch, count)) return;
        }
    }
}

MO_ROUTINE(mo_scan_columns) {
    const MoRoutineCall *call = data;
    const intptr_t *parameters = call->parameters;
    intptr_t width = dims[2], operand_steps[] = {steps[5], steps[3], steps[5]};
    MoLoop combine = (MoLoop)parameters[2];
    for (intptr_t matrix = 0; matrix < dims[0]; matrix++) {
        char *from = args[0] + matrix * steps[0], *to = args[1] + matrix * steps[1];
        copy_row(to, steps[5], from, steps[3], width, parameters[1]);
        for (intptr_t i = 1; i < dims[1]; i++) {
            char *operands[] = {to + (i - 1) * steps[4], from + i * steps[2], to + i * steps[4]};
            combine(operands, &width, operand_steps, (void *)parameters[3]);
            if (mo_must_stop(call->watch, width)) return;
        }
    }
}

MO_ROUTINE(mo_arg_extreme) {
    MoRoutineCall *call = data;
    ArgFunction find = (ArgFunction)call->parameters[0];
    const intptr_t n = dims[1], step = steps[2], itemsize = call->parameters[1];
    for (intptr_t row = 0; row < dims[0]; row++) {
        char *from = args[0] + row * steps[0];
        intptr_t best = 0;
        for (intptr_t done = 0; done < n; done += MO_PIECE) {
            intptr_t count = mo_piece_of(n - done), found, is_better = 1;
            find(contiguous(from + done * step, step, count, itemsize, call->scratch), count, &found, NULL);
            found += done;
            if (done) {
                /* NumPy also judges between the pieces' winners, so ties and NaN go its way. */
                copy_row(call->scratch, itemsize, from + best * step, (found - best) * step, 2, itemsize);
                find(call->scratch, 2, &is_better, NULL);
            }
            if (is_better) best = found;
            if (mo_must_stop(call->watch, count)) return;
        }
        *(intptr_t *)(args[1] + row * steps[1]) = best;
    }
}
