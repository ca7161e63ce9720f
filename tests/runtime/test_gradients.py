"""Declared formulas, on tensors and in graphs."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

SPEC = """
import numpy as np

same = dict(shape="elementwise", dtypes="real floating")
decl_opr("for_reals", inputs=["x"], kernel=np.positive, shape="elementwise", grad={"x": "grad"})
decl_opr("Soft", inputs=["x"], kernel=lambda x, *, xp: x - xp.tanh(x))
decl_opr("Straight", inputs=["x"], kernel=lambda x, *, xp: xp.round(x), grad={"x": "grad"})
decl_opr("Opaque", inputs=["x"], kernel=np.cbrt, **same)
decl_opr("Half", inputs=["a", "b"], kernel=np.multiply, grad={"a": "grad * b"}, **same)
decl_opr("Gate", inputs=["a", "b"], kernel=np.multiply, grad={"a": "grad * b", "b": None}, **same)
decl_opr("Once", inputs=["x"], kernel=np.sin, grad={"x": "grad * _cos(x)"}, **same)
decl_opr("Cos", pyname="_cos", inputs=["x"], kernel=np.cos, **same)
pair = dict(inputs=["x"], returns=["s", "c"], kernel=lambda x: (np.sin(x), np.cos(x)), **same)
decl_opr("ByName", grad={"x": "grad_s * c - grad_c * s"}, **pair)
decl_opr("ByIndex", grad={"x": "grads[0] * c - grads[1] * s"}, **pair)
decl_opr("FirstOnly", grad={"x": "grad * c"}, **pair)
decl_opr("SecondOnly", grad={"x": "-grad * s"}, output_differentiability=[False, True], **pair)
decl_opr("Both", inputs=["a", "b"], kernel=np.multiply, grad={"a, b": "grad * b, grad * a"}, **same)
decl_opr("Many", inputs=["*xs"], kernel=lambda *xs: sum(xs), grad={"xs": "[grad for x in xs]"},
         **same)
decl_opr("Maybe", inputs=["x", Doc("w", "", default="None")], **same,
         kernel=lambda x, w: x * (1 if w is None else w),
         grad={"x": "grad if w is None else grad * w", "w": "grad * x"})
decl_opr("Small", inputs=["x"], kernel=np.negative, grad={"x": "sum(grad)"}, **same)
decl_opr("Frugal", inputs=["x"], kernel=np.negative, **same,
         grad={"x": "zeros_like(x) - astype(grad, x.dtype)"})
decl_raw_opr("_double", inputs=["g"], body=["output = multiply_(g, 2)"])
decl_opr("Clobber", inputs=["x"], kernel=lambda x: x * 2, grad={"x": "_double(grad)"}, **same)
"""


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPEC)


def eager(function, *arrays):
    tensors = [rt.Tensor(array, requires_grad=True) for array in arrays]
    return [gradient.numpy() for gradient in function(*tensors)]


def in_graph(function, *arrays, known=True):
    graph = rt.Graph()
    variables = [
        graph.input(f"x{i}", [size if known else None for size in np.shape(a)], np.result_type(a))
        for i, a in enumerate(arrays)
    ]
    return graph.compile(list(function(*variables)))(*arrays)


def with_unknown_sizes(function, *arrays):
    return in_graph(function, *arrays, known=False)


@pytest.fixture(params=[eager, in_graph, with_unknown_sizes])
def gradients(request):
    def run(function, *arrays, order=1):
        def differentiated(*xs):
            target = ops.sum(function(*xs))
            for _ in range(order - 1):
                target = sum(ops.sum(g * g) for g in rt.grad(target, list(xs), create_graph=True))
            return rt.grad(target, list(xs))

        return request.param(differentiated, *map(np.asarray, arrays))

    return run


def by_torch(function, *arrays, order=1):
    xs = [torch.tensor(array, requires_grad=True) for array in arrays]
    target = function(*xs).sum()
    for _ in range(order - 1):
        target = sum((g * g).sum() for g in torch.autograd.grad(target, xs, create_graph=True))
    return [g.numpy() for g in torch.autograd.grad(target, xs, materialize_grads=True)]


def assert_same(found, expected):
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, np.asarray(want), rtol=1e-6, strict=True)


X = np.array([0.3, -1.2, 2.0])
W = np.array([[1.5], [-0.5]])


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_portable_kernel_is_differentiated_through(lib, gradients, order):
    expected = by_torch(lambda x: x - x.tanh(), X, order=order)
    assert_same(gradients(lib.soft, X, order=order), expected)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", ["by_name", "by_index"])
def test_formulas_of_several_outputs(lib, gradients, name, order):
    def both(x):
        s, c = getattr(lib, name)(x)
        return s * 2 + c * x

    expected = by_torch(lambda x: x.sin() * 2 + x.cos() * x, X, order=order)
    assert_same(gradients(both, X, order=order), expected)
    assert_same(gradients(lambda x: getattr(lib, name)(x).c, X), [-np.sin(X)])


def test_only_differentiable_outputs_carry_a_gradient(lib, gradients):
    assert_same(gradients(lambda x: sum(lib.first_only(x)), X), [np.cos(X)])
    assert_same(gradients(lambda x: sum(lib.second_only(x)), X), [-np.sin(X)])


def test_a_formula_owns_the_gradient(lib, gradients):
    assert_same(gradients(lib.straight, X), [np.ones(3)])


@pytest.mark.parametrize("order", [1, 2])
def test_joint_variadic_and_optional_inputs(lib, gradients, order):
    def ours(x, w):
        return lib.both(x, w) * lib.many(x, w, x, 1.0) + lib.maybe(x) * lib.maybe(w, x)

    expected = by_torch(lambda x, w: x * w * (2 * x + w + 1) + x * w * x, X, W, order=order)
    assert_same(gradients(ours, X, W, order=order), expected)


@pytest.mark.parametrize(
    "shapes", [((2,), (1,)), ((1,), (2,)), ((), (2, 3)), ((0,), (1,)), ((2, 0), ()), ((), ())]
)
def test_each_gradient_has_its_inputs_shape_and_dtype(gradients, shapes):
    a, b = np.full(shapes[0], 2, np.float32), np.full(shapes[1], 3, np.float64)
    expected = by_torch(lambda a, b: a.double() * b, a, b)
    assert_same(gradients(ops.multiply, a, b), expected)


def test_unused_and_dead_values_get_zeros(lib, gradients):
    def function(x, unused):
        lib.opaque(x * unused)
        return lib.gate(x, lib.opaque(unused)) + (unused > 0)

    assert_same(gradients(function, X, X), [np.cbrt(X), np.zeros(3)])
    assert_same(gradients(lambda x: x * 2, X, order=2), [np.zeros(3)])


def test_a_gradient_that_cannot_be_computed_raises(lib, gradients):
    with pytest.raises(rt.GradError, match="opaque: has no gradient formula for x"):
        gradients(lambda x: lib.opaque(x) + x, X)
    with pytest.raises(rt.GradError, match="half: has no gradient formula for b"):
        gradients(lib.half, X, X)
    with pytest.raises(rt.GradError, match="_cos"):
        gradients(lib.once, X, order=2)
    with pytest.raises(rt.GradError, match=r"small: the gradient of x has shape \(\)"):
        gradients(lib.small, X)
    with pytest.raises(rt.GradError, match="for_reals: .*complex_grad=True"):
        gradients(lambda x: ops.abs(lib.for_reals(x * 1j)), X)


def test_a_missing_formula_is_no_error_until_it_is_needed(lib):
    a, b = rt.Tensor(X, requires_grad=True), rt.Tensor(X * 2, requires_grad=True)
    assert_same([rt.grad(ops.sum(lib.half(a, b)), a).numpy()], [X * 2])


def test_a_formula_cannot_change_the_incoming_gradient(lib, gradients):
    with pytest.raises(rt.OpError, match="clobber"):
        gradients(lambda x: lib.clobber(x) + x, X)


def test_dout_is_needed_and_checked():
    x = rt.Tensor(X, requires_grad=True)
    assert_same([rt.grad(x * x, x, dout=[1, 0, 2]).numpy()], [2 * X * [1, 0, 2]])
    with pytest.raises(rt.GradError, match="needs dout"):
        rt.grad(x * x, x)
    with pytest.raises(rt.GradError, match=r"dout has shape \(1,\)"):
        rt.grad(x * x, x, dout=[1.0])
    with pytest.raises(rt.ShapeError, match=r"dout has shape \(1,\)"):
        with_unknown_sizes(lambda x, dout: [rt.grad(x * x, x, dout=dout)], X, np.ones(1))


def test_a_target_whose_history_was_not_recorded_raises():
    x = rt.Tensor(X, requires_grad=True)
    with rt.no_grad():
        unrecorded = x * x
    first = rt.grad(ops.sum(x * x), x)
    for target in (unrecorded, first):
        assert not target.requires_grad
        with pytest.raises(rt.GradError, match="no recorded history"):
            rt.grad(ops.sum(target * 2), x)
    with pytest.raises(rt.GradError, match="does not require a gradient"):
        rt.grad(ops.sum(x), rt.Tensor(X))
    with pytest.raises(rt.GradError, match="real floating"):
        rt.Tensor([1, 2], requires_grad=True)


def test_backward_accumulates_into_gradients_that_share_nothing():
    a, b = rt.Tensor(X, requires_grad=True), rt.Tensor(X, requires_grad=True)
    dout = np.ones(3)
    total = a + b
    total.backward(dout)
    ops.multiply_(a.grad, 5)
    total.backward(dout)
    assert (a.grad.numpy().tolist(), b.grad.numpy().tolist()) == ([6] * 3, [2] * 3)
    assert dout.tolist() == [1] * 3
    a.grad = None
    assert a.grad is None


def test_no_grad_is_local_to_the_thread():
    x, recorded = rt.Tensor(1.0, requires_grad=True), []
    with rt.no_grad():
        thread = threading.Thread(target=lambda: recorded.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        recorded.append((x * 2).requires_grad)
    assert [*recorded, (x * 2).requires_grad] == [True, False, True]


def test_one_no_grad_can_be_nested_reused_and_used_as_a_decorator():
    x, paused = rt.Tensor(1.0, requires_grad=True), rt.no_grad()
    for _ in range(2):
        with paused:
            assert not paused(lambda: x * 2)().requires_grad
            assert not (x * 2).requires_grad
        assert (x * 2).requires_grad


def test_only_what_a_needed_formula_reads_is_kept(lib):
    x = rt.Tensor(X, requires_grad=True)
    for function, kept in [
        (lambda y: y + 1, False),
        (lambda y: y * 3, False),
        (lib.frugal, False),
        (ops.sum, False),
        (lambda y: y * x, True),
    ] * 3:
        y = x * 2
        data = weakref.ref(y._data)
        result = function(y)
        del y
        assert (data() is not None) == kept
        ops.sum(result).backward()


@pytest.mark.parametrize("run", [eager, in_graph])
def test_a_chain_of_100_000_operators(run):
    def chain(x):
        y = x
        for _ in range(50_000):
            y = -y + x
        return [rt.grad(y + x * 3, x)]

    assert run(chain, np.array(1.0))[0] == 4


def test_memory_is_flat_over_training_steps_without_the_cycle_collector():
    class Faulty(rt.Function):
        def execute(self, x):
            self.y = x * 2
            return self.y

        def grad(self, g):
            raise KeyError

    w = rt.Tensor(np.ones(64), requires_grad=True)

    def train(steps):
        for step in range(steps):
            ops.sum(ops.tanh(w * w)).backward()
            with rt.no_grad():
                ops.subtract_(w, w.grad * 1e-4)
            w.grad = None
            if step % 10 == 0:
                try:
                    ops.sum(Faulty.apply(w)).backward()
                except KeyError:
                    continue
        return tracemalloc.get_traced_memory()[0]

    gc.disable()
    tracemalloc.start()
    try:
        settled = train(2_000)  # Python keeps up to 2,000 freed tuples of each size
        assert train(10_000) - settled < 50_000
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_second_derivative_passes_through_an_operand_that_has_no_first(lib, gradients):
    def slope(a, b):
        return rt.grad(ops.sum(lib.gate(a, b * b)), a, create_graph=True)

    assert [g.tolist() for g in gradients(slope, [1.0, 2.0], [3.0, 4.0])] == [[0, 0], [6, 8]]


def test_a_target_from_no_grad_raises_in_a_graph_too(gradients):
    unrecorded = rt.no_grad()(ops.exp)
    with pytest.raises(rt.GradError, match="no recorded history"):
        gradients(lambda x: unrecorded(x) * 2, [0.0])
    assert gradients(lambda x: unrecorded(x) * x, [0.0])[0] == 1
    assert gradients(lambda x: unrecorded(x).detach(), [0.0])[0] == 0


def test_backward_passes_in_several_threads_all_add_to_grad():
    x = rt.Tensor(np.zeros(100_000), requires_grad=True)
    total = ops.sum(x)
    threads = [
        threading.Thread(target=lambda: [total.backward() for _ in range(50)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (x.grad.numpy() == 200).all()
