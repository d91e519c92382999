/* Calls LAPACK's solvers for banded systems, which want copies in Fortran order that they may overwrite.
 *
 *     banded  (d,n),(n,k)->(n,k)    parameters: gbsv, gtsv, the diagonals below and above, the item size
 *
 * It fails if the matrix is singular.
 */
#include "routines.h"
#include "rows.h"

typedef void (*Gbsv)(int *n, int *lower, int *upper, int *k, char *ab, int *rows, int *pivots, char *b, int *b_rows,
                     int *info);
typedef void (*Gtsv)(int *n, int *k, char *below, char *main, char *above, char *b, int *b_rows, int *info);

MO_ROUTINE(mo_banded) {
    MoRoutineCall *call = data;
    int lower = (int)call->parameters[2], upper = (int)call->parameters[3], n = (int)dims[2], k = (int)dims[3];
    const intptr_t size = call->parameters[4], line = n * size;
    const bool is_tridiagonal = lower == 1 && upper == 1;
    /* Pivoting fills in further diagonals. */
    int rows = 2 * lower + upper + 1, info = 0;
    char *band = call->scratch, *solutions = band + rows * line;
    for (intptr_t matrix = 0; matrix < dims[0] && !info; matrix++) {
        const char *ab = args[0] + matrix * steps[0], *b = args[1] + matrix * steps[1];
        for (intptr_t d = 0; d < dims[1]; d++) {
            char *to = band + (is_tridiagonal ? d * line : (lower + d) * size);
            copy_row(to, is_tridiagonal ? size : rows * size, ab + d * steps[3], steps[4], n, size);
        }
        for (intptr_t c = 0; c < k; c++) copy_row(solutions + c * line, size, b + c * steps[6], steps[5], n, size);
        if (is_tridiagonal) {
            ((Gtsv)call->parameters[1])(&n, &k, band + 2 * line, band + line, band + size, solutions, &n, &info);
        } else {
            int *pivots = (int *)(solutions + k * line);
            ((Gbsv)call->parameters[0])(&n, &lower, &upper, &k, band, &rows, pivots, solutions, &n, &info);
        }
        char *x = args[2] + matrix * steps[2];
        for (intptr_t c = 0; c < k; c++) copy_row(x + c * steps[8], steps[7], solutions + c * line, size, n, size);
        if (mo_must_stop(call->watch, (intptr_t)n * rows)) return;
    }
    call->failed = info != 0;
}
