"""Forward and complex rules fail where they are wrong, and only there."""

import pytest

SINE = 'kernel=np.sin, grad={"x": "grad * cos(x)"}, **REAL'
CLIPPED = 'kernel=np.copy, grad={"x": Doc("clip(grad, -1, 1)", "A surrogate.")}, **REAL'
COMPLEX = 'shape="elementwise", dtypes=("float64", "complex128")'
SAMPLES = "samples=lambda rng: [((rng.normal(size=3),), {})]"
SQUARED_SIZE = f'kernel=lambda x: x * x.conj(), {COMPLEX}, grad={{"x": "2 * grad * x"}}'
CUBE = f"kernel=lambda x: x**3, {COMPLEX}, complex_grad=True"


def probe(arguments, inputs='["x"]'):
    return f'decl_opr("Probe", inputs={inputs}, {arguments})'


WRONG = {
    "a jvp that is 1% too large": ("jvp", probe(f'{SINE}, jvp="1.01 * tangent_x * cos(x)"')),
    "a jvp that ignores its tangent": ("jvp", probe(f'{SINE}, jvp="cos(x)"')),
    "a jvp with no gradient beside it": ("jvp", probe('kernel=np.sin, jvp="tangent_x", **REAL')),
    "a jvp beside a surrogate": ("jvp", probe(f'{CLIPPED}, jvp="clip(tangent_x, -1, 1)"')),
    "a jvp that forgets an input": (
        "jvp",
        probe('kernel=np.multiply, jvp="tangent_x * y", **REAL', '["x", "y"]'),
    ),
    "a jvp that is right for one input at a time": (
        "jvp",
        probe(
            'kernel=np.add, grad={"x": "grad", "y": "grad"}, '
            'jvp="tangent_x + tangent_y + tangent_x * tangent_y", **REAL',
            '["x", "y"]',
        ),
    ),
    "a real formula": ("grad", probe(f"{SQUARED_SIZE}, complex_grad=True")),
    "a real formula, forward": ("jvp", probe(f"{SQUARED_SIZE}, complex_grad=True")),
    "a real formula with real samples": (
        "grad",
        probe(f"{SQUARED_SIZE}, complex_grad=True, {SAMPLES}"),
    ),
    "a conjugated formula": ("grad", probe(f'{CUBE}, grad={{"x": "3 * grad * conj(x * x)"}}')),
    "a real formula for one choice": (
        "grad",
        probe(
            'params=[Field("c", bool, False)], kernel=lambda x, c: np.conj(x) if c else x + 0, '
            f'grad={{"x": "grad"}}, complex_grad=True, {COMPLEX}'
        ),
    ),
    "a complex result of a real input": (
        "grad",
        probe(
            'kernel=lambda x: 1j * x, shape="elementwise", dtypes="float64", '
            'out_dtype="complex128", grad={"x": "-1j * grad"}, complex_grad=True'
        ),
    ),
    "a second derivative for reals": (
        "grad2",
        probe(f'{CUBE}, grad={{"x": "3 * grad * square_of(x)"}}')
        + '\ndecl_opr("SquareOf", inputs=["x"], kernel=np.square, complex_grad=True, '
        + f'grad={{"x": "2 * grad * real(x)"}}, {COMPLEX})',
    ),
    "a jvp for reals": (
        "jvp",
        probe(f'{CUBE}, grad={{"x": "3 * grad * x * x"}}, jvp="3 * tangent_x * abs(x)**2"'),
    ),
}


@pytest.mark.parametrize(("check", "spec"), WRONG.values(), ids=WRONG)
def test_a_wrong_rule_fails(examine, check, spec):
    failure = examine(spec, only=check).failed[check]
    assert "finite differences give" in failure or "disagree" in failure


RIGHT = {
    "derived": SINE,
    "declared": f'{SINE}, jvp="tangent_x * cos(x)"',
    "declared alone": 'kernel=np.sin, jvp="tangent_x * cos(x)", **REAL',
    "beside a surrogate": f'{CLIPPED}, jvp="tangent_x"',
    "complex": f'{CUBE}, grad={{"x": "3 * grad * x * x"}}, {SAMPLES}',
    "not holomorphic": f'kernel=np.conj, grad={{"x": "conj(grad)"}}, complex_grad=True, {COMPLEX}',
}


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("arguments", RIGHT.values(), ids=RIGHT)
def test_a_right_rule_passes(examine, arguments, backend):
    only = ("grad", "jvp", "forward_mode", "second_order", "backward")
    verdicts = examine(probe(arguments), backend, only=only)
    assert not verdicts.failed
    assert {"jvp", f"{backend}.forward_mode"} <= verdicts.passed


def test_a_refusal_is_a_skip_with_its_reason(examine):
    skipped = examine(probe(CLIPPED), "jax", only=("jvp", "forward_mode")).skipped
    assert "clip, which is not linear" in skipped["jvp"] == skipped["jax.forward_mode"]
    spec = probe(SQUARED_SIZE.replace('"float64", ', "").replace('128")', '128",)'))
    assert "complex_grad=True" in examine(spec, only="grad").skipped["grad"]


def test_a_jvp_may_be_a_surrogate(examine):
    spec = probe('kernel=np.round, jvp=Doc("tangent_x", "Straight-through."), **REAL')
    assert "surrogate" in examine(spec, only="jvp").skipped["jvp"]


@pytest.mark.parametrize("check", ["jax.grad", "jax.forward_mode", "torch.grad"])
def test_a_frameworks_transforms_get_complex_values(examine, check):
    # The same values as the default kernel, with the derivative of the conjugate.
    spec = f"""
import jax
def mirrored(x, fixed):
    return fixed + (x - fixed).conj()
decl_opr("Probe", inputs=["x"], {COMPLEX}, {SAMPLES}, kernel=dict(default=lambda x, xp: x * 1,
         jax=lambda x: mirrored(x, jax.lax.stop_gradient(x)),
         torch=lambda x: mirrored(x, x.detach())))
"""
    assert "complex128" in examine(spec, check.partition(".")[0], only=check).failed[check]
