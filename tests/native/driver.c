/* Scenarios for the thread pool and the buffer pool, each run in its own process by test_pool.py. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "buffers.h"
#include "cpus.h"
#include "pool.h"

#define CHECK(condition)                                            \
    do {                                                            \
        if (!(condition)) {                                         \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            _exit(1);                                               \
        }                                                           \
    } while (0)

#define MAX_TILES 200
#define MIB ((size_t)1 << 20)

/* The pools are compiled with these two in place of the C library's, so that they can fail. */
static atomic_int threads_allowed = 1000, allocations_to_refuse;

int limited_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                           void *argument) {
    return threads_allowed-- > 0 ? pthread_create(thread, attributes, run, argument) : EAGAIN;
}

int limited_posix_memalign(void **start, size_t alignment, size_t bytes) {
    if (allocations_to_refuse == 0) return posix_memalign(start, alignment, bytes);
    allocations_to_refuse--;
    return ENOMEM;
}

/* The counts are plain, so ThreadSanitizer reports any ordering that the pool fails to give. */
typedef struct {
    int threads, visits[MAX_TILES], shares[MO_MAX_THREADS];
    int wait_for; /* Each thread stays until this many have arrived. */
    bool nests;
    atomic_int arrived;
} Census;

static bool blocks_signals(void) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    return sigismember(&blocked, SIGINT);
}

static void take_census(Census census, int tile_count);

static void count_tiles(void *job, MoTiles *tiles, int thread) {
    Census *census = job;
    CHECK(thread >= 0 && thread < census->threads && census->shares[thread]++ == 0);
    CHECK(thread == 0 || blocks_signals());
    for (census->arrived++; census->arrived < census->wait_for;) sched_yield();
    if (census->nests) take_census((Census){.threads = 3}, 10);
    for (intptr_t tile; mo_next_tile(tiles, thread, &tile);) census->visits[tile]++;
}

static void take_census(Census census, int tile_count) {
    mo_parallel(count_tiles, &census, tile_count, census.threads);
    CHECK(census.shares[0] == 1);
    for (int i = 0; i < MAX_TILES; i++) CHECK(census.visits[i] == (i < tile_count));
}

static void each_tile_runs_once(void) {
    for (int round = 0; round < 3000; round++) take_census((Census){.threads = 1 + round % 5}, round % 199);
    CHECK(!blocks_signals());
}

static void sleeping_workers_wake(void) {
    for (int round = 0; round < 40; round++) {
        take_census((Census){.threads = 2 + round % 3, .wait_for = 2 + round % 3}, 50);
        usleep(round * 10);
    }
}

static void jobs_nest(void) { take_census((Census){.threads = 3, .wait_for = 3, .nests = true}, 50); }

static void *call_repeatedly(void *unused) {
    each_tile_runs_once();
    return unused;
}

static void callers_share_the_pool(void) {
    pthread_t other;
    CHECK(pthread_create(&other, NULL, call_repeatedly, NULL) == 0);
    each_tile_runs_once();
    pthread_join(other, NULL);
}

static atomic_int progress;

/* The worker takes one tile and stalls until the caller has done the rest, and gone to sleep. */
static void stall_worker(void *finished, MoTiles *tiles, int thread) {
    intptr_t tile;
    if (thread == 0) {
        while (progress == 0) sched_yield();
        while (mo_next_tile(tiles, thread, &tile)) progress++;
        return;
    }
    CHECK(mo_next_tile(tiles, thread, &tile) && tile == MAX_TILES / 2);
    for (progress++; progress < MAX_TILES;) sched_yield();
    usleep(5000);
    *(bool *)finished = true;
}

static void a_stalled_worker_strands_nothing(void) {
    bool finished = false;
    mo_parallel(stall_worker, &finished, MAX_TILES, 2);
    CHECK(finished && progress == MAX_TILES);
}

static void leave_at_once(void *job, MoTiles *tiles, int thread) { (void)job, (void)tiles, (void)thread; }

static void a_job_can_be_abandoned(void) {
    mo_parallel(leave_at_once, NULL, INTPTR_MAX, 3);
    take_census((Census){.threads = 3, .wait_for = 3}, 7);
}

static void threads_may_fail_to_start(void) {
    for (int allowed = 0; allowed < 2; allowed++) {
        threads_allowed = allowed;
        take_census((Census){.threads = 8, .wait_for = 1 + allowed}, 100);
    }
}

static void hold_job_open(void *job, MoTiles *tiles, int thread) {
    (void)job, (void)tiles, (void)thread;
    for (progress++; progress < 3;) mo_buffer_free(mo_buffer_alloc(MIB));
}

static void *run_held_job(void *unused) {
    mo_parallel(hold_job_open, NULL, 2, 2);
    return unused;
}

static void a_child_forked_during_a_job_has_new_pools(void) {
    pthread_t other;
    CHECK(pthread_create(&other, NULL, run_held_job, NULL) == 0);
    while (progress < 2) sched_yield();
    for (int round = 0; round < 10; round++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(30);
            take_census((Census){.threads = 3, .wait_for = 3}, 50);
            CHECK(mo_buffer_alloc(MIB));
            _exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    progress++;
    pthread_join(other, NULL);
}

static void buffers_are_aligned_and_resize(void) {
    unsigned char *buffer = NULL;
    size_t held = 0;
    const size_t sizes[] = {0, 1, 100, 65535, 65536, 65537, 5 * MIB, 3 * MIB, 70000, 3, 0};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        buffer = mo_buffer_resize(buffer, sizes[i]);
        CHECK(buffer && (uintptr_t)buffer % 64 == 0);
        for (size_t k = 0; k < held && k < sizes[i]; k += 61) CHECK(buffer[k] == i - 1);
        memset(buffer, (int)i, held = sizes[i]);
    }
    CHECK(!mo_buffer_alloc(SIZE_MAX) && !mo_buffer_resize(buffer, SIZE_MAX - 4096));
    mo_buffer_free(buffer);
    mo_buffer_free(NULL);
}

static bool same_block(uintptr_t a, void *b) { return labs((long)(a - (uintptr_t)b)) < 4096; }

static void the_newest_buffer_is_reused_first(void) {
    mo_buffer_free(mo_buffer_alloc(1000));
    CHECK(mo_buffer_pooled_bytes() == 0);
    void *older = mo_buffer_alloc(MIB + 1), *newer = mo_buffer_alloc(MIB + 1);
    uintptr_t older_address = (uintptr_t)older, newer_address = (uintptr_t)newer;
    CHECK(older_address % 4096 != newer_address % 4096);
    mo_buffer_free(older);
    mo_buffer_free(newer);
    CHECK(mo_buffer_pooled_bytes() == 2 * (MIB + MIB / 8));
    CHECK(same_block(newer_address, newer = mo_buffer_alloc(MIB + 999)));
    CHECK(same_block(older_address, older = mo_buffer_alloc(MIB + 999)));
    CHECK(mo_buffer_pooled_bytes() == 0);
    mo_buffer_free(older);
    mo_buffer_free(newer);
}

static void the_buffer_pool_is_bounded(void) {
    void *buffers[300];
    for (int i = 0; i < 300; i++) buffers[i] = mo_buffer_alloc(MIB / 16);
    for (int i = 0; i < 300; i++) mo_buffer_free(buffers[i]);
    CHECK(mo_buffer_pooled_bytes() == 128 * MIB / 16);
    const size_t sizes[] = {128 * MIB, 64 * MIB, 96 * MIB, MO_POOL_LIMIT_BYTES + 1};
    for (int i = 0; i < 4; i++) mo_buffer_free(mo_buffer_alloc(sizes[i]));
    CHECK(mo_buffer_pooled_bytes() == 160 * MIB);
}

static void a_failed_allocation_empties_the_pool(void) {
    mo_buffer_free(mo_buffer_alloc(MIB));
    allocations_to_refuse = 1;
    void *buffer = mo_buffer_alloc(2 * MIB);
    CHECK(buffer && mo_buffer_pooled_bytes() == 0);
    allocations_to_refuse = 2;
    CHECK(!mo_buffer_resize(buffer, 3 * MIB));
    mo_buffer_free(buffer);
}

static void churn_buffers(void *job, MoTiles *tiles, int thread) {
    (void)job;
    for (intptr_t tile; mo_next_tile(tiles, thread, &tile);) {
        volatile intptr_t *buffer = mo_buffer_alloc(MIB / 16 * (1 + tile % 3));
        *buffer = tile;
        sched_yield();
        CHECK(*buffer == tile);
        mo_buffer_free((void *)buffer);
    }
}

static void threads_share_buffers(void) { mo_parallel(churn_buffers, NULL, 500, 4); }

#define SCENARIO(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
    SCENARIO(each_tile_runs_once),
    SCENARIO(sleeping_workers_wake),
    SCENARIO(jobs_nest),
    SCENARIO(callers_share_the_pool),
    SCENARIO(a_stalled_worker_strands_nothing),
    SCENARIO(a_job_can_be_abandoned),
    SCENARIO(threads_may_fail_to_start),
    SCENARIO(a_child_forked_during_a_job_has_new_pools),
    SCENARIO(buffers_are_aligned_and_resize),
    SCENARIO(the_newest_buffer_is_reused_first),
    SCENARIO(the_buffer_pool_is_bounded),
    SCENARIO(a_failed_allocation_empties_the_pool),
    SCENARIO(threads_share_buffers),
};

int main(int count, char **words) {
    CHECK(count >= 2);
    if (strcmp(words[1], "cpus") == 0) {
        printf("%d\n", count > 2 ? mo_cgroup_cpus(words[2]) : mo_available_cpus());
        return 0;
    }
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (strcmp(words[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    return 2;
}
