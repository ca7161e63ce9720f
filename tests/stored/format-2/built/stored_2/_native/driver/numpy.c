/* The entry for NumPy's arrays: a built-in function of Python, made without Python's headers.

   It takes the fields, the inputs and the outputs. Its `self` is the bytes of a binding. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

/* The library links to no Python, so runtime/core/native.py fills this in. */
OD_EXPORT struct {
    char *(*PyBytes_AsString)(void *);
    long long (*PyLong_AsLongLong)(void *);
    double (*PyFloat_AsDouble)(void *);
    const char *(*PyUnicode_AsUTF8AndSize)(void *, ptrdiff_t *);
    void *(*PyErr_Occurred)(void);
    void *(*PyErr_Format)(void *, const char *, ...);
    void *(*PyEval_SaveThread)(void);
    void (*PyEval_RestoreThread)(void *);
    void (*Py_IncRef)(void *);
    void *None, *True, *ValueError, *ndarray;
    size_t object_bytes; /* the size of every object's header, which ends with its type */
} od_python;

/* What follows that header in an `ndarray`. NumPy's ABI fixes it. */
typedef struct {
    char *data;
    int rank;
    const int64_t *shape, *strides;
} od_ndarray;
_Static_assert(sizeof(ptrdiff_t) == sizeof(int64_t), "native kernels need a 64-bit system");

static void *fail(const char *message) {
    return od_python.PyErr_Format(od_python.ValueError, "%s", message);
}

static bool read_field(char kind, void *object, od_field *field) {
    if (kind == 'f') field->flag = object == od_python.True;
    if (kind == 'i') field->integer = od_python.PyLong_AsLongLong(object);
    if (kind == 'r') field->real = od_python.PyFloat_AsDouble(object);
    if (kind == 't') {
        ptrdiff_t length;
        field->text = od_python.PyUnicode_AsUTF8AndSize(object, &length);
        if (field->text && strlen(field->text) != (size_t)length)
            fail("a string for a native kernel cannot hold a null character");
    }
    return !od_python.PyErr_Occurred();
}

/* The environment is read while the GIL is held, since Python may be changing it otherwise. */
static bool read_threads(int64_t *most) {
    const char *text = getenv("OPDSL_THREADS");
    char *end;
    *most = text && *text ? strtoll(text, &end, 10) : 0;
    return !(text && *text) || (*most > 0 && !*end);
}

static void *call_from_python(void *self, void *const *arguments, ptrdiff_t count) {
    /* The binding: the operator's address, and a byte for each operand's dtype. */
    const char *binding = od_python.PyBytes_AsString(self);
    const od_operator *op;
    memcpy(&op, binding, sizeof op);
    const int field_count = (int)strlen(op->fields), operands = op->inputs + op->outputs;
    if (count != field_count + operands) return fail("it was given the wrong number of arguments");

    od_field fields[field_count + 1];
    for (int i = 0; i < field_count; i++)
        if (!read_field(op->fields[i], arguments[i], &fields[i])) return NULL;
    od_array arrays[operands];
    for (int k = 0; k < operands; k++) {
        char *object = arguments[field_count + k];
        arrays[k] = (od_array){.present = object != od_python.None};
        if (!arrays[k].present) continue;
        void *const *header_end = (void *const *)(object + od_python.object_bytes);
        if (header_end[-1] != od_python.ndarray) return fail("an operand is not a NumPy array");
        const od_ndarray *array = (const od_ndarray *)header_end;
        arrays[k].dtype = (od_dtype)binding[sizeof op + (size_t)k];
        arrays[k].data = array->data;
        arrays[k].rank = array->rank;
        arrays[k].shape = array->shape;
        arrays[k].strides = k < op->inputs ? array->strides : NULL;
    }
    int64_t sizes[op->sizes + 1], threads = 1;
    od_call call;
    call.op = op, call.arrays = arrays, call.fields = fields, call.sizes = sizes;
    const char *error = od_resolve(&call, operands);
    if (!error && call.rank && !read_threads(&threads))
        error = "OPDSL_THREADS must be a positive integer";
    if (!error) {
        void *state = od_python.PyEval_SaveThread();
        error = od_run(&call, od_own_threads, &threads);
        od_python.PyEval_RestoreThread(state);
    }
    if (error) return fail(error);
    od_python.Py_IncRef(od_python.None);
    return od_python.None;
}

/* A `PyMethodDef`. 0x80 is METH_FASTCALL. */
OD_EXPORT const struct {
    const char *name;
    void *(*function)(void *, void *const *, ptrdiff_t);
    int flags;
    const char *doc;
} od_method = {"native_kernel", call_from_python, 0x80, NULL};
