/* What each step of control code computes, for the interpreters of single turns and of strips.
 * megaops/compiler/nests/arithmetic.py gives the same bits in machine code.
 *
 * Whoever expands COMPUTING_STEPS defines DO, the operands A to D, FAIL and OUT_OF_BUFFER, and has `step` and `buffers`.
 */
#ifndef MEGAOPS_STEPS_H
#define MEGAOPS_STEPS_H

#include "control.h"
#include "scalars.h"

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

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

static inline bool holds(const MoBuffer *buffer, size_t offset, size_t bytes) {
    return offset < buffer->size && buffer->size - offset >= bytes;
}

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
    if (UNLIKELY(!holds(buffer, offset, bytes))) OUT_OF_BUFFER()

#define MEMORY_STEPS(bytes)                                                                                     \
    DO(LOAD_##bytes, LOCATE(bytes); A.u = *(const mo_u##bytes *)(buffer->start + offset))                       \
    DO(STORE_##bytes, LOCATE(bytes); *(mo_u##bytes *)(buffer->start + offset) = (mo_u##bytes)A.u)

#define EXACT_STEP(name, overflows) DO(name##_EXACT, if (UNLIKELY(overflows(B.i, C.i, &A.i))) FAIL(0, 0))

#define COMPUTING_STEPS                                                                                         \
    DO(MOVE, A = B)                                                                                             \
    DO(SELECT, A = B.i ? C : D)                                                                                 \
    DO(ADD_I8, A.u = B.u + C.u)                                                                                 \
    DO(SUBTRACT_I8, A.u = B.u - C.u)                                                                            \
    DO(MULTIPLY_I8, A.u = B.u * C.u)                                                                            \
    DO(MULTIPLY_ADD_I8, A.u = B.u * C.u + D.u)                                                                  \
    DO(FLOOR_DIVIDE_I8, A.i = floor_divide(B.i, C.i))                                                           \
    DO(REMAINDER_I8, A.i = floor_remainder(B.i, C.i))                                                           \
    DO(MINIMUM_I8, A = B.i < C.i ? B : C)                                                                       \
    DO(MAXIMUM_I8, A = B.i > C.i ? B : C)                                                                       \
    DO(ABSOLUTE_I8, A.u = B.i < 0 ? -B.u : B.u)                                                                 \
    DO(BITWISE_AND_I8, A.u = B.u & C.u)                                                                         \
    DO(BITWISE_OR_I8, A.u = B.u | C.u)                                                                          \
    DO(BITWISE_XOR_I8, A.u = B.u ^ C.u)                                                                         \
    DO(LEFT_SHIFT_I8, A.u = C.u < 64 ? B.u << C.u : 0)                                                          \
    DO(RIGHT_SHIFT_I8, A.i = B.i >> (C.u < 64 ? C.u : 63))                                                      \
    DO(RIGHT_SHIFT_U8, A.u = C.u < 64 ? B.u >> C.u : 0)                                                         \
    DO(FLOOR_DIVIDE_U8, A.u = C.u ? B.u / C.u : 0)                                                              \
    DO(REMAINDER_U8, A.u = C.u ? B.u % C.u : 0)                                                                 \
    DO(LESS_I8, A.i = B.i < C.i)                                                                                \
    DO(LESS_EQUAL_I8, A.i = B.i <= C.i)                                                                         \
    DO(EQUAL_I8, A.i = B.i == C.i)                                                                              \
    DO(NOT_EQUAL_I8, A.i = B.i != C.i)                                                                          \
    DO(EXTEND, A.i = (int64_t)(B.u << (C.u & 63)) >> (C.u & 63))                                                \
    EXACT_STEP(ADD, __builtin_add_overflow)                                                                     \
    EXACT_STEP(SUBTRACT, __builtin_sub_overflow)                                                                \
    EXACT_STEP(MULTIPLY, __builtin_mul_overflow)                                                                \
    FLOAT_STEPS(F4, float, sqrtf, fabsf)                                                                        \
    FLOAT_STEPS(F8, double, sqrt, fabs)                                                                         \
    DO(I8_TO_F8, A.f8 = (double)B.i)                                                                            \
    DO(F8_TO_I8, A.i = double_to_int64(B.f8))                                                                   \
    DO(F4_TO_F8, A.f8 = (double)read_F4(B))                                                                     \
    DO(F8_TO_F4, A = word_of_F4((float)B.f8))                                                                   \
    MEMORY_STEPS(1) MEMORY_STEPS(2) MEMORY_STEPS(4) MEMORY_STEPS(8)                                             \
    DO(WRAP, uint64_t index = B.u + (B.i < 0 ? C.u : 0); if (UNLIKELY(index >= C.u)) FAIL(B.i, C.i);            \
       A.u = index)                                                                                             \
    DO(CHECK, if (UNLIKELY(!A.i)) FAIL(B.i, C.i))

#endif
