/* A bounded pool of large freed buffers, since fresh pages cost more than most kernels do. */
#ifndef MEGAOPS_BUFFERS_H
#define MEGAOPS_BUFFERS_H

#include <stdatomic.h>
#include <stddef.h>

/* Whether to ask the system for them, for large buffers. */
extern atomic_bool mo_uses_huge_pages;

#define MO_POOL_LIMIT_BYTES ((size_t)256 << 20)

/* Uninitialised memory on a 64-byte boundary, or NULL. Safe on any thread and after fork. */
void *mo_buffer_alloc(size_t bytes);
/* As realloc, for memory from mo_buffer_alloc. */
void *mo_buffer_resize(void *buffer, size_t bytes);
void mo_buffer_free(void *buffer);
/* For a buffer that keeps growing, or NULL. Gives one of at least `*bytes`, with the first `kept` bytes of the old one,
 * and says how many it can hold. On failure the old one stays. */
void *mo_buffer_grow(void *buffer, size_t kept, size_t *bytes);

/* The bytes that sit unused in the pool. */
size_t mo_buffer_pooled_bytes(void);

#endif
