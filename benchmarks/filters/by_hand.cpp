// The filter as one would bind it without opdsl: a bare loop for ctypes, and a handler for XLA.
#include "filters.cpp"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

extern "C" void bare(int64_t n, const float *x, float a, float *y) { one_pole(n, x, a, y); }

static ffi::Error filter(ffi::Buffer<ffi::F32> x, ffi::Buffer<ffi::F32> a,
                         ffi::ResultBuffer<ffi::F32> y) {
    const char *error = one_pole<float>(x.element_count(), x.typed_data(), *a.typed_data(),
                                        y->typed_data());
    return error ? ffi::Error::InvalidArgument(error) : ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(handler, filter,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>());
