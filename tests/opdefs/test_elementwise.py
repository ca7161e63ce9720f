import inspect
import itertools

import array_api_strict as strict
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

ELEMENTWISE = [
    name
    for name in strict.__all__
    if getattr(getattr(strict, name), "__module__", "").endswith("_elementwise_functions")
]
DTYPES = ["bool", "uint8", "int16", "int64", "float32", "float64", "complex64"]
SPECIAL = [-np.inf, -2.5, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 1.5, 2.0, np.inf, np.nan]
KINKS = [-2.0, -1.0, 0.0, 0.5, 1.0, 2.0]
DOMAINS = {
    **dict.fromkeys(["acos", "asin", "atanh", "log1p"], (-0.9, 0.9)),
    **dict.fromkeys(["acosh", "log", "log2", "log10", "pow", "sqrt"], (1.1, 3)),
}
WITHOUT_GRADIENT = (
    "bitwise",
    "logical",
    "is",
    "less",
    "greater",
    "equal",
    "not_",
    "signbit",
    "imag",
)
DIFFERENTIABLE = [
    name for name in ELEMENTWISE if not name.startswith(WITHOUT_GRADIENT) and name != "clip"
]


def arity(name):
    return 2 if "x2" in inspect.signature(getattr(strict, name)).parameters else 1


def values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype == "complex64":
        return np.array([0, 1.5 - 2j, -0.5 + 0.5j, 3j], dtype)
    return np.array(SPECIAL if "float" in dtype else [0, 1, 2, 7], dtype)


def nextafter(x1, x2):
    """It is within one step of `x1`, so its slope is 1 also at a tie, where torch says 0."""
    return x1 + 0 * x2 + (torch.nextafter(x1, x2) - x1).detach()


def in_torch(name):
    # torch.floor_divide has no derivative, but the same division under its other name has.
    floor_divide = lambda x1, x2: torch.div(x1, x2, rounding_mode="floor")  # noqa: E731
    return {"floor_divide": floor_divide, "nextafter": nextafter}.get(name) or getattr(torch, name)


@pytest.mark.parametrize("name", [*ELEMENTWISE, "where"])
def test_signature_is_the_standards(name):
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.default) for each in parameters if each.name != "out"]

    assert described(getattr(ops, name)) == described(getattr(strict, name))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_values_are_the_standards(name):
    compared = 0
    for dtypes in itertools.product(DTYPES, repeat=arity(name)):
        operands = np.ix_(*[range(len(values(dtype))) for dtype in dtypes])
        operands = [values(dtype)[index] for dtype, index in zip(dtypes, operands, strict=True)]
        with np.errstate(all="ignore"):
            try:
                expected = np.from_dlpack(getattr(strict, name)(*map(strict.asarray, operands)))
            except (TypeError, ValueError):
                continue
            np.testing.assert_array_equal(getattr(ops, name)(*operands), expected, strict=True)
        compared += 1
    assert compared


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_are_torchs(name, matches_torch):
    rng = np.random.default_rng(1)
    for shapes in [[(2, 1, 3), (4, 1)], [(), ()], [(2, 0), (1,)]]:
        arrays = [rng.uniform(*DOMAINS.get(name, (-3, 3)), shape) for shape in shapes]
        matches_torch(getattr(ops, name), in_torch(name), *arrays[: arity(name)])


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_at_kinks_and_ties_are_torchs(name, matches_torch):
    grid = [axis.ravel() for axis in np.meshgrid(*[KINKS] * arity(name))]
    with np.errstate(all="ignore"):
        matches_torch(getattr(ops, name), in_torch(name), *grid, order=1)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3])
def test_whole_powers_are_smooth_at_zero(exponent, matches_torch):
    matches_torch(lambda x: x**exponent, lambda x: x**exponent, [0.0, -2.0], order=4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_zeroth_power_is_flat_at_every_base(dtype):
    bases = np.array([np.nan, np.finfo(dtype).smallest_subnormal, 0, -np.inf, 2], dtype)
    x = rt.Tensor(bases, requires_grad=True)
    assert rt.grad(ops.sum(x**0), x).numpy().tolist() == [0] * 5


def test_mixed_derivative_of_pow_at_exponent_zero():
    base, exponent = rt.Tensor(4.0, requires_grad=True), rt.Tensor(0.0, requires_grad=True)
    slope = rt.grad(base**exponent, base, create_graph=True)
    assert rt.grad(slope, exponent).item() == 1 / 4


def test_where_keeps_an_infinite_gradient_out_of_the_other_branch(matches_torch):
    def root(xp):
        return lambda x, y: xp.sqrt(xp.where(x > 0, x, y))

    with np.errstate(all="ignore"):
        matches_torch(root(ops), root(torch), [-1.0, 0.0, 4.0], [[0.0], [1.0]], order=1)


@pytest.mark.parametrize("bounds", [["min"], ["max"], ["min", "max"]])
def test_clip_follows_torch_on_and_across_its_bounds(bounds, matches_torch):
    def clip(function):
        return lambda x, *given: function(x, **dict(zip(bounds, given, strict=True)))

    grid = np.meshgrid([-2.0, -1.0, 0.0, 1.0, 2.0], *[[-1.0, 0.5], [0.0, 1.0]][: len(bounds)])
    matches_torch(clip(ops.clip), clip(torch.clip), *grid)


def test_clip_keeps_the_dtype_of_x():
    clipped = ops.clip(np.float32([-2, 0.5, 2]), np.float64([-1]), np.int64([1]))
    np.testing.assert_array_equal(clipped, np.float32([-1, 0.5, 1]), strict=True)
    with pytest.raises(rt.DTypeError, match="clip.*bounds must be integers"):
        ops.clip([1, 2], 1.5)


@pytest.mark.parametrize("name", ["divide", "exp", "sqrt", "atan2"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int64"])
def test_integers_become_floats_as_in_numpy(name, dtype):
    operands = [np.array([1, 2], dtype)] * arity(name)
    expected = getattr(np, name)(*operands)
    np.testing.assert_array_equal(getattr(ops, name)(*operands), expected, strict=True)
    found = getattr(ops, name)(*map(torch.tensor, operands)).numpy()
    np.testing.assert_allclose(found, expected, rtol=1e-3, strict=True)


def test_masks_take_part_in_arithmetic():
    x = rt.Tensor(np.float32([-1, 2]))
    np.testing.assert_array_equal((x * (x > 0) - (x < 0)).numpy(), np.float32([-1, 2]), strict=True)
    with pytest.raises(rt.DTypeError, match="subtract.*logical_xor"):
        (x > 0) - (x < 0)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "pow", "remainder"])
def test_arithmetic_has_both_variants(name):
    x, y, out = np.array([5.0, 7.0]), np.array([2.0, 4.0]), np.empty(2)
    expected = getattr(np, name)(x, y)
    assert getattr(ops, name)(x, y, out=out) is out
    assert getattr(ops, f"{name}_")(x, y) is x
    np.testing.assert_array_equal([x, out], [expected, expected])
