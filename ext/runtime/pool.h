/* A parallel-for over tiles, in which the caller works too. */
#ifndef MEGAOPS_POOL_H
#define MEGAOPS_POOL_H

#include <stdbool.h>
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
 * for. While the pool is busy with another job, the caller runs all the tiles itself. */
void mo_parallel(MoShare share, void *job, intptr_t tile_count, int threads);

/* The CPUs that this process may use, going by its affinity mask and its cgroup's quota. */
int mo_available_cpus(void);

#endif
