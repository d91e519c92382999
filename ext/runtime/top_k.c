/* The positions of a row's k most extreme elements, in order, without sorting the rest.
 *
 *     top_k  (n)->(k)    parameters: the element type, whether the largest are wanted
 *
 * Each element becomes an unsigned key, lower for a better one. The best k so far are a heap in scratch
 * memory with the worst on top, so most elements cost one comparison. Needs 1 <= k <= n.
 */
#include <string.h>

#include "routines.h"

enum { FLOAT32, FLOAT64, INT64, UINT64 };

#define SIGN_BIT ((uint64_t)1 << 63)

typedef struct {
    uint64_t key;
    int64_t position;
} Entry;

/* Keys rise with the values. NaN is above all, and the two zeros are equal. */
static inline uint64_t rising_key(const char *element, intptr_t type) {
    if (type == UINT64) return *(const uint64_t *)element;
    if (type == INT64) return *(const uint64_t *)element ^ SIGN_BIT;
    double value = (type == FLOAT32 ? *(const float *)element : *(const double *)element) + 0.0;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return value != value ? UINT64_MAX : bits ^ (-(bits >> 63) | SIGN_BIT);
}

static inline bool is_worse(Entry a, Entry b) { return a.key != b.key ? a.key > b.key : a.position > b.position; }

/* Puts `entry` in place of heap[hole], or as far below as it belongs. */
static void sink(Entry *heap, intptr_t size, intptr_t hole, Entry entry) {
    for (intptr_t child; (child = 2 * hole + 1) < size; hole = child) {
        child += child + 1 < size && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], entry)) break;
        heap[hole] = heap[child];
    }
    heap[hole] = entry;
}

MO_ROUTINE(mo_top_k) {
    const MoRoutineCall *call = data;
    const intptr_t type = call->parameters[0], n = dims[1], k = dims[2], step = steps[2];
    const uint64_t reversal = call->parameters[1] ? UINT64_MAX : 0;
    Entry *heap = (Entry *)call->scratch;
    for (intptr_t row = 0; row < dims[0]; row++) {
        const char *from = args[0] + row * steps[0];
        char *to = args[1] + row * steps[1];
        for (intptr_t i = k - 1; i >= 0; i--) {
            sink(heap, k, i, (Entry){rising_key(from + i * step, type) ^ reversal, i});
            if (mo_must_stop(call->watch, 1)) return;
        }
        for (intptr_t i = k; i < n;) {
            const intptr_t count = mo_piece_of(n - i), end = i + count;
            for (; i < end; i++) {
                uint64_t key = rising_key(from + i * step, type) ^ reversal;
                if (key < heap[0].key) sink(heap, k, 0, (Entry){key, i});
            }
            if (mo_must_stop(call->watch, count)) return;
        }
        for (intptr_t last = k - 1; last >= 0; last--) {
            *(int64_t *)(to + last * steps[3]) = heap[0].position;
            sink(heap, last, 0, heap[last]);
            if (mo_must_stop(call->watch, 1)) return;
        }
    }
}
