/* Sorting, through NumPy's functions. The parameters are an MoSorter, and whether to give positions.
 *
 *     sort       (n)->(n)
 *     partition  (n),(),()->(n)    of which only the places between the two operands need be in order
 *
 * Those functions cannot be stopped. So a long row is sorted by a thread of its own, in memory of its own,
 * and a call that is interrupted leaves that thread to finish and clean up alone.
 */
#include "buffers.h"
#include "pool.h"
#include "rows.h"
#include "sorting.h"

/* The slowest sort of a shorter row, of complex numbers, takes about half a second. */
#define LONG_ROW ((intptr_t)1 << 21)

typedef struct {
    MoSorter sorter;
    intptr_t n;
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

static bool sort_row(const Row *row) {
    if (row->positions) return mo_stable_argsort(&row->sorter, row->values, row->positions, row->n);
    return row->sorter.sort(row->values, row->n, NULL) >= 0;
}

static void let_go(Errand *errand) {
    if (atomic_fetch_sub(&errand->owners, 1) > 1) return;
    pthread_cond_destroy(&errand->finished);
    pthread_mutex_destroy(&errand->mutex);
    mo_buffer_free(errand);
}

static void *run_errand(void *argument) {
    Errand *errand = argument;
    bool is_sorted = sort_row(&errand->row);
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
        if (mo_must_stop(watch, mo_piece_of(n - done))) return false;
    }
    return true;
}

static inline intptr_t in_whole_lines(intptr_t bytes) { return (bytes + 63) / 64 * 64; }

static bool sort_long_row(const MoSorter *sorter, char *to, const char *from, intptr_t n, bool by_position,
                          MoWatch *watch) {
    const intptr_t itemsize = sorter->itemsize, header = in_whole_lines(sizeof(Errand));
    const intptr_t position_size = by_position ? sizeof(intptr_t) : 0;
    Errand *errand = mo_buffer_alloc((size_t)(header + in_whole_lines(n * itemsize) + n * position_size));
    if (!errand) return false;
    char *values = (char *)errand + header, *positions = by_position ? values + in_whole_lines(n * itemsize) : NULL;
    *errand = (Errand){.row = {*sorter, n, values, (intptr_t *)positions},
                       .mutex = PTHREAD_MUTEX_INITIALIZER,
                       .finished = PTHREAD_COND_INITIALIZER,
                       .owners = 1};
    bool had_memory = true;
    if (copy_long_row(values, itemsize, from, itemsize, n, itemsize, watch)) {
        atomic_store(&errand->owners, 2);
        if (!mo_start_thread(run_errand, errand)) run_errand(errand);
        if (wait_for(errand, watch) && (had_memory = errand->is_sorted)) {
            intptr_t size = by_position ? position_size : itemsize;
            copy_long_row(to, size, by_position ? positions : values, size, n, size, watch);
        }
    }
    let_go(errand);
    return had_memory;
}

bool mo_sort_row(const MoSorter *sorter, char *to, char *from, intptr_t n, bool by_position, MoWatch *watch) {
    if (n > LONG_ROW) return sort_long_row(sorter, to, from, n, by_position, watch);
    if (by_position) return mo_stable_argsort(sorter, from, (intptr_t *)to, n);
    return sorter->sort(memcpy(to, from, (size_t)(n * sorter->itemsize)), n, NULL) >= 0;
}

/* `result` is the position of the last operand. A strided row goes by way of a contiguous one. */
static inline void sort_rows(char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call, int result) {
    MoSorter sorter;
    memcpy(&sorter, call->parameters, sizeof sorter);
    const bool by_position = call->parameters[sizeof sorter / sizeof(intptr_t)];
    const intptr_t n = call->value = dims[1], itemsize = sorter.itemsize, size = by_position ? 8 : itemsize;
    const intptr_t from_step = steps[result + 1], to_step = steps[result + 2];
    if ((call->failed = n > INTPTR_MAX / 64)) return;
    const intptr_t from_bytes = from_step == itemsize ? 0 : in_whole_lines(n * itemsize);
    const intptr_t to_bytes = to_step == size ? 0 : n * size;
    char *copies = from_bytes + to_bytes ? mo_buffer_alloc((size_t)(from_bytes + to_bytes)) : NULL;
    call->failed = from_bytes + to_bytes && !copies;
    for (intptr_t row = 0; row < dims[0] && !call->failed && !mo_must_stop(call->watch, n); row++) {
        char *from = args[0] + row * steps[0], *to = args[result] + row * steps[result];
        if (from_bytes && !copy_long_row(copies, itemsize, from, from_step, n, itemsize, call->watch)) break;
        char *values = from_bytes ? copies : from, *sorted = to_bytes ? copies + from_bytes : to;
        call->failed = result == 1 ? !mo_sort_row(&sorter, sorted, values, n, by_position, call->watch)
                                   : !mo_partition_row(&sorter, sorted, values, n, *(int64_t *)(args[1] + row * steps[1]),
                                                       *(int64_t *)(args[2] + row * steps[2]), by_position, call->watch);
        if (to_bytes) copy_long_row(to, to_step, sorted, size, n, size, call->watch);
    }
    mo_buffer_free(copies);
}

MO_ROUTINE(mo_sort) { sort_rows(args, dims, steps, data, 1); }
MO_ROUTINE(mo_partition) { sort_rows(args, dims, steps, data, 3); }
