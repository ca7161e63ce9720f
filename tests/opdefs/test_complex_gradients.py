"""Gradients through complex values, against finite differences and PyTorch's own rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt
from opdsl.runtime.core.dtypes import is_accepted
from opdsl.runtime.core.operator import Operator

CUT = ["sqrt", "log", "asin", "acos", "atan", "asinh", "acosh", "atanh"]
UNARY = [*CUT, "abs", "sign", "square", "reciprocal", "real", "imag", "conj", "negative", "round"]
UNARY += ["positive", "exp", "expm1", "log1p", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh"]
UNARY += ["tanh"]
BINARY = ["add", "subtract", "multiply", "divide", "pow", "matmul", "vecdot", "tensordot"]
ROWS = np.array([2, 0, 2])


def assigned(x, y):
    x = x * 1
    x[ROWS] = y
    return x


# Each is a function of two matrices of shape (3, 3).
CALLS = {
    **{name: lambda x, y, name=name: getattr(ops, name)(x) for name in UNARY},
    **{name: getattr(ops, name) for name in BINARY},
    **{
        name: lambda x, y, name=name: getattr(ops, name)(x, axis=1)
        for name in ["sum", "prod", "mean", "cumulative_sum", "cumulative_prod", "flip", "diff"]
    },
    **{
        name: lambda x, y, name=name: getattr(ops, name)(x)
        for name in ["tril", "triu", "matrix_transpose", "unique_values", "identity"]
    },
    "broadcast": lambda x, y: ops.multiply(x, y[0]),
    "beside a real": lambda x, y: ops.pow(ops.abs(x), y) * ops.real(y),
    "matrix and vector": lambda x, y: ops.matmul(x, y[0]) + ops.matmul(y[1], x),
    "astype": lambda x, y: ops.astype(ops.imag(x), "complex128") * y,
    "asarray": lambda x, y: ops.asarray(ops.real(x), dtype="complex128") * y,
    "where": lambda x, y: ops.where(np.eye(3, dtype=bool), x, y),
    "take": lambda x, y: ops.take(x, ROWS, axis=1),
    "take_along_axis": lambda x, y: ops.take_along_axis(x, ROWS[None]),
    "slices": lambda x, y: x[0] * x[1] + x[ROWS],
    "assignment": assigned,
    "concat": lambda x, y: ops.concat([x, ops.real(y)]),
    "stack": lambda x, y: ops.stack(ops.unstack(x)[::2]),
    "pad": lambda x, y: ops.pad(x, 1, "reflect"),
    "tile": lambda x, y: ops.tile(x, (2, 1)),
    "repeat": lambda x, y: ops.repeat(ops.repeat(x, ROWS, axis=0), 2),
    "roll": lambda x, y: ops.roll(x, 1),
    "reshape": lambda x, y: ops.squeeze(ops.expand_dims(ops.reshape(x, (9,)), 0), 0),
    "permute": lambda x, y: ops.moveaxis(ops.permute_dims(x[None], (2, 0, 1)), 0, 1),
    "broadcast_to": lambda x, y: ops.broadcast_arrays(ops.broadcast_to(x, (2, 3, 3)), y)[1],
    "meshgrid": lambda x, y: ops.multiply(*ops.meshgrid(x[0], y[0])),
}
OWN_ARRAYS_ONLY = {"assignment", "unique_values"}


def draw(seed, shape=(3, 3)):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def loss_of(name):
    """A real number that is not linear in the result, so that a second derivative tests both."""

    def loss(x, y):
        result = CALLS[name](x, y)
        weighted = ops.real(ops.multiply(result, draw(0, tuple(result.shape))))
        return ops.sum(weighted + 0.1 * weighted * weighted)

    return loss


def gradients(loss, arrays, create_graph=False):
    tensors = [rt.Tensor(array, requires_grad=True) for array in arrays]
    return tensors, rt.grad(loss(*tensors), tensors, create_graph=create_graph)


def along(gradients, directions):
    pairs = zip(gradients, directions, strict=True)
    return sum(ops.sum(ops.real(ops.conj(each) * direction)) for each, direction in pairs)


@pytest.mark.parametrize("name", CALLS)
def test_two_orders_match_finite_differences(name):
    loss, point = loss_of(name), np.array([draw(1), draw(2)])
    first, second = np.array([draw(3), draw(4)]), np.array([draw(5), draw(6)])

    def difference(function, direction):
        ends = [function(point + step * direction).item() for step in (1e-6, -1e-6)]
        return pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-6, abs=1e-6)

    tensors, found = gradients(loss, point, create_graph=True)
    slope = along(found, first)
    assert slope.item() == difference(lambda at: loss(*map(rt.Tensor, at)), first)
    if name != "round":  # whose gradient is a constant, with no history
        curvature = along(rt.grad(slope, tensors), second).item()
        assert curvature == difference(lambda at: along(gradients(loss, at)[1], first), second)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - OWN_ARRAYS_ONLY))
def test_each_framework_gets_its_own_convention(name):
    loss, point = loss_of(name), [draw(1), draw(2)]
    expected = [each.numpy() for each in gradients(loss, point)[1]]

    tensors = [torch.tensor(array, requires_grad=True) for array in point]
    found = torch.autograd.grad(loss(*tensors), tensors, materialize_grads=True)
    np.testing.assert_allclose([each.numpy(force=True) for each in found], expected, 1e-9, 1e-12)
    with jax.enable_x64():
        found = jax.jit(jax.grad(loss, (0, 1)))(*map(jnp.asarray, point))
    np.testing.assert_allclose(np.conj(found), expected, 1e-9, 1e-12)


@pytest.mark.parametrize("name", sorted({*UNARY} - {"round"}))  # PyTorch rounds only reals
def test_unary_functions_match_torch(name):
    z = np.append(draw(1, 20) * 3, [0j] * (name in ("abs", "sign")))
    theirs, ours = torch.tensor(z, requires_grad=True), rt.Tensor(z, requires_grad=True)
    result = getattr(torch, "sgn" if name == "sign" else name)(theirs)
    dout = draw(2, z.shape) if result.is_complex() else draw(2, z.shape).real
    (expected,) = torch.autograd.grad(result, theirs, torch.tensor(dout))
    found = rt.grad(getattr(ops, name)(ours), ours, dout=dout)
    np.testing.assert_allclose(found.numpy(), expected.numpy(force=True), 1e-9)


def slope_on(backend, function, z):
    """The complex derivative of a holomorphic function."""
    if backend == "jax":
        with jax.enable_x64():
            return np.asarray(jax.jit(jax.grad(lambda z: function(z).real.sum()))(jnp.asarray(z)))
    x = (torch.tensor if backend == "torch" else rt.Tensor)(z, requires_grad=True)
    ops.sum(ops.real(function(x))).backward()
    return np.conj(x.grad.numpy() if backend == "tensor" else x.grad.numpy(force=True))


@pytest.mark.parametrize("backend", ["tensor", "torch", "jax"])
@pytest.mark.parametrize("name", CUT)
def test_on_a_cut_the_slope_is_that_of_the_side_of_the_result(backend, name):
    function = getattr(ops, name)
    parts = [(size, zero) for size in (-3.0, -0.5, 0.5, 3.0) for zero in (0.0, -0.0)]
    z = np.array([complex(a, b) for a, b in parts] + [complex(b, a) for a, b in parts])
    lift = {"tensor": rt.Tensor, "torch": torch.tensor, "jax": jnp.asarray}[backend]

    def at(scale):  # moves along the axis, and keeps the sign of each zero
        with jax.enable_x64():
            return np.asarray(function(lift((z.view(float) * scale).view(complex))))

    expected = (at(1 + 1e-6) - at(1 - 1e-6)) / (2e-6 * z)
    np.testing.assert_allclose(slope_on(backend, function, z), expected, 1e-6)


def test_every_operator_that_takes_complex_values_has_their_gradient():
    def takes_complex(op, name):
        groups = [accepts for names, accepts in op.dtypes.items() if name in names]
        return all(is_accepted(np.dtype(complex), accepts) for accepts in groups)

    declared = [getattr(getattr(ops, name), "_operator", None) for name in ops.__all__]
    needing = {
        op
        for op in declared
        if isinstance(op, Operator)
        for formula in op.formulas or ()
        if formula.function and any(takes_complex(op, name) for name in formula.inputs)
    }
    assert len(needing) > 60
    assert [op.name for op in needing if not op.complex_grad] == []


def test_the_sign_of_a_real_array_saves_nothing():
    x = rt.Tensor([-2.0, 3.0], requires_grad=True)
    y = x * 1
    y *= ops.sign(y)
    assert rt.grad(ops.sum(y), x).numpy().tolist() == [-1, 1]
