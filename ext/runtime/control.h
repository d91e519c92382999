/* Control code: what a graph with loops or branches is compiled to.
 *
 * It is a list of steps over 8-byte registers and numbered buffers. A register holds the bytes of one element,
 * with zeros above them. Arithmetic that has no opcode calls a ufunc's loop on registers, and work on large
 * arrays launches a program. Every access is checked against its buffer. Nothing here touches Python: where
 * that is needed, the run pauses.
 */
#ifndef MEGAOPS_CONTROL_H
#define MEGAOPS_CONTROL_H

#include "program.h"

/* Each opcode with its operands: a register that is Written or Read, a Buffer, a Jump's target, a Fault, or
 * the number of a scalar Call, a Launch or a call of the Host. A comment has them as a, b, c and d. */
#define MO_CONTROL_OPCODES(X)                                                                                   \
    X(MOVE, "wr") X(SELECT, "wrrr")                                                                             \
    X(ADD_I8, "wrr") X(SUBTRACT_I8, "wrr") X(MULTIPLY_I8, "wrr") X(MULTIPLY_ADD_I8, "wrrr")                     \
    X(FLOOR_DIVIDE_I8, "wrr") X(REMAINDER_I8, "wrr") X(MINIMUM_I8, "wrr") X(MAXIMUM_I8, "wrr")                  \
    X(ABSOLUTE_I8, "wr") X(BITWISE_AND_I8, "wrr") X(BITWISE_OR_I8, "wrr") X(BITWISE_XOR_I8, "wrr")              \
    X(LESS_I8, "wrr") X(LESS_EQUAL_I8, "wrr") X(EQUAL_I8, "wrr") X(NOT_EQUAL_I8, "wrr")                         \
    X(EXTEND, "wrr")                    /* the sign of b, which has c bits to spare */                          \
    X(ADD_EXACT, "wrrf") X(SUBTRACT_EXACT, "wrrf") X(MULTIPLY_EXACT, "wrrf") /* these fail on overflow */       \
    MO_FLOAT_OPCODES(X, F4) MO_FLOAT_OPCODES(X, F8)                                                             \
    X(I8_TO_F8, "wr") X(F4_TO_F8, "wr") X(F8_TO_F4, "wr")                                                       \
    X(LOAD_1, "wbrr") X(LOAD_2, "wbrr") X(LOAD_4, "wbrr") X(LOAD_8, "wbrr") /* at the byte c + d */             \
    X(STORE_1, "rbrr") X(STORE_2, "rbrr") X(STORE_4, "rbrr") X(STORE_8, "rbrr")                                 \
    X(WRAP, "wrrf")                     /* the index b into an axis of length c */                              \
    X(CHECK, "rrrf")                    /* fails unless a; the message has b and c */                           \
    X(JUMP, "j") X(JUMP_UNLESS, "jr")                                                                           \
    X(NEXT, "jwr")                      /* jumps while ++b < c, as unsigned numbers */                          \
    X(FORK, "jwr") X(JOIN, "")          /* around a NEXT loop whose turns the threads may share */              \
    X(RESERVE, "br") X(GROW, "br")      /* to b bytes; only growing keeps the contents */                       \
    X(SWAP, "bb")                                                                                               \
    X(CALL, "c") X(LAUNCH, "l") X(HOST, "h") X(STOP, "")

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

typedef struct {
    MoStep *steps;
    MoScalarCall *calls;
    MoLaunch *launches;
    intptr_t register_count, buffer_count;
    /* The most that any launch needs, and whether any has work for several threads. */
    intptr_t slot_count, arena_bytes, scratch_bytes;
    bool parallel;
} MoControl;

/* Further values of a call's status. */
enum { MO_WANTS_HOST = -3, MO_NO_MEMORY = -4, MO_OUT_OF_BUFFER = -5 };

/* One run. `call` has room for the slots, the arena and the scratch memory of any launch. */
typedef struct {
    MoWord *registers;
    MoBuffer *buffers;
    MoCall *call;
    /* The step to go on with. Once the run has returned, the one that it stopped at. */
    intptr_t position;
    /* If set, how often each step has run, and the seconds that each launch has taken, by step. */
    int64_t *counts;
    double *seconds;
    /* For a thread's share of a fork, the step that ends it. */
    const MoStep *join;
} MoRun;

/* Gives the run its memory, in one piece, and these registers. Its buffers are empty. False if there is no memory. */
bool mo_start_run(const MoControl *control, MoRun *run, MoCall *call, const void *registers);
void mo_end_run(const MoControl *control, MoRun *run);

int mo_run_control(const MoControl *control, MoRun *run);

/* Shares the turns of the loop after a FORK among the threads. False if they are still to be run in order: that is
 * also how the first of several errors is found. */
bool mo_fork(const MoControl *control, const MoRun *run, const MoStep *fork);

/* False if there is no memory. */
bool mo_reserve(MoBuffer *buffer, size_t size, bool keeps_contents);

#endif
