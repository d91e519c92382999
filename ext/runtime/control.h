/* Control code: what a graph with loops or branches is compiled to.
 *
 * It is a list of steps over 8-byte registers and numbered buffers. A register holds the bytes of one element,
 * with zeros above them. Arithmetic that has no opcode calls a ufunc's loop on registers, and work on large
 * arrays launches a program. The interpreter checks every access against its buffer.
 *
 * A loop runs from its header, which is LOOP or STRIPS, to its NEXT. Once it has machine code, a *nest*, the header
 * calls that instead, so a run can change tiers between any two turns.
 */
#ifndef MEGAOPS_CONTROL_H
#define MEGAOPS_CONTROL_H

#include "program.h"

/* Each opcode with its operands: a register that is Written, Read or Private to the step, a Buffer, a Jump's target,
 * a Fault, or the number of a scalar Call, a Launch, a call of a Generalised ufunc's loop, a call of the Host or a sTrip.
 * A comment has them as a to d. */
#define MO_CONTROL_OPCODES(X)                                                                                   \
    X(MOVE, "wr") X(SELECT, "wrrr")                                                                             \
    X(ADD_I8, "wrr") X(SUBTRACT_I8, "wrr") X(MULTIPLY_I8, "wrr") X(MULTIPLY_ADD_I8, "wrrr")                     \
    X(FLOOR_DIVIDE_I8, "wrr") X(REMAINDER_I8, "wrr") X(MINIMUM_I8, "wrr") X(MAXIMUM_I8, "wrr")                  \
    X(ABSOLUTE_I8, "wr") X(BITWISE_AND_I8, "wrr") X(BITWISE_OR_I8, "wrr") X(BITWISE_XOR_I8, "wrr")              \
    X(LEFT_SHIFT_I8, "wrr") X(RIGHT_SHIFT_I8, "wrr")                                                            \
    X(RIGHT_SHIFT_U8, "wrr") X(FLOOR_DIVIDE_U8, "wrr") X(REMAINDER_U8, "wrr")                                   \
    X(LESS_I8, "wrr") X(LESS_EQUAL_I8, "wrr") X(EQUAL_I8, "wrr") X(NOT_EQUAL_I8, "wrr")                         \
    X(EXTEND, "wrr")                    /* the sign of b, which has c bits to spare */                          \
    X(ADD_EXACT, "wrrf") X(SUBTRACT_EXACT, "wrrf") X(MULTIPLY_EXACT, "wrrf") /* these fail on overflow */       \
    MO_FLOAT_OPCODES(X, F4) MO_FLOAT_OPCODES(X, F8)                                                             \
    X(I8_TO_F8, "wr") X(F8_TO_I8, "wr") X(F4_TO_F8, "wr") X(F8_TO_F4, "wr")                                     \
    MO_EACH_SIZE(X, LOAD, "wbrr") MO_EACH_SIZE(X, STORE, "rbrr") /* at the byte c + d */                        \
    X(WRAP, "wrrf")                     /* the index b into an axis of length c */                              \
    X(CHECK, "rrrf")                    /* fails unless a; the message has b and c */                           \
    X(CALL, "c")                                                                                                \
    X(JUMP, "j") X(JUMP_UNLESS, "jr")                                                                           \
    X(LOOP, "")                                                                                                 \
    X(STRIPS, "jwrt")                   /* takes turns many at a time, and jumps if b has reached c */          \
    X(NEXT, "jwr")                      /* jumps while ++b < c, as unsigned numbers */                          \
    X(FORK, "jwrp") X(JOIN, "")         /* around a loop whose turns the threads may share */                   \
    X(RESERVE, "br") X(GROW, "br")      /* to b bytes; only growing keeps the contents */                       \
    X(SWAP, "bb")                                                                                               \
    X(LAUNCH, "l") X(ROUTINE, "g") X(HOST, "h") X(STOP, "")                                                     \
    MO_STRIP_OPCODES(X)

/* A strip has registers of its own, with a word for each turn. It may use the opcodes up to CALL, and these, which
 * also take the run's Scalar registers and an Opcode. */
#define MO_STRIP_OPCODES(X)                                                                                     \
    X(SPLAT, "ws") X(RAMP, "wss")       /* b, and b + turn * c */                                               \
    MO_EACH_SIZE(X, READ, "wbss") MO_EACH_SIZE(X, WRITE, "rbss") /* at the byte c + turn * d */                 \
    X(FOLD_IN_ORDER, "wors")            /* d = b(d, c) in each turn; a starts as a SPLAT of d */                \
    X(FOLD_BY_LANES, "wors")            /* the same in MO_LANES totals; a starts as a SPLAT of an identity */

#define MO_EACH_SIZE(X, name, operands) \
    X(name##_1, operands) X(name##_2, operands) X(name##_4, operands) X(name##_8, operands)

#define MO_FLOAT_OPCODES(X, T)                                                                                  \
    X(ADD_##T, "wrr") X(SUBTRACT_##T, "wrr") X(MULTIPLY_##T, "wrr") X(DIVIDE_##T, "wrr")                        \
    X(MINIMUM_##T, "wrr") X(MAXIMUM_##T, "wrr") X(NEGATIVE_##T, "wr") X(ABSOLUTE_##T, "wr") X(SQRT_##T, "wr")   \
    X(LESS_##T, "wrr") X(LESS_EQUAL_##T, "wrr") X(EQUAL_##T, "wrr") X(NOT_EQUAL_##T, "wrr")

#define MO_ENUMERATE(name, operands) MO_DO_##name,
enum { MO_CONTROL_OPCODES(MO_ENUMERATE) MO_CONTROL_OPCODE_COUNT };
#undef MO_ENUMERATE

typedef struct {
    const char *name, *operands;
} MoOpcodeInfo;

extern const MoOpcodeInfo mo_control_opcodes[MO_CONTROL_OPCODE_COUNT];

typedef union {
    int64_t i;
    uint64_t u;
    double f8;
} MoWord;

typedef struct {
    int32_t opcode, operands[4];
} MoStep;

/* With no capacity, the memory is someone else's. */
typedef struct {
    char *start;
    size_t size, capacity;
} MoBuffer;

/* A complex128 takes two registers in a row. */
typedef struct {
    MoLoop loop;
    void *data;
    bool may_raise;
    intptr_t count;
    intptr_t *registers, *itemsizes;
} MoScalarCall;

/* An operand of a launch: it starts `offset`'s value into a buffer, and reaches from `low` to `high` bytes. */
typedef struct {
    intptr_t buffer, offset, low, high;
} MoWindow;

typedef struct {
    const MoProgram *program;
    bool is_brief;
    intptr_t work, window_count;
    MoWindow *windows;
} MoLaunch;

/* `offset` and the `strides` are registers. `dims` has a bit for each dim that it has. */
typedef struct {
    intptr_t buffer, offset, itemsize;
    uint64_t dims;
    intptr_t *strides;
} MoOpenOperand;

#define MO_MAX_OPEN_STRIDES 1024

/* A task with a routine, whose `dims`, core steps and `work` are registers. The first `batch_rank` dims repeat it.
 * `divisions` has pairs of a dim that may be cut into tiles and their least length, the best first. */
typedef struct {
    MoRoutine *routine;
    bool may_raise;
    int rank, batch_rank;
    intptr_t *dims, work, scratch_bytes, operand_count, division_count, *divisions;
    MoOpenOperand *operands;
} MoOpenRoutine;

/* Strips take turns in whole groups of this many. It fixes the order of a sum, so it is the same on all machines. */
#define MO_LANES 8
/* The most turns that the interpreter takes at once. */
#define MO_STRIP_TURNS 64

/* A loop's body for many turns at once. It is valid if the register `guard` is true. Its SPLATs come first. */
typedef struct {
    intptr_t guard, register_count, step_count;
    MoStep *steps;
} MoStrip;

typedef struct MoRun MoRun;

/* Runs a loop's remaining turns. Returns the step to go on with, or -1 once it has set the run's status. */
typedef intptr_t (*MoNest)(MoWord *registers, MoBuffer *buffers, MoRun *run);

typedef struct {
    MoStep *steps;
    MoScalarCall *calls;
    MoLaunch *launches;
    MoOpenRoutine *routines;
    MoStrip *strips;
    /* By step. An entry is set once, perhaps while other threads run. */
    MoNest *nests;
    /* The slots are the most that any launch needs. */
    intptr_t register_count, buffer_count, slot_count;
    /* Whether any launch has work for several threads. */
    bool parallel;
} MoControl;

/* Further values of a call's status. */
enum { MO_WANTS_HOST = -3, MO_NO_MEMORY = -4, MO_OUT_OF_BUFFER = -5 };

/* A run with more patience than this will get no more machine code. */
#define MO_ENDLESS_PATIENCE ((int64_t)1 << 61)

/* What a run needs from Python. Each takes a step's position, and returns false if an exception is to be raised. */
typedef struct {
    bool (*call)(MoRun *run, intptr_t position);
    /* May compile what is around the step. It renews the run's patience. */
    bool (*promote)(MoRun *run, intptr_t position);
} MoControlHost;

struct MoRun {
    const MoControl *control;
    MoWord *registers;
    MoBuffer *buffers;
    MoCall *call;
    /* For the launch or the strip in hand. */
    MoBuffer working;
    MoWatch watch;
    /* NULL for a thread's share of a fork. */
    const MoControlHost *host;
    void *host_data;
    /* How many more steps to interpret before asking for machine code. */
    int64_t patience;
    /* Why and where it has failed. */
    int status;
    intptr_t position;
    /* If set, how often each step has run, and the seconds that each launch has taken, by step. */
    int64_t *counts;
    double *seconds;
};

/* Gives the run these registers, empty buffers and endless patience. False if there is no memory. */
bool mo_start_run(const MoControl *control, MoRun *run, MoCall *call, const void *registers);
void mo_end_run(MoRun *run);

/* From the start, or with a `fork` from the turn in its counter to its JOIN. Returns the status. */
int mo_run_control(MoRun *run, const MoStep *fork);

/* These run a FORK's remaining turns, and as many of a STRIPS's as they can. They return the status. */
int mo_fork(MoRun *run, const MoStep *fork);
int mo_run_strips(MoRun *run, const MoStep *header);

/* These return the status too. A program's slots for arrays have been set, and a brief one looks for no signals. */
int mo_call_routine(const MoOpenRoutine *described, MoRun *run);
int mo_run_program(const MoProgram *program, MoRun *run, intptr_t work, bool is_brief);

/* False if there is no memory. */
bool mo_reserve(MoBuffer *buffer, size_t size, bool keeps_contents);

double mo_seconds_now(void);

static inline void mo_set_nest(MoControl *control, intptr_t position, MoNest nest) {
    __atomic_store_n(&control->nests[position], nest, __ATOMIC_RELEASE);
}

/* What a nest calls. Those that return false have set the run's status. */

/* Takes a step that does more than compute: a CALL, or any from STRIPS to HOST but NEXT, JOIN and SWAP. */
bool mo_take_step(MoRun *run, intptr_t position);
bool mo_poll(MoRun *run);
void mo_fail(MoRun *run, intptr_t position, int64_t value, int64_t limit);

#endif
