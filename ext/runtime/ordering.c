/* Routines that walk along one axis.
 *
 *     scan          (n)->(n)         parameters: a typed scan or -1, item size, a binary loop, its data
 *     scan_columns  (n,m)->(n,m)     the same, down m columns side by side
 *     arg_extreme   (n)->()          parameters: NumPy's function for the dtype, item size
 *     sort          (n)->(n)         the same
 *     argsort       (n)->(n)         the same
 *
 * NumPy's functions take contiguous rows, so a strided one goes through scratch memory. For numeric
 * dtypes they ignore their array argument and never touch Python.
 */
#include <string.h>

#include "routines.h"

typedef int (*ArgFunction)(void *values, intptr_t n, intptr_t *position, void *array);
typedef int (*SortFunction)(void *values, intptr_t n, void *array);
typedef int (*ArgSortFunction)(void *values, intptr_t *positions, intptr_t n, void *array);

static inline __attribute__((always_inline)) void copy_each(char *to, intptr_t to_step, const char *from,
                                                            intptr_t from_step, intptr_t n, size_t itemsize) {
    for (intptr_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, itemsize);
}

static void copy_row(char *to, intptr_t to_step, const char *from, intptr_t from_step, intptr_t n,
                     intptr_t itemsize) {
    if (to_step == itemsize && from_step == itemsize) {
        memcpy(to, from, (size_t)(n * itemsize));
    } else if (itemsize == 4) {
        copy_each(to, to_step, from, from_step, n, 4);
    } else if (itemsize == 8) {
        copy_each(to, to_step, from, from_step, n, 8);
    } else {
        copy_each(to, to_step, from, from_step, n, (size_t)itemsize);
    }
}

static char *contiguous(char *row, intptr_t step, intptr_t n, intptr_t itemsize, char *scratch) {
    if (step == itemsize) return row;
    copy_row(scratch, itemsize, row, step, n, itemsize);
    return scratch;
}

#define TYPED_SCAN(name, T, op)                                                                       \
    static void name(char *to, intptr_t to_step, const char *from, intptr_t from_step, intptr_t n) { \
        T total = *(const T *)from;                                                                   \
        *(T *)to = total;                                                                             \
        for (intptr_t i = 1; i < n; i++) {                                                            \
            total = total op(*(const T *)(from + i * from_step));                                     \
            *(T *)(to + i * to_step) = total;                                                         \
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
    const intptr_t *parameters = ((MoRoutineCall *)data)->parameters;
    intptr_t typed = parameters[0], n = dims[1], from_step = steps[2], to_step = steps[3];
    MoLoop combine = (MoLoop)parameters[2];
    for (intptr_t row = 0; row < dims[0]; row++) {
        char *from = args[0] + row * steps[0], *to = args[1] + row * steps[1];
        if (typed >= 0) {
            typed_scans[typed](to, to_step, from, from_step, n);
            continue;
        }
        /* As in NumPy's accumulate: a loop whose output overlaps an input goes one element at a time. */
        memcpy(to, from, (size_t)parameters[1]);
        char *operands[] = {to, from + from_step, to + to_step};
        intptr_t operand_steps[] = {to_step, from_step, to_step}, count = n - 1;
        combine(operands, &count, operand_steps, (void *)parameters[3]);
    }
}

MO_ROUTINE(mo_scan_columns) {
    const intptr_t *parameters = ((MoRoutineCall *)data)->parameters;
    intptr_t width = dims[2], operand_steps[] = {steps[5], steps[3], steps[5]};
    MoLoop combine = (MoLoop)parameters[2];
    for (intptr_t matrix = 0; matrix < dims[0]; matrix++) {
        char *from = args[0] + matrix * steps[0], *to = args[1] + matrix * steps[1];
        copy_row(to, steps[5], from, steps[3], width, parameters[1]);
        for (intptr_t i = 1; i < dims[1]; i++) {
            char *operands[] = {to + (i - 1) * steps[4], from + i * steps[2], to + i * steps[4]};
            combine(operands, &width, operand_steps, (void *)parameters[3]);
        }
    }
}

MO_ROUTINE(mo_arg_extreme) {
    MoRoutineCall *call = data;
    ArgFunction find = (ArgFunction)call->parameters[0];
    for (intptr_t row = 0; row < dims[0]; row++) {
        char *values = contiguous(args[0] + row * steps[0], steps[2], dims[1], call->parameters[1], call->scratch);
        find(values, dims[1], (intptr_t *)(args[1] + row * steps[1]), NULL);
    }
}

MO_ROUTINE(mo_sort) {
    MoRoutineCall *call = data;
    SortFunction sort = (SortFunction)call->parameters[0];
    intptr_t n = call->value = dims[1], itemsize = call->parameters[1];
    for (intptr_t row = 0; row < dims[0] && !call->failed; row++) {
        char *to = args[1] + row * steps[1], *values = steps[3] == itemsize ? to : call->scratch;
        copy_row(values, itemsize, args[0] + row * steps[0], steps[2], n, itemsize);
        call->failed = sort(values, n, NULL) < 0;
        if (values != to) copy_row(to, steps[3], values, itemsize, n, itemsize);
    }
}

MO_ROUTINE(mo_argsort) {
    MoRoutineCall *call = data;
    ArgSortFunction sort = (ArgSortFunction)call->parameters[0];
    const intptr_t n = call->value = dims[1], size = sizeof(intptr_t);
    char *spare_values = call->scratch + (n * size + 63) / 64 * 64;
    for (intptr_t row = 0; row < dims[0] && !call->failed; row++) {
        char *values = contiguous(args[0] + row * steps[0], steps[2], n, call->parameters[1], spare_values);
        char *to = args[1] + row * steps[1], *positions = steps[3] == size ? to : call->scratch;
        for (intptr_t i = 0; i < n; i++) ((intptr_t *)positions)[i] = i;
        call->failed = sort(values, (intptr_t *)positions, n, NULL) < 0;
        if (positions != to) copy_row(to, steps[3], positions, size, n, size);
    }
}
