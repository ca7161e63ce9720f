/* The few structures of XLA's foreign function interface that the handler reads, at version 0.1.
   Later versions only add members at the end. A test compares the layout with jaxlib's header. */
#ifndef OPDSL_XLA_H
#define OPDSL_XLA_H

#include <stddef.h>
#include <stdint.h>

typedef struct xla_extension {
    size_t bytes;
    int kind;
    struct xla_extension *next;
    struct xla_metadata *metadata; /* only where `kind` is XLA_METADATA */
} xla_extension;
enum { XLA_METADATA = 1, XLA_INVALID_ARGUMENT = 3, XLA_SCALAR = 3, XLA_STRING = 4 };

/* Nearly every structure starts with its own size, and a list of extensions. */
typedef struct { size_t bytes; xla_extension *extension; } xla_head;

typedef struct { xla_head head; int major, minor; } xla_version;
typedef struct xla_metadata { size_t bytes; xla_version version; uint32_t traits; } xla_metadata;

typedef struct { xla_head head; int dtype; char *data; int64_t rank, *shape; } xla_buffer;
typedef struct { xla_head head; int64_t count; int *kinds; xla_buffer **buffers; } xla_buffers;

typedef struct { const char *start; size_t length; } xla_string;
typedef struct { int dtype; void *value; } xla_scalar;
typedef struct {
    xla_head head;
    int64_t count;
    int *kinds;
    xla_string **names;
    void **values;
} xla_attributes;

typedef struct { xla_head head; const char *message; int code; } xla_new_error;
typedef struct { xla_head head; void *error; } xla_old_error;
typedef struct { xla_head head; void *context; void (*task)(void *); void *argument; } xla_task;
typedef struct { xla_head head; void *context; int64_t *count; } xla_pool_size;

/* Those that give a pointer give an error, or null. */
typedef struct {
    xla_head head;
    xla_version version;
    void *internal;
    void *(*create_error)(xla_new_error *);
    void *unused_one;
    void (*destroy_error)(xla_old_error *);
    void *unused_eight[8];
    void *(*schedule)(xla_task *);
    void *(*count_threads)(xla_pool_size *);
} xla_api;

typedef struct {
    xla_head head;
    const xla_api *api;
    void *context;
    int stage;
    xla_buffers inputs, outputs;
    xla_attributes attributes;
} xla_frame;

/* XLA's number for each of our dtypes, in their order. */
#define XLA_DTYPES(X) \
    X(1, OD_BOOL) X(2, OD_INT8) X(3, OD_INT16) X(4, OD_INT32) X(5, OD_INT64) \
    X(6, OD_UINT8) X(7, OD_UINT16) X(8, OD_UINT32) X(9, OD_UINT64) \
    X(10, OD_FLOAT16) X(16, OD_BFLOAT16) X(11, OD_FLOAT32) X(12, OD_FLOAT64) \
    X(15, OD_COMPLEX64) X(18, OD_COMPLEX128)

#endif
