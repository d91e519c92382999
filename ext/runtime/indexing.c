/* Integer-array indexing of k axes, with every index checked.
 *
 *     gather   (a,b,...),(),(),...->()      parameters: k, item size
 *     scatter  (),(),(),...->(a,b,...)      parameters: k, item size, a binary loop or 0, its data
 *     scatter_add  the same with one index, for the commonest dtypes
 */
#include <string.h>

#include "routines.h"

typedef struct {
    intptr_t count;
    char *const *indices;
    const intptr_t *index_steps, *lengths, *strides;
    MoRoutineCall *call;
} Indexer;

static inline Indexer indexer_for(char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call) {
    intptr_t count = call->parameters[0];
    return (Indexer){count, args + 1, steps + 1, dims + 1, steps + count + 2, call};
}

/* Counts a negative index from the end. Returns false, with the fault noted, if it is out of bounds. */
static inline bool wrap(int64_t *index, int64_t length, MoRoutineCall *call) {
    const int64_t wrapped = *index < 0 ? *index + length : *index;
    if (__builtin_expect((uint64_t)wrapped >= (uint64_t)length, 0)) {
        call->failed = true;
        call->value = *index;
        call->limit = length;
        return false;
    }
    *index = wrapped;
    return true;
}

static inline bool locate(const Indexer *indexer, intptr_t count, intptr_t position, intptr_t *offset) {
    *offset = 0;
    for (intptr_t k = 0; k < count; k++) {
        int64_t index = *(const int64_t *)(indexer->indices[k] + position * indexer->index_steps[k]);
        if (!wrap(&index, indexer->lengths[k], indexer->call)) return false;
        *offset += index * indexer->strides[k];
    }
    return true;
}

/* Gives a lone axis's description to local variables, which need no loading again after each store. */
#define ON_ONE_AXIS(indexer)                                                                                     \
    (Indexer){1, (char *[]){(indexer).indices[0]}, (intptr_t[]){(indexer).index_steps[0]},                       \
              (intptr_t[]){(indexer).lengths[0]}, (intptr_t[]){(indexer).strides[0]}, (indexer).call}

static inline bool picks_one_row(const Indexer *indexer) {
    for (intptr_t k = 0; k < indexer->count; k++) {
        if (indexer->index_steps[k]) return false;
    }
    return true;
}

static inline __attribute__((always_inline)) void move_each(Indexer indexer, intptr_t count, char *to,
                                                            intptr_t to_step, const char *from, intptr_t from_step,
                                                            intptr_t n, size_t itemsize, bool scatters) {
    intptr_t offset;
    for (intptr_t i = 0; i < n && locate(&indexer, count, i, &offset); i++) {
        memcpy(to + i * to_step + (scatters ? offset : 0), from + i * from_step + (scatters ? 0 : offset), itemsize);
    }
}

static inline __attribute__((always_inline)) void move(char **args, const intptr_t *dims, const intptr_t *steps,
                                                       MoRoutineCall *call, bool scatters) {
    Indexer indexer = indexer_for(args, dims, steps, call);
    intptr_t k = indexer.count, n = dims[0], itemsize = call->parameters[1], offset;
    char *to = args[k + 1], *from = args[0];
    intptr_t to_step = steps[k + 1], from_step = steps[0];
    if (to_step == itemsize && from_step == itemsize && picks_one_row(&indexer)) {
        if (locate(&indexer, k, 0, &offset)) {
            memcpy(to + (scatters ? offset : 0), from + (scatters ? 0 : offset), (size_t)(n * itemsize));
        }
    } else if (itemsize == 4 && k == 1) {
        move_each(ON_ONE_AXIS(indexer), 1, to, to_step, from, from_step, n, 4, scatters);
    } else if (itemsize == 8 && k == 1) {
        move_each(ON_ONE_AXIS(indexer), 1, to, to_step, from, from_step, n, 8, scatters);
    } else if (itemsize == 4) {
        move_each(indexer, k, to, to_step, from, from_step, n, 4, scatters);
    } else if (itemsize == 8) {
        move_each(indexer, k, to, to_step, from, from_step, n, 8, scatters);
    } else {
        move_each(indexer, k, to, to_step, from, from_step, n, (size_t)itemsize, scatters);
    }
}

static MO_ROUTINE(gather) { move(args, dims, steps, data, false); }

static MO_ROUTINE(scatter) {
    MoRoutineCall *call = data;
    MoLoop combine = (MoLoop)call->parameters[2];
    if (!combine) {
        move(args, dims, steps, call, true);
        return;
    }
    Indexer indexer = indexer_for(args, dims, steps, call);
    intptr_t k = indexer.count, to_step = steps[k + 1], offset;
    /* A row goes in one call, unless its elements all land on one place. */
    intptr_t count = picks_one_row(&indexer) && to_step ? dims[0] : 1;
    for (intptr_t i = 0; i < dims[0] && locate(&indexer, k, i, &offset); i += count) {
        char *target = args[k + 1] + i * to_step + offset;
        char *operands[] = {target, args[0] + i * steps[0], target};
        intptr_t operand_steps[] = {to_step, steps[0], to_step};
        combine(operands, &count, operand_steps, (void *)call->parameters[3]);
    }
}

static void in_pieces(MoLoop loop, char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call) {
    const intptr_t k = call->parameters[0];
    intptr_t piece_dims[MO_MAX_DIMS];
    memcpy(piece_dims, dims, (size_t)(k + 1) * sizeof *dims);
    for (intptr_t left = dims[0];; left -= MO_PIECE) {
        piece_dims[0] = mo_piece_of(left);
        loop(args, piece_dims, steps, call);
        if (call->failed || mo_must_stop(call->watch, piece_dims[0]) || left <= MO_PIECE) return;
        for (intptr_t i = 0; i < k + 2; i++) args[i] += MO_PIECE * steps[i];
    }
}

static inline void run(MoLoop loop, char **args, const intptr_t *dims, const intptr_t *steps, MoRoutineCall *call) {
    if (dims[0] > MO_PIECE) {
        in_pieces(loop, args, dims, steps, call);
    } else {
        loop(args, dims, steps, call);
        call->watch->work_left -= dims[0];
    }
}

MO_ROUTINE(mo_gather) { run(gather, args, dims, steps, data); }
MO_ROUTINE(mo_scatter) { run(scatter, args, dims, steps, data); }

#define DEFINE_SCATTER_ADD(dtype, T)                                                         \
    static MO_ROUTINE(scatter_add_##dtype) {                                                 \
        const Indexer given = indexer_for(args, dims, steps, data), indexer = ON_ONE_AXIS(given); \
        if (picks_one_row(&indexer) && steps[2]) {                                           \
            scatter(args, dims, steps, data);                                                \
            return;                                                                          \
        }                                                                                    \
        char *const from = args[0], *const to = args[2];                                     \
        const intptr_t n = dims[0], from_step = steps[0], to_step = steps[2];                \
        for (intptr_t i = 0, offset; i < n && locate(&indexer, 1, i, &offset); i++) {        \
            *(T *)(to + i * to_step + offset) += *(const T *)(from + i * from_step);         \
        }                                                                                    \
    }                                                                                        \
    MO_ROUTINE(mo_scatter_add_##dtype) { run(scatter_add_##dtype, args, dims, steps, data); }

DEFINE_SCATTER_ADD(f4, float)
DEFINE_SCATTER_ADD(f8, double)
DEFINE_SCATTER_ADD(i8, uint64_t)
