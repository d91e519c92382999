/* The interpreter of control code, and the steps that machine code leaves to it. */
#include <time.h>

#include "buffers.h"
#include "routines.h"
#include "steps.h"

#define MO_DESCRIBE(name, operands) {#name, operands},
const MoOpcodeInfo mo_control_opcodes[] = {MO_CONTROL_OPCODES(MO_DESCRIBE)};

/* In the time of one step, a launch does about this much of its work, and a strip's step this many turns. */
#define WORK_IN_A_STEP 8
#define TURNS_IN_A_STEP 4

bool mo_reserve(MoBuffer *buffer, size_t size, bool keeps_contents) {
    if (size > buffer->capacity || !buffer->capacity) {
        if (size >= (size_t)1 << 62) return false;
        /* One that has had to grow will again. */
        size_t capacity = size + (buffer->capacity ? size / 2 : 0) + 64;
        const size_t kept = !keeps_contents ? 0 : buffer->size < size ? buffer->size : size;
        const bool is_own = buffer->capacity != 0;
        char *start = mo_buffer_grow(is_own ? buffer->start : NULL, is_own ? kept : 0, &capacity);
        if (!start) return false;
        if (kept && !is_own) memcpy(start, buffer->start, kept);
        buffer->start = start;
        buffer->capacity = capacity;
    }
    buffer->size = size;
    return true;
}

bool mo_start_run(const MoControl *control, MoRun *run, MoCall *call, const void *registers) {
    const size_t slot_bytes = (size_t)(MO_SLOT_FIRST_ARRAY + control->slot_count) * sizeof(uintptr_t);
    const size_t buffer_bytes = (size_t)control->buffer_count * sizeof(MoBuffer);
    const size_t register_bytes = (size_t)control->register_count * sizeof(MoWord);
    char *memory = mo_buffer_alloc(slot_bytes + buffer_bytes + register_bytes);
    if (!memory) return false;
    call->slots = (uintptr_t *)memory;
    call->slots[MO_SLOT_ADDRESS] = 0;
    atomic_init(&call->status, MO_OK);
    char *buffers = memset(memory + slot_bytes, 0, buffer_bytes);
    *run = (MoRun){
        .control = control,
        .registers = memcpy(buffers + buffer_bytes, registers, register_bytes),
        .buffers = (MoBuffer *)buffers,
        .call = call,
        .watch = {call, call->polls, 0},
        .patience = INT64_MAX,
    };
    return true;
}

void mo_end_run(MoRun *run) {
    for (intptr_t i = 0; i < run->control->buffer_count; i++) {
        if (run->buffers[i].capacity) mo_buffer_free(run->buffers[i].start);
    }
    if (run->working.capacity) mo_buffer_free(run->working.start);
    mo_buffer_free(run->call->slots);
}

typedef struct {
    const MoScalarCall *call;
    MoWord *registers;
} Invocation;

static void call_loop(void *argument) {
    const Invocation *invocation = argument;
    const MoScalarCall *call = invocation->call;
    static const intptr_t one = 1;
    char *args[MO_MAX_ARGS];
    for (intptr_t k = 0; k < call->count; k++) args[k] = (char *)&invocation->registers[call->registers[k]];
    if (call->may_raise) mo_clear_float_flags();
    call->loop(args, &one, call->itemsizes, call->data);
}

double mo_seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int reserve(MoRun *run, MoBuffer *buffer, size_t size, bool keeps_contents) {
    if (mo_reserve(buffer, size, keeps_contents)) return MO_OK;
    run->call->value = (int64_t)size;
    return MO_NO_MEMORY;
}

int mo_run_program(const MoProgram *program, MoRun *run, intptr_t work, bool is_brief) {
    MoCall *call = run->call;
    const size_t bytes = (size_t)(program->arena_bytes + (program->parallel ? call->threads : 1) * program->scratch_bytes);
    if (bytes >= run->working.capacity && reserve(run, &run->working, bytes, false) != MO_OK) return MO_NO_MEMORY;
    call->slots[MO_SLOT_ARENA] = (uintptr_t)run->working.start;
    call->scratch = run->working.start + program->arena_bytes;

    const bool polls = call->polls;
    const double next_poll = call->next_poll;
    call->polls = polls && !is_brief;
    int status = mo_execute(program, call);
    call->polls = polls;
    call->next_poll = next_poll;
    return status == MO_OK && mo_must_stop(&run->watch, work) ? MO_RAISED : status;
}

static int launch(const MoLaunch *launch, MoRun *run) {
    MoCall *call = run->call;
    for (intptr_t k = 0; k < launch->window_count; k++) {
        const MoWindow *window = &launch->windows[k];
        const MoBuffer *buffer = &run->buffers[window->buffer];
        int64_t offset = run->registers[window->offset].i;
        bool is_inside = offset >= -window->low && offset <= (int64_t)buffer->size - window->high;
        if (!is_inside && window->low < window->high) return MO_OUT_OF_BUFFER;
        call->slots[MO_SLOT_FIRST_ARRAY + k] = (uintptr_t)buffer->start + (uintptr_t)offset;
    }
    return mo_run_program(mo_fastest_form(launch->program), run, launch->work, launch->is_brief);
}

static int scalar_call(const MoScalarCall *described, MoRun *run) {
    Invocation invocation = {described, run->registers};
    if (described->may_raise) return run->call->host->guard(run->call, call_loop, &invocation) ? MO_OK : MO_RAISED;
    call_loop(&invocation);
    return MO_OK;
}

bool mo_take_step(MoRun *run, intptr_t position) {
    const MoStep *step = &run->control->steps[position];
    const int32_t *operands = step->operands;
    int status;
    switch (step->opcode) {
        case MO_DO_FORK:
            return (run->status = mo_fork(run, step)) == MO_OK; /* A step inside has set the position. */
        case MO_DO_STRIPS:
            status = mo_run_strips(run, step);
            break;
        case MO_DO_CALL:
            status = scalar_call(&run->control->calls[operands[0]], run);
            break;
        case MO_DO_LAUNCH:
            status = launch(&run->control->launches[operands[0]], run);
            break;
        case MO_DO_ROUTINE:
            status = mo_call_routine(&run->control->routines[operands[0]], run);
            break;
        case MO_DO_HOST:
            status = !run->host ? MO_WANTS_HOST : run->host->call(run, position) ? MO_OK : MO_RAISED;
            break;
        default:
            status = reserve(run, &run->buffers[operands[0]], run->registers[operands[1]].u, step->opcode == MO_DO_GROW);
    }
    run->position = position;
    return (run->status = status) == MO_OK;
}

bool mo_poll(MoRun *run) { return (run->status = mo_look_up(&run->watch) ? MO_RAISED : MO_OK) == MO_OK; }

void mo_fail(MoRun *run, intptr_t position, int64_t value, int64_t limit) {
    run->status = run->control->steps[position].operands[3];
    run->position = position;
    run->call->value = value;
    run->call->limit = limit;
}

static inline MoNest nest_at(const MoControl *control, intptr_t position) {
    return __atomic_load_n(&control->nests[position], __ATOMIC_ACQUIRE);
}

#define A r[step->operands[0]]
#define B r[step->operands[1]]
#define C r[step->operands[2]]
#define D r[step->operands[3]]
#define POSITION (step - control->steps)
#define DO(name, ...) case MO_DO_##name: { __VA_ARGS__; } break;
#define FAIL(x, y) return mo_fail(run, POSITION, x, y), run->status
#define OUT_OF_BUFFER() return MO_OUT_OF_BUFFER
#define GO_TO_TARGET() next = control->steps + step->operands[0]
#define TAKE_STEP() if (!mo_take_step(run, POSITION)) return run->status
#define SPEND(steps) if (UNLIKELY((run->patience -= (steps)) < 0) && !run->host->promote(run, POSITION)) return MO_RAISED

static inline __attribute__((always_inline)) int interpret(MoRun *run, const MoStep *fork, bool profiles) {
    const MoControl *control = run->control;
    MoWord *r = run->registers;
    MoBuffer *buffers = run->buffers;
    const MoStep *step, *next = fork ? fork + 1 : control->steps;
    for (;;) {
        step = next++;
        if (profiles) run->counts[POSITION]++;
        switch (step->opcode) {
            COMPUTING_STEPS
            DO(JUMP, GO_TO_TARGET())
            DO(JUMP_UNLESS, if (!B.i) GO_TO_TARGET())
            case MO_DO_LOOP:
            case MO_DO_STRIPS: {
                const MoNest nest = profiles ? NULL : nest_at(control, POSITION);
                if (nest) {
                    const intptr_t position = nest(r, buffers, run);
                    if (position < 0) return run->status;
                    next = control->steps + position;
                } else if (step->opcode == MO_DO_STRIPS && C.u - B.u >= MO_LANES) {
                    const int64_t first = B.i, length = control->strips[step->operands[3]].step_count;
                    TAKE_STEP();
                    if (B.u == C.u) GO_TO_TARGET();
                    SPEND((B.i - first) * length / TURNS_IN_A_STEP);
                    /* So that a profile has the work by the lines that it is for. */
                    for (const MoStep *own = step + 1; profiles && own->opcode != MO_DO_NEXT; own++) {
                        run->counts[own - control->steps] += (B.i - first) / TURNS_IN_A_STEP;
                    }
                }
                break;
            }
            case MO_DO_NEXT: {
                const intptr_t length = POSITION - step->operands[0];
                if (++B.u < C.u) GO_TO_TARGET();
                if (mo_must_stop(&run->watch, length)) return MO_RAISED;
                SPEND(length);
                break;
            }
            case MO_DO_FORK:
                /* Shares cannot ask for machine code, so turns go in order until there is some. */
                if (step == fork || profiles) break;
                if (run->patience < MO_ENDLESS_PATIENCE && !nest_at(control, POSITION + 1)) break;
                TAKE_STEP();
                GO_TO_TARGET();
                break;
            DO(JOIN, if (fork && POSITION + 1 == fork->operands[0]) return MO_OK)
            case MO_DO_SWAP: {
                MoBuffer first = buffers[step->operands[0]];
                buffers[step->operands[0]] = buffers[step->operands[1]];
                buffers[step->operands[1]] = first;
                break;
            }
            DO(RESERVE, TAKE_STEP())
            DO(GROW, TAKE_STEP())
            DO(CALL, TAKE_STEP())
            case MO_DO_LAUNCH:
            case MO_DO_ROUTINE:
            case MO_DO_HOST: {
                const double start = profiles ? mo_seconds_now() : 0;
                TAKE_STEP();
                if (profiles) run->seconds[POSITION] += mo_seconds_now() - start;
                if (step->opcode == MO_DO_LAUNCH) {
                    const MoLaunch *described = &control->launches[step->operands[0]];
                    SPEND(mo_fastest_form(described->program) == described->program ? described->work / WORK_IN_A_STEP : 0);
                }
                break;
            }
            DO(STOP, return MO_OK)
            default:
                __builtin_unreachable();
        }
    }
}

int mo_run_control(MoRun *run, const MoStep *fork) {
    return run->counts ? interpret(run, fork, true) : interpret(run, fork, false);
}
