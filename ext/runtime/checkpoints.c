/* Chooses which turns of a loop are logged for its gradient, and where a snapshot is taken instead. */
#include <math.h>
#include <stdatomic.h>

#include "routines.h"

/* However small the budget, no turn is run more often than this. */
#define MOST_REPEATS 32
#define CACHED_BYTES (4 << 20)

atomic_llong mo_gradient_budget = 256 << 20;
_Thread_local int mo_gradient_sharers = 1;

/* How many turns can be reversed with so many snapshots, if none is run more than `repeats` times. This is
 * Griewank's binomial bound. */
static double reach(double snapshots, int repeats) {
    double turns = 1;
    for (int k = 1; k <= repeats; k++) turns *= (snapshots + k) / k;
    return turns;
}

/* How far to go from a snapshot before the next. */
static double spacing(double left, double state, double turn, double room) {
    /* With the least memory, if each stretch can then be logged whole. */
    double even = ceil(sqrt(left * state / turn));
    /* More snapshots are worth having if the log then stays in the cache. */
    double cached = fmin(even, ceil(fmax(CACHED_BYTES / turn, left * state / (0.75 * room))));
    if (cached * turn + left / cached * state <= room) return cached;
    if (even * turn + left / even * state <= room) return even;
    double snapshots = fmax(floor(room / fmax(state, turn)), 1);
    while (reach(snapshots, MOST_REPEATS) < left) snapshots++;
    int repeats = 1;
    while (reach(snapshots, repeats) < left) repeats++;
    return floor(reach(snapshots, repeats - 1) + 0.5);
}

/* The operands are the turns that are left (none if that is not known), the bytes of a snapshot, those that a turn
 * logs (none if that is not known) and those that all tapes hold. The result is the number of turns to log, or minus
 * the number to run from a snapshot. */
void mo_plan_stretch(char **args, const intptr_t *dims, const intptr_t *steps, void *data) {
    (void)dims, (void)steps, (void)data;
    const double left = (double)*(int64_t *)args[0], state = (double)*(int64_t *)args[1] + 64;
    const double turn = (double)*(int64_t *)args[2];
    /* A tape that grows is in memory twice for a moment. */
    const double share = (double)atomic_load_explicit(&mo_gradient_budget, memory_order_relaxed) / 2 / mo_gradient_sharers;
    const double room = share - (double)*(int64_t *)args[3];
    double length;
    if (turn == 0 || left == 1) {
        length = 1;
    } else if (left <= 0) {
        /* Half is kept for the snapshots that will be needed if the loop goes on. */
        length = room - turn > share / 2 ? ceil((room - share / 2) / (4 * turn)) : -0x1p58;
    } else if (left * turn <= fmax(room, state)) {
        /* Turns may grow, so there is another look before the room is used up. */
        length = fmin(left, ceil(fmax(room, state) / (4 * turn)));
    } else {
        length = -fmin(spacing(left, state, turn, room), left - 1);
    }
    *(int64_t *)args[4] = (int64_t)fmin(length, 0x1p58);
}
