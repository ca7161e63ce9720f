"""Bugs that reach production, each beside its correct twin.

A spec holds both: ``«wrong¦right»`` marks where they differ. The bug must fail the check that is
named. Its twin must pass that check, and fail none on NumPy.
"""

import re
import subprocess
import sys

import numpy as np
import pytest

from opdsl.conformance.kinds import BACKENDS, kinds

HELPERS = """
import math

ROWS = dict(shape="(..., n) -> (..., n)", dtypes="real floating")
TOTAL = dict(shape="(..., n) -> (...)", dtypes="real floating")
DOUBLE = dict(shape="elementwise", dtypes="float64")
INTEGERS = dict(shape="elementwise", dtypes="integral")

def probe(inputs="x", **keywords):
    decl_opr("Probe", inputs=inputs.split(), **keywords)

def normalised(e):
    return e / e.sum(-1, keepdims=True)

def top(x):
    return x.max(-1, keepdims=True, initial=-np.inf)

def single(function):
    return lambda x: function(x.astype("float32")).astype(x.dtype)

def blocks(n, size, whole):
    count = -(-n // size) if whole else max(n // size, 1)
    return [slice(i * size, (i + 1) * size) for i in range(count)]

def doubled(x, whole):
    flat, y = x.ravel(), np.zeros(x.size, x.dtype)
    for part in blocks(x.size, 4096, whole):
        y[part] = 2 * flat[part]
    return y.reshape(x.shape)

def total(x, whole):
    parts = [x[..., part].sum(-1) for part in blocks(x.shape[-1], 128, whole)]
    return sum(parts, np.zeros(x.shape[:-1], x.dtype))

def erf(x):
    import scipy.special
    return scipy.special.erf(x)
"""

ON_NUMPY = {
    "a softmax with no shift": (
        "range",
        "probe(kernel=lambda x: normalised(np.exp(«x¦x - top(x)»)), **ROWS)",
    ),
    "a softmax with no shift, in float64 alone": (
        "range",
        "probe(kernel=lambda x: normalised(np.exp(«x¦x - top(x)»)), "
        "shape='(n) -> (n)', dtypes='float64')",
    ),
    "a softmax with no shift, that has samples": (
        "range",
        "probe(kernel=lambda x: normalised(np.exp(«x¦x - top(x)»)), **ROWS, "
        "samples=lambda rng: [((rng.normal(size=(2, 5)),), {})])",
    ),
    "a softplus that overflows, with no wider precision": (
        "range",
        "probe(kernel=lambda x: «np.log1p(np.exp(x.astype(float)))¦np.logaddexp(0, x)», **DOUBLE)",
    ),
    "a logarithm of what underflows": (
        "range",
        "probe(kernel=lambda x: «np.log(1 / (1 + np.exp(-x)))¦-np.logaddexp(0, -x)», **REAL)",
    ),
    "a gradient that overflows": (
        "range",
        "probe(kernel=lambda x: np.logaddexp(0, x), "
        "grad={'x': '«grad * exp(x) / (1 + exp(x))¦grad * sigmoid(x)»'}, **REAL)",
    ),
    "a gradient that forgets a cap": (
        "range",
        "probe(kernel=lambda x: np.minimum(np.maximum(x, 0), 6), "
        "grad={'x': 'where(«x > 0¦(x > 0) & (x < 6)», grad, 0)'}, **REAL)",
    ),
    "an overflow within a wide domain": (
        "range",
        "probe(kernel=lambda x: np.log1p(np.exp(x)), domain=(-3, «3000¦30»), **REAL)",
    ),
    "a quotient that is NaN at zero alone": (
        "range",
        "probe(kernel=lambda x: «np.sin(x) / x¦np.sinc(x / np.pi)», **DOUBLE)",
    ),
    "a tangent that overflows": (
        "range",
        "probe(kernel=lambda x: np.logaddexp(0, x), "
        "jvp='tangent_x * «exp(x) / (1 + exp(x))¦sigmoid(x)»', **REAL)",
    ),
    "a tangent that forgets a cap": (
        "range",
        "probe(kernel=lambda x: np.minimum(x, 6), grad={'x': 'where(x < 6, grad, 0)'}, "
        "jvp='«tangent_x¦where(x < 6, tangent_x, 0)»', **REAL)",
    ),
    "a tangent that divides by an input": (
        "range",
        "probe('a b', kernel=np.multiply, "
        "jvp='tangent_a * «result / a¦b» + tangent_b * a', **REAL)",
    ),
    "a gradient that divides by an input": (
        "kinks",
        "probe('a b', kernel=np.multiply, "
        "grad={'a': 'grad * «result / a¦b»', 'b': 'grad * a'}, **REAL)",
    ),
    "a maximum that gives both the whole gradient": (
        "kinks",
        "probe('a b', kernel=np.maximum, "
        "grad={'a': 'where(a >= b, grad, 0)', 'b': 'where(b «>=¦>» a, grad, 0)'}, **REAL)",
    ),
    "a maximum that gives neither a gradient": (
        "kinks",
        "probe('a b', kernel=np.maximum, "
        "grad={'a': 'where(a > b, grad, 0)', 'b': 'where(b «>¦>=» a, grad, 0)'}, **REAL)",
    ),
    "a row's maximum that gives each tie the whole gradient": (
        "kinks",
        "probe(kernel=lambda x: x.max(-1), **TOTAL, grad={'x': 'grad[..., None] * "
        "«(x == result[..., None])¦(arange(x.shape[-1]) == argmax(x, axis=-1)[..., None])»'})",
    ),
    "a norm whose gradient is NaN at the origin": (
        "kinks",
        "probe(kernel=lambda x: np.sqrt((x * x).sum(-1)), **TOTAL, "
        "grad={'x': 'x * (grad / «result¦where(result == 0, 1, result)»)[..., None]'})",
    ),
    "a leaky rectifier with no slope at zero": (
        "kinks",
        "probe(kernel=lambda x: np.maximum(x, x / 4), **REAL, "
        "grad={'x': 'where(x > 0, grad, where(x «<¦<=» 0, grad / 4, 0))'})",
    ),
    "branches that leave out their border": (
        "kinks",
        "probe(kernel=lambda x: np.where(abs(x) < 1, x * x / 2, abs(x) - 0.5), **REAL, grad={'x': "
        "'grad * (where(abs(x) «<¦<=» 1, x, 0) + where(abs(x) > 1, sign(x), 0))'})",
    ),
    "a branch that is not taken, and spoils a derived gradient": (
        "kinks",
        "probe(kernel=lambda x, xp: xp.where(x == 0, 1, xp.sin(x) / «x¦xp.where(x == 0, 1, x)»))",
    ),
    "float32 for float16": (
        "rules",
        "probe(kernel=lambda x: (x * np.float32(2))«¦.astype(x.dtype)», **REAL)",
    ),
    "a foreign function that has no float16": (
        "rules",
        "probe(kernel=erf, shape='elementwise', dtypes=«'real floating'¦('float32', 'float64')»)",
    ),
    "float32 for bfloat16, which is named": (
        "rules",
        "probe(kernel=lambda x: (x * np.float32(2))«¦.astype(x.dtype)», shape='elementwise', "
        "dtypes='bfloat16')",
    ),
    "a shape rule that gives -1": (
        "rules",
        "probe(kernel=lambda x: x[..., 1:] - x[..., :-1], dtypes='float64', shape=lambda x: "
        "(*x[:-1], «x[-1] - 1¦x[-1] - 1 if not isinstance(x[-1], int) or x[-1] else 0»))",
    ),
    "a loop over elements that drops its tail": (
        "large",
        "probe(kernel=lambda x: doubled(x, «False¦True»), **REAL)",
    ),
    "the same with no shape": ("large", "probe(kernel=lambda x: doubled(x, «False¦True»))"),
    "a sum that drops its tail": (
        "large",
        "probe(kernel=lambda x: total(x, «False¦True»), **TOTAL)",
    ),
    "float64 in float32": ("precision", "probe(kernel=«single(np.sin)¦np.sin», **REAL)"),
    "one step in float32": (
        "precision",
        "probe(kernel=lambda x: x * «single(np.tanh)¦np.tanh»(x), **REAL)",
    ),
    "float32 in float16": (
        "precision",
        "probe(kernel=lambda x: np.exp(x.astype(«'f2' if x.itemsize == 4 else ¦»x.dtype))"
        ".astype(x.dtype), **REAL)",
    ),
    "a gradient in float32": (
        "precision",
        "probe(kernel=np.sin, grad={'x': 'grad * cos(«astype(x, \"float32\")¦x»)'}, **REAL)",
    ),
    "a variance that cancels": (
        "precision",
        "probe(kernel=lambda x: «(x * x).mean(-1) - x.mean(-1) ** 2¦x.var(-1)», **TOTAL)",
    ),
    "a wrong constant": (
        "reference",
        "probe(kernel=lambda x: erf(x * «1.000001¦1»), reference='scipy.special:erf', **DOUBLE)",
    ),
    "an approximation that is worse than it says": (
        "reference",
        "probe(kernel=lambda x: erf(x * 1.0001), reference=np.vectorize(math.erf, otypes='d'), "
        "tolerance=«1e-6¦1e-4», **DOUBLE)",
    ),
    "a dropped NaN": (
        "reference",
        "probe(kernel=lambda x: np.where(«x > 0, x, 0¦x <= 0, 0, x»), "
        "reference=lambda x: np.maximum(x, 0), **REAL)",
    ),
    "NaN for inf": (
        "reference",
        "probe(kernel=lambda x: «x * (x > 0)¦np.maximum(x, 0)», "
        "reference=lambda x: np.clip(x, 0, None), **REAL)",
    ),
    "a midpoint that overflows": (
        "reference",
        "probe('a b', kernel=lambda a, b: «(a + b) // 2¦(a >> 1) + (b >> 1) + (a & b & 1)», "
        "reference=lambda a, b: (a.astype(object) + b.astype(object)) // 2, **INTEGERS)",
    ),
    "a running sum that starts again in each block": (
        "reference",
        "probe(kernel=lambda x: np.concatenate([p.cumsum(-1) for p in np.split(x, «[999]¦1», -1)], "
        "-1), reference=lambda x: np.cumsum(x, -1), **ROWS)",
    ),
    "a wrong axis, beside a reference that overflows": (
        "reference",
        "probe(kernel=lambda x: normalised(np.exp(x - top(x)))«[..., ::-1].copy()¦», **ROWS, "
        "reference=lambda x: normalised(np.exp(x.astype(float))))",
    ),
    "a raw operator with a wrong sign": (
        "reference",
        "decl_raw_opr('probe', inputs=['x', Doc('k', '', 'float', '2.0')], "
        "body=['output = x «+¦-» k'], reference=lambda x, k: x - k)",
    ),
    "a note that denies being a surrogate": (
        "grad",
        "probe(kernel=np.sin, **REAL, "
        "grad={'x': Doc('«2 * ¦»grad * cos(x)', 'The exact derivative, not a surrogate.')})",
    ),
    "a wrong gradient beside a surrogate": (
        "grad",
        "probe('x w', kernel=lambda x, w: np.round(x) * w, surrogate=['x'], "
        "grad={'x': 'grad * w', 'w': 'grad * «x¦round(x)»'}, **REAL)",
    ),
    "a guess at an unknown size": (
        "infer",
        "probe(kernel=np.copy, shape=lambda x: «[n if type(n) is int else 1 for n in x]¦x»)",
    ),
    "rows that mix": ("batch", "probe(kernel=lambda x: x - x.sum(«¦-1, keepdims=True»), **ROWS)"),
    "a write": ("inputs", "probe(kernel=lambda x: np.negative(x«, out=x¦») * 1, **REAL)"),
    "a view": ("alias", "probe(kernel=lambda x: x«¦.copy()», **REAL)"),
    "memory order": (
        "layout",
        "probe(kernel=lambda x: x.ravel('«K¦C»').reshape(x.shape) * 2, **REAL)",
    ),
    "a saved slope": (
        "grad2",
        "probe(kernel=lambda x: (np.sin(x), np.cos(x)), returns=['y', 'slope'], "
        "grad={'x': 'grad * «slope¦cos(x)»'}, **REAL)",
    ),
    "a wrong tangent": ("jvp", "probe(kernel=np.sin, jvp='tangent_x * «sin¦cos»(x)', **REAL)"),
    "a variant": (
        "variants",
        "import inspect\nprobe(variants=['out'], shape='(2) -> (2)', dtypes='float32', "
        "kernel=lambda x: x + «any(f.function == 'write' for f in inspect.stack(0))¦1»)",
    ),
    "a traced kernel": (
        "compiled",
        "probe(kernel=lambda x, xp: x * (2 if isinstance(x, np.ndarray) else «3¦2»), **REAL)",
    ),
    "an example": (
        "examples",
        "probe(kernel=np.negative, examples='>>> probe(np.ones(1))\\narray([«¦-»1.])', **REAL)",
    ),
}

DROP = "x * (rng.random(x.shape) < 0.5)"
REPLAY = "grad={'x': 'probe(grad, rng=rng)'}, random=True, **REAL"
SUMS = "kernel=lambda x: np.cumsum(x, -1), **ROWS"
BACK = "flip(probe(flip(grad, axis=-1), axis=-1), axis=-1)"

WITH_KEYWORDS = {
    "a draw from the global generator": (
        "rules",
        f"probe(kernel=lambda x, rng: x * («np.random¦rng».random(x.shape) < 0.5), {REPLAY})",
    ),
    "a generator with a seed of its own": (
        "random",
        "probe(kernel=lambda x, rng: x * («np.random.default_rng(0)¦rng».random(x.shape) < 0.5), "
        f"{REPLAY})",
    ),
    "a gradient with another draw": (
        "grad",
        f"probe(kernel=lambda x, rng: {DROP}, random=True, **REAL, "
        "grad={'x': 'probe(grad, rng=«1¦rng»)'})",
    ),
    "a write beside a seed": (
        "inputs",
        "probe(kernel=lambda x, rng: np.multiply(x, rng.random(x.shape) < 0.5«, out=x¦») * 1, "
        f"{REPLAY})",
    ),
    "a wrong chance, in samples that bring a generator": (
        "reference",
        "probe(kernel=lambda x, rng: x * (rng.random(x.shape) < «0.4¦0.5»), "
        f"reference=lambda x, rng: {DROP}, {REPLAY}, "
        "samples=lambda rng: [((rng.normal(size=50),), {'rng': rng})])",
    ),
    "a kernel that takes a moved axis for contiguous": (
        "rules",
        "probe(kernel=lambda x: x.ravel('«K¦C»').reshape(x.shape).cumsum(-1), axis=-1, **ROWS)",
    ),
    "a gradient along the wrong axis": (
        "grad",
        f"probe({SUMS}, axis=0, grad={{'x': '«{BACK.replace('-1', '0')}¦{BACK}»'}})",
    ),
    "a wrong total, in samples that use the default axis": (
        "reference",
        "probe(kernel=lambda x: x[..., «1¦»:].sum(-1), reference=lambda x: x.sum(-1), axis=1, "
        "samples=lambda rng: [((rng.normal(size=(2, 3, 4)),), {})], **TOTAL)",
    ),
}
ON_NUMPY |= WITH_KEYWORDS

RELU = "kernel=dict(numpy=lambda x: np.maximum(x, 0), default=lambda x, xp: {}), **REAL"
ON_FRAMEWORKS = {
    "a dropped NaN": ("extremes", f"probe({RELU.format('xp.where(«x > 0, x, 0¦x <= 0, 0, x»)')})"),
    "a long axis": (
        "extremes",
        f"probe({RELU.format('xp.maximum(x, xp.zeros_like(x))« * (x.shape[-1] < 999)¦»')})",
    ),
    "the reference": (
        "extremes",
        "probe(kernel=lambda x, xp: xp.where(«x > 0, x, 0¦x <= 0, 0, x»), **REAL, "
        "reference=lambda x: np.maximum(x, 0))",
    ),
    "float32 for bfloat16": (
        "bfloat16",
        "probe(kernel=lambda x, xp: xp.astype(x * 2, "
        "«xp.float32 if 'bfloat' in str(x.dtype) else ¦»x.dtype), **REAL)",
    ),
    "bfloat16 taken for float16": (
        "bfloat16",
        "probe(kernel=lambda x, xp: x * (2«+ ('bfloat' in str(x.dtype))¦»), **REAL)",
    ),
}
ON_DASK = """
probe(kernel=dict(numpy=np.copy, dask=lambda x: x.map_blocks(«np.nan_to_num¦np.copy»)), **REAL)
"""


def twins(text):
    return [re.sub("«(.*?)¦(.*?)»", side, text, flags=re.DOTALL) for side in (r"\1", r"\2")]


@pytest.mark.parametrize(("check", "spec"), ON_NUMPY.values(), ids=ON_NUMPY)
def test_a_bug_fails_and_its_twin_passes(examine, check, spec):
    wrong, right = twins(HELPERS + spec)
    assert check in examine(wrong, only=(f"-{check}",)).failed
    verdicts = examine(right)
    assert not verdicts.failed
    assert check in verdicts.passed


@pytest.mark.parametrize(
    ("check", "spec"),
    [
        pytest.param(f"{backend}.{check}", spec, id=f"{name} on {backend}")
        for name, (check, spec) in ON_FRAMEWORKS.items()
        for backend in ("torch", "jax")
    ]
    + [pytest.param("dask.extremes", ON_DASK, id="a dropped NaN on dask")],
)
def test_a_bug_on_a_framework_fails_and_its_twin_passes(examine, check, spec):
    wrong, right = (examine(each, check.split(".")[0], check) for each in twins(HELPERS + spec))
    assert check in wrong.failed
    assert check in right.passed, (right.failed, right.skipped)


KERNELS = """
import uuid

import jax
import torch

def own(backend, kernel):
    decl_opr("Probe", inputs=["x"], kernel={"default": lambda x, xp: xp.sin(x), backend: kernel},
             shape="elementwise", dtypes=("float32", "float64"))

def off_if(condition, x):
    return torch.sin(x) * (1.01 if condition else 1)

def constant_slope(x):
    return torch.sin(x).detach() + torch.cos(x).detach() * (x - x.detach())

def constant_slope_jax(x):
    fixed = jax.lax.stop_gradient(x)
    return jax.numpy.sin(fixed) + jax.numpy.cos(fixed) * (x - fixed)

class Sine(torch.autograd.Function):
    forward = staticmethod(lambda x: torch.sin(x))
    setup_context = staticmethod(lambda ctx, inputs, output: (
        ctx.save_for_backward(*inputs), ctx.save_for_forward(*inputs)))
    backward = staticmethod(lambda ctx, grad: grad * torch.cos(*ctx.saved_tensors))
    jvp = staticmethod(lambda ctx, tangent: tangent * «0¦torch.cos(*ctx.saved_tensors)»)

def custom(fake):
    name = f"probe::sin_{uuid.uuid4().hex}"
    op = torch.library.custom_op(name, mutates_args=(), schema="(Tensor x) -> Tensor")(
        lambda x: torch.sin(x).contiguous())
    op.register_fake(fake)
    op.register_autograd(Sine.backward, setup_context=lambda ctx, inputs, output: (
        ctx.save_for_backward(*inputs)))
    return lambda x: op(x)

def computed(x):
    import dask.array
    return dask.array.asarray(np.sin(x.compute()))

def redeclared(x):
    y = x.map_blocks(np.sin)
    return type(y)(y.dask, y.name, tuple(sizes«[::-1]¦» for sizes in y.chunks), meta=y._meta)
"""

IN_KERNELS = [
    ("torch.values", "lambda x: off_if(«True¦False», x)"),
    ("torch.values", "lambda x: off_if(«not x.is_contiguous()¦False», x)"),
    ("torch.backward", "lambda x: torch.sin(x«.detach()¦»)"),
    ("torch.double_backward", "«constant_slope¦lambda x: torch.sin(x)»"),
    ("torch.grad", "lambda x: torch.sin(x) + «0.01¦0» * (x - x.detach())"),
    ("torch.vmap", "lambda x: torch.sin(x) + 0 * «bool¦»((x > 9).any())"),
    ("torch.forward_mode", "lambda x: Sine.apply(x)"),
    ("torch.compile", "lambda x: off_if(«torch.compiler.is_compiling()¦False», x)"),
    ("torch.export", "lambda x: off_if(«torch.compiler.is_exporting()¦False», x)"),
    ("torch.opcheck", "custom(lambda x: «torch.empty_like(x)¦x.new_empty(x.shape)»)"),
    ("onnx", "lambda x: off_if(«torch.onnx.is_in_onnx_export()¦False», x)"),
    ("jax.values", "lambda x: jax.numpy.sin(x)« * 1.01¦»"),
    ("jax.without_x64", "lambda x: jax.numpy.sin(x)« + (x.dtype == np.float32)¦»"),
    ("jax.jit", "lambda x: jax.numpy.asarray(«np¦jax.numpy».sin(x))"),
    ("jax.grad", "lambda x: jax.numpy.sin(«jax.lax.stop_gradient¦»(x))"),
    ("jax.second_order", "«constant_slope_jax¦lambda x: jax.numpy.sin(x)»"),
    (
        "jax.vmap",
        "lambda x: «jax.pure_callback(np.sin, jax.typeof(x), x)¦jax.numpy.sin(x)»",
    ),
    ("jax.forward_mode", "lambda x: jax.numpy.sin(x)« + 0.01 * (x - jax.lax.stop_gradient(x))¦»"),
    ("dask.values", "lambda x: x.map_blocks(np.«cos¦sin»)"),
    ("dask.values", "«computed¦lambda x: np.sin(x)»"),
    ("dask.values", "redeclared"),
    ("dask.values", "lambda x: x«.rechunk(-1)¦».map_blocks(np.sin)"),
]


@pytest.mark.parametrize(("check", "kernel"), IN_KERNELS)
def test_a_bug_in_a_frameworks_own_kernel_fails_and_its_twin_passes(examine, check, kernel):
    backend = "torch" if check == "onnx" else check.partition(".")[0]
    spec = f"{KERNELS}\nown({backend!r}, {kernel})"
    wrong, right = (examine(each, backend, check) for each in twins(spec))
    assert check in wrong.failed
    assert check in right.passed, (right.failed, right.skipped)


BOTH = """
probe("x w", kernel=lambda x, w, rng: (x * w * rng.random(x.shape, x.dtype)), random=True, axis=0,
      shape="(..., n), (n) -> (..., n)", dtypes=("float32", "float64"), variants=["out", "inplace"],
      grad={"x": "probe(grad, w, rng=rng, axis=-1)",
            "w": "grad * probe(x, ones_like(w), rng=rng, axis=-1)"})
"""


@pytest.mark.parametrize("backend", ["torch", "jax", "dask"])
def test_a_random_operator_with_an_axis_passes(examine, backend):
    verdicts = examine(HELPERS + BOTH, backend)
    assert not verdicts.failed
    assert {"random", "variants", "grad2", "compiled", f"{backend}.values"} <= verdicts.passed


def test_a_random_raw_operator_with_no_input_is_held_to_its_reference(examine):
    spec = """
decl_opr("Draw", inputs=[], random=True, kernel=lambda rng: rng.random(3), shape=lambda: (3,),
         out_dtype="float64")
decl_raw_opr("probe", inputs=[], random=True, body=["output = «2 * ¦»draw(rng=rng)"],
             reference=lambda rng: rng.random(3))
"""
    wrong, right = map(examine, twins(spec))
    assert set(wrong.failed) == {"reference"}
    assert not right.failed and {"rules", "random", "reference"} <= right.passed


SCAN = """
#include <math.h>
#include <stddef.h>
#include <stdint.h>

const char *scan(int64_t n, const double *x, double *y) {
    (void)n, (void)x, (void)y;
    %s
    return NULL;
}
"""
EACH = "for (int64_t i = 0; i < n; i++)"
IN_C = {
    "past the end of its input x": (
        "memory",
        f"{EACH} y[i] = x[i] + 0 * (int)(((const volatile double *)x)[i«+ 1¦»] > 0);",
    ),
    "before the start of its input x": (
        "memory",
        f"{EACH} y[i] = x[i] + 0 * (int)(((const volatile double *)x)[i«- 1¦»] > 0);",
    ),
    "past the end of its result": ("memory", f"{EACH} y[i] = x[i]; «if (n == 1) y[n] = 0;¦»"),
    "writes to its input x": (
        "memory",
        f"{EACH} y[i] = x[i]; «if (n) *(volatile double *)x = y[0];¦»",
    ),
    "leaves its result unset": ("memory", f"{EACH} if (x[i] > 0) y[i] = x[i]; «¦else y[i] = 0;»"),
    "reads it before setting it": ("memory", f"{EACH} y[i] «+¦»= x[i];"),
    "on several threads": (
        "threads",
        f"«static¦» volatile double total; total = 0; {EACH} y[i] = total += tanh(x[i]);",
    ),
    "is not finite": ("range", f"{EACH} y[i] = «log1p(exp(x[i]))¦tanh(x[i])»;"),
}


@pytest.mark.parametrize(("words", "check", "body"), [(k, *v) for k, v in IN_C.items()], ids=IN_C)
def test_a_bug_in_c_fails_and_its_twin_passes(examine, tmp_path, words, check, body):
    spec = "probe(kernel=Native('scan', 'scan.c'), shape='(..., n) -> (..., n)', dtypes='float64')"
    verdicts = []
    for source in twins(SCAN % body):
        (tmp_path / "scan.c").write_text(source)
        verdicts.append(examine(HELPERS + spec, only=check))
    assert words in verdicts[0].failed[check]
    assert check in verdicts[1].passed, verdicts[1].failed


def test_every_check_has_a_bug_that_it_finds():
    planted = {check for check, _ in (*ON_NUMPY.values(), *IN_C.values(), *IN_KERNELS)}
    planted |= {f"{on}.{check}" for check, _ in ON_FRAMEWORKS.values() for on in ("torch", "jax")}
    planted |= {"dask.extremes", *(f"table.{on}" for on in BACKENDS)}  # see test_table.py
    assert planted == {kind.name for kind in kinds(BACKENDS)}


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("a softmax with no shift", 1),
        ("a maximum that gives both the whole gradient", 2),
        ("a dropped NaN", 1),
        ("a midpoint that overflows", 2),
        ("a sum that drops its tail", 300),
        ("a loop over elements that drops its tail", 5000),
    ],
)
def test_a_failure_is_shrunk_to_lines_that_still_fail(examine, name, most):
    check, spec = ON_NUMPY[name]
    failure = examine(twins(HELPERS + spec)[0], only=check).failed[check]
    message, script = failure.split("\nin the call ")[0], failure.partition("reproduce:\n\n")[2]
    arguments = eval(f"[{script.partition('check.on(')[2][:-1]}]", {"np": np})
    assert sum(array.size for array in arguments) <= most
    with pytest.raises(AssertionError, match=re.escape(message)):
        exec(script, {})


def test_the_lines_for_a_failure_in_bfloat16_work_in_a_new_process(examine):
    check, spec = ON_NUMPY["float32 for bfloat16, which is named"]
    failure = examine(twins(HELPERS + spec)[0], only=check).failed[check]
    script = failure.partition("reproduce:\n\n")[2]
    pasted = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert failure.splitlines()[0] in pasted.stderr
