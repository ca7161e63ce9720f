import pytest

SPEC = """
import numpy as np


def drop(x, *, p, rng):
    return x * (rng.random(x.shape) >= p) / (1 - p)


def drop_with_mask(x, *, rng):
    keep = rng.random(x.shape) >= 0.5
    return x * keep * 2, keep


P = Field("p", float, 0.5)
for name, kernel in [("drop", drop), ("native_drop", Native("drop", "random.c"))]:
    decl_opr(name, inputs=["x"], params=[P], random=True, kernel=kernel, shape="elementwise",
             dtypes=("float32", "float64"), grad={"x": f"{name}(grad, p=p, rng=rng)"},
             variants=["out", "inplace"])
decl_opr("Masked", pyname="_masked", inputs=["x"], returns=["y", "keep"], random=True,
         kernel=drop_with_mask, shape="elementwise", dtypes="real floating",
         out_dtype=["x", "bool"], grad={"x": "grad * astype(keep, grad.dtype) * 2"})
decl_raw_opr("raw_drop", inputs=["x"], random=True, body=["output = _masked(x, rng=rng).y"])
decl_opr("Scaled", inputs=["x"], random=True, shape="elementwise", dtypes="real floating",
         kernel=lambda x, *, rng, xp: x * xp.asarray(rng.random(x.shape), dtype=x.dtype),
         grad={"x": "scaled(grad, rng=rng)"}, jvp="scaled(tangent_x, rng=rng)")
decl_opr("Uniform", inputs=[], params=[Field("size", int, positional=True)], random=True,
         kernel=lambda *, size, rng: rng.random(size, "float32"), shape="-> (size)",
         out_dtype="float32")
decl_opr("Pick", inputs=["base", "*xs"], random=True, shape="(n), (n) -> (n)",
         kernel=lambda base, *xs, rng: base + xs[rng.integers(len(xs))])
decl_opr("Some", inputs=["x"], random=True, shape="(n) -> (k <= n)",
         kernel=lambda x, *, rng: x[rng.random(x.shape) < 0.5])
decl_opr("Seeds", inputs=["x"], random=True, kernel=Native("seeds", "random.c"),
         shape="elementwise", dtypes="float32", out_dtype="uint64")
decl_opr("RowSeeds", inputs=["x", Doc("bias", "Added.", default="None")], random=True, axis=-1,
         params=[Field("shift", int, 0)], kernel=Native("row_seeds", "random.c"),
         shape="(..., n), (...) -> (...)", dtypes="float32", out_dtype="int32")
decl_raw_opr("pair", inputs=["x"], random=True, body=["output = drop(x, rng=rng), drop(x)"])
decl_raw_opr("three", inputs=["x"], random=True,
             body=["output = *pair(x, rng=rng), drop(x, rng=rng)"])
decl_raw_opr("misuse", inputs=["x"], random=True, body=["output = x + rng.random()"])

decl_opr("Running", inputs=["x"], axis=-1, kernel=lambda x: np.cumsum(x, -1),
         shape="(..., n) -> (..., n)", dtypes="real floating", variants=["out", "inplace"],
         grad={"x": "flip(running(flip(grad, axis=-1)), axis=-1)"})
decl_opr("NativeRunning", inputs=["x"], axis=0, kernel=Native("running", "random.c"),
         shape="(..., n) -> (..., n)", dtypes="float32", variants=["out", "inplace"],
         grad={"x": "flip(native_running(flip(grad, axis=-1), axis=-1), axis=-1)"})
decl_opr("InlinedRunning", inputs=["x"], axis=-1, shape="(..., n) -> (..., n)",
         kernel=lambda x, *, xp: xp.cumulative_sum(x, axis=-1), variants=["out", "inplace"])
decl_opr("Fir", inputs=["x", "taps", "gain"], returns=["y", "total"], axis=-1,
         shape="(..., n), (k), (...) -> (..., n - k + 1), (...)",
         kernel=lambda x, taps, gain: (
             np.lib.stride_tricks.sliding_window_view(x, len(taps), -1) @ taps * gain[..., None],
             x.sum(-1) * gain))
decl_opr("Dot", inputs=["*xs"], axis=-1, shape="(..., n) -> (...)",
         kernel=lambda *xs: np.prod(np.broadcast_arrays(*xs), 0).sum(-1))
decl_opr("Positive", pyname="positives", inputs=["x"], axis=0, shape="(n) -> (k <= n)",
         kernel=lambda x: x[x > 0])
decl_raw_opr("twice", inputs=["x"], params=[Field("axis", int, -1)],
             body=["output = running(running(x, axis=axis), axis=axis)"])
"""

SOURCE = """
#include <stdint.h>

#define DROP(name, T)                                                \\
    const char *name(T x, double p, uint64_t seed, T *y) {           \\
        *y = (double)(seed >> 11) * 0x1p-53 >= p ? x / (T)(1 - p) : 0; \\
        return 0;                                                    \\
    }
DROP(drop_float32, float)
DROP(drop_float64, double)

const char *seeds(float x, uint64_t seed, uint64_t *y) {
    (void)x;
    *y = seed;
    return 0;
}

const char *row_seeds(int64_t n, const float *x, const float *bias, int64_t shift, uint64_t seed,
                      int32_t *y) {
    (void)n, (void)x;
    *y = (int32_t)(seed >> 34) + (int32_t)shift + (bias ? (int32_t)*bias : 0);
    return 0;
}

const char *running(int64_t n, const float *x, float *y) {
    for (int64_t i = 0; i < n; i++) y[i] = x[i] + (i ? y[i - 1] : 0);
    return 0;
}
"""


@pytest.fixture(scope="session")
def lib(build_package):
    return build_package({"spec.py": SPEC, "random.c": SOURCE})


@pytest.fixture(params=["drop", "native_drop", "raw_drop"])
def dropout(request, lib):
    """Each doubles half of its input and zeroes the rest, so on ones it is its own gradient."""
    return getattr(lib, request.param)
