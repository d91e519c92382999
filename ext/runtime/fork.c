/* Shares a loop of control code among the threads. Each has registers of its own, and borrows the buffers. */
#include "control.h"
#include "pool.h"
#include "routines.h"

typedef struct {
    const MoControl *control;
    const MoRun *run;
    const MoStep *step;
    int threads;
    atomic_bool is_abandoned;
} Fork;

typedef struct {
    MoCall call;
    Fork *fork;
    bool is_caller;
} Share;

static bool goes_on(Fork *fork) { return !atomic_load_explicit(&fork->is_abandoned, memory_order_relaxed); }

static void abandon(Fork *fork) { atomic_store_explicit(&fork->is_abandoned, true, memory_order_relaxed); }

static void look_for_signals(void *argument) {
    Fork *fork = argument;
    MoCall *call = fork->run->call;
    if (call->polls && goes_on(fork) && !call->host->poll(call)) abandon(fork);
}

static bool poll_share(MoCall *call) {
    Share *share = (Share *)call;
    if (share->is_caller) look_for_signals(share->fork);
    return goes_on(share->fork);
}

static bool guard_share(MoCall *call, void (*work)(void *), void *argument) {
    MoCall *whole = ((Share *)call)->fork->run->call;
    return whole->host->guard(whole, work, argument);
}

static void run_share(void *argument, MoTiles *tiles, int thread) {
    static const MoHost host = {guard_share, poll_share};
    Fork *fork = argument;
    const MoControl *control = fork->control;
    const int32_t *operands = fork->step->operands;
    Share share = {{.threads = 1, .host = &host, .polls = true}, fork, thread == 0};
    MoRun run;
    if (!mo_start_run(control, &run, &share.call, fork->run->registers)) {
        abandon(fork);
        return;
    }
    for (intptr_t i = 0; i < control->buffer_count; i++) {
        run.buffers[i] = (MoBuffer){fork->run->buffers[i].start, fork->run->buffers[i].size, 0};
    }
    run.join = control->steps + operands[0] - 1;
    mo_gradient_sharers = fork->threads;
    for (intptr_t tile; goes_on(fork) && mo_next_tile(tiles, thread, &tile);) {
        run.registers[operands[1]].i = tile;
        run.registers[operands[2]].i = tile + 1;
        run.position = fork->step + 1 - control->steps;
        if (mo_run_control(control, &run) != MO_OK) abandon(fork);
    }
    mo_gradient_sharers = 1;
    mo_end_run(control, &run);
}

bool mo_fork(const MoControl *control, const MoRun *run, const MoStep *step) {
    const intptr_t tiles = run->registers[step->operands[2]].i;
    const int threads = run->call->threads;
    /* A few long turns do better with all the threads in each. */
    if (threads == 1 || (tiles < threads && control->parallel)) return false;
    Fork fork = {control, run, step, tiles < threads ? (int)tiles : threads, false};
    mo_parallel_with(run_share, look_for_signals, &fork, tiles, fork.threads);
    return goes_on(&fork);
}
