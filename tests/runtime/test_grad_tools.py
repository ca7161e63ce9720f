"""GradOperation and GradTester."""

import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt


def product(x, y):
    return x * y


@pytest.mark.parametrize(
    ("wrt", "options", "arguments", "expected"),
    [
        ((), {}, (3.0, 4.0), 4),
        (["y"], {}, (3.0, 4.0), 3),
        ([1, "x"], {}, (3.0, 4.0), (3, 4)),
        ((), {"always_return_tuple": True}, (3.0, 4.0), (4,)),
        (["*"], {"return_value": True}, (3.0, 4.0), (12, 4, 3)),
        (["*"], {"dout_parameter": True}, (3.0, 4.0, 2.0), (8, 6)),
    ],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_grad_operation(wrt, options, arguments, expected, compiled):
    gradient = rt.GradOperation(product, wrt, **options)
    found = rt.jit(gradient)(*map(np.array, arguments)) if compiled else gradient(*arguments)
    assert found == expected
    assert isinstance(found, tuple if isinstance(expected, tuple) else np.ndarray)


@pytest.mark.parametrize("transform", [lambda f: f, rt.jit])
def test_grad_operations_nest_without_confusing_their_variables(transform):
    def outer(x):
        return x * rt.GradOperation(lambda y: x * y * y)(2.0)

    three = np.array(3.0)
    assert transform(rt.GradOperation(outer))(three) == 24
    assert transform(rt.GradOperation(rt.GradOperation(lambda x: x**3)))(three) == 18
    assert transform(lambda x: rt.GradOperation(product, ["*"])(x, x))(three) == (3, 3)


def test_grad_operation_refuses_what_it_cannot_differentiate():
    with pytest.raises(rt.ParamError, match="'z'"):
        rt.GradOperation(product, ["z"])(1.0, 2.0)
    with pytest.raises(rt.GradError, match="dout"):
        rt.GradOperation(product)(np.ones(2), 2.0)
    with pytest.raises(rt.GradError, match="int64"):
        rt.GradOperation(product)(np.array(1), 2.0)


def function(x, y):
    return np.log(x) * y


@pytest.mark.parametrize("scale", [1e-7, 1, 1e7])
@pytest.mark.parametrize(
    ("gradient", "matches"),
    [
        (lambda x, y, dout: (dout * y / x, dout * np.log(x)), [True, True]),
        (lambda x, y, dout: (dout * y / x * 1.01, dout * np.log(x)), [False, True]),
        (lambda x, y, dout: (dout * y / x, 0 * y), [True, False]),
        (lambda x, y, dout: (dout[::-1] * y / x, -dout * np.log(x)), [False, False]),
        (lambda x, y, dout: (y / x, dout * np.nan), [False, False]),
    ],
)
def test_the_tester_finds_planted_errors_at_any_scale(gradient, matches, scale):
    arguments = [np.array([0.5, 3.0], np.float32) * scale, np.array([2.0, -1.0]) * scale]
    tester = rt.GradTester(function, gradient, arguments, ["x", "y"])
    report = tester.compare()
    assert list(report) == ["dout/dx", "dout/dy"]
    assert [entry["match"] for entry in report.values()] == matches
    if all(matches):
        tester.assert_match()
    else:
        with pytest.raises(AssertionError, match="dout/d"):
            tester.assert_match()


def test_the_tester_takes_a_grad_operation_and_values_near_zero():
    def shifted(x):
        return ops.exp(x) + 100

    gradient = rt.GradOperation(shifted, ["*"], dout_parameter=True)
    entry = rt.GradTester(shifted, gradient, [np.array([0, 1e-14])], ["x"]).compare()["dout/dx"]
    assert entry["match"]
    np.testing.assert_allclose(entry["difference"], np.eye(2), atol=1e-6)


def test_grad_operation_keeps_a_history_only_for_tensors_that_require_one():
    gradient = rt.GradOperation(product, return_value=True)
    plain, tracked = rt.Tensor(3.0), rt.Tensor(4.0, requires_grad=True)
    assert not any(result.requires_grad for result in gradient(plain, plain))
    assert not rt.GradOperation(ops.exp)(plain).requires_grad
    assert [float(rt.grad(result, tracked)) for result in gradient(plain, tracked)] == [3, 1]


@pytest.mark.parametrize("transform", [lambda f: f, rt.jit])
def test_grad_operation_takes_a_dout_for_each_result(transform):
    def several(x):
        return x * x, x > 0, ops.sum(x)

    gradient = transform(rt.GradOperation(several, dout_parameter=True))
    x = np.array([1.0, 2.0])
    assert gradient(x, (x, None, np.array(10.0))).tolist() == [12, 18]
    with pytest.raises(rt.GradError, match="3 results"):
        gradient(x, x)


def test_the_tester_takes_none_for_no_gradient():
    def gradient(x, y, dout):
        return dout * y, None

    report = rt.GradTester(product, gradient, [3.0, 4.0], ["x", "y"]).compare()
    assert [entry["match"] for entry in report.values()] == [True, False]


def test_the_tester_leaves_no_derivative_out():
    with pytest.raises(rt.ParamError, match="argnames must be 2 different names"):
        rt.GradTester(product, product, [3.0, 4.0], ["x", "x"])
    with pytest.raises(rt.ParamError, match="outnames must be 2 different names"):
        rt.GradTester(lambda x: (x, x), product, [3.0], ["x"], ["only"]).compare()


def test_the_tester_holds_complex_gradients_to_the_convention_of_torch():
    def fn(x, z):
        return x * z * z, abs(z)

    def by_torch(x, z, dout):
        x, z = (torch.tensor(each, requires_grad=True) for each in (x, z))
        return [
            g.numpy() for g in torch.autograd.grad(fn(x, z), (x, z), [*map(torch.tensor, dout)])
        ]

    def conjugated(x, z, dout):
        return [g.conj() for g in by_torch(x, z, dout)]

    args = [3.0, np.array([1 + 2j, -0.5j], np.complex64)]
    rt.GradTester(fn, by_torch, args, ["x", "z"]).assert_match()
    report = rt.GradTester(fn, conjugated, args, ["x", "z"]).compare()
    assert [name for name in report if not report[name]["match"]] == ["dout0/dz", "dout1/dz"]
    assert report["dout0/dz"]["exact"].shape == (2, 2, 2)
    with pytest.raises(rt.GradError, match="x is complex, but x is real"):
        rt.GradTester(lambda x: 1j * x, lambda x, dout: -1j * dout, [3.0], ["x"]).compare()
