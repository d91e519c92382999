/* The thread pool.
 *
 * One word, the gate, says which job is on, how many threads it admits and how many workers are
 * inside. The caller opens the gate, works, closes it and waits for those inside to leave. A worker
 * that arrives after that finds it closed, and its tiles have been taken by the others.
 *
 * BLAS's threads spin for many milliseconds after a call. Their processors then look busy, so the system wakes a
 * worker on the caller's own. Hence a thread that waits gives way to any other, and such a worker moves on.
 */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "cpus.h"

/* Two cache lines, since processors fetch them in pairs. */
#define UNSHARED _Alignas(128)

/* Long enough to bridge the kernels of one program. Only the first few turns, a microsecond or two, keep the
 * processor from another thread. */
#define SPIN_NANOSECONDS 100000
#define TURNS_BEFORE_YIELDING 64
#define BRIEF_WAIT_NANOSECONDS 50000000

/* Some C libraries give a thread only 128 KiB, and borrowed loops expect more. */
#define MIN_STACK_BYTES ((size_t)4 << 20)

/* The gate's fields: workers inside, threads admitted (none when closed) and the job's number. */
#define INSIDE_MASK UINT64_C(0xfff)
#define ADMITTED_SHIFT 12
#define ADMITTED_MASK (UINT64_C(0xfff) << ADMITTED_SHIFT)
#define EPOCH_SHIFT 24

/* Decrementing `unclaimed` reserves a tile, so the owner and the thieves cannot cross. */
typedef struct {
    UNSHARED atomic_intptr_t unclaimed;
    intptr_t front;       /* The owner's end. */
    atomic_intptr_t back; /* The thieves' end. */
} Run;

struct MoTiles {
    Run *runs;
    int run_count;
};

/* Where one thread sleeps. */
typedef struct {
    UNSHARED atomic_bool occupied;
    pthread_mutex_t mutex;
    pthread_cond_t alarm;
} Bed;

typedef struct {
    int turns;
    int64_t deadline;
} Spin;

static struct {
    UNSHARED _Atomic uint64_t gate;
    MoShare share;
    void *job;
    uint64_t float_mode;
    MoTiles tiles;
    atomic_bool oversubscribed;
    atomic_int caller_cpu;

    UNSHARED atomic_bool busy; /* Its holder is the caller, and alone writes the plain fields. */
    int thread_count;          /* With the caller; 0 before the first job. */
    int cpu_count;

    Run runs[MO_MAX_THREADS];
    Bed beds[MO_MAX_THREADS];
} pool;

/* The rounding, and whether subnormals are flushed, which libraries change for the calling thread alone. */
static uint64_t float_mode(void) {
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = __builtin_ia32_stmxcsr() & ~0x3fu;
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    return mode;
}

static void adopt_float_mode(uint64_t mode) {
    if (mode == float_mode()) return;
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

static bool reserve(Run *run) {
    return atomic_load_explicit(&run->unclaimed, memory_order_relaxed) > 0 &&
           atomic_fetch_sub_explicit(&run->unclaimed, 1, memory_order_relaxed) > 0;
}

bool mo_next_tile(MoTiles *tiles, int thread, intptr_t *tile) {
    if (reserve(&tiles->runs[thread])) {
        *tile = tiles->runs[thread].front++;
        return true;
    }
    for (int distance = 1; distance < tiles->run_count; distance++) {
        Run *victim = &tiles->runs[(thread + distance) % tiles->run_count];
        if (reserve(victim)) {
            *tile = atomic_fetch_sub_explicit(&victim->back, 1, memory_order_relaxed) - 1;
            return true;
        }
    }
    return false;
}

static MoTiles deal_tiles(Run *runs, int run_count, intptr_t tile_count) {
    intptr_t front = 0, each = tile_count / run_count, spare = tile_count % run_count;
    for (int i = 0; i < run_count; i++) {
        intptr_t length = each + (i < spare);
        runs[i].front = front;
        front += length;
        atomic_store_explicit(&runs[i].back, front, memory_order_relaxed);
        atomic_store_explicit(&runs[i].unclaimed, length, memory_order_relaxed);
    }
    return (MoTiles){runs, run_count};
}

/* Waits a moment, and returns false once it is time to sleep instead. */
static bool keep_spinning(Spin *spin) {
    if (spin->turns++ < TURNS_BEFORE_YIELDING && !atomic_load_explicit(&pool.oversubscribed, memory_order_relaxed)) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
        return true;
    }
    sched_yield();
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    int64_t now = (int64_t)clock.tv_sec * 1000000000 + clock.tv_nsec;
    if (!spin->deadline) spin->deadline = now + SPIN_NANOSECONDS;
    return now < spin->deadline;
}

static bool make_bed(Bed *bed) {
    atomic_store(&bed->occupied, false);
    return pthread_mutex_init(&bed->mutex, NULL) == 0 && pthread_cond_init(&bed->alarm, NULL) == 0;
}

bool mo_wait_briefly(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += BRIEF_WAIT_NANOSECONDS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    return pthread_cond_timedwait(condition, mutex, &until) == 0;
}

/* Sleeps until woken, unless the gate has changed. The sleeper writes `occupied` and then reads the
 * gate, a waker does the reverse, and all four are sequentially consistent: one sees the other. */
static void sleep_unless_changed(Bed *bed, uint64_t gate, bool briefly) {
    pthread_mutex_lock(&bed->mutex);
    atomic_store(&bed->occupied, true);
    if (atomic_load(&pool.gate) != gate) atomic_store(&bed->occupied, false);
    while (atomic_load(&bed->occupied)) {
        if (!briefly) {
            pthread_cond_wait(&bed->alarm, &bed->mutex);
        } else if (!mo_wait_briefly(&bed->alarm, &bed->mutex)) {
            atomic_store(&bed->occupied, false);
        }
    }
    pthread_mutex_unlock(&bed->mutex);
}

static void wake(Bed *bed) {
    if (!atomic_load(&bed->occupied)) return;
    pthread_mutex_lock(&bed->mutex);
    atomic_store(&bed->occupied, false);
    pthread_mutex_unlock(&bed->mutex);
    pthread_cond_signal(&bed->alarm);
}

/* Waits for a job later than `last_epoch` that admits this thread, enters it and returns its epoch. */
static uint64_t join_job(int thread, uint64_t last_epoch) {
    Spin spin = {0};
    for (;;) {
        if (!atomic_load_explicit(&pool.oversubscribed, memory_order_relaxed))
            mo_leave_cpu(atomic_load_explicit(&pool.caller_cpu, memory_order_relaxed));
        uint64_t gate = atomic_load_explicit(&pool.gate, memory_order_relaxed);
        int admitted = (int)((gate & ADMITTED_MASK) >> ADMITTED_SHIFT);
        if (thread < admitted && gate >> EPOCH_SHIFT != last_epoch) {
            /* Acquire: a worker that gets in sees the job that was stored before the gate opened. */
            if (atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1)) return gate >> EPOCH_SHIFT;
        } else if (!keep_spinning(&spin)) {
            sleep_unless_changed(&pool.beds[thread], gate, false);
            /* Even if the job that woke us is over, the next is probably near. */
            if (atomic_load(&pool.gate) >> EPOCH_SHIFT != gate >> EPOCH_SHIFT) spin = (Spin){0};
        }
    }
}

static void *work(void *argument) {
    const int thread = (int)(intptr_t)argument;
    for (uint64_t epoch = UINT64_MAX;;) {
        epoch = join_job(thread, epoch);
        adopt_float_mode(pool.float_mode);
        pool.share(pool.job, &pool.tiles, thread);
        /* Release: the caller who sees us gone also sees what we wrote. */
        uint64_t gate = atomic_fetch_sub(&pool.gate, 1) - 1;
        if (!(gate & (ADMITTED_MASK | INSIDE_MASK))) wake(&pool.beds[0]);
    }
    return NULL;
}

bool mo_start_thread(void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    size_t stack_bytes;
    if (pthread_attr_getstacksize(&attributes, &stack_bytes) == 0 && stack_bytes < MIN_STACK_BYTES)
        pthread_attr_setstacksize(&attributes, MIN_STACK_BYTES);

    /* The thread inherits this mask, which leaves signals to the application's threads. A fault
     * goes to the thread that caused it, and stays unblocked so that crash handlers run. */
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t handle;
    bool started = pthread_create(&handle, &attributes, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

static bool start_worker(int thread) {
    return make_bed(&pool.beds[thread]) && mo_start_thread(work, (void *)(intptr_t)thread);
}

/* Returns how many of the threads wanted there are. */
static int grow_pool(int threads) {
    if (pool.thread_count == 0) {
        if (!make_bed(&pool.beds[0])) return 1;
        pool.thread_count = 1;
        pool.cpu_count = mo_available_cpus();
    }
    while (pool.thread_count < threads && start_worker(pool.thread_count)) pool.thread_count++;
    return threads < pool.thread_count ? threads : pool.thread_count;
}

/* A forked child has none of the workers, nor the thread that may have been running a job. */
static void forget_workers(void) {
    pool.thread_count = 0;
    atomic_store(&pool.gate, 0);
    atomic_store(&pool.busy, false);
}

static bool survives_fork;

static void register_fork_handler(void) { survives_fork = pthread_atfork(NULL, NULL, forget_workers) == 0; }

static bool acquire_pool(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handler);
    return survives_fork && !atomic_exchange_explicit(&pool.busy, true, memory_order_acquire);
}

void mo_parallel_with(MoShare share, void (*waiting)(void *), void *job, intptr_t tile_count, int threads) {
    if (threads > MO_MAX_THREADS) threads = MO_MAX_THREADS;
    if (threads > tile_count) threads = (int)tile_count;
    if (threads <= 1 || !acquire_pool()) {
        Run run;
        MoTiles tiles = deal_tiles(&run, 1, tile_count);
        share(job, &tiles, 0);
        return;
    }
    threads = grow_pool(threads);
    MoTiles tiles = deal_tiles(pool.runs, threads, tile_count);
    uint64_t epoch = (atomic_load_explicit(&pool.gate, memory_order_relaxed) >> EPOCH_SHIFT) + 1;
    pool.share = share;
    pool.job = job;
    pool.float_mode = float_mode();
    pool.tiles = tiles;
    atomic_store_explicit(&pool.oversubscribed, threads > pool.cpu_count, memory_order_relaxed);
    atomic_store_explicit(&pool.caller_cpu, mo_current_cpu(), memory_order_relaxed);
    atomic_store(&pool.gate, epoch << EPOCH_SHIFT | (uint64_t)threads << ADMITTED_SHIFT);
    for (int thread = 1; thread < threads; thread++) wake(&pool.beds[thread]);

    share(job, &tiles, 0);

    atomic_fetch_and(&pool.gate, ~ADMITTED_MASK);
    Spin spin = {0};
    for (uint64_t gate; (gate = atomic_load(&pool.gate)) & INSIDE_MASK;) {
        if (keep_spinning(&spin)) continue;
        sleep_unless_changed(&pool.beds[0], gate, waiting != NULL);
        if (waiting) waiting(job);
    }
    atomic_store_explicit(&pool.busy, false, memory_order_release);
}
