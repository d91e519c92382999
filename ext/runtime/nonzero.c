/* Lists where a contiguous vector of bools is true. How many are is known from an earlier stage.
 *
 *     nonzero  (n)->(count)
 */
#include <string.h>

#include "routines.h"

MO_ROUTINE(mo_nonzero) {
    const MoRoutineCall *call = data;
    const intptr_t n = dims[1], count = dims[2];
    for (intptr_t vector = 0; vector < dims[0]; vector++) {
        const char *mask = args[0] + vector * steps[0];
        int64_t *positions = (int64_t *)(args[1] + vector * steps[1]);
        intptr_t i = 0, found = 0;
        for (uint64_t word; i + 8 <= n && found + 8 <= count; i += 8) {
            if (i % MO_PIECE == 0 && mo_must_stop(call->watch, mo_piece_of(n - i))) return;
            memcpy(&word, mask + i, sizeof word);
            /* Each position is written, and only a true one is kept, so there is no branch to guess. */
            for (int k = 0; word && k < 8; k++) positions[found] = i + k, found += mask[i + k] != 0;
        }
        for (; i < n && found < count; i++) positions[found] = i, found += mask[i] != 0;
        /* Another thread may have changed the mask since it was counted. */
        memset(positions + found, 0, (size_t)(count - found) * sizeof *positions);
    }
}
