/* The buffer pool.
 *
 * A buffer lies inside a block from the C allocator, just after a header that describes the block.
 * Large blocks come in eight sizes to each doubling, so a freed one soon fits another request and at
 * most an eighth of it is wasted.
 */
#include "buffers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define ALIGNMENT ((size_t)64)
#define PAGE_BYTES ((size_t)4096)
#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define MIN_POOLED_BYTES ((size_t)64 << 10)
#define MAX_POOLED_BLOCKS 128

/* Streams that share an offset in the page compete for the same cache sets, and a load waits for a
 * store that matches it in the low 12 bits. An odd number of lines visits every offset in turn. */
#define STAGGER_BYTES (17 * ALIGNMENT)

typedef struct {
    char *start;
    size_t capacity; /* What a buffer in it can hold, at any offset that it may be given. */
} Block;

static struct {
    pthread_mutex_t mutex;
    Block blocks[MAX_POOLED_BLOCKS]; /* Oldest first. */
    int count;
    size_t bytes;
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER};

atomic_bool mo_uses_huge_pages = true;

static void lock_pool(void) { pthread_mutex_lock(&pool.mutex); }
static void unlock_pool(void) { pthread_mutex_unlock(&pool.mutex); }

/* Holding the lock across a fork hands the child a consistent pool. */
__attribute__((constructor)) static void register_fork_handlers(void) {
    pthread_atfork(lock_pool, unlock_pool, unlock_pool);
}

static size_t capacity_for(size_t bytes) {
    if (bytes < MIN_POOLED_BYTES) return bytes;
    size_t grain = (size_t)1 << (63 - __builtin_clzll(bytes) - 3);
    return (bytes + grain - 1) & ~(grain - 1);
}

/* The lock must be held. */
static char *remove_block(int index) {
    Block block = pool.blocks[index];
    pool.count--;
    pool.bytes -= block.capacity;
    memmove(&pool.blocks[index], &pool.blocks[index + 1], (size_t)(pool.count - index) * sizeof(Block));
    return block.start;
}

/* The most recently freed block is the likeliest to be in cache still. */
static char *reuse_block(size_t capacity) {
    char *start = NULL;
    lock_pool();
    for (int i = pool.count - 1; i >= 0 && !start; i--)
        if (pool.blocks[i].capacity == capacity) start = remove_block(i);
    unlock_pool();
    return start;
}

/* Adds a block, or with NULL empties the pool. Unmapping is slow, so it happens outside the lock. */
static void update_pool(const Block *added) {
    char *evicted[MAX_POOLED_BLOCKS];
    int count = 0;
    lock_pool();
    while (pool.count > 0 && (!added || pool.count == MAX_POOLED_BLOCKS ||
                              pool.bytes + added->capacity > MO_POOL_LIMIT_BYTES))
        evicted[count++] = remove_block(0);
    if (added) {
        pool.blocks[pool.count++] = *added;
        pool.bytes += added->capacity;
    }
    unlock_pool();
    while (count > 0) free(evicted[--count]);
}

static char *new_block(size_t capacity) {
    /* malloc has a per-thread cache for small sizes, which posix_memalign goes without. */
    if (capacity < MIN_POOLED_BYTES) return malloc(sizeof(Block) + ALIGNMENT + capacity);
    bool huge = capacity >= 2 * HUGE_PAGE_BYTES && atomic_load_explicit(&mo_uses_huge_pages, memory_order_relaxed);
    void *start;
    if (posix_memalign(&start, huge ? HUGE_PAGE_BYTES : PAGE_BYTES, PAGE_BYTES + capacity) != 0) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(start, PAGE_BYTES + capacity, MADV_HUGEPAGE);
#endif
    return start;
}

static Block *header_of(void *buffer) { return (Block *)buffer - 1; }

void *mo_buffer_alloc(size_t bytes) {
    static atomic_size_t stagger;
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    size_t capacity = capacity_for(bytes);
    bool large = capacity >= MIN_POOLED_BYTES;
    char *start = large ? reuse_block(capacity) : NULL;
    if (!start) start = new_block(capacity);
    if (!start) {
        update_pool(NULL);
        if (!(start = new_block(capacity))) return NULL;
    }
    char *buffer = start + sizeof(Block);
    buffer += -(uintptr_t)buffer % ALIGNMENT;
    if (large)
        buffer += atomic_fetch_add_explicit(&stagger, STAGGER_BYTES, memory_order_relaxed) % PAGE_BYTES;
    *header_of(buffer) = (Block){start, capacity};
    return buffer;
}

void *mo_buffer_resize(void *buffer, size_t bytes) {
    if (!buffer) return mo_buffer_alloc(bytes);
    size_t capacity = header_of(buffer)->capacity;
    if (bytes <= capacity && bytes >= capacity / 2) return buffer;
    void *moved = mo_buffer_alloc(bytes);
    if (!moved) return NULL;
    memcpy(moved, buffer, bytes < capacity ? bytes : capacity);
    mo_buffer_free(buffer);
    return moved;
}

void mo_buffer_free(void *buffer) {
    if (!buffer) return;
    Block block = *header_of(buffer);
    if (block.capacity >= MIN_POOLED_BYTES && block.capacity <= MO_POOL_LIMIT_BYTES)
        update_pool(&block);
    else
        free(block.start);
}

/* The smallest pooled capacity of at least so many bytes, or else that number. */
static size_t pooled_capacity_for(size_t bytes) {
    size_t best = SIZE_MAX;
    lock_pool();
    for (int i = 0; i < pool.count; i++)
        if (pool.blocks[i].capacity >= bytes && pool.blocks[i].capacity < best) best = pool.blocks[i].capacity;
    unlock_pool();
    return best == SIZE_MAX ? bytes : best;
}

/* The sizes that a buffer goes through add up to several times its last. So a large one that is outgrown is not
 * pooled, and the next call goes straight to the block that this one ended in. */
void *mo_buffer_grow(void *buffer, size_t kept, size_t *bytes) {
    const bool is_large = buffer && header_of(buffer)->capacity >= HUGE_PAGE_BYTES;
    void *grown = mo_buffer_alloc(is_large ? pooled_capacity_for(*bytes) : *bytes);
    if (!grown) return NULL;
    *bytes = header_of(grown)->capacity;
    if (kept) memcpy(grown, buffer, kept);
    if (is_large)
        free(header_of(buffer)->start);
    else
        mo_buffer_free(buffer);
    return grown;
}

size_t mo_buffer_pooled_bytes(void) {
    lock_pool();
    size_t bytes = pool.bytes;
    unlock_pool();
    return bytes;
}
