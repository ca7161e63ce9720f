/* The entry for PyTorch: a boxed CPU kernel.

   The stack holds the inputs and then the fields, and the kernel owns them. It leaves its results
   there. PyTorch's errors are C++ exceptions, which pass through these frames. */
#include "torch.h"

#include <stdio.h>
#include <string.h>

#include "driver.h"

#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
#define NAME(result, name, ...) #name " "

/* Python fills in the functions that are named here, and PyTorch's number for each dtype. */
OD_EXPORT const char od_torch_names[] = TORCH_FUNCTIONS(NAME);
OD_EXPORT struct { TORCH_FUNCTIONS(MEMBER) } od_torch_api;
OD_EXPORT int32_t od_torch_dtypes[OD_DTYPES], od_torch_cpu;

/* The kernel allocates the outputs, so there is none unless it can tell their dtypes. */
OD_EXPORT void (*od_torch_kernel(const od_operator *op))(uint64_t *, uint64_t, uint64_t) {
    return op->typed_by_inputs ? op->torch : NULL;
}

static void *pointer_in(uint64_t word) { return (void *)(uintptr_t)word; }

/* An optional tensor lies in a box of its own, or is null. */
static torch_tensor take_tensor(uint64_t word, bool optional) {
    uint64_t *box = pointer_in(word);
    if (!optional || !box) return box;
    torch_tensor tensor = pointer_in(*box);
    od_torch_api.torch_delete_stable_ivalue(box);
    return tensor;
}

static bool read_input(torch_tensor tensor, od_array *array) {
    *array = (od_array){.present = tensor, .strides_in_items = true};
    if (!tensor) return true;
    int64_t rank, *shape, *strides;
    int32_t number;
    const void *data;
    if (od_torch_api.aoti_torch_get_dim(tensor, &rank) ||
        od_torch_api.aoti_torch_get_sizes(tensor, &shape) ||
        od_torch_api.aoti_torch_get_strides(tensor, &strides) ||
        od_torch_api.aoti_torch_get_dtype(tensor, &number) ||
        od_torch_api.torch_get_const_data_ptr(tensor, &data))
        return false;
    while (array->dtype < OD_DTYPES && od_torch_dtypes[array->dtype] != number) array->dtype++;
    array->data = (char *)data;
    array->rank = (int)rank;
    array->shape = shape;
    array->strides = strides;
    return true;
}

static bool read_field(char kind, uint64_t word, od_field *field) {
    size_t length;
    if (kind == 'f') field->flag = word & 0xff;
    else if (kind != 't') memcpy(field, &word, sizeof word);
    return kind != 't' || (!od_torch_api.torch_string_c_str(pointer_in(word), &field->text) &&
                           !od_torch_api.torch_string_length(pointer_in(word), &length) &&
                           length == strlen(field->text));
}

static bool make_output(od_call *call, int k, torch_tensor *tensor) {
    int64_t shape[OD_MOST_DIMENSIONS], strides[OD_MOST_DIMENSIONS], *kept, stride = 1;
    const int rank = od_output_shape(call, k, shape);
    for (int axis = rank; axis--;) {
        strides[axis] = stride;
        if (shape[axis] && __builtin_mul_overflow(stride, shape[axis], &stride)) return false;
    }
    const od_dtype dtype = call->variant->dtypes[k];
    void *data;
    if (od_torch_api.aoti_torch_empty_strided(rank, shape, strides, od_torch_dtypes[dtype],
                                              od_torch_cpu, 0, tensor) ||
        od_torch_api.aoti_torch_get_sizes(*tensor, &kept) ||
        od_torch_api.torch_get_mutable_data_ptr(*tensor, &data))
        return false;
    call->arrays[k] =
        (od_array){.present = true, .dtype = dtype, .data = data, .rank = rank, .shape = kept};
    return true;
}

static void use_pool(od_call *call, int64_t grain, void *context) {
    bool *failed = context;
    *failed = od_torch_api.torch_parallel_for(0, call->items, grain, od_run_items, call);
}

void od_torch(const od_operator *op, uint64_t *stack) {
    const int field_count = (int)strlen(op->fields), operands = op->inputs + op->outputs;
    const char *error = NULL;
    torch_tensor tensors[operands];
    od_array arrays[operands];
    for (int k = 0; k < operands; k++) {
        tensors[k] = k < op->inputs ? take_tensor(stack[k], op->operands[k].optional) : NULL;
        if (!read_input(tensors[k], &arrays[k])) error = "it cannot read an input's data";
    }
    od_field fields[field_count + 1];
    for (int i = 0; i < field_count; i++)
        if (!read_field(op->fields[i], stack[op->inputs + i], &fields[i]))
            error = "a string for a native kernel cannot hold a null character";

    int64_t sizes[op->sizes + 1];
    od_call call;
    call.op = op, call.arrays = arrays, call.fields = fields, call.sizes = sizes;
    if (!error) error = od_resolve(&call, op->inputs);
    for (int k = op->inputs; k < operands && !error; k++)
        if (!make_output(&call, k, &tensors[k])) error = "there is not enough memory for a result";
    bool failed = false;
    if (!error) error = od_run(&call, use_pool, &failed);
    if (failed) error = "PyTorch's threads could not run it";

    for (int i = 0; i < field_count; i++)
        if (op->fields[i] == 't')
            od_torch_api.torch_delete_string(pointer_in(stack[op->inputs + i]));
    for (int k = 0; k < operands; k++) {
        if (k >= op->inputs && !error) stack[k - op->inputs] = (uintptr_t)tensors[k];
        else if (tensors[k]) od_torch_api.aoti_torch_delete_tensor_object(tensors[k]);
    }
    if (!error) return;
    char message[2 * OD_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s: %s", op->name, error);
    od_torch_api.aoti_torch_check(false, __func__, "torch.c", __LINE__, message);
}
