/* From the operands' dtypes and shapes to a variant, the sizes and the leading dimensions. */
#include <stdio.h>
#include <string.h>

#include "driver.h"

OD_EXPORT const od_operator *od_find(const char *key) {
    const od_operator *const *op = od_operators;
    while (*op && strcmp((*op)->key, key)) op++;
    return *op;
}

static bool matches(const od_call *call, const od_variant *variant, int typed, bool narrowed) {
    for (int k = 0; k < typed; k++) {
        od_dtype given = call->arrays[k].dtype, own = variant->dtypes[k];
        if (call->arrays[k].present && given != own && !(narrowed && given == od_narrowed(own)))
            return false;
    }
    return true;
}

static const od_variant *choose_variant(const od_call *call, int typed) {
    const od_operator *op = call->op;
    /* An entry that must allocate the outputs knows only the inputs, and needs an exact match. */
    for (int narrowed = 0; narrowed <= (typed > op->inputs); narrowed++)
        for (int i = 0; i < op->variant_count; i++)
            if (matches(call, &op->variants[i], typed, narrowed)) return &op->variants[i];
    return NULL;
}

/* Take in one input's leading dimensions, and the named sizes that it is the first to have. */
static const char *measure(od_call *call, const od_array *array, const od_operand *operand) {
    int leading = array->rank - operand->rank;
    int64_t *shape = call->shape + call->rank - leading;
    for (int axis = 0; axis < leading; axis++) {
        if (shape[axis] == 1) shape[axis] = array->shape[axis];
        else if (array->shape[axis] != 1 && array->shape[axis] != shape[axis])
            return "the leading dimensions of its inputs do not broadcast";
    }
    for (int axis = 0; axis < operand->rank; axis++)
        call->sizes[operand->dims[axis]] = array->shape[leading + axis];
    return NULL;
}

const char *od_resolve(od_call *call, int typed) {
    const od_operator *op = call->op;
    if (!(call->variant = choose_variant(call, typed)))
        return "its native kernel was not compiled for these dtypes of inputs and results";
    call->rank = 0;
    for (int k = 0; k < op->inputs; k++) {
        if (!call->arrays[k].present && !op->operands[k].optional) return "an input is missing";
        int leading = call->arrays[k].present ? call->arrays[k].rank - op->operands[k].rank : 0;
        if (leading < 0) return "an input has too few dimensions";
        if (leading > call->rank) call->rank = leading;
    }
    for (int k = op->inputs; k < op->inputs + op->outputs; k++)
        if (call->rank + op->operands[k].rank > OD_MOST_DIMENSIONS)
            return "a result would have more than 64 dimensions";
    for (int axis = 0; axis < call->rank; axis++) call->shape[axis] = 1;
    for (int i = 0; i < op->named_sizes; i++) call->sizes[i] = 0;
    for (int k = 0; k < op->inputs; k++) {
        if (!call->arrays[k].present) continue;
        const char *error = measure(call, &call->arrays[k], &op->operands[k]);
        if (error) return error;
    }
    const char *refusal = op->derive ? op->derive(call->sizes, call->fields) : NULL;
    if (refusal) return refusal;
    for (int i = op->named_sizes; i < op->sizes; i++)
        if (call->sizes[i] < 0) return "a result would have a negative size";
    for (int k = 0; k < op->inputs; k++) {
        const od_array *array = &call->arrays[k];
        const od_operand *operand = &op->operands[k];
        const int leading = array->rank - operand->rank;
        for (int axis = 0; array->present && axis < operand->rank; axis++)
            if (array->shape[leading + axis] != call->sizes[operand->dims[axis]])
                return "the shapes of its inputs do not fit its signature";
    }
    return NULL;
}

int od_output_shape(const od_call *call, int operand, int64_t *shape) {
    const od_operand *output = &call->op->operands[operand];
    for (int axis = 0; axis < call->rank; axis++) shape[axis] = call->shape[axis];
    for (int axis = 0; axis < output->rank; axis++)
        shape[call->rank + axis] = call->sizes[output->dims[axis]];
    return call->rank + output->rank;
}

static int64_t refuse(const char **error) {
    *error = "the size of a result is undefined, or does not fit 64 bits";
    return 0;
}

int64_t od_add(int64_t a, int64_t b, const char **error) {
    return __builtin_add_overflow(a, b, &a) ? refuse(error) : a;
}

int64_t od_subtract(int64_t a, int64_t b, const char **error) {
    return __builtin_sub_overflow(a, b, &a) ? refuse(error) : a;
}

int64_t od_multiply(int64_t a, int64_t b, const char **error) {
    return __builtin_mul_overflow(a, b, &a) ? refuse(error) : a;
}

int64_t od_floor_divide(int64_t a, int64_t b, const char **error) {
    if (b == -1) return od_subtract(0, a, error); /* C's division can trap */
    return b ? a / b - (a % b && (a < 0) != (b < 0)) : refuse(error);
}

int64_t od_remainder(int64_t a, int64_t b, const char **error) {
    if (!b) return refuse(error);
    const int64_t rest = b == -1 ? 0 : a % b;
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t od_power(int64_t a, int64_t b, const char **error) {
    int64_t result = 1;
    for (; b > 0; b /= 2) {
        if (b % 2) result = od_multiply(result, a, error);
        if (b > 1) a = od_multiply(a, a, error);
    }
    return b ? refuse(error) : result;
}

const char *od_keep(const char *message) {
    static _Thread_local char kept[OD_MESSAGE_BYTES];
    snprintf(kept, sizeof kept, "%s", message);
    return kept;
}
