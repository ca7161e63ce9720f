"""The utility operators on arrays and tensors, and their gradients in a graph."""

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt

X = np.array([1.0, 2.0])
VIEWS = {
    "identity": ops.identity,
    "assert_equal": lambda x: ops.assert_equal(x, x * 1),
    "virtual_dep": lambda x: ops.virtual_dep([x, x * 5]),
    "timestamp": lambda x: ops.timestamp(x, np.zeros(1), 0),
    "shape_hint": lambda x: ops.shape_hint(x, [2]),
    "shape_promise": lambda x: ops.shape_hint(x, [2], True),
    "callback_injector": lambda x: ops.callback_injector(x, repr),
    "mark_no_broadcast_elemwise": ops.mark_no_broadcast_elemwise,
    "require_input_dynamic_storage": ops.require_input_dynamic_storage,
}


@pytest.fixture(params=[lambda f: f, rt.jit], ids=["eager", "graph"])
def gradient(request):
    return lambda function: request.param(rt.GradOperation(function))(X).tolist()


@pytest.mark.parametrize("name", VIEWS)
def test_it_is_a_view_of_its_first_input_and_passes_the_gradient_there(name, gradient):
    for x in (X, np.array([1, 2])):
        result = VIEWS[name](x)
        assert result is not x and type(result) is np.ndarray and np.shares_memory(result, x)
    assert gradient(lambda x: ops.sum(VIEWS[name](x) * x)) == [2, 4]


def test_an_eager_persistent_output_is_a_copy(gradient):
    assert not np.shares_memory(ops.persistent_output_storage(X), X)
    assert gradient(lambda x: ops.sum(ops.persistent_output_storage(x) * x)) == [2, 4]


def test_identity_is_a_value_of_its_own():
    x = rt.Tensor(X, requires_grad=True)
    y = ops.identity(x)
    assert [g.numpy().tolist() for g in rt.grad(ops.sum(y * 2 + x), [y, x])] == [[2, 2], [3, 3]]


@pytest.mark.parametrize(
    ("expect", "get", "passes"),
    [
        (1000.0, 1000.05, True),
        (0.0, 0.0002, False),
        (np.nan, np.nan, False),
        (np.inf, np.inf, True),
        (np.inf, -np.inf, False),
        (np.inf, 1e300, False),
        (np.uint8(0), np.uint8(255), False),
        (np.int8(-128), np.int8(127), False),
        (np.int64(-(2**63)), np.int64(2**63 - 1), False),
        (np.uint32(100_000), np.uint32(100_001), True),
        (True, False, False),
        (np.ones((2, 0)), np.ones(0), True),
        (np.ones((2, 3)), 1, True),
        (1j, 1.001j, False),
    ],
)
def test_assert_equal(expect, get, passes):
    if passes:
        np.testing.assert_array_equal(ops.assert_equal(expect, get), expect)
    else:
        with pytest.raises(rt.UnequalError, match="^assert_equal: "):
            ops.assert_equal(expect, get)


def test_assert_equal_reports_the_first_bad_element(capsys):
    with pytest.raises(AssertionError, match=r"\(1, 0\), expected 3.0 but got 4.5.* 0.5 "):
        ops.assert_equal([[1.0, 2.0], [3.0, 4.0]], [[1.00001, 2.0], [4.5, 40.0]], verbose=True)
    assert "9" in capsys.readouterr().out
    with pytest.raises(rt.UnequalError):
        ops.assert_equal(np.int64(2**62), np.int64(2**62 + 1), maxerr=0)


@pytest.mark.parametrize(
    ("dest", "offset"),
    [
        ([0.0], 0),
        (np.zeros((1, 1)), 0),
        (np.zeros(1, int), 0),
        (np.broadcast_to(0.0, (1,)), 0),
        (np.zeros(1), 1),
        (np.zeros(1), -1),
        (np.zeros(1), 0.0),
    ],
)
def test_timestamp_checks_its_destination_at_the_call(dest, offset):
    with pytest.raises(rt.ParamError, match="^timestamp: dest"):
        ops.timestamp(rt.Graph().input("x", (), "float32"), dest, offset)


def test_the_callback_gets_a_copy():
    seen = []
    x = X.copy()
    ops.callback_injector(x, seen.append)
    seen[0].get_value()[0] = x[1] = 9
    assert (seen[0].shape, seen[0].dtype, seen[0].get_value().tolist()) == ((2,), float, [1, 2])
    assert x[0] == 1


def test_shape_hint_leaves_the_shape_unless_it_is_a_promise():
    x = rt.Graph().input("x", (None, 3), "float32")
    assert ops.shape_hint(x, [5, 3]).shape == (None, 3)
    assert ops.shape_hint(x, [5, 3], True).shape == (5, 3)
    with pytest.warns(UserWarning, match="shape_hint") as caught:
        assert ops.shape_hint(x, [5, 4]).shape == (None, 3)
    assert caught[0].filename == __file__
    with pytest.raises(rt.ShapeError, match="shape_hint"):
        ops.shape_hint(X, [3], True)


def test_virtual_dep_needs_a_list():
    for wrong in ([], X):
        with pytest.raises(rt.ParamError, match="virtual_dep"):
            ops.virtual_dep(wrong)


def test_set_grad_replaces_the_gradient_of_one_use(gradient):
    def with_getter(getter):
        return lambda x: ops.sum(ops.set_grad(x, getter) * 3 + x)

    def clipped(x):
        y = ops.set_grad(x, lambda graph: ops.minimum(rt.grad(graph.grad_target, y), 3))
        return ops.sum(y * y + x)

    assert gradient(with_getter(lambda: np.array([10.0, 20.0]))) == [11, 21]
    assert gradient(with_getter(None)) == gradient(with_getter(lambda: None)) == [1, 1]
    assert gradient(clipped) == [3, 4]
    with pytest.raises(rt.GradError, match="set_grad: .*shape"):
        gradient(with_getter(lambda: np.ones(3)))
    with pytest.raises(rt.GradError, match="set_grad: inside its getter"):
        gradient(lambda x: ops.sum(ops.set_grad(x, lambda g: rt.grad(g.grad_target, x))))


def test_virtual_loss_has_gradients_but_no_value(gradient):
    def loss(x):
        y = x * x
        return ops.virtual_loss([y, x, y], [np.array([1.0, 0.0]), x, np.array([1.0, 1.0])])

    assert gradient(loss) == [5, 6]
    with pytest.raises(rt.OpError, match="virtual_loss: has no value"):
        loss(rt.Tensor(X, requires_grad=True)).numpy()
    with pytest.raises(rt.OpError, match="virtual_loss"):
        rt.trace(loss, X)
    with pytest.raises(rt.ShapeError, match=r"virtual_loss: y_grads\[0\]"):
        ops.virtual_loss([X], [np.ones(3)])


@pytest.mark.parametrize("kind", [np.array, rt.Tensor])
def test_a_marked_value_is_not_broadcast(kind):
    marked = ops.mark_no_broadcast_elemwise(kind([1.0]))
    for _ in range(3):
        assert ops.add(marked, 2).shape == (1,)
        with pytest.raises(rt.ShapeError, match="add: .*mark_no_broadcast_elemwise"):
            ops.add(marked, kind([1.0, 2.0]))


def test_a_marked_var_is_checked_at_run_time_and_its_gradient_is_not_summed():
    graph = rt.Graph()
    x, y = (graph.input(name, (None,), "float64") for name in "xy")
    product = ops.mark_no_broadcast_elemwise(x) * y
    with pytest.raises(rt.ShapeError, match="mark_no_broadcast_elemwise"):
        graph.compile(product)(np.ones(1), X)
    steps = [rt.Not("opt"), rt.Not("fuse")]
    marked = graph.compile(rt.grad(product, x, dout=product), steps=steps)
    plain = graph.compile(rt.grad(x * y, x, dout=x * y), steps=steps)
    assert marked(X, np.array([3.0])).tolist() == plain(X, np.array([3.0])).tolist() == [9, 18]
    assert "_sum_like" in plain.op_names and "_sum_like" not in marked.op_names


def test_a_virtual_loss_can_be_part_of_a_larger_loss(gradient):
    assert gradient(lambda x: ops.virtual_loss([x], [X]) * 2 + ops.sum(x)) == [3, 5]
    with pytest.raises(rt.OpError, match="virtual_loss: has no value"):
        gradient(lambda x: ops.virtual_loss([x], [X]) * ops.sum(x))


def test_the_gradients_of_a_virtual_loss_can_be_differentiated(gradient):
    inner = rt.GradOperation(lambda x: ops.virtual_loss([x], [x * x]))
    assert gradient(lambda x: ops.sum(inner(x) * x)) == [3, 12]


def test_a_marked_var_that_a_kernel_broadcasts_still_gets_its_own_shape(build_package):
    lib = build_package('decl_opr("Times", inputs=["a", "b"], kernel=lambda a, b, *, xp: a * b)')
    graph = rt.Graph()
    x, y = (graph.input(name, (None,), "float64") for name in "xy")
    total = ops.sum(lib.times(ops.mark_no_broadcast_elemwise(x), y))
    assert graph.compile(rt.grad(total, x))(np.ones(1), X).tolist() == [3]
