import dataclasses
from collections import deque, namedtuple
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

X = np.array([1.0, -2.0])


def counted(function):
    traces = []
    return rt.jit(lambda *args, **kw: traces.append(0) or function(*args, **kw)), traces


def test_trace_names_inputs_after_parameters():
    function = rt.trace(lambda a, *rest: [a - rest[0], np.ones(1)], X, 0.0, steps=["export"])
    assert function.op_names == ["subtract"]
    difference, constant = function(**{"args[0]": 1, "a": X})
    assert (difference.tolist(), constant.tolist()) == ([0, -3], [1])


def test_jit_traces_once_for_each_signature():
    function, traces = counted(lambda x, k=2: x * k)
    calls = [(X,), (X[:1],), (X.astype("float32"),), *[(X, k) for k in (1, 1.0, True, 0.0, -0.0)]]
    for args in calls * 2:
        got, want = function(*args), args[0] * (*args, 2)[1]
        assert got.dtype == want.dtype and got.tobytes() == want.tobytes()
    assert len(traces) == len(calls)
    function(X, k=np.float64(3)), function(X, k=np.float64(4))
    with rt.no_grad():
        function(X)
    assert len(traces) == len(calls) + 2


def test_the_cache_keeps_what_was_used_last():
    function, traces = counted(lambda x, k: x + k)
    for k in range(1, 70):
        function(X, 0), function(X, k)
    assert len(traces) == 70
    function(X, 1)
    assert len(traces) == 71


def test_containers_go_in_and_come_out():
    Pair = namedtuple("Pair", "left right")
    Layer = dataclasses.make_dataclass("Layer", ["weight", "scale"])
    function, traces = counted(lambda d: Pair([d["a"].weight * d["a"].scale], {"n": None}))
    layer = Layer(X, 2)
    for layer.weight, layer.scale in (X, 2), (-X, 2), (X, 3):
        result = function({"a": layer})
        assert type(result.left) is list and result.right == {"n": None}
        np.testing.assert_array_equal(result.left[0], layer.weight * layer.scale)
    assert len(traces) == 2
    with pytest.raises(rt.ParamError, match="must be hashable, got bytearray"):
        function(bytearray())


def test_a_struct_counts_by_its_values(build_package):
    struct = build_package(
        'pdef("S").add_fields("int32", "k", 2)\ndecl_opr("F", inputs=["x"], params="S")'
    ).params.S
    function, traces = counted(lambda x, s: SimpleNamespace(y=x * s.k))
    changed = struct()
    assert function(X, changed).y.tolist() == function(X, struct()).y.tolist() == [2, -4]
    changed.k = 3
    assert function(X, changed).y.tolist() == [3, -6]
    assert len(traces) == 2


def test_a_method_is_traced_again_when_an_attribute_is_set():
    class Layer:
        @rt.jit
        def apply(self, x):
            return x * self.weight + self.shift

    layer = Layer()
    for layer.weight, layer.shift in (X, 0), (X, 1), (-X, 1):
        np.testing.assert_array_equal(layer.apply(X), X * layer.weight + layer.shift)


def test_writes_are_recorded_as_plain_calls():
    def function(x):
        y = x * 2
        ops.add_(y, 1)
        ops.negative(y, out=y)
        return y

    traced = rt.trace(function, X, steps=[rt.Not("fuse")])
    assert traced.op_names == ["multiply", "add", "negative"]
    np.testing.assert_array_equal(traced(X), [-3, 3])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.add_(x, 1), "cannot write to the argument x"),
        (lambda x: x if ops.sum(x) > 0 else -x, "traced value"),
        (lambda x: rt.Graph().constant(1), "different graph"),
        (lambda x: rt.Tensor(X, requires_grad=True), "not traced"),
        (lambda x: {"y": deque([x])}, r"arrays in result\['y'\], a deque"),
        (lambda x: (x + n for n in (1, 2)), "arrays in result, a generator"),
    ],
)
def test_what_a_trace_would_miss_is_refused(function, message):
    with pytest.raises(rt.OpError, match=message):
        rt.jit(function)(X)


def test_every_side_effect_is_kept_also_in_a_nested_function():
    log = []
    inner = rt.jit(lambda x: ops.callback_injector(x, log.append))

    @rt.jit
    def outer(x):
        inner(x), inner(X)
        ops.assert_equal(x, X)
        return x

    outer(X), outer(X)
    assert len(log) == 4
    with pytest.raises(rt.UnequalError):
        outer(X + 1)
    compiled = rt.trace(inner, X)
    with pytest.raises(rt.OpError, match="would run only once"):
        rt.trace(lambda x: x + compiled(X), X)


def test_gradients_pass_through_a_jitted_function():
    function = rt.jit(lambda x: ops.sum(x * x))
    tensor, on_torch = rt.Tensor(X, requires_grad=True), torch.tensor(X, requires_grad=True)
    for gradient in [
        rt.grad(function(tensor), tensor).numpy(),
        rt.jit(lambda x: rt.grad(function(x), x))(X),
        torch.autograd.grad(function(on_torch), on_torch)[0],
        jax.grad(function)(jax.numpy.asarray(X)),
    ]:
        np.testing.assert_array_equal(gradient, 2 * X)
