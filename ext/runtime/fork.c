/* Shares a loop of control code among the threads. Each has registers of its own, and borrows the buffers.
 *
 * The FORK's private register has the seconds that a turn last took, or 0. They decide only who runs the turns.
 */
#include <math.h>
#include <string.h>

#include "control.h"
#include "pool.h"
#include "routines.h"

/* Turns are timed for this long, and shared if the rest should take as long as this. */
#define PROBE_SECONDS 2e-6
#define WORTH_SHARING_SECONDS 25e-6
/* What waking the workers and moving data between their caches may add. */
#define SHARING_SECONDS 8e-6
#define TILES_FOR_A_THREAD 16

typedef struct {
    MoRun *run;
    const MoStep *step;
    int64_t first, end, tile_turns;
    int threads;
    /* The lowest tile that has failed. Those below it go on, so that the error is the first in the loop's order. */
    _Atomic intptr_t failed_tile;
    atomic_flag is_recording;
    int status;
    intptr_t position;
    int64_t value, limit;
} Fork;

typedef struct {
    MoCall call;
    Fork *fork;
    intptr_t tile;
    bool is_caller;
} Share;

static bool is_wanted(Fork *fork, intptr_t tile) {
    return tile < atomic_load_explicit(&fork->failed_tile, memory_order_relaxed);
}

static void record_failure(Fork *fork, intptr_t tile, int status, intptr_t position, int64_t value, int64_t limit) {
    while (atomic_flag_test_and_set(&fork->is_recording)) continue;
    if (is_wanted(fork, tile)) {
        atomic_store(&fork->failed_tile, tile);
        fork->status = status, fork->position = position, fork->value = value, fork->limit = limit;
    }
    atomic_flag_clear(&fork->is_recording);
}

static void look_for_signals(void *argument) {
    Fork *fork = argument;
    MoCall *call = fork->run->call;
    if (call->polls && is_wanted(fork, -1) && !call->host->poll(call)) record_failure(fork, -1, MO_RAISED, 0, 0, 0);
}

static bool poll_share(MoCall *call) {
    Share *share = (Share *)call;
    if (share->is_caller) look_for_signals(share->fork);
    return is_wanted(share->fork, share->tile);
}

static bool guard_share(MoCall *call, void (*work)(void *), void *argument) {
    MoCall *whole = ((Share *)call)->fork->run->call;
    return whole->host->guard(whole, work, argument);
}

static int run_turns(MoRun *run, const MoStep *step, int64_t first, int64_t end) {
    run->registers[step->operands[1]].i = first;
    run->registers[step->operands[2]].i = end;
    return mo_run_control(run, step);
}

static void run_share(void *argument, MoTiles *tiles, int thread) {
    static const MoHost host = {guard_share, poll_share};
    Fork *fork = argument;
    const MoControl *control = fork->run->control;
    Share share = {{.threads = 1, .host = &host, .polls = true}, fork, 0, thread == 0};
    MoRun run;
    if (!mo_start_run(control, &run, &share.call, fork->run->registers)) {
        record_failure(fork, -1, MO_NO_MEMORY, 0, control->register_count * 8, 0);
        return;
    }
    for (intptr_t i = 0; i < control->buffer_count; i++) {
        run.buffers[i] = (MoBuffer){fork->run->buffers[i].start, fork->run->buffers[i].size, 0};
    }
    mo_gradient_sharers = fork->threads;
    while (mo_next_tile(tiles, thread, &share.tile)) {
        if (!is_wanted(fork, share.tile)) continue;
        const int64_t first = fork->first + share.tile * fork->tile_turns;
        const int64_t end = fork->end - first < fork->tile_turns ? fork->end : first + fork->tile_turns;
        const int status = run_turns(&run, fork->step, first, end);
        if (status == MO_OK) continue;
        record_failure(fork, share.tile, status, run.position, share.call.value, share.call.limit);
        /* A failure may leave registers in any state, and this thread may yet get a lower tile. */
        memcpy(run.registers, fork->run->registers, (size_t)control->register_count * sizeof(MoWord));
        atomic_store(&share.call.status, MO_OK);
    }
    mo_gradient_sharers = 1;
    mo_end_run(&run);
}

static int share_turns(MoRun *run, const MoStep *step, int64_t first, int64_t end, int64_t grain) {
    const int64_t turns = end - first, most = (int64_t)run->call->threads * TILES_FOR_A_THREAD;
    const int64_t tile_turns = ((turns - 1) / (most * grain) + 1) * grain, tiles = (turns - 1) / tile_turns + 1;
    const int threads = tiles < run->call->threads ? (int)tiles : run->call->threads;
    Fork fork = {run, step, first, end, tile_turns, threads, INTPTR_MAX, ATOMIC_FLAG_INIT, MO_OK, 0, 0, 0};
    mo_parallel_with(run_share, look_for_signals, &fork, tiles, threads);
    /* Only a loop whose turns can be repeated has calls of the host. */
    if (fork.status == MO_WANTS_HOST && !run->call->host_state) return run_turns(run, step, first, end);
    run->position = fork.position, run->call->value = fork.value, run->call->limit = fork.limit;
    return run->call->host_state ? MO_RAISED : fork.status;
}

int mo_fork(MoRun *run, const MoStep *step) {
    MoWord *counter = &run->registers[step->operands[1]], *limit = &run->registers[step->operands[2]];
    double *turn_seconds = &run->registers[step->operands[3]].f8;
    const int64_t end = limit->i, grain = step[1].opcode == MO_DO_STRIPS ? MO_STRIP_TURNS : 1;
    const int threads = run->call->threads;
    int64_t first = counter->i;
    /* A few long turns do better with all the threads in each. */
    if (threads == 1 || (end - first < threads && run->control->parallel)) return mo_run_control(run, step);

    int status = MO_OK;
    double start = mo_seconds_now();
    for (int64_t turns = grain; *turn_seconds == 0 && end - first > turns; turns *= 2) {
        if ((status = run_turns(run, step, first, first + turns)) != MO_OK) return status;
        first += turns;
        const double now = mo_seconds_now();
        if (now - start >= PROBE_SECONDS) *turn_seconds = (now - start) / (double)turns;
        start = now;
    }
    const bool shares = end - first > grain && *turn_seconds * (double)(end - first) >= WORTH_SHARING_SECONDS;
    status = shares ? share_turns(run, step, first, end, grain) : run_turns(run, step, first, end);
    const double seconds = mo_seconds_now() - start;
    *turn_seconds = (shares ? fmax(seconds - SHARING_SECONDS, 0) * threads : seconds) / (double)(end - first);
    counter->i = limit->i = end;
    return status;
}
