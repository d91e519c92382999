/* Sorting, through NumPy's functions, which for numeric dtypes never touch Python.
 *
 *     sort     (n)->(n)    parameters: NumPy's function for the dtype, item size
 *     argsort  (n)->(n)    the same
 *
 * Those functions cannot be stopped. So a long row is sorted by a thread of its own, in memory of its own,
 * and a call that is interrupted leaves that thread to finish and clean up alone.
 */
#include "buffers.h"
#include "pool.h"
#include "routines.h"
#include "rows.h"

typedef int (*SortFunction)(void *values, intptr_t n, void *array);
typedef int (*ArgSortFunction)(void *values, intptr_t *positions, intptr_t n, void *array);

typedef struct {
    intptr_t function, n;
    char *values;
    intptr_t *positions; /* NULL unless they are what is wanted */
} Row;

typedef struct {
    Row row;
    pthread_mutex_t mutex;
    pthread_cond_t finished;
    bool is_finished, is_sorted;
    atomic_int owners;
} Errand;

static bool sort_row(Row row) {
    if (!row.positions) return ((SortFunction)row.function)(row.values, row.n, NULL) >= 0;
    for (intptr_t i = 0; i < row.n; i++) row.positions[i] = i;
    return ((ArgSortFunction)row.function)(row.values, row.positions, row.n, NULL) >= 0;
}

static void let_go(Errand *errand) {
    if (atomic_fetch_sub(&errand->owners, 1) > 1) return;
    pthread_cond_destroy(&errand->finished);
    pthread_mutex_destroy(&errand->mutex);
    mo_buffer_free(errand);
}

static void *run_errand(void *argument) {
    Errand *errand = argument;
    bool is_sorted = sort_row(errand->row);
    pthread_mutex_lock(&errand->mutex);
    errand->is_finished = true;
    errand->is_sorted = is_sorted;
    pthread_cond_signal(&errand->finished);
    pthread_mutex_unlock(&errand->mutex);
    let_go(errand);
    return NULL;
}

/* This and the next return false if the call is over. */
static bool wait_for(Errand *errand, MoWatch *watch) {
    bool is_finished;
    do {
        pthread_mutex_lock(&errand->mutex);
        if (!errand->is_finished) mo_wait_briefly(&errand->finished, &errand->mutex);
        is_finished = errand->is_finished;
        pthread_mutex_unlock(&errand->mutex);
    } while (!is_finished && !mo_look_up(watch));
    return is_finished;
}

static bool copy_long_row(char *to, intptr_t to_step, const char *from, intptr_t from_step, intptr_t n,
                          intptr_t itemsize, MoWatch *watch) {
    for (intptr_t done = 0; done < n; done += MO_PIECE) {
        copy_row(to + done * to_step, to_step, from + done * from_step, from_step, mo_piece_of(n - done), itemsize);
        if (mo_look_up(watch)) return false;
    }
    return true;
}

static inline intptr_t in_whole_lines(intptr_t bytes) { return (bytes + 63) / 64 * 64; }

/* Returns false if there is no memory. */
static bool sort_long_row(char *to, intptr_t to_step, const char *from, intptr_t from_step, intptr_t n,
                          bool by_position, MoRoutineCall *call) {
    const intptr_t itemsize = call->parameters[1], header = in_whole_lines(sizeof(Errand));
    const intptr_t position_size = by_position ? sizeof(intptr_t) : 0;
    if (n > INTPTR_MAX / 64) return false;
    Errand *errand = mo_buffer_alloc((size_t)(header + in_whole_lines(n * itemsize) + n * position_size));
    if (!errand) return false;
    char *values = (char *)errand + header, *positions = by_position ? values + in_whole_lines(n * itemsize) : NULL;
    *errand = (Errand){.row = {call->parameters[0], n, values, (intptr_t *)positions},
                       .mutex = PTHREAD_MUTEX_INITIALIZER,
                       .finished = PTHREAD_COND_INITIALIZER,
                       .owners = 1};
    bool had_memory = true;
    if (copy_long_row(values, itemsize, from, from_step, n, itemsize, call->watch)) {
        atomic_store(&errand->owners, 2);
        if (!mo_start_thread(run_errand, errand)) run_errand(errand);
        if (wait_for(errand, call->watch) && (had_memory = errand->is_sorted)) {
            intptr_t size = by_position ? position_size : itemsize;
            copy_long_row(to, to_step, by_position ? positions : values, size, n, size, call->watch);
        }
    }
    let_go(errand);
    return had_memory;
}

static bool sort_short_row(char *to, intptr_t to_step, char *from, intptr_t from_step, intptr_t n,
                           bool by_position, MoRoutineCall *call) {
    const intptr_t itemsize = call->parameters[1], size = by_position ? (intptr_t)sizeof(intptr_t) : itemsize;
    char *result = to_step == size ? to : call->scratch;
    Row row = {call->parameters[0], n, result, NULL};
    if (by_position) {
        row.values = contiguous(from, from_step, n, itemsize, call->scratch + in_whole_lines(n * size));
        row.positions = (intptr_t *)result;
    } else {
        copy_row(result, itemsize, from, from_step, n, itemsize);
    }
    bool had_memory = sort_row(row);
    if (result != to) copy_row(to, to_step, result, size, n, size);
    return had_memory;
}

static inline void sort_rows(char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call,
                             bool by_position) {
    const intptr_t n = call->value = dims[1];
    for (intptr_t row = 0; row < dims[0] && !call->failed && !mo_must_stop(call->watch, n); row++) {
        char *from = args[0] + row * steps[0], *to = args[1] + row * steps[1];
        call->failed = !(n > MO_LONG_ROW ? sort_long_row(to, steps[3], from, steps[2], n, by_position, call)
                                      : sort_short_row(to, steps[3], from, steps[2], n, by_position, call));
    }
}

MO_ROUTINE(mo_sort) { sort_rows(args, dims, steps, data, false); }
MO_ROUTINE(mo_argsort) { sort_rows(args, dims, steps, data, true); }
