/* Calls LAPACK's syevr or heevr, as scipy.linalg.eigh does. Its vectors differ from NumPy's in their signs.
 *
 *     symmetric_eigen  (n,n)->(n),(n,n)    parameters: the function, whether upper, the item size, whether complex
 *
 * The vectors are the rows of the second result. It fails if they do not converge.
 */
#include <string.h>

#include "routines.h"

#define COMMON_PARAMETERS                                                                                       \
    char *job, char *range, char *triangle, int *n, char *a, int *a_rows, double *low, double *high, int *first, \
        int *last, double *tolerance, int *found, char *values, char *vectors, int *vector_rows, int *support,  \
        char *work, int *work_count

typedef void (*Syevr)(COMMON_PARAMETERS, int *integers, int *integer_count, int *info);
typedef void (*Heevr)(COMMON_PARAMETERS, char *reals, int *real_count, int *integers, int *integer_count, int *info);

/* Its scratch memory has the matrix, and then this many items for each row. */
enum { WORK = 66, REALS = 24, INTEGERS = 10 };

MO_ROUTINE(mo_symmetric_eigen) {
    MoRoutineCall *call = data;
    const intptr_t size = call->parameters[2];
    const bool is_complex = call->parameters[3];
    int n = (int)dims[1], real_count = REALS * n, integer_count = INTEGERS * n;
    int one = 1, found, info = 0;
    double zero = 0; /* As a float, it is zero too. */
    char *copy = call->scratch, *work = copy + size * n * n, *reals = work + size * WORK * n;
    int *integers = (int *)(reals + sizeof(double) * (size_t)real_count), *support = integers + integer_count;
    char triangle = call->parameters[1] ? 'U' : 'L';
    for (intptr_t matrix = 0; matrix < dims[0] && !info && !mo_must_stop(call->watch, (intptr_t)n * n); matrix++) {
        const char *a = args[0] + matrix * steps[0];
        char *values = args[1] + matrix * steps[1], *vectors = args[2] + matrix * steps[2];
        for (intptr_t j = 0; j < n; j++) {
            for (intptr_t i = 0; i < n; i++) memcpy(copy + (j * n + i) * size, a + i * steps[3] + j * steps[4], size);
        }
        /* The first call asks how much to work in. The signs depend on that, through the size of LAPACK's blocks. */
        for (int work_count = -1, is_done = 0; !is_done;) {
#define COMMON_ARGUMENTS \
    "V", "A", &triangle, &n, copy, &n, &zero, &zero, &one, &n, &zero, &found, values, vectors, &n, support, work, &work_count
            if (is_complex) {
                ((Heevr)call->parameters[0])(COMMON_ARGUMENTS, reals, &real_count, integers, &integer_count, &info);
            } else {
                ((Syevr)call->parameters[0])(COMMON_ARGUMENTS, integers, &integer_count, &info);
            }
            is_done = work_count > 0;
            const double wanted = size >> is_complex == sizeof(float) ? *(float *)work : *(double *)work;
            work_count = 0 < wanted && wanted < WORK * n ? (int)wanted : WORK * n;
        }
    }
    call->failed = info != 0;
}
