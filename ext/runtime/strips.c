/* The interpreter of strips: each step of a loop's body is taken for many turns before the next.
 *
 * A strip in which a step fails is left to the loop itself, which finds the turn. No store comes before such a step.
 */
#include "steps.h"

/* A fold keeps its totals in the words before the first turn's. */
typedef struct {
    MoWord totals[MO_LANES], turns[MO_STRIP_TURNS];
} Register;

typedef enum { DONE, FAILED, LEFT_BUFFER } Outcome;

#define A a[turn]
#define B b[turn]
#define C c[turn]
#define D d[turn]
#define DO(name, ...) case MO_DO_##name: for (intptr_t turn = 0; turn < count; turn++) { __VA_ARGS__; } break;
#define FAIL(x, y) return FAILED
#define OUT_OF_BUFFER() return LEFT_BUFFER

/* The turns go in order, so `a` may lie just ahead of an operand. */
static Outcome compute(const MoStep *step, const MoBuffer *buffers, MoWord *a, const MoWord *b, const MoWord *c,
                       const MoWord *d, intptr_t count) {
    switch (step->opcode) {
        COMPUTING_STEPS
        default:
            __builtin_unreachable();
    }
    return DONE;
}

static void combine(const MoStep *fold, MoWord *a, const MoWord *b, const MoWord *c, intptr_t count) {
    compute(&(MoStep){.opcode = fold->operands[1]}, NULL, a, b, c, NULL, count);
}

#define MOVE_ITEMS(bytes)                                                                                       \
    case bytes:                                                                                                 \
        for (intptr_t turn = 0; turn < count; turn++) {                                                         \
            mo_u##bytes *item = (mo_u##bytes *)(start + turn * stride);                                         \
            if (stores) *item = (mo_u##bytes)words[turn].u;                                                     \
            else words[turn].u = *item;                                                                         \
        }                                                                                                       \
        break;

static inline __attribute__((always_inline)) void move_items(MoWord *words, char *start, intptr_t stride,
                                                             intptr_t bytes, intptr_t count, bool stores) {
    if (bytes == 8 && stride == 8) {
        memcpy(stores ? start : (char *)words, stores ? (char *)words : start, (size_t)count * 8);
        return;
    }
    switch (bytes) { MOVE_ITEMS(1) MOVE_ITEMS(2) MOVE_ITEMS(4) MOVE_ITEMS(8) }
}

static Outcome read_or_write(const MoStep *step, const MoRun *run, MoWord *words, int64_t first, intptr_t count) {
    const bool stores = step->opcode >= MO_DO_WRITE_1;
    const intptr_t bytes = 1 << (step->opcode - (stores ? MO_DO_WRITE_1 : MO_DO_READ_1));
    const MoBuffer *buffer = &run->buffers[step->operands[1]];
    const int64_t stride = run->registers[step->operands[3]].i;
    const int64_t offset = run->registers[step->operands[2]].i + first * stride;
    int64_t reach;
    if (__builtin_mul_overflow(stride, count - 1, &reach) || !holds(buffer, (size_t)offset, (size_t)bytes) ||
        !holds(buffer, (size_t)(offset + reach), (size_t)bytes)) {
        return LEFT_BUFFER;
    }
    if (stores) move_items(words, buffer->start + offset, stride, bytes, count, true);
    else move_items(words, buffer->start + offset, stride, bytes, count, false);
    return DONE;
}

/* A ufunc's loop wants its items back to back. They go in the registers that are `spare`, one for each operand. */
static void call_loop(const MoScalarCall *call, Register *registers, Register *spare, intptr_t count) {
    char *args[MO_MAX_ARGS];
    for (intptr_t k = 0; k < call->count; k++) {
        args[k] = (char *)spare[k].turns;
        move_items(registers[call->registers[k]].turns, args[k], call->itemsizes[k], call->itemsizes[k], count, true);
    }
    call->loop(args, &count, call->itemsizes, call->data);
    for (intptr_t k = 0; k < call->count; k++) {
        move_items(registers[call->registers[k]].turns, args[k], call->itemsizes[k], call->itemsizes[k], count, false);
    }
}

static Outcome take_step(const MoStep *step, const MoRun *run, Register *registers, Register *spare, int64_t first,
                         intptr_t count) {
    const int32_t *operands = step->operands;
    const MoWord *scalars = run->registers;
    if (step->opcode == MO_DO_CALL) {
        call_loop(&run->control->calls[operands[0]], registers, spare, count);
        return DONE;
    }
    Register *own = &registers[operands[0]];
    if (step->opcode < MO_DO_CALL) {
        /* An operand that is no register is not used as one. */
        MoWord *words[4];
        for (int k = 0; k < 4; k++) words[k] = (operands[k] < spare - registers ? &registers[operands[k]] : spare)->turns;
        return compute(step, run->buffers, words[0], words[1], words[2], words[3], count);
    }
    if (step->opcode == MO_DO_RAMP) {
        const uint64_t base = scalars[operands[1]].u, stride = scalars[operands[2]].u;
        for (intptr_t turn = 0; turn < count; turn++) own->turns[turn].u = base + (uint64_t)(first + turn) * stride;
    } else if (step->opcode >= MO_DO_FOLD_IN_ORDER) {
        MoWord *running = (MoWord *)own;
        const intptr_t lanes = step->opcode == MO_DO_FOLD_BY_LANES ? MO_LANES : 1;
        combine(step, running + MO_LANES, running + MO_LANES - lanes, registers[operands[2]].turns, count);
        memcpy(own->totals, running + count, sizeof own->totals);
    } else {
        return read_or_write(step, run, own->turns, first, count);
    }
    return DONE;
}

static void finish_fold(const MoStep *step, MoWord *totals, MoWord *total) {
    if (step->opcode == MO_DO_FOLD_IN_ORDER) {
        *total = totals[MO_LANES - 1];
        return;
    }
    for (intptr_t half = MO_LANES / 2; half; half /= 2) combine(step, totals, totals, totals + half, half);
    combine(step, total, total, totals, 1);
}

int mo_run_strips(MoRun *run, const MoStep *header) {
    const MoStrip *strip = &run->control->strips[header->operands[3]];
    const MoStep *body = strip->steps, *end = strip->steps + strip->step_count;
    MoWord *scalars = run->registers;
    int64_t turn = scalars[header->operands[1]].i;
    const int64_t last = turn + ((scalars[header->operands[2]].i - turn) & -MO_LANES);
    if (!scalars[strip->guard].i || last <= turn) return MO_OK;

    const size_t bytes = (size_t)(strip->register_count + MO_MAX_ARGS) * sizeof(Register);
    if (!mo_reserve(&run->working, bytes, false)) return run->call->value = (int64_t)bytes, MO_NO_MEMORY;
    Register *registers = (Register *)run->working.start, *spare = registers + strip->register_count;
    for (; body < end && body->opcode == MO_DO_SPLAT; body++) {
        MoWord *words = (MoWord *)&registers[body->operands[0]];
        for (intptr_t k = 0; k < MO_LANES + MO_STRIP_TURNS; k++) words[k] = scalars[body->operands[1]];
    }
    for (Outcome outcome = DONE; turn < last;) {
        const intptr_t count = last - turn < MO_STRIP_TURNS ? last - turn : MO_STRIP_TURNS;
        for (const MoStep *step = body; step < end && outcome == DONE; step++) {
            outcome = take_step(step, run, registers, spare, turn, count);
        }
        if (outcome == LEFT_BUFFER) return MO_OUT_OF_BUFFER;
        if (outcome == FAILED) break;
        turn += count;
        if (mo_must_stop(&run->watch, count * strip->step_count)) return MO_RAISED;
    }
    for (const MoStep *step = body; step < end; step++) {
        if (step->opcode < MO_DO_FOLD_IN_ORDER) continue;
        finish_fold(step, registers[step->operands[0]].totals, &scalars[step->operands[3]]);
    }
    scalars[header->operands[1]].i = turn;
    return MO_OK;
}
