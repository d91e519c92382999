/* Turns a function of vectors into an elementwise loop.
 *
 * Everything here is inlined with constant arguments, so each loop is specialised for its function and
 * for each mix of scalar and contiguous inputs. Every element goes through the one vector function:
 * the tail is a whole vector that overlaps the body, and an array shorter than a vector is padded
 * with its own first element, which cannot send a function down a slow path that it would not take.
 */
#ifndef MEGAOPS_MAP_H
#define MEGAOPS_MAP_H

#include "tables.h"
#include "vector.h"

typedef struct {
    vbits (*function)(vbits a, vbits b, vbits c);
    int arity;
    int size;        /* Of a lane, in bytes. */
    bool takes_bool; /* The first input is bool, and is widened to the lanes. */
    bool gives_bool; /* The function returns a mask, which is stored as bool. */
    bool costly;     /* Loop overhead is small beside the function, so it is not worth unrolling. */
} Map;

typedef struct {
    const char *data;
    int size;
    bool scalar;
    vbits splat;
} Input;

/* One byte for each lane, zero-extended to `size` bytes. */
MO_INLINE vbits widen_bytes(const char *from, int size) {
#if defined(MO_AVX2) || defined(MO_AVX512)
    long long words[2] = {0};
    memcpy(words, from, MO_VECTOR_BYTES / 4 / (size == 8 ? 2 : 1));
    if (size == 4) return MO_X86(cvtepu8_epi32)((__m128i){words[0], words[1]});
    if (size == 8) return MO_X86(cvtepu8_epi64)((__m128i){words[0], words[1]});
#elif defined(MO_SSE2)
    long long word = 0;
    memcpy(&word, from, MO_VECTOR_BYTES / size);
    vbits zero = {0}, x = _mm_unpacklo_epi8((vbits){word, 0}, zero);
    if (size >= 4) x = _mm_unpacklo_epi16(x, zero);
    if (size == 8) x = _mm_unpacklo_epi32(x, zero);
    return x;
#endif
#define WIDEN(V, lanes)                                    \
    if (lanes * size == MO_VECTOR_BYTES) {                 \
        uint8_t bytes __attribute__((vector_size(lanes))); \
        memcpy(&bytes, from, lanes);                       \
        return (vbits)__builtin_convertvector(bytes, V);   \
    }
    WIDEN(vu16, MO_VECTOR_BYTES / 2)
    WIDEN(vu32, MO_F32_LANES)
    WIDEN(vu64, MO_F64_LANES)
#undef WIDEN
    __builtin_unreachable();
}

/* Stores `count` masks (1 or 4) with lanes of 4 or 8 bytes as consecutive bools. */
MO_INLINE void store_masks(char *to, const vbits *masks, int count, int size) {
#if defined(MO_AVX2) || defined(MO_SSE2)
    vbits low = MO_X86(packs_epi32)(masks[0], masks[1 % count]);
    vbits high = MO_X86(packs_epi32)(masks[2 % count], masks[3 % count]);
    vbits bytes = MO_X86(packs_epi16)(low, high);
#if defined(MO_AVX2)
    /* Packing works within each half of the register. */
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    if (size == 8) bytes = _mm256_permute4x64_epi64(_mm256_packs_epi16(bytes, bytes), 0x08);
#else
    if (size == 8) bytes = _mm_packs_epi16(bytes, bytes);
#endif
    bytes &= (vbits)vu8_splat(1);
    memcpy(to, &bytes, count * MO_VECTOR_BYTES / size);
#else
    typedef uint8_t Bools32 __attribute__((vector_size(MO_F32_LANES)));
    typedef uint8_t Bools64 __attribute__((vector_size(MO_F64_LANES)));
    MO_UNROLL for (int i = 0; i < count; i++) {
        if (size == 4) {
            Bools32 bools = __builtin_convertvector((vu32)masks[i] & 1, Bools32);
            memcpy(to + i * sizeof bools, &bools, sizeof bools);
        } else {
            Bools64 bools = __builtin_convertvector((vu64)masks[i] & 1, Bools64);
            memcpy(to + i * sizeof bools, &bools, sizeof bools);
        }
    }
#endif
}

MO_INLINE Input open_input(Map map, char **args, int index, int scalars) {
    if (index >= map.arity) return (Input){.scalar = true};
    Input input = {.data = args[index], .size = index == 0 && map.takes_bool ? 1 : map.size};
    input.scalar = scalars >> index & 1;
    if (input.scalar) input.splat = splat_item(input.data, input.size);
    return input;
}

MO_INLINE vbits fetch(Map map, Input input, intptr_t i) {
    if (input.scalar) return input.splat;
    if (input.size != map.size) return widen_bytes(input.data + i, map.size);
    return vbits_load(input.data + i * map.size);
}

MO_INLINE vbits fetch_partial(Map map, Input input, intptr_t count) {
    if (input.scalar) return input.splat;
    vbits x = load_partial(input.data, count * input.size, input.size, splat_item(input.data, input.size));
    return input.size == map.size ? x : widen_bytes((const char *)&x, map.size);
}

MO_INLINE vbits evaluate(Map map, Input a, Input b, Input c, intptr_t i) {
    return map.function(fetch(map, a, i), fetch(map, b, i), fetch(map, c, i));
}

MO_INLINE void put(Map map, char *out, intptr_t i, const vbits *results, int count) {
    if (map.gives_bool) {
        store_masks(out + i, results, count, map.size);
        return;
    }
    MO_UNROLL for (int k = 0; k < count; k++)
        vbits_store(out + i * map.size + k * MO_VECTOR_BYTES, results[k]);
}

/* Bit k of `scalars` says that input k has step 0. */
MO_INLINE void map_elements(Map map, char **args, intptr_t count, int scalars) {
    const intptr_t lanes = MO_VECTOR_BYTES / map.size;
    const Input a = open_input(map, args, 0, scalars), b = open_input(map, args, 1, scalars),
                c = open_input(map, args, 2, scalars);
    char *out = args[map.arity];

    if (__builtin_expect(count < lanes, 0)) {
        vbits result = map.function(fetch_partial(map, a, count), fetch_partial(map, b, count),
                                    fetch_partial(map, c, count));
        vbits stored = {0};
        put(map, (char *)&stored, 0, &result, 1);
        int size = map.gives_bool ? 1 : map.size;
        store_partial(out, count * size, size, stored);
        return;
    }

    /* The tail is computed first, while an input that is also the output is still intact. */
    const intptr_t last = count - lanes;
    const vbits tail = evaluate(map, a, b, c, last);
    intptr_t i = 0;
    for (; !map.costly && i + 3 * lanes < last; i += 4 * lanes) {
        vbits results[4];
        MO_UNROLL for (int k = 0; k < 4; k++) results[k] = evaluate(map, a, b, c, i + k * lanes);
        put(map, out, i, results, 4);
    }
    _Pragma("GCC unroll 1") for (; i < last; i += lanes) {
        vbits result = evaluate(map, a, b, c, i);
        put(map, out, i, &result, 1);
    }
    put(map, out, last, &tail, 1);
}

MO_INLINE void run_map(Map map, char **args, intptr_t count, const intptr_t *steps) {
    if (count <= 0) return;
    int scalars = (steps[0] == 0) + 2 * (map.arity > 1 && steps[1] == 0) +
                  4 * (map.arity > 2 && steps[2] == 0);
    if (__builtin_expect(scalars == 0, 1)) map_elements(map, args, count, 0);
    else if (scalars == 1) map_elements(map, args, count, 1);
    else if (scalars == 2) map_elements(map, args, count, 2);
    else if (scalars == 3) map_elements(map, args, count, 3);
    else if (scalars == 4) map_elements(map, args, count, 4);
    else if (scalars == 5) map_elements(map, args, count, 5);
    else if (scalars == 6) map_elements(map, args, count, 6);
    else map_elements(map, args, count, 7);
}

/* Defines the loop `name` from an expression in `a`, `b` and `c`, which are vectors of type V. The other
 * arguments set fields of Map. */
#define MO_DEFINE_MAP(name, V, expression, ...)                                          \
    MO_INLINE vbits name##_lanes(vbits first, vbits second, vbits third) {               \
        __attribute__((unused)) const V a = (V)first, b = (V)second, c = (V)third;       \
        return (vbits)(expression);                                                      \
    }                                                                                    \
    MO_DEFINE_LOOP(name) {                                                               \
        run_map((Map){.function = name##_lanes, .size = sizeof((V){0}[0]), __VA_ARGS__}, \
                args, dims[0], steps);                                                   \
    }

/* For lists whose items read X(name, dtype, V, expression, fields of Map). */
#define MO_MAP_DEFINITION(name, dtype, ...) MO_DEFINE_MAP(name##_##dtype##_loop, __VA_ARGS__)
#define MO_MAP_ENTRY(name, dtype, ...) {#name "." #dtype, name##_##dtype##_loop},

#endif
