/* The functions of PyTorch's stable C interface that the kernel calls. The library does not link to
   PyTorch, so runtime/frameworks/torch_native.py looks them up. A test compares their types with
   PyTorch's headers. Those that give an int32_t give 0 on success. */
#ifndef OPDSL_TORCH_H
#define OPDSL_TORCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef TORCH_HANDLES
typedef void *torch_tensor, *torch_string;
#endif
typedef void torch_range(int64_t begin, int64_t end, void *context);

#define TORCH_FUNCTIONS(X)                                                                   \
    X(int32_t, aoti_torch_get_dim, torch_tensor, int64_t *)                                  \
    X(int32_t, aoti_torch_get_sizes, torch_tensor, int64_t **)                               \
    X(int32_t, aoti_torch_get_strides, torch_tensor, int64_t **)                             \
    X(int32_t, aoti_torch_get_dtype, torch_tensor, int32_t *)                                \
    X(int32_t, torch_get_const_data_ptr, torch_tensor, const void **)                        \
    X(int32_t, torch_get_mutable_data_ptr, torch_tensor, void **)                            \
    X(int32_t, aoti_torch_delete_tensor_object, torch_tensor)                                \
    X(int32_t, aoti_torch_empty_strided, int64_t, const int64_t *, const int64_t *, int32_t, \
      int32_t, int32_t, torch_tensor *)                                                      \
    X(int32_t, torch_delete_stable_ivalue, uint64_t *)                                       \
    X(int32_t, torch_string_c_str, torch_string, const char **)                              \
    X(int32_t, torch_string_length, torch_string, size_t *)                                  \
    X(int32_t, torch_delete_string, torch_string)                                            \
    X(int32_t, torch_parallel_for, int64_t, int64_t, int64_t, torch_range *, void *)         \
    X(void, aoti_torch_check, bool, const char *, const char *, uint32_t, const char *)

#endif
