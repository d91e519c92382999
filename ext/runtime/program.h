/* A compiled program, and the executor that runs it.
 *
 * A program is a list of kernels. A kernel is cut into tiles, which threads take in any order, and
 * runs all of its tasks on one tile before the next, so what they hand each other stays in cache.
 * A task is a sweep (a list of elementwise loops, run block by block) or one generalised ufunc loop.
 *
 * A program is immutable and was validated when it was built. Nothing here touches Python.
 */
#ifndef MEGAOPS_PROGRAM_H
#define MEGAOPS_PROGRAM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "loops.h"

#define MO_MAX_DIMS 64
#define MO_MAX_ARGS 72
#define MO_MAX_OPERANDS 256
#define MO_MAX_VALUES 512
#define MO_MAX_STREAMS 8

/* Where an operand lives. Inputs and then outputs follow these. */
enum { MO_SLOT_ADDRESS, MO_SLOT_ARENA, MO_SLOT_SCRATCH, MO_SLOT_FIRST_ARRAY };

typedef struct {
    intptr_t slot;
    intptr_t offset;
    intptr_t tile_step;
    intptr_t *strides; /* in bytes, one for each of the task's dims */
} MoOperand;

typedef enum {
    MO_LOOP,          /* function is an MoLoop */
    MO_COPY,          /* function is an MoCopy; values are (to, from) */
    MO_FOLD,          /* function is an MoFold; values are (accumulators, elements) */
    MO_BORROWED_FOLD, /* the same through a binary MoLoop */
    MO_DOT,           /* function is an MoDot; values are (accumulators, x, y) */
    MO_CHECK,         /* fails with `fault` unless all of the one value is true */
} MoOpcode;

/* A value is an operand's part of the block or, past the operands, a register. A step is the item
 * size, or 0 for a scalar. Copies, folds and dots read an operand through its own strides instead. */
typedef struct {
    MoOpcode opcode;
    int count;
    int fault;
    void *function;
    void *data;
    intptr_t *values;
    intptr_t *steps;
} MoInstruction;

typedef struct {
    intptr_t block_rows, block_cols;
    intptr_t register_count;
    intptr_t *register_offsets; /* into the thread's scratch memory */
    intptr_t instruction_count;
    intptr_t setup_count; /* The first few fill registers that hold for every row, so only the top block runs them. */
    MoInstruction *instructions;
} MoSweep;

typedef struct {
    MoLoop loop;
    void *data; /* a borrowed loop's own; ours get an MoRoutineCall */
    bool borrowed;
    int batch_rank;
    int fault;
    intptr_t core_step_count;
    intptr_t *core_steps;
    intptr_t *parameters;
} MoRoutine;

typedef struct MoCall MoCall;

/* Lets long work on one thread notice that its call has failed or was interrupted. See mo_must_stop. */
typedef struct {
    MoCall *call;
    bool polls;
    intptr_t work_left; /* until the next look */
} MoWatch;

/* The `data` of one of our own routines. */
typedef struct {
    const intptr_t *parameters;
    char *scratch;
    MoWatch *watch;
    /* Which of the loop's dims is cut into tiles, if any is, and where along it this one starts. */
    intptr_t tiled_dim, tile_start;
    bool failed;
    int64_t value, limit; /* what was out of bounds */
} MoRoutineCall;

typedef struct {
    int rank; /* at least 2 for a sweep */
    intptr_t *dims;
    /* A tile has `tile_length` of dims[tiled_dim], and the last one what is left. */
    int tiled_dim;
    intptr_t tile_length;
    intptr_t operand_count;
    MoOperand *operands;
    MoSweep *sweep;
    MoRoutine *routine;
} MoTask;

/* Memory to prefetch: the next tile's `tile_step` bytes, `lines` cache lines before each instruction. */
typedef struct {
    intptr_t slot, offset, tile_step, lines;
} MoStream;

/* How far a thread has got with that. */
typedef struct {
    intptr_t count;
    struct {
        uintptr_t next, end, step;
    } streams[MO_MAX_STREAMS];
} MoAhead;

typedef struct {
    intptr_t tile_count;
    bool parallel;
    bool may_raise; /* it has a borrowed loop that can set a Python exception */
    intptr_t task_count;
    MoTask *tasks;
    intptr_t stream_count;
    MoStream *streams;
    bool is_one_block; /* of one sweep that cannot raise, as most of a small program's are */
} MoKernel;

typedef struct MoProgram {
    intptr_t kernel_count;
    MoKernel *kernels;
    intptr_t arena_bytes;
    intptr_t scratch_bytes; /* for each thread */
    bool parallel;
    /* The same work with machine code. It is set once, perhaps while other threads run. */
    const struct MoProgram *successor;
} MoProgram;

static inline void mo_set_successor(MoProgram *program, const MoProgram *successor) {
    __atomic_store_n(&program->successor, successor, __ATOMIC_RELEASE);
}

static inline const MoProgram *mo_fastest_form(const MoProgram *program) {
    const MoProgram *successor = __atomic_load_n(&program->successor, __ATOMIC_ACQUIRE);
    return successor ? successor : program;
}

enum { MO_OK = -1, MO_RAISED = -2 };

/* What the executor needs from its host. Each returns false if an exception is to be raised. */
typedef struct {
    /* Calls `work(argument)` so that an exception set by a borrowed loop is not lost. */
    bool (*guard)(MoCall *call, void (*work)(void *), void *argument);
    /* Runs signal handlers; called on the caller's thread a few times a second. */
    bool (*poll)(MoCall *call);
} MoHost;

struct MoCall {
    uintptr_t *slots;
    char *scratch;
    int threads;
    const MoHost *host;
    void *host_state;
    bool polls;
    double next_poll;
    /* MO_OK, MO_RAISED, or the number of the first fault, which `value` and `limit` describe. */
    atomic_int status;
    int64_t value, limit;
};

/* Returns the call's status. */
int mo_execute(const MoProgram *program, MoCall *call);

/* Returns MO_OK or a fault. `bases` are the operands' addresses in this tile. */
int mo_run_sweep(const MoTask *task, const intptr_t *dims, char *const *bases, char *scratch, MoAhead *ahead,
                 MoWatch *watch);

/* The same for a sweep of one block. `values` starts with the operands' addresses, and has room for its registers. */
int mo_run_one_block(const MoTask *task, char **values, char *scratch);

/* Runs signal handlers if they are due, and says whether the call is over. */
bool mo_look_up(MoWatch *watch);

/* Counts `work`, in elements, and now and then looks whether the call is over. Whoever is told so may return
 * with its results unfinished, and is told so again whenever it asks. */
static inline bool mo_must_stop(MoWatch *watch, intptr_t work) {
    return __builtin_expect((watch->work_left -= work) < 0, 0) && mo_look_up(watch);
}

/* "gather" and the like; NULL if there is none. */
MoLoop mo_find_routine(MoIsa isa, const char *name);

/* Steps `index` and `pointers` to the next position in the first `rank` dims. False after the last. */
static inline bool mo_advance(const MoTask *task, const intptr_t *dims, int rank, intptr_t *index,
                              char **pointers) {
    for (int dim = rank - 1; dim >= 0; dim--) {
        bool wraps = ++index[dim] == dims[dim];
        intptr_t moved = wraps ? 1 - dims[dim] : 1;
        for (intptr_t k = 0; k < task->operand_count; k++) {
            pointers[k] += moved * task->operands[k].strides[dim];
        }
        if (!wraps) return true;
        index[dim] = 0;
    }
    return false;
}

#endif
