/* Runs a program: kernels in order, their tiles across the pool, and each tile's tasks in order. */
#include <fenv.h>
#include <time.h>

#include "pool.h"
#include "routines.h"

#define POLL_SECONDS 0.1
#define WORK_BETWEEN_LOOKS 16384

typedef struct {
    const MoProgram *program;
    const MoKernel *kernel;
    MoCall *call;
} Job;

typedef struct {
    const Job *job;
    MoTiles *tiles; /* NULL when this thread runs them all */
    int thread;
} Share;

/* Relaxed: the details are read only after the pool has joined, which orders them. */
static void fail(MoCall *call, int status, int64_t value, int64_t limit) {
    int expected = MO_OK;
    if (atomic_compare_exchange_strong_explicit(&call->status, &expected, status, memory_order_relaxed,
                                                memory_order_relaxed)) {
        call->value = value;
        call->limit = limit;
    }
}

static inline int status_of(MoCall *call) { return atomic_load_explicit(&call->status, memory_order_relaxed); }

static void poll_if_due(MoCall *call) {
    struct timespec time;
#ifdef CLOCK_MONOTONIC_COARSE
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
#else
    clock_gettime(CLOCK_MONOTONIC, &time);
#endif
    double now = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    if (now < call->next_poll) return;
    if (call->next_poll != 0 && !call->host->poll(call)) fail(call, MO_RAISED, 0, 0);
    call->next_poll = now + POLL_SECONDS;
}

bool mo_look_up(MoWatch *watch) {
    if (watch->polls && status_of(watch->call) == MO_OK) poll_if_due(watch->call);
    bool is_over = status_of(watch->call) != MO_OK;
    watch->work_left = is_over ? 0 : WORK_BETWEEN_LOOKS;
    return is_over;
}

/* A borrowed loop cannot be stopped, so it gets a long stack in pieces of its one parameter. Returns false if
 * it failed: NumPy's LAPACK loops say so by this thread's flag, and keep one that earlier work has raised. */
static bool run_borrowed(const MoTask *task, const intptr_t *dims, char **pointers, const intptr_t *steps,
                         MoWatch *watch) {
    const MoRoutine *routine = task->routine;
    const int rank = task->rank - routine->batch_rank + 1;
    const intptr_t piece = routine->parameters[0];
    intptr_t piece_dims[MO_MAX_DIMS];
    char *args[MO_MAX_ARGS];
    for (int dim = 1; dim < rank; dim++) piece_dims[dim] = dims[dim];
    for (intptr_t done = 0; done < dims[0]; done += piece) {
        piece_dims[0] = dims[0] - done < piece ? dims[0] - done : piece;
        for (intptr_t k = 0; k < task->operand_count; k++) args[k] = pointers[k] + done * steps[k];
        mo_clear_float_flags();
        routine->loop(args, piece_dims, steps, routine->data);
        if (routine->fault >= 0 && fetestexcept(FE_INVALID)) return false;
        if (mo_look_up(watch)) break;
    }
    return true;
}

/* The loop itself walks the last batch dim, as in NumPy. */
static void run_routine(const MoTask *task, intptr_t tile, const intptr_t *dims, char **pointers, char *scratch,
                        MoWatch *watch) {
    const MoRoutine *routine = task->routine;
    const int outer_rank = routine->batch_rank - 1;
    MoRoutineCall own = {.parameters = routine->parameters, .scratch = scratch, .watch = watch,
                         .tiled_dim = task->tiled_dim - outer_rank, .tile_start = tile * task->tile_length};
    intptr_t index[MO_MAX_DIMS], steps[MO_MAX_OPERANDS];
    char *args[MO_MAX_ARGS];

    for (int dim = 0; dim < outer_rank; dim++) index[dim] = 0;
    for (intptr_t k = 0; k < task->operand_count; k++) steps[k] = task->operands[k].strides[outer_rank];
    for (intptr_t i = 0; i < routine->core_step_count; i++) steps[task->operand_count + i] = routine->core_steps[i];
    do {
        if (routine->borrowed) {
            own.failed = !run_borrowed(task, dims + outer_rank, pointers, steps, watch);
        } else {
            for (intptr_t k = 0; k < task->operand_count; k++) args[k] = pointers[k];
            routine->loop(args, dims + outer_rank, steps, &own);
        }
    } while (!own.failed && !mo_must_stop(watch, 1) && mo_advance(task, dims, outer_rank, index, pointers));
    if (own.failed) fail(watch->call, routine->fault, own.value, own.limit);
}

static inline void locate_operands(const MoTask *task, intptr_t tile, const MoCall *call, char *scratch, char **bases) {
    for (intptr_t k = 0; k < task->operand_count; k++) {
        const MoOperand *operand = &task->operands[k];
        uintptr_t base = operand->slot == MO_SLOT_SCRATCH ? (uintptr_t)scratch : call->slots[operand->slot];
        bases[k] = (char *)(base + (uintptr_t)(operand->offset + tile * operand->tile_step));
    }
}

static inline void run_tile(const MoKernel *kernel, intptr_t tile, char *scratch, MoWatch *watch) {
    MoCall *call = watch->call;
    char *bases[MO_MAX_OPERANDS];
    intptr_t last_dims[MO_MAX_DIMS];
    /* A thread's next tile is nearly always the one after, and a prefetch of any address is harmless. */
    MoAhead ahead;
    ahead.count = tile + 1 < kernel->tile_count ? kernel->stream_count : 0;
    for (intptr_t i = 0; i < ahead.count; i++) {
        const MoStream *stream = &kernel->streams[i];
        ahead.streams[i].next = call->slots[stream->slot] + (uintptr_t)(stream->offset + (tile + 1) * stream->tile_step);
        ahead.streams[i].end = ahead.streams[i].next + (uintptr_t)stream->tile_step;
        ahead.streams[i].step = 64 * (uintptr_t)stream->lines;
    }
    for (const MoTask *task = kernel->tasks; task < kernel->tasks + kernel->task_count; task++) {
        locate_operands(task, tile, call, scratch, bases);
        const intptr_t *dims = task->dims;
        if (kernel->tile_count > 1) {
            for (int dim = 0; dim < task->rank; dim++) last_dims[dim] = dims[dim];
            intptr_t left = dims[task->tiled_dim] - tile * task->tile_length;
            last_dims[task->tiled_dim] = left < task->tile_length ? left : task->tile_length;
            dims = last_dims;
        }
        if (task->sweep) {
            int status = mo_run_sweep(task, dims, bases, scratch, &ahead, watch);
            if (status != MO_OK) fail(call, status, 0, 0);
        } else {
            run_routine(task, tile, dims, bases, scratch, watch);
        }
        if (status_of(call) != MO_OK) return;
    }
}

static void run_share(void *argument) {
    const Share *share = argument;
    const MoKernel *kernel = share->job->kernel;
    MoCall *call = share->job->call;
    char *scratch = call->scratch + share->thread * share->job->program->scratch_bytes;
    MoWatch watch = {call, call->polls && share->thread == 0, WORK_BETWEEN_LOOKS};
    for (intptr_t tile = 0; status_of(call) == MO_OK; tile++) {
        if (share->tiles ? !mo_next_tile(share->tiles, share->thread, &tile) : tile == kernel->tile_count) return;
        run_tile(kernel, tile, scratch, &watch);
        if (watch.polls) mo_look_up(&watch);
    }
}

static void join_job(void *argument, MoTiles *tiles, int thread) {
    Share share = {argument, tiles, thread};
    MoCall *call = share.job->call;
    if (!share.job->kernel->may_raise) {
        run_share(&share);
    } else if (!call->host->guard(call, run_share, &share)) {
        fail(call, MO_RAISED, 0, 0);
    }
}

static void poll_while_waiting(void *argument) {
    MoCall *call = ((Job *)argument)->call;
    mo_look_up(&(MoWatch){call, call->polls, 0});
}

int mo_execute(const MoProgram *program, MoCall *call) {
    atomic_init(&call->status, MO_OK);
    call->next_poll = 0;
    for (intptr_t i = 0; i < program->kernel_count && status_of(call) == MO_OK; i++) {
        Job job = {program, &program->kernels[i], call};
        if (job.kernel->is_one_block) {
            char *values[MO_MAX_VALUES];
            locate_operands(job.kernel->tasks, 0, call, call->scratch, values);
            const int status = mo_run_one_block(job.kernel->tasks, values, call->scratch);
            if (status != MO_OK) fail(call, status, 0, 0);
        } else if (job.kernel->parallel && call->threads > 1) {
            mo_parallel_with(join_job, poll_while_waiting, &job, job.kernel->tile_count, call->threads);
        } else {
            join_job(&job, NULL, 0);
        }
    }
    return status_of(call);
}
