"""Operators that are right pass, however awkward they are to test."""

import pytest

SMOOTH_IN_PARTS = {
    "a kink": 'kernel=np.abs, grad={"x": "grad * sign(x)"}, **REAL',
    "samples on a kink": 'kernel=lambda x: np.maximum(x, 0), grad={"x": "where(x > 0, grad, 0)"}, '
    "samples=lambda rng: [((np.array([0.0, 1e-9, -1e-5, 1e-4, 1.0]),), {})], **REAL",
    "steps": 'kernel=lambda x: np.floor(9 * x), grad={"x": "zeros_like(x)"}, **REAL',
    "a saw": 'kernel=lambda x: 40 * x % 1, grad={"x": "40 * grad"}, **REAL',
    "poles": 'kernel=lambda x: np.tan(9 * x), grad={"x": "9 * grad * (1 + result**2)"}, **REAL',
    "half a domain": 'kernel=np.sqrt, grad={"x": "grad / (2 * result)"}, **REAL',
    "a fast wave": 'kernel=lambda x: np.sin(500 * x), grad={"x": "500 * grad * cos(500 * x)"}, '
    "**REAL",
    "a far domain": 'kernel=np.sin, grad={"x": "grad * cos(x)"}, domain={"x": (1e3, 1e3 + 9)}, '
    "**REAL",
    "a large offset": 'kernel=lambda x: 1e4 + np.sin(x), grad={"x": "grad * cos(x)"}, **REAL',
    "saturation": 'kernel=lambda x: np.tanh(9 * x), grad={"x": "9 * grad * (1 - result**2)"}, '
    "**REAL",
    "cancellation": 'kernel=lambda x: np.exp(x) - 1, grad={"x": "grad * exp(x)"}, '
    'domain={"x": (-1e-6, 1e-6)}, **REAL',
    "float32 alone": 'kernel=np.exp, grad={"x": "grad * result"}, shape="elementwise", '
    'dtypes="float32"',
    "float32 inside": "kernel=lambda x: np.sin(x.astype(np.float32)).astype(x.dtype), "
    'grad={"x": "grad * cos(x)"}, tolerance=1e-6, **REAL',
    "ties": 'kernel=lambda x: x.max(-1), shape="(..., n) -> (...)", dtypes="real floating", '
    'grad={"x": "where(x == result[..., None], grad[..., None], 0)'
    ' / sum(x == result[..., None], axis=-1, keepdims=True)"}',
    "kinks that cancel": "kernel=lambda x, xp: xp.where(x > 0, x, 0) + xp.where(x < 0, x, 0)",
}


@pytest.mark.parametrize("arguments", SMOOTH_IN_PARTS.values(), ids=SMOOTH_IN_PARTS)
def test_a_right_gradient_passes(examine, arguments):
    verdicts = examine(f'decl_opr("Probe", inputs=["x"], {arguments})')
    assert not verdicts.failed
    assert "grad" in verdicts.passed


DECLARATIONS = {
    "no rules": 'decl_opr("Probe", inputs=["a", "b"], kernel=lambda a, b: a @ b)',
    "integers, undeclared": 'decl_opr("Probe", inputs=["x"], kernel=np.invert, '
    'shape="elementwise")',
    "floats, undeclared": 'decl_opr("Probe", inputs=["x"], kernel=np.tanh, shape="elementwise")',
    "no inputs": 'decl_opr("Probe", inputs=[], params=[Field("n", int, min=0)], '
    "kernel=lambda n: np.ones(n), shape=lambda n: (n,))",
    "windows": 'decl_opr("Probe", inputs=["x"], '
    'params=[Field("size", int, min=1), Field("step", int, 1, min=1)], '
    'shape="(..., n) -> (..., (n - size) // step + 1, size)", kernel=lambda x, size, step: '
    "np.lib.stride_tricks.sliding_window_view(x, size, -1)[..., ::step, :].copy())",
    "a fixed dimension": 'decl_opr("Probe", inputs=["x"], kernel=lambda x: x @ np.eye(7), '
    'shape="(..., 7) -> (..., 7)", dtypes="float64")',
    "an axis that the rule does not check": 'decl_opr("Probe", inputs=["x"], '
    'params=[Field("axis", int, -1)], kernel=lambda x, axis: np.sort(x, axis), '
    "shape=lambda x, axis: x)",
    "an axis on 0-d, which NumPy alone allows": 'decl_opr("Probe", inputs=["x"], '
    "kernel=lambda x, xp: x - xp.max(x, axis=-1, keepdims=True))",
    "indices": 'decl_opr("Probe", inputs=["x", "i"], kernel=lambda x, i: x[i], '
    'shape="(n), (m) -> (m)", dtypes={"x": "real floating", "i": "integral"}, out_dtype="x", '
    'domain={"i": (0, 2)})',
    "a size from the data": 'decl_opr("Probe", inputs=["x"], kernel=lambda x: x[x > 0], '
    'shape=lambda x: (None,), dtypes="real floating")',
    "optional and variadic inputs": 'decl_opr("Probe", inputs=["x", "*rest"], '
    "kernel=lambda x, *rest: sum(rest, x * 1), **REAL)",
    "a view": 'decl_opr("Probe", inputs=["x"], kernel=np.transpose, view=True, '
    "shape=lambda x: x[::-1])",
    "chance, declared": 'decl_opr("Probe", inputs=["x"], kernel=lambda x: x + np.random.rand(), '
    "side_effect=True, **REAL)",
    "a deprecated operator": 'decl_opr("Probe", inputs=["x"], kernel=np.sin, deprecated="No.", '
    "**REAL)",
    "a typed raw input": 'decl_raw_opr("probe", inputs=["x", Doc("axis", "", "int")], '
    'body=["output = sum(x, axis=axis)"])',
    "positive definite samples": 'decl_opr("Probe", inputs=["a"], kernel=np.linalg.cholesky, '
    'shape="(..., n, n) -> (..., n, n)", dtypes="real floating", '
    "samples=lambda rng: [((np.eye(3) + rng.uniform(size=(2, 1, 1)),), {})])",
}


@pytest.mark.parametrize("spec", DECLARATIONS.values(), ids=DECLARATIONS)
def test_valid_inputs_are_found(examine, spec):
    verdicts = examine(spec)
    assert not verdicts.failed
    assert "rules" in verdicts.passed


STRAIGHT_THROUGH = """
decl_opr("{}", inputs=["x"], kernel=np.round, grad={{"x": Doc("grad", "Straight-through.")}},
         **REAL)
"""
SKIPS = {
    "no kernel": ('decl_opr("Probe", inputs=["x"])', "rules", "it has no kernel"),
    "no kernel inside": (
        'decl_opr("Inner", inputs=["x"])\n'
        'decl_raw_opr("probe", inputs=["x"], body=["output = inner(x)"])',
        "rules",
        "calls an operator that has no kernel",
    ),
    "no samples": (
        'decl_opr("Probe", inputs=["x"], kernel=np.sin, samples=lambda rng: ())',
        "rules",
        "its samples yield no call",
    ),
    "no shape": ('decl_opr("Probe", inputs=["x"], kernel=np.sin)', "compiled", "runs only eagerly"),
    "no formula": (
        'decl_opr("Probe", inputs=["x"], kernel=np.sin, **REAL)',
        "grad",
        "probe lacks a gradient formula",
    ),
    "no second derivative": (
        'decl_opr("Slope", inputs=["x"], kernel=np.cos, **REAL)\n'
        'decl_opr("Probe", inputs=["x"], kernel=np.sin, grad={"x": "grad * slope(x)"}, **REAL)',
        "grad2",
        "slope lacks a gradient formula",
    ),
    "a surrogate": (STRAIGHT_THROUGH.format("Probe"), "grad", "is a surrogate"),
    "a surrogate inside": (
        STRAIGHT_THROUGH.format("Snap")
        + 'decl_raw_opr("probe", inputs=["x"], body=["output = 2 * snap(x)"])',
        "grad",
        "is a surrogate",
    ),
}


@pytest.mark.parametrize(("spec", "check", "reason"), SKIPS.values(), ids=SKIPS)
def test_what_cannot_be_checked_is_skipped_with_the_reason(examine, spec, check, reason):
    verdicts = examine(spec)
    assert not verdicts.failed
    assert reason in verdicts.skipped[check]


FRAMES = """
def peaks(x):
    count = x.shape[-1] // 4
    return x[..., : 4 * count].reshape(*x.shape[:-1], count, 4).max(-1).sum(-1)

decl_opr("Probe", inputs=["x"], kernel=peaks, shape="(..., n) -> (...)", dtypes="float64", {})
"""


def test_a_tail_may_be_dropped_only_if_the_reference_drops_it_too(examine):
    assert "large" in examine(FRAMES.format("reference=peaks"), only="large").passed
    for keyword in ("", "reference=lambda x: x.sum(-1)"):
        assert "drops its tail" in examine(FRAMES.format(keyword), only="large").failed["large"]
