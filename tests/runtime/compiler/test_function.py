"""Calling a compiled function: arguments, errors, threads, and the utility operators."""

import inspect
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt


@pytest.fixture
def graph():
    return rt.Graph()


@pytest.fixture
def x(graph):
    return graph.input("x", (None,), "float64")


def test_inputs_go_by_position_or_name(graph, x):
    y = graph.input("self", (), "float32")
    function = graph.compile(x - y)
    for result in function([3], 1), function([3], self=1), function(self=1, x=rt.Tensor([3.0])):
        np.testing.assert_array_equal(result, np.array([2.0]), strict=True)
    assert graph.compile([y])([], 1) == (1,)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ([[1.0]], {}, rt.ParamError, "'n' is missing"),
        ([[1.0], 1, 2], {}, rt.ParamError, "got 3 by position"),
        ([[1.0], 1], {"x": 1}, rt.ParamError, "'x' is given twice"),
        ([[1.0], 1], {"z": 1}, rt.ParamError, "'z' is not one"),
        ([1.0, 1], {}, rt.ShapeError, r"input x has shape \(\), but needs \(None,\)"),
        ([np.ones(1, "float32"), 1], {}, rt.DTypeError, "input x has dtype float32"),
        ([[1.0], 1.5], {}, rt.DTypeError, "input n has dtype float64"),
        ([[1.0], 300], {}, rt.DTypeError, "do not fit uint8"),
        ([np.ma.ones(1), 1], {}, rt.DTypeError, "masked"),
        ([torch.ones(1), 1], {}, rt.DTypeError, "must be a NumPy array"),
        ([rt.Tensor([1.0], requires_grad=True), 1], {}, rt.GradError, "gradient"),
    ],
)
def test_wrong_arguments_are_named(graph, x, args, kwargs, error, message):
    function = graph.compile(x + graph.input("n", (), "uint8"))
    with pytest.raises(error, match=message):
        function(*args, **kwargs)
    assert function([1], 2) == 3


def test_outputs_must_be_vars_of_the_graph_and_have_a_value(graph, x):
    with pytest.raises(rt.ParamError, match="different graph"):
        rt.Graph().compile(x)
    with pytest.raises(rt.ParamError, match="must be a Var"):
        graph.compile([x, 1.0])
    with pytest.raises(rt.OpError, match="virtual_loss: has no value"):
        graph.compile(ops.virtual_loss([x], [x]) * 2, steps=["export"])


@pytest.mark.parametrize("steps", [[], [rt.Not("fuse")]])
def test_an_error_names_the_operator_and_its_line(graph, x, engine, steps):
    y = graph.input("y", (None,), "float64")
    line = inspect.currentframe().f_lineno
    total = x * 2 + y
    function = graph.compile(ops.log(total) - 1, steps=steps)
    for _ in range(4):
        with pytest.raises(rt.ShapeError, match=rf"^add: .*test_function\.py:{line + 1}\)$"):
            function(np.ones(2), np.ones(3))
        blamed = pytest.raises(FloatingPointError, match=rf"^log: .*:{line + 2}\)$")
        with np.errstate(all="raise"), blamed:
            function(np.zeros(40_000), [0])
        assert function([0.5], [0]) == -1


def test_a_kernel_is_held_to_its_rules(lib):
    with pytest.raises(rt.ShapeError, match="short: its kernel gave .* shape rule"):
        rt.trace(lib.short, np.ones(3))(np.ones(3))


def test_results_own_their_memory(graph, lib):
    x = graph.input("x", (2, 2), "float64")
    y = x + 1
    outputs = [x, x * 1, x.T, graph.constant([1.0]), y, y, y[0], lib.echo(y), lib.echo(-x)]
    function, data = graph.compile([*outputs, ops.broadcast_to(x * 3, (3, 2, 2))]), np.ones((2, 2))
    arrays = [data, *function(data), *function(data)]
    for index, array in enumerate(arrays):
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in arrays[:index])


def test_what_is_compiled_keeps_its_kernel(graph, x, fresh_lib):
    rt.register_kernel(fresh_lib.late, np.negative)
    y = fresh_lib.late(x) + 1
    before = graph.compile(y)
    rt.register_kernel(fresh_lib.late, lambda x: x * 10)
    assert [before([2]) for _ in range(5)] == [-1] * 5
    assert graph.compile(y)([2]) == 21
    rt.register_kernel(fresh_lib.late, np.isnan, out_dtype=lambda x: "bool")
    with pytest.raises(rt.DTypeError, match="late: its rules now give"):
        graph.compile(y)


@pytest.mark.parametrize("steps", [[], [rt.Not("fuse")]])
def test_eight_threads_at_once(graph, x, engine, steps):
    function = graph.compile(ops.sum(ops.sin(x * 2) + 1) * (x - 1), steps=steps)

    def work(seed):
        for data in np.random.default_rng(seed).normal(size=(20, 5000 * (1 + seed % 2 * 8))):
            np.testing.assert_array_equal(function(data), (np.sin(data * 2) + 1).sum() * (data - 1))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_a_callback_may_call_the_function_again():
    inner = []

    def again(value):
        if value.get_value() == 2:
            inner.append(function(10.0))

    function = rt.trace(lambda x: ops.callback_injector(x * 2, again) + 1, 0.0)
    assert (function(1.0), inner) == (3, [21])


def test_side_effects_run_once_in_order_if_needed(graph, x):
    log = []

    def note(name, value):
        return ops.callback_injector(value, lambda _: log.append(name))

    first, _, second = note("first", x * 2 + 1), note("unused", x), note("second", x)
    function = graph.compile(ops.virtual_dep([second * 3 + 1, first]))
    for _ in range(4):
        assert function([1]) == 4
    assert log == ["first", "second"] * 4


def test_timestamps_count_from_the_first_of_each_run(graph, x):
    times = np.full(2, -1.0)
    function = graph.compile(ops.timestamp(ops.exp(ops.timestamp(x, times, 0)), times, 1))
    for _ in range(2):
        function([1])
        assert times[0] == 0 < times[1]


def test_a_hint_prepares_a_plan_and_other_shapes_still_run(graph, x):
    function = graph.compile(ops.sum(ops.shape_hint(x * 2, (37,)) + 1))
    assert function.op_names == ["fused", "sum"]
    assert "prepared for (37,)" in function.explain()
    assert f"buffer 0: {37 * 8} bytes" in function.explain()
    assert [function(np.ones(n)) for n in (37, 1, 0)] == [111, 3, 0]


def test_a_hint_that_breaks_a_rule_prepares_nothing(graph, x):
    function = graph.compile(ops.shape_hint(x, (37,)) + np.ones(3))
    assert "prepared for" not in function.explain()
    assert function([1, 2, 3]).tolist() == [2, 3, 4]


def test_a_promise_is_checked(graph, x):
    function = graph.compile(ops.zeros_like(ops.shape_hint(x, (2,), is_const=True)))
    assert "shape_hint" not in function.op_names
    assert function([1, 2]).shape == (2,)
    for _ in range(4):
        with pytest.raises(rt.ShapeError, match="shape_hint: .* promised"):
            function([1])


def test_only_a_few_shapes_get_code_of_their_own(graph, x):
    function = graph.compile(ops.sum(x + 1))
    for size in range(20):
        assert [function(np.ones(size)) for _ in range(4)] == [2 * size] * 4
    assert function.explain().count("prepared for") == 8
