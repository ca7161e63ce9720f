/* Runs a recipe of loops over arrays, block by block, so that intermediate values stay in cache. */
#include <fenv.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* From Python's stable ABI. Declaring it here saves needing Python's headers. */
typedef struct {
    char *data;
    void *owner;
    ptrdiff_t bytes, itemsize;
    int readonly, ndim;
    char *format;
    ptrdiff_t *shape, *strides, *suboffsets;
    void *internal;
} Buffer;
enum { WITH_STRIDES = 0x18 };
void *PyTuple_GetItem(void *tuple, ptrdiff_t index);
int PyObject_GetBuffer(void *object, Buffer *buffer, int flags);
void PyBuffer_Release(Buffer *buffer);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *state);

enum {
    BLOCK = 2048,              /* elements */
    LINE = 64,                 /* bytes in a cache line; `fill` writes whole ones */
    WORK_TO_RELEASE = 1 << 14, /* work is elements times operators */
    WORK_FOR_THREAD = 1 << 21,
    MOST_THREADS = 64,
    MOST_DIMENSIONS = 64,
    MOST_ARGUMENTS = 256,
};
enum { DIVIDE = 1, OVERFLOWED = 2, UNDERFLOWED = 4, INVALID = 8, FAILED = 16 }; /* as NumPy's */
enum { SINGLE, FLAT, GATHERED }; /* how an array's blocks are found */
#define ERRORS (FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID)

typedef int Loop(void *context, char *const *data, const ptrdiff_t *count,
                 const ptrdiff_t *strides, void *aux);

/* Made by in_c.py. After a flag for each array come the steps. A step's `arguments` are the
   block of each, and then the stride of each. */
typedef struct {
    ptrdiff_t arrays, scratch, steps, operators, threads, by_rows, is_scalar[];
} Recipe;
typedef struct { Loop *loop; void *context, *aux; ptrdiff_t count, arguments[]; } Step;

/* One thread's part: the elements from `start` to `stop` of the result, in row-major order. */
typedef struct {
    const Recipe *recipe;
    const Buffer *arrays;
    ptrdiff_t start, stop;
    int status, is_thread;
    pthread_t thread;
} Part;

static ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

static int is_aligned(const char *data, ptrdiff_t itemsize) {
    return ((uintptr_t)data & (itemsize - 1)) == 0;
}

/* Whether element i of the result is simply element i of the array. */
static int is_flat(const Buffer *array, const Buffer *result) {
    ptrdiff_t stride = array->itemsize;
    for (int axis = array->ndim; axis--; stride *= array->shape[axis])
        if (array->shape[axis] != 1 && array->strides[axis] != stride) return 0;
    return array->bytes * result->itemsize == result->bytes * array->itemsize &&
           is_aligned(array->data, array->itemsize);
}

static void fill(char *to, const char *from, ptrdiff_t itemsize, ptrdiff_t count) {
    uint64_t pattern;
    for (int i = 0; i < 8; i++) ((char *)&pattern)[i] = from[i & (itemsize - 1)];
    typedef uint64_t Line __attribute__((vector_size(LINE), aligned(1), may_alias));
    for (char *end = to + count * itemsize; to < end; to += LINE) *(Line *)to = (Line){0} + pattern;
}

static ptrdiff_t stride_of(const Buffer *array, const Buffer *result, int axis) {
    axis -= result->ndim - array->ndim;
    return axis < 0 || array->shape[axis] == 1 ? 0 : array->strides[axis];
}

static char *element(const Buffer *array, const Buffer *result, const ptrdiff_t *index) {
    char *data = array->data;
    for (int axis = 0; axis < result->ndim; axis++)
        data += index[axis] * stride_of(array, result, axis);
    return data;
}

/* Move `index` on by `count` elements in row-major order. */
static void advance(ptrdiff_t *index, const Buffer *result, ptrdiff_t count) {
    for (int axis = result->ndim; axis-- && count;) {
        const ptrdiff_t size = result->shape[axis], sum = index[axis] + count;
        count = sum < size ? 0 : sum == size ? 1 : sum / size;
        index[axis] = sum - count * size;
    }
}

/* `count` elements of the broadcast array, from `start` on: in place, or copied to `block`. */
static char *gather(const Buffer *array, const Buffer *result, const ptrdiff_t *start,
                    ptrdiff_t count, char *block) {
    const int last = result->ndim - 1;
    const ptrdiff_t size = array->itemsize, row = result->shape[last];
    const ptrdiff_t stride = stride_of(array, result, last);
    char *from = element(array, result, start);
    int in_one_piece = count == 1 || (stride == size && start[last] + count <= row);
    if (in_one_piece && is_aligned(from, size)) return from;

    ptrdiff_t index[MOST_DIMENSIONS];
    memcpy(index, start, result->ndim * sizeof *index);
    for (char *to = block; count; from = element(array, result, index)) {
        const ptrdiff_t run = least(count, row - index[last]);
        if (stride == 0) fill(to, from, size, run);
        else if (stride == size) memcpy(to, from, run * size);
        else if (size == 4) for (int i = 0; i < run; i++) memcpy(to + 4 * i, from + i * stride, 4);
        else if (size == 8) for (int i = 0; i < run; i++) memcpy(to + 8 * i, from + i * stride, 8);
        else for (int i = 0; i < run; i++) to[i] = from[i * stride];
        to += run * size;
        count -= run;
        advance(index, result, run);
    }
    return block;
}

/* Run each step on one block, and give the floating-point errors or FAILED. */
static int run_steps(const Recipe *recipe, char *const *data, ptrdiff_t count) {
    const Step *step = (const Step *)(recipe->is_scalar + recipe->arrays);
    int raised = 0;
    for (ptrdiff_t left = recipe->steps; left--;) {
        char *pointers[MOST_ARGUMENTS];
        const ptrdiff_t *strides = step->arguments + step->count;
        for (ptrdiff_t i = 0; i < step->count; i++) pointers[i] = data[step->arguments[i]];
        if (step->loop(step->context, pointers, &count, strides, step->aux)) return FAILED;
        raised |= fetestexcept(ERRORS); /* now, since some of NumPy's loops clear the flags */
        step = (const Step *)(strides + step->count);
    }
    return (raised & FE_DIVBYZERO ? DIVIDE : 0) | (raised & FE_OVERFLOW ? OVERFLOWED : 0) |
           (raised & FE_UNDERFLOW ? UNDERFLOWED : 0) | (raised & FE_INVALID ? INVALID : 0);
}

static void *run_part(void *argument) {
    Part *part = argument;
    const Recipe *recipe = part->recipe;
    const Buffer *arrays = part->arrays, *result = &arrays[recipe->arrays - 1];
    const ptrdiff_t blocks = recipe->arrays + recipe->scratch;
    const ptrdiff_t room = (least(part->stop - part->start, BLOCK) * 8 / LINE + 2) * LINE;
    char **data = malloc(blocks * (sizeof *data + 1 + room) + LINE);
    if (!data) {
        part->status = FAILED;
        return NULL;
    }
    char *kinds = (char *)(data + blocks), *memory = kinds + blocks;
    memory += -(uintptr_t)memory % LINE;
    for (ptrdiff_t i = 0; i < blocks; i++) data[i] = memory + i * room;

    int by_rows = 0, last = result->ndim - 1;
    for (ptrdiff_t i = 0; i < recipe->arrays; i++) {
        int single = recipe->is_scalar[i] && arrays[i].bytes == arrays[i].itemsize;
        kinds[i] = single ? SINGLE : is_flat(&arrays[i], result) ? FLAT : GATHERED;
        if (single) memcpy(data[i], arrays[i].data, arrays[i].itemsize);
        by_rows |= recipe->by_rows && kinds[i] == GATHERED;
    }
    ptrdiff_t index[MOST_DIMENSIONS];
    memset(index, 0, result->ndim * sizeof *index);
    advance(index, result, part->start);
    if (fetestexcept(ERRORS)) feclearexcept(ERRORS);
    for (ptrdiff_t start = part->start, count; start < part->stop; start += count) {
        /* End on a cache line of the result, so that the next block starts on one. */
        const uintptr_t end = (uintptr_t)result->data + (start + BLOCK) * result->itemsize;
        count = least(BLOCK - (int)(end % LINE) / (int)result->itemsize, part->stop - start);
        if (by_rows) count = least(count, result->shape[last] - index[last]);
        for (ptrdiff_t i = 0; i < recipe->arrays; i++) {
            const ptrdiff_t needed = recipe->is_scalar[i] ? 1 : count;
            if (kinds[i] == FLAT) data[i] = arrays[i].data + start * arrays[i].itemsize;
            if (kinds[i] == GATHERED)
                data[i] = gather(&arrays[i], result, index, needed, memory + i * room);
        }
        part->status |= run_steps(recipe, data, count);
        advance(index, result, count);
    }
    free(data);
    return NULL;
}

static int run_parts(const Recipe *recipe, const Buffer *arrays, ptrdiff_t size) {
    const ptrdiff_t wanted = least(size * recipe->operators / WORK_FOR_THREAD, size / BLOCK);
    const ptrdiff_t count = wanted ? least(least(recipe->threads, MOST_THREADS), wanted) : 1;
    Part parts[MOST_THREADS];
    for (ptrdiff_t i = 0; i < count; i++) {
        parts[i] = (Part){recipe, arrays, .start = size * i / count, .stop = size * (i + 1) / count};
        if (i) parts[i].is_thread = !pthread_create(&parts[i].thread, NULL, run_part, &parts[i]);
    }
    int status = 0;
    for (ptrdiff_t i = 0; i < count; i++) {
        if (parts[i].is_thread) pthread_join(parts[i].thread, NULL);
        else run_part(&parts[i]);
        status |= parts[i].status;
    }
    return status;
}

/* The last arrays of the tuple are the results: not empty, row-major, and of one shape, to which
   the others broadcast. Called with the GIL held. */
int run(const Recipe *recipe, void *tuple) {
    Buffer *arrays = malloc(recipe->arrays * sizeof *arrays);
    ptrdiff_t held = 0;
    int status = FAILED;
    while (arrays && held < recipe->arrays &&
           !PyObject_GetBuffer(PyTuple_GetItem(tuple, held), &arrays[held], WITH_STRIDES))
        held++;
    if (held == recipe->arrays) {
        ptrdiff_t size = arrays[held - 1].bytes / arrays[held - 1].itemsize;
        void *state = size * recipe->operators >= WORK_TO_RELEASE ? PyEval_SaveThread() : NULL;
        status = run_parts(recipe, arrays, size);
        if (state) PyEval_RestoreThread(state);
    }
    while (held--) PyBuffer_Release(&arrays[held]);
    free(arrays);
    return status;
}
