/* Copying elements between an array's dtype and the C type that a kernel has for it. */
#include <math.h>
#include <string.h>

#include "driver.h"

typedef union { float value; uint32_t bits; } single;

static float from_bfloat16(uint16_t bits) { return (single){.bits = (uint32_t)bits << 16}.value; }

static uint16_t to_bfloat16(float value) {
    uint32_t bits = (single){.value = value}.bits;
    if (isnan(value)) return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16); /* to nearest, ties to even */
}

static float from_float16(uint16_t bits) {
    uint32_t size = bits & 0x7fffu;
    single wide = {.bits = size << 13};
    if (size >= 0x7c00) wide.bits |= 0x7f800000;       /* infinity and NaN */
    else if (size >= 0x0400) wide.bits += 112u << 23;  /* the exponents' biases differ by 112 */
    else wide.value = (float)size * 0x1p-24f;          /* a subnormal */
    wide.bits |= (uint32_t)(bits & 0x8000u) << 16;
    return wide.value;
}

static uint16_t to_float16(float value) {
    single size = {.value = fabsf(value)};
    uint32_t narrow, sign = (single){.value = value}.bits >> 16 & 0x8000;
    if (isnan(value)) narrow = 0x7e00;
    else if (size.value >= 65520.0f) narrow = 0x7c00;
    /* A float near 0.5 has the subnormals' spacing, so adding 0.5 rounds to it. */
    else if (size.value < 0x1p-14f) narrow = (single){.value = size.value + 0.5f}.bits & 0x7ff;
    else narrow = (size.bits - (112u << 23) + 0xfff + (size.bits >> 13 & 1)) >> 13;
    return (uint16_t)(sign | narrow);
}

/* `memcpy` reads an element that may not be aligned. */
#define EACH(To, From, expression, fits)                 \
    for (int64_t i = 0; i < count; i++) {                \
        From x;                                          \
        memcpy(&x, from + i * stride, sizeof x);         \
        To y = (To)(expression);                         \
        if (!(fits)) return false;                       \
        memcpy(to + i * (int64_t)sizeof y, &y, sizeof y); \
    }                                                    \
    return true

#define PAIR(to_dtype, from_dtype) ((to_dtype) * OD_DTYPES + (from_dtype))

bool od_convert(char *to, od_dtype to_dtype, const char *from, od_dtype from_dtype, int64_t stride,
                int64_t count) {
    if (to_dtype == from_dtype) {
        int64_t size = od_itemsize(to_dtype);
        if (stride == size) return memcpy(to, from, (size_t)(count * size)), true;
        switch (size) {
            case 1: EACH(uint8_t, uint8_t, x, true);
            case 2: EACH(uint16_t, uint16_t, x, true);
            case 4: EACH(uint32_t, uint32_t, x, true);
            case 8: EACH(uint64_t, uint64_t, x, true);
            default: EACH(double _Complex, double _Complex, x, true);
        }
    }
    switch (PAIR(to_dtype, from_dtype)) {
        case PAIR(OD_FLOAT32, OD_FLOAT16): EACH(float, uint16_t, from_float16(x), true);
        case PAIR(OD_FLOAT16, OD_FLOAT32): EACH(uint16_t, float, to_float16(x), true);
        case PAIR(OD_FLOAT32, OD_BFLOAT16): EACH(float, uint16_t, from_bfloat16(x), true);
        case PAIR(OD_BFLOAT16, OD_FLOAT32): EACH(uint16_t, float, to_bfloat16(x), true);
        case PAIR(OD_FLOAT64, OD_FLOAT32): EACH(double, float, x, true);
        case PAIR(OD_FLOAT32, OD_FLOAT64): EACH(float, double, x, true);
        case PAIR(OD_COMPLEX128, OD_COMPLEX64): EACH(double _Complex, float _Complex, x, true);
        case PAIR(OD_COMPLEX64, OD_COMPLEX128): EACH(float _Complex, double _Complex, x, true);
        case PAIR(OD_INT64, OD_INT32): EACH(int64_t, int32_t, x, true);
        case PAIR(OD_INT32, OD_INT64): EACH(int32_t, int64_t, x, y == x);
        case PAIR(OD_UINT64, OD_UINT32): EACH(uint64_t, uint32_t, x, true);
        case PAIR(OD_UINT32, OD_UINT64): EACH(uint32_t, uint64_t, x, y == x);
        default: return false;
    }
}
