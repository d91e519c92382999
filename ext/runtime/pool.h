/* A parallel-for over tiles, in which the caller works too. */
#ifndef MEGAOPS_POOL_H
#define MEGAOPS_POOL_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MO_MAX_THREADS 256

typedef struct MoTiles MoTiles;

/* Runs once on each thread that takes part, and calls mo_next_tile until that returns false or the
 * job is abandoned. `thread` is 0 for the caller, and unique and below `threads` for the others. */
typedef void (*MoShare)(void *job, MoTiles *tiles, int thread);

/* Claims a tile: the next of this thread's own contiguous run, or else one from the far end of
 * another's. Every tile is claimed once. */
bool mo_next_tile(MoTiles *tiles, int thread, intptr_t *tile);

/* Returns when every thread that joined has left `share`; a worker that wakes late is not waited
 * for. While the pool is busy with another job, the caller runs all the tiles itself.
 * While it waits for the others, the caller calls `waiting(job)` twenty times a second. */
void mo_parallel_with(MoShare share, void (*waiting)(void *), void *job, intptr_t tile_count, int threads);

static inline void mo_parallel(MoShare share, void *job, intptr_t tile_count, int threads) {
    mo_parallel_with(share, NULL, job, tile_count, threads);
}

/* Starts a detached thread that takes no signals. */
bool mo_start_thread(void *(*run)(void *), void *argument);

/* As pthread_cond_wait, but false after a twentieth of a second. */
bool mo_wait_briefly(pthread_cond_t *condition, pthread_mutex_t *mutex);

/* The CPUs that this process may use, going by its affinity mask and its cgroup's quota. */
int mo_available_cpus(void);

#endif
