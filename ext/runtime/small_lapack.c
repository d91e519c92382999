/* Calls one of NumPy's LAPACK loops on float64 matrices in registers of control code.
 *
 * The operands are the loop and its data; the order of the matrix, and the columns of the others; how many operands
 * the loop has; whether it failed; and the first register of each of those, whose elements follow in C order.
 */
#include <fenv.h>

#include "routines.h"

enum { LOOP, DATA, ORDER, COLUMNS, COUNT, FAILED, FIRST };

void mo_small_lapack(char **args, const intptr_t *dims, const intptr_t *steps, void *data) {
    (void)dims, (void)steps, (void)data;
    intptr_t words[FAILED], own_steps[3 * 3] = {0};
    for (int k = 0; k < FAILED; k++) words[k] = (intptr_t)*(int64_t *)args[k];
    for (intptr_t k = 0; k < words[COUNT]; k++) {
        own_steps[words[COUNT] + 2 * k] = 8 * words[k ? COLUMNS : ORDER];
        own_steps[words[COUNT] + 2 * k + 1] = 8;
    }
    feclearexcept(FE_INVALID);
    ((MoLoop)words[LOOP])(args + FIRST, (intptr_t[]){1, words[ORDER], words[COLUMNS]}, own_steps, (void *)words[DATA]);
    *(int64_t *)args[FAILED] = fetestexcept(FE_INVALID) != 0;
}
