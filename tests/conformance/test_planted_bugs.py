"""Each kind of bug fails its own check."""

import pytest


def probe(arguments, inputs='["x"]', before=""):
    return f'{before}\ndecl_opr("Probe", inputs={inputs}, {arguments})'


WRITES = """
def writes(x, y):
    y *= 2
    return x + y
"""
MODE = 'params=[Field("mode", Literal["a", "b", "c"], "a")]'

BUGS = {
    "a wrong shape": (
        "rules",
        probe('kernel=lambda x: x[..., 1:] * 2, shape="(..., n) -> (..., n)"'),
    ),
    "a wrong shape function": ("rules", probe("kernel=lambda x: x.T * 2, shape=lambda x: x")),
    "wrong arithmetic in a signature": (
        "rules",
        probe(
            'kernel=lambda x, step: x[..., ::step] + 0.0, dtypes="float64", '
            'params=[Field("step", int, 1, min=1)], shape="(..., n) -> (..., n // step)"'
        ),
    ),
    "a shape function that breaks for one rank": (
        "rules",
        probe("kernel=np.copy, shape=lambda x: x if len(x) < 3 else x.nothing"),
    ),
    "a wrong dtype for float32": ("rules", probe("kernel=lambda x: x * np.float64(2), **REAL")),
    "a wrong dtype where none is declared": (
        "rules",
        probe('kernel=lambda x: x * np.float64(2), shape="elementwise"'),
    ),
    "a wrong dtype for a narrow integer": (
        "rules",
        probe(
            "kernel=lambda x: np.abs(x).astype(int if x.dtype == np.uint16 else x.dtype), "
            'shape="elementwise", dtypes="integral"'
        ),
    ),
    "an out_dtype without a shape": ("rules", probe('kernel=np.sin, out_dtype="float64"')),
    "a crash on 0-d": ("rules", probe("kernel=lambda x: x * 2 + 0 * len(x), **REAL")),
    "a crash on empty": ("rules", probe("kernel=lambda x: x * 2 + 0 * x.max(), **REAL")),
    "a crash on every call": ("rules", probe("kernel=lambda x: x.nothing, **REAL")),
    "a crash on every call, with no rules": ("rules", probe("kernel=lambda x: int('x')")),
    "a crash for one choice": (
        "rules",
        probe(f"kernel=lambda x, mode: x * dict(a=1, b=2)[mode], {MODE}, **REAL"),
    ),
    "a refused choice, with no rules": (
        "rules",
        probe(f'kernel=lambda x, mode: x * ["a", "b"].index(mode), {MODE}'),
    ),
    "a crash at the end of a range": (
        "rules",
        probe('kernel=lambda x, k: x * (1 / k), params=[Field("k", float, 2.0, min=0)], **REAL'),
    ),
    "a crash without the optional input": (
        "rules",
        probe("kernel=lambda x, b: x + b, **REAL", '["x", Doc("b", "", default="None")]'),
    ),
    "a crash for three members": (
        "rules",
        probe("kernel=lambda *xs: np.add(*xs), **REAL", '["*xs"]'),
    ),
    "no broadcasting": (
        "rules",
        probe("kernel=lambda x, y: x + y.reshape(x.shape), **REAL", '["x", "y"]'),
    ),
    "a sample that the rules refuse": (
        "rules",
        probe("kernel=np.sin, samples=lambda rng: [((np.arange(3),), {})], **REAL"),
    ),
    "samples that crash": ("rules", probe("kernel=np.sin, samples=lambda rng: [1 / 0], **REAL")),
    "chance without a side effect": (
        "rules",
        probe('kernel=lambda x: x + np.random.rand(), shape="elementwise", dtypes="float64"'),
    ),
    "a shape that differs in a graph": (
        "infer",
        'decl_raw_opr("probe", inputs=["x"], '
        "body=[\"output = x * 2 if hasattr(x, 'graph') else sum(x)\"])",
    ),
    "a rule that guesses at an unknown size": (
        "infer",
        probe("kernel=np.copy, shape=lambda x: tuple(n if isinstance(n, int) else 1 for n in x)"),
    ),
    "elementwise in name only": ("batch", probe("kernel=lambda x: x - x.sum(), **REAL")),
    "rows that depend on each other": (
        "batch",
        probe('kernel=lambda x: x - x.mean(), shape="(..., n) -> (..., n)", dtypes="float64"'),
    ),
    "a write to the second input": ("inputs", probe("kernel=writes, **REAL", '["x", "y"]', WRITES)),
    "a write with no rules": ("inputs", probe("kernel=writes", '["x", "y"]', WRITES)),
    "a raw body that writes": (
        "inputs",
        'decl_raw_opr("probe", inputs=["x"], body=["output = add_(x, x) * 1"])',
    ),
    "returning the input": ("alias", probe("kernel=lambda x: x, **REAL")),
    "returning a view for one choice": (
        "alias",
        probe(f'kernel=lambda x, mode: x.T if mode == "c" else x.T.copy(), {MODE}'),
    ),
    "a view of the second input": (
        "alias",
        probe("kernel=lambda x, y: y, view=True", '["x", "y"]'),
    ),
    "one buffer for every call": (
        "alias",
        probe(
            "kernel=lambda x, room=np.empty(2): np.sin(x, out=room), "
            'shape="(2) -> (2)", dtypes="float64"'
        ),
    ),
    "reading in memory order": (
        "layout",
        probe('kernel=lambda x: x.ravel("K").reshape(x.shape) * 2, **REAL'),
    ),
    "assuming dense rows": (
        "layout",
        probe(
            "kernel=lambda x: np.lib.stride_tricks.as_strided(x, strides=[x.itemsize]) * 2"
            " if x.ndim == 1 and x.strides[0] > 0 else x * 2, **REAL"
        ),
    ),
    "a gradient 1% high": (
        "grad",
        probe('kernel=np.sin, grad={"x": "1.01 * grad * cos(x)"}, **REAL'),
    ),
    "a gradient 1% low in float32 alone": (
        "grad",
        probe(
            'kernel=np.sin, grad={"x": "0.99 * grad * cos(x)"}, '
            'shape="elementwise", dtypes="float32"'
        ),
    ),
    "a tiny gradient 1% off": (
        "grad",
        probe('kernel=lambda x: 1e-6 * x, grad={"x": "1.01e-6 * grad"}, **REAL'),
    ),
    "a gradient 1% off on a tiny domain": (
        "grad",
        probe('kernel=np.log, grad={"x": "1.01 * grad / x"}, domain={"x": (1e-9, 1e-8)}, **REAL'),
    ),
    "a gradient 1% off where half the results are NaN": (
        "grad",
        probe('kernel=np.arcsin, grad={"x": "1.01 * grad / sqrt(1 - x * x)"}, **REAL'),
    ),
    "one input of two 1% off": (
        "grad",
        probe(
            'kernel=np.multiply, grad={"x": "grad * y", "y": "1.01 * grad * x"}, **REAL',
            '["x", "y"]',
        ),
    ),
    "one input 1% off beside a missing formula": (
        "grad",
        probe('kernel=np.multiply, grad={"y": "1.01 * grad * x"}, **REAL', '["x", "y"]'),
    ),
    "a narrow branch 1% off": (
        "grad",
        probe(
            "kernel=lambda x: x * 2, "
            'grad={"x": "where(abs(x - 1) < 0.1, 2.02 * grad, 2 * grad)"}, **REAL'
        ),
    ),
    "one choice 1% off": (
        "grad",
        probe(
            f"kernel=lambda x, mode: x * 2, {MODE}, "
            'grad={"x": "grad * (2.02 if mode == \'c\' else 2)"}, **REAL'
        ),
    ),
    "a gradient that ignores a field": (
        "grad",
        probe(
            'kernel=lambda x, k: x * k, params=[Field("k", float, 1.0)], grad={"x": "grad"}, **REAL'
        ),
    ),
    "a gradient that ignores what arrives": (
        "grad",
        probe('kernel=np.exp, grad={"x": "result"}, **REAL'),
    ),
    "a gradient that ignores an output": (
        "grad",
        probe(
            'kernel=lambda x: (x * 2, x * 3), returns=["a", "b"], grad={"x": "grads[0] * 2"}, '
            "output_differentiability=[True, True], **REAL"
        ),
    ),
    "a gradient of NaN": ("grad", probe('kernel=np.sin, grad={"x": "grad * log(-x * x)"}, **REAL')),
    "a gradient of another shape": (
        "grad",
        probe('kernel=np.negative, grad={"x": "-sum(grad)"}, **REAL'),
    ),
    "a straight-through gradient that no note declares": (
        "grad",
        probe('kernel=np.round, grad={"x": "grad"}, **REAL'),
    ),
    "a second derivative 1% off": (
        "grad2",
        probe(
            'kernel=np.sin, grad={"x": "grad * _slope(x)"}, **REAL',
            before='decl_opr("Slope", pyname="_slope", inputs=["x"], kernel=np.cos, '
            'grad={"x": "-1.01 * grad * sin(x)"}, **REAL)',
        ),
    ),
    "a second derivative cut off by a saved output": (
        "grad2",
        probe(
            'kernel=lambda x: (np.sin(x), np.cos(x)), returns=["y", "slope"], '
            'grad={"x": "grad * slope"}, **REAL'
        ),
    ),
    "a variant that differs": (
        "variants",
        probe(
            'kernel=lambda x: x + any(f.function == "write" for f in inspect.stack(0)), '
            'variants=["out"], shape="(2) -> (2)", dtypes="float32"',
            before="import inspect",
        ),
    ),
    "a kernel that differs when traced": (
        "compiled",
        probe("kernel=lambda x, xp: x * (2 if isinstance(x, np.ndarray) else 3), **REAL"),
    ),
    "an example that prints something else": (
        "examples",
        probe('kernel=np.negative, examples=">>> probe(np.ones(1))\\narray([1.])", **REAL'),
    ),
}


@pytest.mark.parametrize(("check", "spec"), BUGS.values(), ids=BUGS)
def test_a_planted_bug_fails_its_check(examine, check, spec):
    assert check in examine(spec, only=check).failed


def test_no_check_passes_where_no_call_works(examine):
    verdicts = examine(probe('kernel=lambda x: int("x"), grad={"x": "grad"}, variants=["out"]'))
    assert not verdicts.passed
    assert "no valid input could be made (ValueError: invalid literal" in verdicts.failed["rules"]


def test_a_field_that_cannot_be_made_asks_for_samples(examine):
    verdicts = examine(probe('kernel=lambda x, word: x * 2, params=[Field("word", str)]'))
    assert "no value can be made for word; give it `samples`" in verdicts.failed["rules"]


def test_a_gradient_that_is_never_finite_is_not_passed(examine):
    verdicts = examine(probe('kernel=lambda x: np.log(x - 9), grad={"x": "grad"}, **REAL'))
    assert "`domain`" in verdicts.skipped["grad"]


def test_samples_are_varied_over_choices_and_precisions(examine):
    samples = "samples=lambda rng: [((rng.normal(size=3),), {})]"
    choice = probe(f'kernel=lambda x, mode: x if mode == "b" else -x, {MODE}, {samples}, **REAL')
    assert "mode='b'" in examine(choice).failed["alias"]
    precision = probe(f"kernel=lambda x: x * np.float64(2), {samples}, **REAL")
    assert "probe(float32[" in examine(precision).failed["rules"]
