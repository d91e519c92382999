/* Vectors as wide as the instruction set that this file is compiled for.
 *
 * These are GCC's vector extensions, which Clang shares: operators work lane by lane, a comparison
 * gives a mask of all ones or all zeros in each lane, and a cast keeps the bits. Intrinsics appear only
 * where no operator exists. Defining MO_VECTOR_BYTES selects portable code of that width, so that
 * the logic of a wide build can be tested on any processor.
 */
#ifndef MEGAOPS_VECTOR_H
#define MEGAOPS_VECTOR_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* MO_X86(add_ps) is the intrinsic of the native width. */
#if defined(MO_VECTOR_BYTES)
#elif defined(__AVX512F__)
#define MO_VECTOR_BYTES 64
#define MO_AVX512
#define MO_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define MO_VECTOR_BYTES 32
#define MO_AVX2
#define MO_X86(name) _mm256_##name
#elif defined(__x86_64__)
#define MO_VECTOR_BYTES 16
#define MO_SSE2
#define MO_X86(name) _mm_##name
#elif defined(__aarch64__)
#define MO_VECTOR_BYTES 16
#define MO_NEON
#else
#define MO_VECTOR_BYTES 16
#endif

#if defined(MO_SSE2)
#include <emmintrin.h>
#elif defined(MO_X86)
#include <immintrin.h>
#elif defined(MO_NEON)
#include <arm_neon.h>
#endif

#define MO_INLINE static inline __attribute__((always_inline))
#define MO_UNROLL _Pragma("GCC unroll 16")

/* Lets the compiler vectorise the loop that follows without checking its arrays for overlap. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define MO_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define MO_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* MO_FOR_ISA(mo_folds) is mo_folds_avx2 in the AVX2 build. */
#define MO_JOIN_TOKENS(name, isa) name##_##isa
#define MO_JOIN(name, isa) MO_JOIN_TOKENS(name, isa)
#define MO_FOR_ISA(name) MO_JOIN(name, MO_ISA)

#define MO_F32_LANES (MO_VECTOR_BYTES / 4)
#define MO_F64_LANES (MO_VECTOR_BYTES / 8)

#define MO_VECTOR __attribute__((vector_size(MO_VECTOR_BYTES)))
typedef float vf32 MO_VECTOR;
typedef double vf64 MO_VECTOR;
typedef int32_t vi32 MO_VECTOR;
typedef int64_t vi64 MO_VECTOR;
typedef uint8_t vu8 MO_VECTOR;
typedef uint16_t vu16 MO_VECTOR;
typedef uint32_t vu32 MO_VECTOR;
typedef uint64_t vu64 MO_VECTOR;
/* A vector whose lanes have no particular type. */
typedef long long vbits MO_VECTOR;

/* Loads and stores need no alignment. */
#define MO_DEFINE_ACCESS(V, Lane)                                   \
    MO_INLINE V V##_load(const void *from) {                        \
        typedef V Unaligned __attribute__((aligned(1), may_alias)); \
        return *(const Unaligned *)from;                            \
    }                                                               \
    MO_INLINE void V##_store(void *to, V x) {                       \
        typedef V Unaligned __attribute__((aligned(1), may_alias)); \
        *(Unaligned *)to = x;                                       \
    }                                                               \
    MO_INLINE V V##_splat(Lane x) { return x - (V){0}; /* Adding would lose -0.0. */ }

MO_DEFINE_ACCESS(vf32, float)
MO_DEFINE_ACCESS(vf64, double)
MO_DEFINE_ACCESS(vu8, uint8_t)
MO_DEFINE_ACCESS(vu16, uint16_t)
MO_DEFINE_ACCESS(vu32, uint32_t)
MO_DEFINE_ACCESS(vu64, uint64_t)
MO_DEFINE_ACCESS(vbits, long long)

/* `yes` in the lanes where `mask` is set, and `no` in the others. */
#define MO_SELECT(mask, yes, no)                                                                    \
    __extension__({                                                                                 \
        __auto_type mask_ = (mask);                                                                 \
        (__typeof__(yes))((mask_ & (__typeof__(mask_))(yes)) | (~mask_ & (__typeof__(mask_))(no))); \
    })

/* A vector of the same type as `a` and `b`, made of their 32-bit lanes. `b`'s are numbered after `a`'s. */
#ifdef __clang__
#define MO_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define MO_SHUFFLE(a, b, ...) \
    __builtin_shuffle(a, b, (int __attribute__((vector_size(sizeof(a))))){__VA_ARGS__})
#endif

/* `f(lane, k)` for each lane of a vector of 32-bit lanes. */
#define MO_FOUR_LANES(f, k, i) f((i), k), f((i + 1), k), f((i + 2), k), f((i + 3), k)
#if MO_VECTOR_BYTES == 16
#define MO_EACH_LANE(f, k) MO_FOUR_LANES(f, k, 0)
#elif MO_VECTOR_BYTES == 32
#define MO_EACH_LANE(f, k) MO_FOUR_LANES(f, k, 0), MO_FOUR_LANES(f, k, 4)
#else
#define MO_EACH_LANE(f, k) \
    MO_FOUR_LANES(f, k, 0), MO_FOUR_LANES(f, k, 4), MO_FOUR_LANES(f, k, 8), MO_FOUR_LANES(f, k, 12)
#endif
#define MO_LANE_XOR(lane, k) (lane ^ (k))

/* Exchanges each 32-bit lane with the one whose index differs by the bits of the constant `k`. */
#define MO_SWAP_LANES(x, k) \
    ((vbits)MO_SHUFFLE((vu32)(x), (vu32)(x), MO_EACH_LANE(MO_LANE_XOR, (k) % MO_F32_LANES)))

/* A mask of the first `bytes` bytes, a multiple of 4. */
MO_INLINE vi32 first_bytes_mask(intptr_t bytes) {
    return (vi32){MO_EACH_LANE(MO_LANE_XOR, 0)} * 4 < (int32_t)bytes;
}

/* The item of `size` bytes at `from`, repeated. */
MO_INLINE vbits splat_item(const char *from, int size) {
    union { uint8_t u8; uint16_t u16; uint32_t u32; uint64_t u64[2]; } item;
    memcpy(&item, from, size);
    if (size == 1) return (vbits)vu8_splat(item.u8);
    if (size == 2) return (vbits)vu16_splat(item.u16);
    if (size == 4) return (vbits)vu32_splat(item.u32);
    vu64 x = {0};
    MO_UNROLL for (int i = 0; i < MO_F64_LANES; i++) x[i] = item.u64[size == 8 ? 0 : i % 2];
    return (vbits)x;
}

/* Copies fewer bytes than a vector holds, a multiple of `size`, without a call. */
MO_INLINE void copy_short(void *to, const void *from, intptr_t bytes, int size) {
    MO_UNROLL for (int piece = MO_VECTOR_BYTES / 2; piece >= size; piece /= 2) {
        intptr_t done = bytes & -(2 * piece);
        if (bytes & piece) memcpy((char *)to + done, (const char *)from + done, piece);
    }
}

/* Loads less than a vector of items of `size` bytes, and takes the other lanes from `padding`. */
MO_INLINE vbits load_partial(const char *from, intptr_t bytes, int size, vbits padding) {
#if defined(MO_AVX512)
    (void)size;
    return _mm512_mask_loadu_epi8(padding, ((uint64_t)1 << bytes) - 1, from);
#else
#if defined(MO_AVX2)
    if (size >= 4) {
        vbits mask = (vbits)first_bytes_mask(bytes);
        return _mm256_maskload_epi32((const int *)from, mask) | (padding & ~mask);
    }
#endif
    copy_short(&padding, from, bytes, size);
    return padding;
#endif
}

/* AVX2 has a masked store too, but it is microcoded on AMD's processors. */
MO_INLINE void store_partial(char *to, intptr_t bytes, int size, vbits x) {
#if defined(MO_AVX512)
    (void)size;
    _mm512_mask_storeu_epi8(to, ((uint64_t)1 << bytes) - 1, x);
#else
    copy_short(to, &x, bytes, size);
#endif
}

/* Whether a comparison held in every lane. */
MO_INLINE bool all_lanes(vbits mask) {
#if defined(MO_AVX512)
    return _mm512_movepi32_mask(mask) == 0xffff;
#elif defined(MO_X86)
    return MO_X86(movemask_ps)((vf32)mask) == (1 << MO_F32_LANES) - 1;
#else
    long long all = -1;
    MO_UNROLL for (int i = 0; i < MO_F64_LANES; i++) all &= mask[i];
    return all == -1;
#endif
}

/* fma(a, b, c) is a * b + c, rounded once where there is an instruction for it, and twice otherwise. */
#if defined(MO_AVX2) || defined(MO_AVX512)
MO_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return MO_X86(fmadd_ps)(a, b, c); }
MO_INLINE vf64 vf64_fma(vf64 a, vf64 b, vf64 c) { return MO_X86(fmadd_pd)(a, b, c); }
#elif defined(MO_NEON)
MO_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return vfmaq_f32(c, a, b); }
MO_INLINE vf64 vf64_fma(vf64 a, vf64 b, vf64 c) { return vfmaq_f64(c, a, b); }
#else
MO_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return a * b + c; }
MO_INLINE vf64 vf64_fma(vf64 a, vf64 b, vf64 c) { return a * b + c; }
#endif

/* at_least(bound, x) and at_most(bound, x) pass on a NaN in `x`; maximum and minimum pass on one in
 * either place. Between zeros of both signs they choose as the processor does, and so as NumPy does. */
#if defined(MO_X86)
#define MO_DEFINE_BOUND(V, name, order, op, x86, neon) \
    MO_INLINE V V##_##name(V bound, V x) { return MO_X86(op##_##x86)(bound, x); }
#elif defined(MO_NEON)
#define MO_DEFINE_BOUND(V, name, order, op, x86, neon) \
    MO_INLINE V V##_##name(V bound, V x) { return v##op##q_##neon(bound, x); }
#else
#define MO_DEFINE_BOUND(V, name, order, op, x86, neon) \
    MO_INLINE V V##_##name(V bound, V x) { return MO_SELECT(bound order x, bound, x); }
#endif

#if defined(MO_NEON)
#define MO_KEEP_NAN(a, result) (result)
#elif defined(MO_AVX2)
#define MO_KEEP_NAN(a, result) (__typeof__(a))_mm256_blendv_ps((vf32)(result), (vf32)(a), (vf32)((a) != (a)))
#else
#define MO_KEEP_NAN(a, result) MO_SELECT((a) != (a), a, result)
#endif

#define MO_DEFINE_FLOAT_OPS(V, Bits, x86, neon)                                      \
    MO_DEFINE_BOUND(V, at_least, >, max, x86, neon)                                  \
    MO_DEFINE_BOUND(V, at_most, <, min, x86, neon)                                   \
    MO_INLINE V V##_maximum(V a, V b) { return MO_KEEP_NAN(a, V##_at_least(a, b)); } \
    MO_INLINE V V##_minimum(V a, V b) { return MO_KEEP_NAN(a, V##_at_most(a, b)); }  \
    MO_INLINE V V##_abs(V x) { return (V)((Bits)x & ~(Bits)V##_splat(-0.0)); }       \
    MO_INLINE V V##_copysign(V x, V sign) {                                          \
        return (V)((Bits)V##_abs(x) | ((Bits)sign & (Bits)V##_splat(-0.0)));         \
    }

MO_DEFINE_FLOAT_OPS(vf32, vu32, ps, f32)
MO_DEFINE_FLOAT_OPS(vf64, vu64, pd, f64)

#if defined(MO_AVX2) || defined(MO_AVX512)
MO_INLINE vi32 vi32_maximum(vi32 a, vi32 b) { return (vi32)MO_X86(max_epi32)((vbits)a, (vbits)b); }
MO_INLINE vi32 vi32_minimum(vi32 a, vi32 b) { return (vi32)MO_X86(min_epi32)((vbits)a, (vbits)b); }
#else
MO_INLINE vi32 vi32_maximum(vi32 a, vi32 b) { return MO_SELECT(a > b, a, b); }
MO_INLINE vi32 vi32_minimum(vi32 a, vi32 b) { return MO_SELECT(a < b, a, b); }
#endif
MO_INLINE vi64 vi64_maximum(vi64 a, vi64 b) { return MO_SELECT(a > b, a, b); }
MO_INLINE vi64 vi64_minimum(vi64 a, vi64 b) { return MO_SELECT(a < b, a, b); }

#endif
