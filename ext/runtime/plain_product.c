/* Matrix products of the dtypes that BLAS lacks. NumPy's loop gets a few sums at a time, so a call can stop.
 *
 *     plain_product  (m,k),(k,n)->(m,n)    parameters: NumPy's matmul loop, its data
 */
#include "routines.h"

MO_ROUTINE(mo_plain_product) {
    const MoRoutineCall *call = data;
    const MoLoop multiply = (MoLoop)call->parameters[0];
    const intptr_t m = dims[1], k = dims[2], n = dims[3];
    /* A piece is of whole matrices, whole rows or part of one row. */
    const intptr_t cols = MO_PIECE / k + 1, rows = cols / n + 1, matrices = rows / m + 1;
    for (intptr_t matrix = 0; matrix < dims[0]; matrix += matrices) {
        for (intptr_t i = 0; i < m; i += rows) {
            for (intptr_t j = 0; j < n; j += cols) {
                char *operands[] = {args[0] + matrix * steps[0] + i * steps[3],
                                    args[1] + matrix * steps[1] + j * steps[6],
                                    args[2] + matrix * steps[2] + i * steps[7] + j * steps[8]};
                const intptr_t piece[] = {dims[0] - matrix < matrices ? dims[0] - matrix : matrices,
                                          m - i < rows ? m - i : rows, k, n - j < cols ? n - j : cols};
                multiply(operands, piece, steps, (void *)call->parameters[1]);
                if (mo_must_stop(call->watch, piece[0] * piece[1] * k * piece[3])) return;
            }
        }
    }
}
