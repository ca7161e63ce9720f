/* The entry for XLA: the handler of a custom call.

   The attributes are the fields, in order. If an input is absent, a last one has a letter for each
   input: "-" for an absent one. A string ends with a null character. */
#include "xla.h"

#include <stdio.h>

#include "driver.h"

/* The version that the handler claims. One binary then runs on many releases of jaxlib. */
OD_EXPORT int od_xla_minor_version = 1;

OD_EXPORT void *(*od_xla_handler(const od_operator *op))(void *) { return op->xla; }

static void *fail(const od_operator *op, const xla_api *api, const char *problem) {
    char message[2 * OD_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s: %s", op->name, problem);
    xla_new_error error = {{sizeof error, NULL}, message, XLA_INVALID_ARGUMENT};
    return api->create_error(&error);
}

static bool succeeded(const xla_api *api, void *error) {
    if (error) api->destroy_error(&(xla_old_error){{sizeof(xla_old_error), NULL}, error});
    return !error;
}

static bool start_in_pool(void (*task)(void *), void *argument, void *context) {
    const xla_frame *frame = context;
    xla_task request = {{sizeof request, NULL}, frame->context, task, argument};
    return succeeded(frame->api, frame->api->schedule(&request));
}

static void use_pool(od_call *call, int64_t grain, void *context) {
    const xla_frame *frame = context;
    int64_t count = 1;
    xla_pool_size request = {{sizeof request, NULL}, frame->context, &count};
    if (!succeeded(frame->api, frame->api->count_threads(&request))) count = 1;
    od_share(call, grain, count - 1, start_in_pool, context);
}

static od_dtype dtype_of(int number) {
#define CASE(number, dtype) case number: return dtype;
    switch (number) { XLA_DTYPES(CASE) }
    return OD_DTYPES;
}

static const char *text_of(const xla_attributes *attributes, int index, size_t least) {
    const xla_string *text = attributes->values[index];
    bool fits = attributes->kinds[index] == XLA_STRING && text->length > least;
    return fits && !text->start[text->length - 1] ? text->start : NULL;
}

static bool read_field(char kind, const xla_attributes *attributes, int index, od_field *field) {
    if (index >= attributes->count) return false;
    if (kind == 't') return (field->text = text_of(attributes, index, 0));
    const xla_scalar *scalar = attributes->values[index];
    od_dtype wanted = kind == 'i' ? OD_INT64 : kind == 'r' ? OD_FLOAT64 : OD_BOOL;
    if (attributes->kinds[index] != XLA_SCALAR || dtype_of(scalar->dtype) != wanted) return false;
    if (kind == 'i') field->integer = *(const int64_t *)scalar->value;
    if (kind == 'r') field->real = *(const double *)scalar->value;
    if (kind == 'f') field->flag = *(const bool *)scalar->value;
    return true;
}

static od_array array_of(const xla_buffer *buffer) {
    return (od_array){.present = true, .dtype = dtype_of(buffer->dtype), .data = buffer->data,
                      .rank = (int)buffer->rank, .shape = buffer->shape};
}

void *od_xla(const od_operator *op, void *argument) {
    xla_frame *frame = argument;
    if (frame->head.extension && frame->head.extension->kind == XLA_METADATA) {
        xla_metadata *metadata = frame->head.extension->metadata;
        metadata->version = (xla_version){{sizeof(xla_version), NULL}, 0, od_xla_minor_version};
        metadata->traits = 0;
        return NULL;
    }
    const char *mismatch = "the custom call does not fit the operator", *absent = NULL;
    const xla_attributes *attributes = &frame->attributes;
    od_field fields[attributes->count + 1];
    int read = 0;
    for (; op->fields[read]; read++)
        if (!read_field(op->fields[read], attributes, read, &fields[read]))
            return fail(op, frame->api, mismatch);
    if (read < attributes->count && !(absent = text_of(attributes, read, (size_t)op->inputs)))
        return fail(op, frame->api, mismatch);

    od_array arrays[op->inputs + op->outputs];
    int taken = 0;
    for (int k = 0; k < op->inputs; k++) {
        if (absent && absent[k] == '-') arrays[k] = (od_array){.present = false};
        else if (taken++ < frame->inputs.count)
            arrays[k] = array_of(frame->inputs.buffers[taken - 1]);
    }
    if (taken != frame->inputs.count || frame->outputs.count != op->outputs)
        return fail(op, frame->api, mismatch);
    for (int k = 0; k < op->outputs; k++)
        arrays[op->inputs + k] = array_of(frame->outputs.buffers[k]);

    int64_t sizes[op->sizes + 1];
    od_call call;
    call.op = op, call.arrays = arrays, call.fields = fields, call.sizes = sizes;
    const char *error = od_resolve(&call, op->inputs + op->outputs);
    if (!error) error = od_run(&call, use_pool, frame);
    return error ? fail(op, frame->api, error) : NULL;
}
