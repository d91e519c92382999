/* One element of each dtype, and how it converts to the others.
 *
 * `to_B(real_A(x), imag_A(x))` is NumPy's astype from A to B. Values travel in their own C type, so
 * each is rounded once. C leaves a float that does not fit an integer undefined; here it gives, on
 * every platform, what the x86 conversions give: the lowest int32 or int64, wrapped to the dtype.
 */
#ifndef MEGAOPS_SCALARS_H
#define MEGAOPS_SCALARS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/* The element that lies `offset` bytes from `base`. */
#define ITEM(T, base, offset) (*(T *)((base) + (offset)))

/* Arrays need not be aligned, and the same memory is read as several types. */
#define MO_ELEMENT __attribute__((aligned(1), may_alias))

typedef uint8_t mo_b1, mo_u1;
typedef int8_t mo_i1;
typedef int16_t mo_i2 MO_ELEMENT;
typedef int32_t mo_i4 MO_ELEMENT;
typedef int64_t mo_i8 MO_ELEMENT;
typedef uint16_t mo_u2 MO_ELEMENT;
typedef uint32_t mo_u4 MO_ELEMENT;
typedef uint64_t mo_u8 MO_ELEMENT;
typedef uint16_t mo_f2 MO_ELEMENT;
typedef float mo_f4 MO_ELEMENT;
typedef double mo_f8 MO_ELEMENT;
typedef struct __attribute__((packed, may_alias)) { float real, imag; } mo_c8;
typedef struct __attribute__((packed, may_alias)) { double real, imag; } mo_c16;

static inline float half_to_float(uint16_t half) {
    uint32_t magnitude = half & 0x7fff, bits;
    float value;
    if (magnitude < 0x400) {
        value = (float)magnitude * 0x1p-24f;
        memcpy(&bits, &value, sizeof bits);
    } else {
        bits = (magnitude << 13) + ((magnitude < 0x7c00 ? 127u - 15 : 255u - 31) << 23);
    }
    bits |= (uint32_t)(half & 0x8000) << 16;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Rounds to nearest, ties to even. */
static inline uint16_t double_to_half(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint16_t sign = (bits >> 48) & 0x8000;
    double magnitude = fabs(value);
    if (isnan(value)) return sign | 0x7e00 | ((bits >> 42) & 0x3ff);
    if (magnitude >= 65520) return sign | 0x7c00;
    if (magnitude < 0x1p-14) {
        magnitude += 0x1p28; /* The last place of this sum is that of a subnormal half. */
        memcpy(&bits, &magnitude, sizeof bits);
        return sign | (bits & 0x7ff);
    }
    bits = (bits & INT64_MAX) - ((uint64_t)(1023 - 15) << 52);
    return sign | ((bits + ((uint64_t)1 << 41) - 1 + ((bits >> 42) & 1)) >> 42);
}

static inline int32_t float_to_int32(float x) { return (int32_t)(fabsf(x) < 0x1p31f ? x : -0x1p31f); }
static inline int32_t double_to_int32(double x) { return (int32_t)(fabs(x) < 0x1p31 ? x : -0x1p31); }
static inline int64_t double_to_int64(double x) { return (int64_t)(fabs(x) < 0x1p63 ? x : -0x1p63); }

static inline uint64_t double_to_uint64(double x) {
    if (x >= 0x1p63) return (uint64_t)double_to_int64(x - 0x1p63) ^ ((uint64_t)1 << 63);
    return (uint64_t)double_to_int64(x);
}

#define MO_TRUNCATE(x, from_float, from_double) \
    _Generic((x), float: from_float(x), double: from_double(x), default: (x))
#define MO_VIA_INT32(x) MO_TRUNCATE(x, float_to_int32, double_to_int32)
#define MO_VIA_INT64(x) MO_TRUNCATE(x, double_to_int64, double_to_int64)

#define to_b1(real, imag) ((real) != 0 || (imag) != 0)
#define to_i1(real, imag) ((int8_t)MO_VIA_INT32(real))
#define to_i2(real, imag) ((int16_t)MO_VIA_INT32(real))
#define to_i4(real, imag) ((int32_t)MO_VIA_INT32(real))
#define to_i8(real, imag) ((int64_t)MO_VIA_INT64(real))
#define to_u1(real, imag) ((uint8_t)MO_VIA_INT32(real))
#define to_u2(real, imag) ((uint16_t)MO_VIA_INT32(real))
#define to_u4(real, imag) ((uint32_t)MO_VIA_INT64(real))
#define to_u8(real, imag) ((uint64_t)MO_TRUNCATE(real, double_to_uint64, double_to_uint64))
#define to_f2(real, imag) double_to_half((double)(real))
#define to_f4(real, imag) ((float)(real))
#define to_f8(real, imag) ((double)(real))
#define to_c8(real, imag) ((mo_c8){(float)(real), (float)(imag)})
#define to_c16(real, imag) ((mo_c16){(double)(real), (double)(imag)})

#define MO_PARTS(dtype, Part, real_part, imag_part)                     \
    static inline Part real_##dtype(mo_##dtype x) { return real_part; } \
    static inline Part imag_##dtype(__attribute__((unused)) mo_##dtype x) { return imag_part; }

MO_PARTS(b1, uint8_t, x != 0, 0)
MO_PARTS(i1, int8_t, x, 0)
MO_PARTS(i2, int16_t, x, 0)
MO_PARTS(i4, int32_t, x, 0)
MO_PARTS(i8, int64_t, x, 0)
MO_PARTS(u1, uint8_t, x, 0)
MO_PARTS(u2, uint16_t, x, 0)
MO_PARTS(u4, uint32_t, x, 0)
MO_PARTS(u8, uint64_t, x, 0)
MO_PARTS(f2, float, half_to_float(x), 0)
MO_PARTS(f4, float, x, 0)
MO_PARTS(f8, double, x, 0)
MO_PARTS(c8, float, x.real, x.imag)
MO_PARTS(c16, double, x.real, x.imag)

#define MO_CAST(from, to, x) to_##to(real_##from(x), imag_##from(x))

#endif
