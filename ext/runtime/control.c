/* The interpreter of control code. */
#include "control.h"

#include <math.h>
#include <string.h>
#include <time.h>

#include "buffers.h"

#define MO_DESCRIBE(name, operands) {#name, operands},
const MoOpcodeInfo mo_control_opcodes[] = {MO_CONTROL_OPCODES(MO_DESCRIBE)};

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* What a turn counts as, in elements. */
#define TURN_WORK 16

bool mo_reserve(MoBuffer *buffer, size_t size, bool keeps_contents) {
    if (size > buffer->capacity || !buffer->capacity) {
        if (size >= (size_t)1 << 62) return false;
        /* One that has had to grow will again. */
        size_t capacity = size + (buffer->capacity ? size / 2 : 0) + 64;
        const size_t kept = !keeps_contents ? 0 : buffer->size < size ? buffer->size : size;
        char *start = mo_buffer_grow(buffer->capacity ? buffer->start : NULL, kept, &capacity);
        if (!start) return false;
        buffer->start = start;
        buffer->capacity = capacity;
    }
    buffer->size = size;
    return true;
}

bool mo_start_run(const MoControl *control, MoRun *run, MoCall *call, const void *registers) {
    const size_t working_bytes = (size_t)(control->arena_bytes + call->threads * control->scratch_bytes);
    const size_t slot_bytes = (size_t)(MO_SLOT_FIRST_ARRAY + control->slot_count) * sizeof(uintptr_t);
    const size_t buffer_bytes = (size_t)control->buffer_count * sizeof(MoBuffer);
    const size_t register_bytes = (size_t)control->register_count * sizeof(MoWord);
    char *memory = mo_buffer_alloc(working_bytes + slot_bytes + buffer_bytes + register_bytes);
    if (!memory) return false;
    call->scratch = memory + control->arena_bytes;
    call->slots = (uintptr_t *)(memory + working_bytes);
    call->slots[MO_SLOT_ADDRESS] = 0;
    call->slots[MO_SLOT_ARENA] = (uintptr_t)memory;
    char *buffers = memset(memory + working_bytes + slot_bytes, 0, buffer_bytes);
    *run = (MoRun){
        .registers = memcpy(buffers + buffer_bytes, registers, register_bytes),
        .buffers = (MoBuffer *)buffers,
        .call = call,
    };
    return true;
}

void mo_end_run(const MoControl *control, MoRun *run) {
    for (intptr_t i = 0; i < control->buffer_count; i++) {
        if (run->buffers[i].capacity) mo_buffer_free(run->buffers[i].start);
    }
    mo_buffer_free((void *)run->call->slots[MO_SLOT_ARENA]);
}

static inline float read_F4(MoWord word) {
    uint32_t bits = (uint32_t)word.u;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline MoWord word_of_F4(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (MoWord){.u = bits};
}

static inline double read_F8(MoWord word) { return word.f8; }
static inline MoWord word_of_F8(double value) { return (MoWord){.f8 = value}; }

/* As NumPy's: a divisor of zero gives zero. */
static inline int64_t floor_divide(int64_t x, int64_t y) {
    if (y == 0 || y == -1) return y * x;
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

static inline int64_t floor_remainder(int64_t x, int64_t y) {
    if (y == 0 || y == -1) return 0;
    if (x >= 0 && x < y) return x;
    int64_t rest = x % y;
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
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
    call->loop(args, &one, call->itemsizes, call->data);
}

static double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int launch(const MoLaunch *launch, const MoRun *run) {
    MoCall *call = run->call;
    for (intptr_t k = 0; k < launch->window_count; k++) {
        const MoWindow *window = &launch->windows[k];
        const MoBuffer *buffer = &run->buffers[window->buffer];
        int64_t offset = run->registers[window->offset].i;
        bool is_inside = offset >= -window->low && offset <= (int64_t)buffer->size - window->high;
        if (!is_inside && window->low < window->high) return MO_OUT_OF_BUFFER;
        call->slots[MO_SLOT_FIRST_ARRAY + k] = (uintptr_t)buffer->start + (uintptr_t)offset;
    }
    const bool polls = call->polls;
    const double next_poll = call->next_poll;
    call->polls = polls && !launch->is_brief;
    int status = mo_execute(launch->program, call);
    call->polls = polls;
    call->next_poll = next_poll;
    return status;
}

#define A r[step->operands[0]]
#define B r[step->operands[1]]
#define C r[step->operands[2]]
#define D r[step->operands[3]]
#define DO(name, ...) case MO_DO_##name: { __VA_ARGS__; } break;
#define END(with) do { status = (with); goto done; } while (0)
#define FAIL(x, y) do { call->value = (x); call->limit = (y); END(step->operands[3]); } while (0)
#define GO_TO_TARGET() next = control->steps + step->operands[0]

#define FLOAT_STEPS(T, type, sqrt, fabs)                                                                        \
    DO(ADD_##T, A = word_of_##T(read_##T(B) + read_##T(C)))                                                     \
    DO(SUBTRACT_##T, A = word_of_##T(read_##T(B) - read_##T(C)))                                                \
    DO(MULTIPLY_##T, A = word_of_##T(read_##T(B) * read_##T(C)))                                                \
    DO(DIVIDE_##T, A = word_of_##T(read_##T(B) / read_##T(C)))                                                  \
    DO(MINIMUM_##T, type x = read_##T(B); A = x < read_##T(C) || x != x ? B : C)                                \
    DO(MAXIMUM_##T, type x = read_##T(B); A = x > read_##T(C) || x != x ? B : C)                                \
    DO(NEGATIVE_##T, A = word_of_##T(-read_##T(B)))                                                             \
    DO(ABSOLUTE_##T, A = word_of_##T(fabs(read_##T(B))))                                                        \
    DO(SQRT_##T, A = word_of_##T(sqrt(read_##T(B))))                                                            \
    DO(LESS_##T, A.i = read_##T(B) < read_##T(C))                                                               \
    DO(LESS_EQUAL_##T, A.i = read_##T(B) <= read_##T(C))                                                        \
    DO(EQUAL_##T, A.i = read_##T(B) == read_##T(C))                                                             \
    DO(NOT_EQUAL_##T, A.i = read_##T(B) != read_##T(C))

#define LOCATE(bytes)                                                                                           \
    const MoBuffer *buffer = &buffers[step->operands[1]];                                                       \
    size_t offset = C.u + D.u;                                                                                  \
    if (UNLIKELY(offset >= buffer->size || buffer->size - offset < (bytes))) END(MO_OUT_OF_BUFFER)

#define MEMORY_STEPS(bytes, type)                                                                               \
    DO(LOAD_##bytes, LOCATE(bytes); type x; memcpy(&x, buffer->start + offset, bytes); A.u = x)                 \
    DO(STORE_##bytes, LOCATE(bytes); type x = (type)A.u; memcpy(buffer->start + offset, &x, bytes))

#define EXACT_STEP(name, overflows) DO(name##_EXACT, if (UNLIKELY(overflows(B.i, C.i, &A.i))) FAIL(0, 0))

static inline __attribute__((always_inline)) int interpret(const MoControl *control, MoRun *run, bool profiles) {
    MoWord *r = run->registers;
    MoBuffer *buffers = run->buffers;
    MoCall *call = run->call;
    MoWatch watch = {call, call->polls, 0};
    const MoStep *step, *next = control->steps + run->position;
    int status;
    atomic_init(&call->status, MO_OK);
    for (;;) {
        step = next++;
        if (profiles) run->counts[step - control->steps]++;
        switch (step->opcode) {
            DO(MOVE, A = B)
            DO(SELECT, A = B.i ? C : D)
            DO(ADD_I8, A.u = B.u + C.u)
            DO(SUBTRACT_I8, A.u = B.u - C.u)
            DO(MULTIPLY_I8, A.u = B.u * C.u)
            DO(MULTIPLY_ADD_I8, A.u = B.u * C.u + D.u)
            DO(FLOOR_DIVIDE_I8, A.i = floor_divide(B.i, C.i))
            DO(REMAINDER_I8, A.i = floor_remainder(B.i, C.i))
            DO(MINIMUM_I8, A = B.i < C.i ? B : C)
            DO(MAXIMUM_I8, A = B.i > C.i ? B : C)
            DO(ABSOLUTE_I8, A.u = B.i < 0 ? -B.u : B.u)
            DO(BITWISE_AND_I8, A.u = B.u & C.u)
            DO(BITWISE_OR_I8, A.u = B.u | C.u)
            DO(BITWISE_XOR_I8, A.u = B.u ^ C.u)
            DO(LESS_I8, A.i = B.i < C.i)
            DO(LESS_EQUAL_I8, A.i = B.i <= C.i)
            DO(EQUAL_I8, A.i = B.i == C.i)
            DO(NOT_EQUAL_I8, A.i = B.i != C.i)
            DO(EXTEND, A.i = (int64_t)(B.u << (C.u & 63)) >> (C.u & 63))
            EXACT_STEP(ADD, __builtin_add_overflow)
            EXACT_STEP(SUBTRACT, __builtin_sub_overflow)
            EXACT_STEP(MULTIPLY, __builtin_mul_overflow)
            FLOAT_STEPS(F4, float, sqrtf, fabsf)
            FLOAT_STEPS(F8, double, sqrt, fabs)
            DO(I8_TO_F8, A.f8 = (double)B.i)
            DO(F4_TO_F8, A.f8 = (double)read_F4(B))
            DO(F8_TO_F4, A = word_of_F4((float)B.f8))
            MEMORY_STEPS(1, uint8_t)
            MEMORY_STEPS(2, uint16_t)
            MEMORY_STEPS(4, uint32_t)
            MEMORY_STEPS(8, uint64_t)
            DO(WRAP, uint64_t index = B.u + (B.i < 0 ? C.u : 0); if (UNLIKELY(index >= C.u)) FAIL(B.i, C.i);
               A.u = index)
            DO(CHECK, if (UNLIKELY(!A.i)) FAIL(B.i, C.i))
            DO(JUMP, GO_TO_TARGET())
            DO(JUMP_UNLESS, if (!B.i) GO_TO_TARGET())
            DO(NEXT, if (++B.u < C.u) GO_TO_TARGET(); if (mo_must_stop(&watch, TURN_WORK)) END(MO_RAISED))
            case MO_DO_FORK:
                if (!profiles && mo_fork(control, run, step)) GO_TO_TARGET();
                if (call->host_state) END(MO_RAISED);
                break;
            DO(JOIN, if (step == run->join) END(MO_OK))
            DO(RESERVE, if (!mo_reserve(&buffers[step->operands[0]], B.u, false)) END(MO_NO_MEMORY))
            DO(GROW, if (!mo_reserve(&buffers[step->operands[0]], B.u, true)) END(MO_NO_MEMORY))
            case MO_DO_SWAP: {
                MoBuffer first = buffers[step->operands[0]];
                buffers[step->operands[0]] = buffers[step->operands[1]];
                buffers[step->operands[1]] = first;
                break;
            }
            case MO_DO_CALL: {
                Invocation invocation = {&control->calls[step->operands[0]], r};
                if (!invocation.call->may_raise) {
                    call_loop(&invocation);
                } else if (!call->host->guard(call, call_loop, &invocation)) {
                    END(MO_RAISED);
                }
                break;
            }
            case MO_DO_LAUNCH: {
                const MoLaunch *described = &control->launches[step->operands[0]];
                double start = profiles ? seconds_now() : 0;
                if ((status = launch(described, run)) != MO_OK) goto done;
                if (profiles) run->seconds[step - control->steps] += seconds_now() - start;
                if (mo_must_stop(&watch, described->work)) END(MO_RAISED);
                break;
            }
            DO(HOST, END(MO_WANTS_HOST))
            DO(STOP, END(MO_OK))
            default:
                __builtin_unreachable();
        }
    }
done:
    run->position = step - control->steps;
    return status;
}

int mo_run_control(const MoControl *control, MoRun *run) {
    return run->counts ? interpret(control, run, true) : interpret(control, run, false);
}
