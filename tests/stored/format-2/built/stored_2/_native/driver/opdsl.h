/* How generated code describes an operator to the driver. It is valid C11 and C++17. */
#ifndef OPDSL_H
#define OPDSL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* runtime/core/native.py lists these in the same order. */
typedef enum {
    OD_BOOL,
    OD_INT8, OD_INT16, OD_INT32, OD_INT64,
    OD_UINT8, OD_UINT16, OD_UINT32, OD_UINT64,
    OD_FLOAT16, OD_BFLOAT16, OD_FLOAT32, OD_FLOAT64,
    OD_COMPLEX64, OD_COMPLEX128,
    OD_DTYPES /* their number, which also stands for any other dtype */
} od_dtype;

typedef union {
    int64_t integer;
    double real;
    bool flag;
    const char *text;
} od_field;

/* Calls the author's function on `count` items, and gives its first message, or null.

   `data` points to the first item of each operand, and is null for an absent one. An item is dense,
   aligned and in the function's own C type. The next is `steps` bytes on. For an element-wise
   operator the items are adjacent, so its loop can ignore `steps`, and vectorise. For a random
   one, the seed of item `i` is `od_seed(stream, i)`. */
typedef const char *od_loop(int64_t count, char *const *data, const int64_t *steps,
                            const int64_t *sizes, const od_field *fields, uint64_t stream);

/* A stream of seeds is a counter with an odd step, of which each value is hashed: SplitMix64. */
static inline uint64_t od_advance(uint64_t od_stream, int64_t od_items) {
    return od_stream + (uint64_t)od_items * UINT64_C(0x9e3779b97f4a7c15);
}
static inline uint64_t od_seed(uint64_t od_stream, int64_t od_item) {
    uint64_t od_bits = od_advance(od_stream, od_item + 1);
    od_bits = (od_bits ^ (od_bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    od_bits = (od_bits ^ (od_bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return od_bits ^ (od_bits >> 31);
}

/* One combination of dtypes, as callers see them. For the two 16-bit floats, which C lacks, the
   loop gets `float`, and the driver converts. */
typedef struct {
    const od_dtype *dtypes; /* of each operand */
    od_loop *loop;
} od_variant;

typedef struct {
    int rank;        /* the number of its own dimensions, after the leading ones */
    const int *dims; /* for each of those, an index into the sizes */
    bool optional;
} od_operand;

/* The operands are the inputs, the outputs, and then an int64 scalar for each bounded size, which
   counts among `outputs`. The first `named_sizes` sizes come from the inputs. `derive` computes the
   others: the numbers in the signature, and the outputs' arithmetic and bounds. */
typedef struct {
    const char *key;  /* by which Python finds it */
    const char *name; /* for messages */
    int inputs, outputs;
    const od_operand *operands;
    int named_sizes, sizes;
    void (*derive)(int64_t *sizes, const od_field *fields); /* null if there is none to derive */
    const char *fields; /* a letter for each: i, r, f or t, as in od_field */
    int variant_count;
    const od_variant *variants;
    bool elementwise;
    bool serial; /* it has a side effect, so its items run in order */
    bool random; /* its first input is the call's seed: two int32, the high half first */
    void *(*xla)(void *frame);
    void (*torch)(uint64_t *stack, uint64_t inputs, uint64_t outputs);
    bool typed_by_inputs; /* the inputs that are present tell the outputs' dtypes */
} od_operator;

/* Generated code defines this list, which ends with null. */
extern const od_operator *const od_operators[];

void *od_xla(const od_operator *op, void *frame);
void od_torch(const od_operator *op, uint64_t *stack);

/* Neither framework passes a closure, so each operator needs two functions of its own. */
#define OD_ENTRIES(op)                                                         \
    static void *op##_xla(void *frame) { return od_xla(&op, frame); }          \
    static void op##_torch(uint64_t *stack, uint64_t inputs, uint64_t outputs) \
    {                                                                          \
        (void)inputs, (void)outputs;                                           \
        od_torch(&op, stack);                                                  \
    }

/* Python's `//`, `%` and `**`, for `derive`. Where Python would raise, they give a negative size,
   which is refused. */
int64_t od_floor_divide(int64_t a, int64_t b);
int64_t od_remainder(int64_t a, int64_t b);
int64_t od_power(int64_t a, int64_t b);

/* A copy of a C++ exception's text, which lasts until this thread's next call. */
const char *od_keep(const char *message);

#ifdef __cplusplus
}
#endif
#endif
