/* The start of every generated source. */
#include <stddef.h>

/* The signature of NumPy's own loops, so that the driver can call both kinds alike. */
#define LOOP(name) \
    int name(__attribute__((unused)) void *context, char *const *p, const ptrdiff_t *n, \
             __attribute__((unused)) const ptrdiff_t *strides, __attribute__((unused)) void *aux)

/* A result never overlaps an operand. The bits of a value are added to `kept` to make the compiler
   compute it for every element, and so raise its floating-point errors. */
#define EACH(i, n) \
    const ptrdiff_t count = n[0]; \
    unsigned kept_float = 0; \
    unsigned long long kept_double = 0; \
    _Pragma("omp simd reduction(|: kept_float, kept_double)") for (ptrdiff_t i = 0; i < count; i++)
#define KEEP(type, x) kept_##type |= (union { type value; __typeof__(kept_##type) bits; }){x}.bits
#define FINISH \
    volatile unsigned long long kept = kept_float | kept_double; \
    (void)kept; \
    return 0

#if defined(__FMA__) || defined(__FP_FAST_FMAF)
#define MULTIPLY_ADD(a, b, c) __builtin_fmaf(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

static inline __attribute__((always_inline)) unsigned to_bits(float x) {
    return (union { float value; unsigned bits; }){.value = x}.bits;
}

static inline __attribute__((always_inline)) float from_bits(unsigned x) {
    return (union { unsigned bits; float value; }){.bits = x}.value;
}

/* tanh |x| = e / (e + 1), with e = expm1(2 |x|) / 2 = 2^k expm1(2 r) / 2 + (2^k - 1) / 2 and a
   minimax polynomial for the small r. It is within 2.7 ULP of the true value. */
static inline __attribute__((always_inline)) float tanh_float(float x) {
    /* Sizes are compared as integers, since comparing NaN would raise a floating-point flag. */
    const unsigned sign = 0x80000000, saturated = to_bits(10.0f), infinity = 0x7f800000;
    unsigned size = to_bits(x) & ~sign;
    float y = from_bits(size - saturated <= infinity - saturated ? saturated : size);
    /* Adding this rounds to an integer, and leaves the exponent of 2^k in the low bits. */
    const float rounder = 0x1.8p23f + 127;
    float shifted = MULTIPLY_ADD(y, 2.88539008f, rounder);
    float power = from_bits(to_bits(shifted) << 23);
    float r = MULTIPLY_ADD(shifted - rounder, -0.34657359f, y);
    float series = MULTIPLY_ADD(r, 0.044424027f, 0.1338653f);
    series = MULTIPLY_ADD(r, series, 0.3333376f);
    series = MULTIPLY_ADD(r, series, 0.66666174f);
    series = MULTIPLY_ADD(r, series, 0.99999994f);
    float e = MULTIPLY_ADD(power, MULTIPLY_ADD(r * r, series, r), MULTIPLY_ADD(power, 0.5f, -0.5f));
    return from_bits(to_bits(e / (e + 1)) | (to_bits(x) & sign));
}
