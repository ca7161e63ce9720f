/* Runs an operator on arrays of any shape and layout. Each framework's entry goes through this. */
#ifndef OPDSL_DRIVER_H
#define OPDSL_DRIVER_H

#include <stdatomic.h>

#include "opdsl.h"

#define OD_EXPORT __attribute__((visibility("default")))

enum { OD_MOST_DIMENSIONS = 64, OD_MESSAGE_BYTES = 1024 };

typedef struct {
    bool present;
    od_dtype dtype;
    char *data;
    int rank;
    const int64_t *shape;
    const int64_t *strides; /* null for a dense, row-major array */
    bool strides_in_items;  /* rather than in bytes */
} od_array;

/* One call. The entry fills in the first four members, and provides the memory behind them. */
typedef struct {
    const od_operator *op;
    od_array *arrays; /* one for each operand */
    const od_field *fields;
    int64_t *sizes;

    const od_variant *variant;
    uint64_t stream; /* of the items' seeds */
    int rank; /* of the leading dimensions */
    int64_t shape[OD_MOST_DIMENSIONS], items;
    int64_t *steps; /* for each operand, its bytes along each leading dimension */

    /* Of the items that fail, the first is reported, however the threads divide them. */
    atomic_flag reporting;
    _Atomic int64_t failed_at;
    char message[OD_MESSAGE_BYTES];
} od_call;

/* Calls `od_run_items` on ranges of at least `grain` items that cover the call, on any threads. */
typedef void od_threads(od_call *call, int64_t grain, void *context);

/* The steps of a call, in order. Each gives a message on failure, and otherwise null. */

/* Choose the variant for the first `typed` arrays, and broadcast and measure the inputs. */
const char *od_resolve(od_call *call, int typed);
/* Write an output's shape, and give its rank. */
int od_output_shape(const od_call *call, int operand, int64_t *shape);
/* Check the outputs, which must be dense, and fill them. */
const char *od_run(od_call *call, od_threads *threads, void *context);

void od_run_items(int64_t begin, int64_t end, void *call);

/* Share the items between this thread and `helpers` others. `start` begins a task on another
   thread, or gives false. It waits only for work that has begun, so a busy pool is no harm. */
typedef bool od_start(void (*task)(void *), void *argument, void *context);
void od_share(od_call *call, int64_t grain, int64_t helpers, od_start *start, void *context);

/* Threads of our own, for a framework that has none. */
od_threads od_own_threads;

static inline int64_t od_itemsize(od_dtype dtype) {
    static const char sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
    return sizes[dtype];
}

static inline od_dtype od_c_type(od_dtype dtype) {
    return dtype == OD_FLOAT16 || dtype == OD_BFLOAT16 ? OD_FLOAT32 : dtype;
}

/* What JAX has in place of a dtype, unless 64 bits are switched on. */
static inline od_dtype od_narrowed(od_dtype dtype) {
    bool wide = dtype == OD_INT64 || dtype == OD_UINT64 || dtype == OD_FLOAT64;
    return wide || dtype == OD_COMPLEX128 ? dtype - 1 : dtype;
}

/* Copy `count` elements that lie `stride` bytes apart to adjacent ones. False if one overflows. */
bool od_convert(char *to, od_dtype to_dtype, const char *from, od_dtype from_dtype, int64_t stride,
                int64_t count);

#endif
