/* The start of every generated source. */
#include <stddef.h>

/* The signature of NumPy's own loops, so that the driver can call both kinds alike. */
#define LOOP(name) \
    int name(void *context, char *const *p, const ptrdiff_t *n, const ptrdiff_t *strides, void *aux)

/* A result never overlaps an operand. */
#define EACH(i, n) \
    const ptrdiff_t count = n[0]; \
    _Pragma("omp simd") for (ptrdiff_t i = 0; i < count; i++)

#if defined(__FMA__) || defined(__FP_FAST_FMAF)
#define MULTIPLY_ADD(a, b, c) __builtin_fmaf(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

static inline __attribute__((always_inline)) int to_bits(float x) {
    return (union { float value; int bits; }){.value = x}.bits;
}

static inline __attribute__((always_inline)) float from_bits(int x) {
    return (union { int bits; float value; }){.bits = x}.value;
}

/* tanh |x| = e / (e + 2), with e = expm1(2 |x|) = 2^k expm1(r) + (2^k - 1).
   Sizes are compared as integers, since comparing NaN would raise a floating-point flag. */
static inline __attribute__((always_inline)) float tanh_float(float x) {
    const float rounder = 0x1.8p23f; /* adding it leaves an integer in the low bits */
    int size = to_bits(x) & 0x7fffffff, saturated = to_bits(10.0f);
    float y = 2 * from_bits(size < saturated ? size : saturated);
    float shifted = MULTIPLY_ADD(y, 1.44269504f, rounder), k = shifted - rounder;
    float r = MULTIPLY_ADD(k, -0x1.7f7d1cp-20f, MULTIPLY_ADD(k, -0x1.62e4p-1f, y));
    float series = MULTIPLY_ADD(r, 1.0f / 5040, 1.0f / 720);
    series = MULTIPLY_ADD(r, series, 1.0f / 120);
    series = MULTIPLY_ADD(r, series, 1.0f / 24);
    series = MULTIPLY_ADD(r, series, 1.0f / 6);
    series = MULTIPLY_ADD(r, series, 0.5f);
    float power = from_bits((to_bits(shifted) - to_bits(rounder) + 127) << 23);
    float e = MULTIPLY_ADD(power, MULTIPLY_ADD(r * r, series, r), power - 1);
    int nan = -(size > 0x7f800000);
    return from_bits((to_bits(e / (e + 2)) & ~nan) | (to_bits(x) & (nan | ~0x7fffffff)));
}
