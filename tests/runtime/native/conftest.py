import pytest

SPEC = """
from typing import Literal

decl_opr(
    "Leaky",
    inputs=["x", "a"],
    kernel=Native("leaky", "series.cpp"),
    shape="(..., n), (...) -> (..., n)",
    dtypes="real floating",
    grad={"x, a": "_leaky_backward(grad, result, a)"},
    variants=["out", "inplace"],
)
decl_opr(
    "LeakyBackward",
    pyname="_leaky_backward",
    inputs=["g", "y", "a"],
    returns=["for_x", "for_a"],
    kernel=Native("leaky_backward", "series.cpp"),
    shape="(..., n), (..., n), (...) -> (..., n), (...)",
    dtypes="real floating",
)
decl_opr(
    "Mix",
    inputs=["x", "count", Doc("bias", "Added up.", default="None")],
    params=[
        Field("gain", float, 0.5),
        Field("shift", int, 2**40),
        Field("flip", bool, False),
        Field("mode", Literal["short", "länger"], "short"),
    ],
    returns=["y", "code"],
    kernel=Native("mix", "plain.c"),
    shape="(...), (...), (m) -> (...), (...)",
    dtypes={"x, bias": ("float32", "complex64"), "count": "int64"},
    out_dtype=["x", "int64"],
)
decl_opr(
    "Above",
    inputs=["x"],
    params=[Field("claim", int, 0)],
    returns=["values", "table"],
    kernel=Native("above", "plain.c"),
    shape="(n) -> (k <= n), (2, k)",
    dtypes="float32",
    out_dtype=["float32", "int32"],
)
decl_opr("Halve", inputs=["x"], kernel=Native("halve", "plain.c"), shape="elementwise",
         dtypes="float32")
decl_opr(
    "Either",
    inputs=["x"],
    kernel={"numpy": Native("halve", "plain.c"), "default": lambda x, *, xp: x[..., :] * 7},
    shape="elementwise",
    dtypes="float32",
    grad={"x": "grad / 2"},
)
decl_opr("Meet", inputs=["x"], kernel=Native("meet", "series.cpp"), shape="elementwise",
         dtypes="float32")
"""

SERIES = """
#include <atomic>
#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <thread>

template <class T>
const char *leaky(int64_t n, const T *x, T a, T *y) {
    if (a > 1) return "it would grow for ever";
    if (a < -1) throw std::domain_error("it would swing for ever");
    for (int64_t i = 0; i < n; i++) y[i] = x[i] + (i ? a * y[i - 1] : 0);
    return nullptr;
}

template <class T>
const char *leaky_backward(int64_t n, const T *g, const T *y, T a, T *for_x, T *for_a) {
    *for_a = 0;
    for (int64_t i = n; i--;) {
        for_x[i] = g[i] + (i + 1 < n ? a * for_x[i + 1] : 0);
        if (i) *for_a += for_x[i] * y[i - 1];
    }
    return nullptr;
}

// Ends only when a second call is in here at the same time.
const char *meet(float x, float *y) {
    static std::atomic<int> arrived;
    const int pair = arrived++ / 2;
    for (int i = 0; i < 10000 && arrived < 2 * pair + 2; i++)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    *y = x;
    return arrived < 2 * pair + 2 ? "nobody came" : nullptr;
}
"""

PLAIN = """
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define MIX(name, T)                                                                             \\
    const char *name(int64_t m, T x, int64_t count, const T *bias, double gain, int64_t shift,   \\
                     bool flip, const char *mode, T *y, int64_t *code) {                         \\
        *y = (flip ? -x : x) * gain * count;                                                     \\
        for (int64_t i = 0; i < m; i++) *y += bias[i];                                           \\
        *code = shift + 10 * (int64_t)strlen(mode) + (bias != NULL);                             \\
        return NULL;                                                                             \\
    }
MIX(mix_float32, float)
MIX(mix_complex64, float _Complex)

const char *above(int64_t n, const float *x, int64_t claim, float *values, int32_t *table,
                  int64_t *k) {
    int64_t found = 0;
    for (int64_t i = 0; i < n; i++)
        if (x[i] > 0) values[found] = x[i], table[found] = i, table[n + found++] = -i;
    if (claim >= 0) *k = claim ? claim : found;
    return NULL;
}

const char *halve(float x, float *y) {
    *y = x / 2;
    return NULL;
}
"""


@pytest.fixture(scope="session")
def sources():
    return {"spec.py": SPEC, "series.cpp": SERIES, "plain.c": PLAIN}


@pytest.fixture(scope="session")
def native(build_package, sources):
    return build_package(sources)
