import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt


def compiled(function, shape=(2, 3), dtype="float64", **options):
    graph = rt.Graph()
    return graph.compile(
        function(graph.input("x", shape, dtype)), steps=[rt.Not("fuse")], **options
    )


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: [ops.sin(x), ops.cos(x)][0], ["sin"]),
        (lambda x: ops.sin(x + 2) * ops.sin(x + 2), ["add", "sin", "multiply"]),
        (lambda x: x + ops.exp(x.graph.constant([1.0, 2, 3])), ["add"]),
        (lambda x: ops.negative(-(1 * x / 1 - 0 + -0.0)).T.T.mT.mT, []),
        (lambda x: ops.reshape(ops.astype(+x, x.dtype), (2, 3)), []),
        (lambda x: ops.zeros_like(ops.exp(x)), []),
        (lambda x: rt.grad(ops.sum(ops.sin(x)), x), ["cos"]),
        (lambda x: [x * 0, x - x, x + 0.0, 1 / x], ["multiply", "subtract", "add", "divide"]),
        (lambda x: [x * 0.0, x * -0.0], ["multiply", "multiply"]),
        (lambda x: x * np.ones((4, 2, 3)), ["multiply"]),
        (lambda x: ops.astype(x, "complex128") * 1, ["astype", "multiply"]),
        (lambda x: ops.identity(x) + ops.identity(x), ["identity", "identity", "add"]),
        (lambda x: -ops.identity(x.graph.constant(1.0)), ["identity", "negative"]),
        (lambda x: ops.virtual_dep([x, ops.sin(x)]), ["sin", "virtual_dep"]),
        (lambda x: ops.shape_hint(ops.shape_hint(x, (2, 3)), (2, 3), True).detach(), []),
    ],
)
def test_what_is_left_to_run(function, names):
    assert compiled(function).op_names == names


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: x * 1,
        lambda x: ops.negative(ops.negative(x)),
        lambda x: x * np.ones(x.shape, x.dtype),
        lambda x: ops.astype(x, x.dtype),
        lambda x: ops.reshape(x, x.shape, copy=True),
    ],
)
def test_dropping_a_copy_changes_no_later_sum(copy):
    def function(x):
        return ops.sum(copy(x)), ops.sum(copy(x[:, 1:]), axis=0), copy(x) @ x[0]

    data = np.random.default_rng(0).standard_normal((300, 300), np.float32)
    for x in data[::2, ::2], data[:, :200], data.T, np.broadcast_to(data[0], data.shape):
        np.testing.assert_equal(rt.jit(function)(x), function(x))


def test_a_dropped_copy_can_still_be_reshaped_in_place():
    function = compiled(lambda x: ops.reshape(x[:, :2] * 1, (4,), copy=False))
    assert "multiply" not in function.op_names
    assert function([[1, 2, 3], [4, 5, 6]]).tolist() == [1, 2, 4, 5]


def test_calls_that_differ_in_a_field_stay_apart(lib):
    function = compiled(lambda x: [lib.shift(x, by=by) for by in (0.0, -0.0, 0.0)], (1,))
    assert function.op_names == ["shift", "shift"]
    np.testing.assert_array_equal(function([2]), [[2], [-2], [2]])


def test_an_operator_is_known_by_its_kernel_not_its_name(lib):
    np.testing.assert_array_equal(rt.jit(lambda x: lib.multiply(x, 1) * 2)(np.ones(2)), [0, 0])


def test_side_effects_are_neither_merged_nor_folded(lib):
    function = compiled(lambda x: [lib.noise(x.graph.constant(np.ones(4))) for _ in range(2)], ())
    draws = [tuple(draw) for _ in range(2) for draw in function(0)]
    assert len(set(draws)) == 4


def test_a_constant_that_warns_does_so_at_run_time():
    function = compiled(lambda x: x + ops.log(x.graph.constant(0.0)), ())
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert function(1) == -np.inf


def test_a_constant_that_fails_does_so_at_run_time():
    function = compiled(lambda x: x + x.graph.constant(2) ** -1, ())
    with pytest.raises(ValueError, match="^pow: .*negative"):
        function(1)


def test_a_shape_is_still_checked_when_only_it_is_read():
    function = compiled(lambda x: ops.zeros_like(x + np.ones(3)), (None,))
    with pytest.raises(rt.ShapeError, match="add"):
        function(np.ones(2))


def test_a_marked_input_has_no_sum_in_its_gradient():
    graph = rt.Graph()
    x, y = (graph.input(name, (None,), "float64") for name in "xy")
    plain, marked = (
        graph.compile(rt.grad(ops.sum(mark(x) * y), x))
        for mark in (lambda x: x, ops.mark_no_broadcast_elemwise)
    )
    assert "_sum_like" in plain.op_names and "_sum_like" not in marked.op_names
    for _ in range(4):
        np.testing.assert_array_equal(plain([1], [2, 3]), [5])
        np.testing.assert_array_equal(marked([1, 1], [2, 3]), [2, 3])
        with pytest.raises(rt.ShapeError, match="mark_no_broadcast_elemwise"):
            marked([1], [2, 3])


def use_log1p(call):
    inner = call.producer(0) if call.function is ops.log else None
    if inner and inner.name == "add" and inner.constant(1) == 1:
        return ops.log1p(inner.inputs[0])


def test_rewrites_apply_in_order_and_their_results_are_simplified():
    def drop_log1p(call):
        return call.inputs[0] * 1 if call.name == "log1p" else None

    function = compiled(lambda x: [ops.log(x + 1), ops.log(x + 2)], (), opts=[use_log1p])
    assert function.op_names == ["log1p", "add", "log"]
    assert function(1e-20)[0] == 1e-20
    assert compiled(lambda x: ops.log(x + 1), opts=[use_log1p, drop_log1p]).op_names == []


def test_a_rewrite_is_not_offered_its_own_results():
    function = compiled(ops.sin, (), opts=[lambda call: ops.sin(ops.sin(call.inputs[0]))])
    assert function.op_names == ["sin", "sin"]


@pytest.mark.parametrize(
    ("rewrite", "error"),
    [
        (lambda call: call.inputs[0][0], rt.ShapeError),
        (lambda call: call.inputs[0] > 0, rt.DTypeError),
        (lambda call: call.inputs * 2, rt.ParamError),
        (lambda call: rt.Graph().input("x", (2, 3), "float64"), rt.ParamError),
    ],
)
def test_a_replacement_must_fit(rewrite, error):
    with pytest.raises(error, match="rewrite <lambda>: gave .* sin at"):
        compiled(ops.sin, opts=[rewrite])
