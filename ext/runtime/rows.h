/* NumPy's and LAPACK's functions take contiguous rows, so a strided one is copied. */
#ifndef MEGAOPS_ROWS_H
#define MEGAOPS_ROWS_H

#include <stdint.h>
#include <string.h>

static inline __attribute__((always_inline)) void copy_each(char *to, intptr_t to_step, const char *from,
                                                            intptr_t from_step, intptr_t n, size_t itemsize) {
    for (intptr_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, itemsize);
}

static inline void copy_row(char *to, intptr_t to_step, const char *from, intptr_t from_step, intptr_t n,
                            intptr_t itemsize) {
    if (to_step == itemsize && from_step == itemsize) {
        memcpy(to, from, (size_t)(n * itemsize));
    } else if (itemsize == 4) {
        copy_each(to, to_step, from, from_step, n, 4);
    } else if (itemsize == 8) {
        copy_each(to, to_step, from, from_step, n, 8);
    } else if (itemsize == 16) {
        copy_each(to, to_step, from, from_step, n, 16);
    } else {
        copy_each(to, to_step, from, from_step, n, (size_t)itemsize);
    }
}

static inline char *contiguous(char *row, intptr_t step, intptr_t n, intptr_t itemsize, char *scratch) {
    if (step == itemsize) return row;
    copy_row(scratch, itemsize, row, step, n, itemsize);
    return scratch;
}

#endif
