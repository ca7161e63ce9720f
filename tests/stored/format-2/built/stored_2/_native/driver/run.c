/* Walks the leading dimensions, and hands the kernel's loop items that are dense and aligned. */
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

enum {
    BLOCK = 1024,              /* elements of an element-wise operand that are copied at a time */
    WORK_FOR_THREAD = 1 << 16, /* elements that are worth a thread's start */
};

/* XLA's threads flush subnormals to zero. Undo that, so that every framework gets one result. */
#if defined(__x86_64__)
static const uint64_t FLUSHING = 0x8040;
static uint64_t get_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
static const uint64_t FLUSHING = 1 << 24;
static uint64_t get_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
static const uint64_t FLUSHING = 0;
static uint64_t get_mode(void) { return 0; }
static void set_mode(uint64_t mode) { (void)mode; }
#endif

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* An item's seed follows from its number alone, so the threads and the layout do not matter. */
static const char *run_loop(const od_call *call, int64_t first, int64_t count, char *const *data,
                            const int64_t *steps) {
    const uint64_t mode = get_mode();
    if (mode & FLUSHING) set_mode(mode & ~FLUSHING);
    const uint64_t stream = od_advance(call->stream, first);
    const char *error = call->variant->loop(count, data, steps, call->sizes, call->fields, stream);
    if (mode & FLUSHING) set_mode(mode);
    return error;
}

/* In bytes. */
static int64_t stride_of(const od_array *array, int axis) {
    int64_t stride = od_itemsize(array->dtype);
    if (array->strides) return array->strides[axis] * (array->strides_in_items ? stride : 1);
    while (++axis < array->rank) stride *= array->shape[axis];
    return stride;
}

static int64_t elements_in_item(const od_call *call, int k) {
    const od_operand *operand = &call->op->operands[k];
    int64_t count = 1;
    for (int axis = 0; axis < operand->rank; axis++) count *= call->sizes[operand->dims[axis]];
    return count;
}

/* Whether the loop can use this operand's items where they are. */
static inline bool is_usable(const od_call *call, int k) {
    const od_array *array = &call->arrays[k];
    if (array->dtype != od_c_type(call->variant->dtypes[k])) return false;
    int64_t dense = od_itemsize(array->dtype);
    uint64_t misaligned = (uintptr_t)array->data;
    if (call->op->elementwise && call->rank && call->steps[(k + 1) * call->rank - 1] != dense)
        return false;
    for (int axis = array->rank; array->strides && axis--;) {
        if (array->shape[axis] == 1) continue;
        int64_t stride = stride_of(array, axis);
        if (axis >= array->rank - call->op->operands[k].rank && stride != dense) return false;
        misaligned |= (uint64_t)stride;
        dense *= array->shape[axis];
    }
    return !(misaligned & (uint64_t)(least(od_itemsize(array->dtype), 8) - 1));
}

/* Copy what lies at `from`, along `axis` and those after it. Gives the end of the copy. */
static char *gather(char *to, od_dtype dtype, const od_array *array, const char *from, int axis) {
    bool scalar = axis == array->rank;
    int64_t count = scalar ? 1 : array->shape[axis], stride = scalar ? 0 : stride_of(array, axis);
    if (axis + 1 >= array->rank) {
        od_convert(to, dtype, from, array->dtype, stride, count);
        return to + count * od_itemsize(dtype);
    }
    for (int64_t i = 0; i < count; i++) to = gather(to, dtype, array, from + i * stride, axis + 1);
    return to;
}

/* Run `count` items that follow one another along the last leading dimension. An operand with a
   `copy` goes through that, and `copied` says which of its items are there already. */
static const char *run_row(const od_call *call, char **at, const int64_t *steps, int64_t first,
                           int64_t count, char *const *copy, const char **copied) {
    const od_operator *op = call->op;
    const int operands = op->inputs + op->outputs;
    char *data[operands];
    for (int k = 0; k < operands; k++) {
        const od_array *array = &call->arrays[k];
        data[k] = copy[k] ? copy[k] : at[k];
        if (!copy[k] || k >= op->inputs || (at[k] == copied[k] && !op->elementwise)) continue;
        od_dtype dtype = od_c_type(call->variant->dtypes[k]);
        if (op->elementwise) od_convert(copy[k], dtype, at[k], array->dtype, steps[k], count);
        else gather(copy[k], dtype, array, at[k], array->rank - op->operands[k].rank);
        copied[k] = at[k];
    }
    const char *error = run_loop(call, first, count, data, steps);
    for (int k = op->inputs; k < operands && !error; k++) {
        od_dtype dtype = od_c_type(call->variant->dtypes[k]);
        if (copy[k] && !od_convert(at[k], call->arrays[k].dtype, copy[k], dtype, od_itemsize(dtype),
                                   count * elements_in_item(call, k)))
            error = "its result does not fit 32 bits; set jax_enable_x64";
    }
    return error;
}

static void report(od_call *call, int64_t item, const char *message) {
    while (atomic_flag_test_and_set(&call->reporting)) {}
    if (item < call->failed_at) {
        call->failed_at = item;
        snprintf(call->message, sizeof call->message, "%s", message);
    }
    atomic_flag_clear(&call->reporting);
}

void od_run_items(int64_t begin, int64_t end, void *argument) {
    od_call *call = argument;
    const int operands = call->op->inputs + call->op->outputs, rank = call->rank;
    const int64_t row = rank ? call->shape[rank - 1] : 1;
    const int64_t block = call->op->elementwise ? least(BLOCK, row) : 1;
    const char *error = NULL, *copied[operands];
    char *copy[operands], *at[operands];
    int64_t steps[operands], most = row;
    for (int k = 0; k < operands; k++) {
        steps[k] = rank ? call->steps[(k + 1) * rank - 1] : 0;
        copied[k] = copy[k] = NULL;
        if (!call->arrays[k].present || is_usable(call, k)) continue;
        int64_t elements = elements_in_item(call, k);
        int64_t size = od_itemsize(od_c_type(call->variant->dtypes[k]));
        if (elements && !(copy[k] = malloc((size_t)(block * elements * size))))
            error = "there is not enough memory to copy an operand";
        most = block;
    }
    for (int64_t count; !error && begin < end && begin < call->failed_at; begin += count) {
        for (int k = 0; k < operands; k++) at[k] = call->arrays[k].data;
        int64_t rest = begin;
        for (int axis = rank; rest && axis--; rest /= call->shape[axis])
            for (int k = 0; k < operands; k++)
                if (at[k]) at[k] += rest % call->shape[axis] * call->steps[k * rank + axis];
        count = least(least(most, end - begin), begin ? row - begin % row : row);
        if ((error = run_row(call, at, steps, begin, count, copy, copied))) break;
    }
    if (error) report(call, begin, error);
    for (int k = 0; k < operands; k++)
        if (copy[k]) free(copy[k]);
}

/* Find the operands' steps. Leading dimensions of size 1 go, and neighbours become one where every
   operand allows, so that rows are as long as they can be. */
static void merge_dimensions(od_call *call) {
    const int operands = call->op->inputs + call->op->outputs, given = call->rank;
    int64_t steps[given][operands];
    int rank = 0;
    for (int axis = 0; axis < given; axis++) {
        const int64_t size = call->shape[axis];
        if (size == 1) continue;
        bool merges = rank > 0;
        for (int k = 0; k < operands; k++) {
            const od_array *array = &call->arrays[k];
            int own = array->present ? axis - given + array->rank - call->op->operands[k].rank : -1;
            steps[rank][k] = own < 0 || array->shape[own] == 1 ? 0 : stride_of(array, own);
            merges = merges && steps[rank - 1][k] == steps[rank][k] * size;
        }
        for (int k = 0; merges && k < operands; k++) steps[rank - 1][k] = steps[rank][k];
        if (merges) call->shape[rank - 1] *= size;
        else call->shape[rank++] = size;
    }
    call->rank = rank;
    for (int k = 0; k < operands; k++)
        for (int axis = 0; axis < rank; axis++) call->steps[k * rank + axis] = steps[axis][k];
}

/* A guess at the cost of an item: its elements, or a loop over all its dimensions at once. */
static double work_in_item(const od_call *call) {
    double elements = 0, nested = 1;
    for (int k = 0; k < call->op->inputs + call->op->outputs; k++)
        elements += (double)elements_in_item(call, k);
    for (int i = 0; i < call->op->named_sizes; i++) nested *= (double)call->sizes[i];
    return 1 + (elements > nested ? elements : nested);
}

static bool has_its_shape(const od_call *call, int k) {
    const od_array *array = &call->arrays[k];
    const od_operand *output = &call->op->operands[k];
    if (array->rank != call->rank + output->rank) return false;
    for (int axis = 0; axis < call->rank; axis++)
        if (array->shape[axis] != call->shape[axis]) return false;
    for (int axis = 0; axis < output->rank; axis++)
        if (array->shape[call->rank + axis] != call->sizes[output->dims[axis]]) return false;
    return true;
}

/* Start the call's stream from its seed, which then has no further part in the call. */
static bool take_seed(od_call *call) {
    od_array *seed = &call->arrays[0];
    uint32_t halves[2];
    if (seed->rank != 1) return false;
    gather((char *)halves, OD_INT32, seed, seed->data, 0);
    call->stream = od_seed((uint64_t)halves[0] << 32 | halves[1], 0);
    *seed = (od_array){.present = false};
    return true;
}

const char *od_run(od_call *call, od_threads *threads, void *context) {
    const od_operator *op = call->op;
    const int operands = op->inputs + op->outputs;
    static max_align_t nothing; /* for an empty array to point to, since null means absent */
    char *data[operands];
    int64_t steps[operands * (call->rank + 1)];
    call->stream = 0;
    if (op->random && !take_seed(call)) return "its seed must have one dimension";
    bool is_one_item = !call->rank; /* which can be used where it is, and needs none of the rest */
    for (int k = 0; k < operands; k++) {
        od_array *array = &call->arrays[k];
        if (k >= op->inputs && !has_its_shape(call, k))
            return "a result's shape does not fit the signature that it was compiled with";
        if (array->present && !array->data) array->data = (char *)&nothing;
        data[k] = array->data;
        steps[k] = 0;
        is_one_item = is_one_item && (!array->present || is_usable(call, k));
    }
    if (is_one_item) return run_loop(call, 0, 1, data, steps);
    call->items = 1;
    for (int axis = 0; axis < call->rank; axis++) call->items *= call->shape[axis];
    if (!call->items) return NULL;

    call->steps = steps;
    if (call->rank) merge_dimensions(call);
    call->reporting = (atomic_flag)ATOMIC_FLAG_INIT;
    atomic_init(&call->failed_at, INT64_MAX);
    int64_t grain = call->items > 1 ? 1 + (int64_t)(WORK_FOR_THREAD / work_in_item(call)) : 1;
    if (op->serial || call->items < 2 * grain) od_run_items(0, call->items, call);
    else threads(call, grain, context);
    call->steps = NULL;
    return call->failed_at < INT64_MAX ? call->message : NULL;
}
