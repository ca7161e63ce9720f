"""The plan, persistent storage, and very long programs."""

import sys
import tracemalloc

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt


def address(array):
    return array.__array_interface__["data"][0]


def peak_of_a_chain(links, shape, arguments, **options):
    """The most bytes held at once, from compiling to the last call."""
    graph = rt.Graph()
    y = x = graph.input("x", shape, "float64")
    for link in range(links):
        y = ops.roll(y, 1) + x if link % 10 == 0 else (y[::-1] + ops.abs(y)) * 0.5
    tracemalloc.start()
    try:
        function = graph.compile(y, **options)
        assert all(function(data)[0, 0] == 1 + links // 10 for data in arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options", [{}, {"config": {"fuse.c": False}}, {"steps": [rt.Not("fuse")]}], ids=str
)
@pytest.mark.parametrize(("rows", "calls"), [(1250, 1), (None, 3)])  # the third call is planned
def test_100_steps_on_10_mb_need_four_arrays_beyond_input_and_output(options, rows, calls):
    data = np.ones((1250, 1000))
    peak = peak_of_a_chain(100, (rows, 1000), [data] * calls, **options)
    assert peak - data.nbytes <= 4 * data.nbytes


@pytest.mark.parametrize("steps", [[], [rt.Not("fuse")], ["export"]])
def test_memory_does_not_grow_with_the_number_of_shapes(steps):
    data = np.ones((500, 500))
    arguments = [data[start:] for start in range(6) for _ in range(3)]
    assert peak_of_a_chain(10, (None, 500), arguments, steps=steps) <= (4 + 1) * data.nbytes


def test_a_shape_that_keeps_coming_runs_in_planned_buffers():
    graph, data = rt.Graph(), np.ones(100_000)
    function = graph.compile(ops.sum(graph.input("x", (None,), "float64") + 1))
    peaks = []
    for _ in range(4):
        tracemalloc.start()
        try:
            function(data)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[0] >= data.nbytes and peaks[-1] < data.nbytes / 10


def test_a_hint_for_one_input_prepares_for_a_batch_of_all():
    graph = rt.Graph()
    x, y = graph.input("x", (None, 3), "float64"), graph.input("y", (None,), "float64")
    function = graph.compile(ops.sum(ops.shape_hint(x, (5, 3)), axis=1) * y)
    assert "prepared for (5, 3), (5,)" in function.explain()
    for rows, factors in (5, 5), (5, 1), (2, 2):
        assert function(np.ones((rows, 3)), np.full(factors, 2.0)).tolist() == [6] * rows


def test_a_buffer_is_not_reused_while_a_view_of_it_lives():
    def function(x):
        view = (x + 1)[::-1]
        return ops.sum(ops.sin(x * 5) * view + view)

    data = np.arange(4.0)
    assert rt.trace(function, data, steps=[rt.Not("fuse")])(data) == function(data)


@pytest.mark.parametrize("dynamic", [False, True])
def test_dynamic_storage_is_allocated_at_each_run(lib, dynamic):
    seen, mark = [], ops.require_input_dynamic_storage if dynamic else ops.identity
    function = rt.trace(lambda x: lib.spy(mark(x * 2 + 1), see=seen.append), np.ones(3))
    function(np.ones(3)), function(np.zeros(3))
    assert np.shares_memory(*seen) != dynamic


@pytest.mark.parametrize("steps", [[], ["export"]])
def test_persistent_storage_is_the_same_memory_at_each_call(steps):
    graph = rt.Graph()
    x = graph.input("x", (None,), "float64")
    stored = [ops.persistent_output_storage(x + n) for n in (1, 2)]
    function = graph.compile([*stored, ops.astype(stored[0], x.dtype)], steps=steps)
    calls = [function([n, n]) for n in range(5)]
    assert [len({address(call[i]) for call in calls}) for i in range(3)] == [1, 1, 5]
    np.testing.assert_array_equal(calls[0], [[5, 5], [6, 6], [1, 1]])


def test_equal_keys_share_storage_within_a_graph():
    def store(graph, key):
        y = ops.persistent_output_storage(graph.constant([1.0]), share_key=key)
        return graph.compile(y)()

    graph = rt.Graph()
    first, same, *others = store(graph, 1), store(graph, 1), store(graph, 2), store(rt.Graph(), 1)
    assert address(first) == address(same) and address(first) not in map(address, others)


def test_operators_never_read_storage_that_was_overwritten():
    def function(x):
        first = ops.callback_injector(ops.persistent_output_storage(x + 1, share_key=0), id)[::-1]
        second = ops.persistent_output_storage(x * 10, share_key=0)
        return first + second + x, second

    compiled = rt.trace(function, np.ones(2))
    total, stored = compiled([1, 2])
    np.testing.assert_array_equal(total, [14, 24])
    np.testing.assert_array_equal(compiled(stored)[0], [131, 231])


@pytest.mark.parametrize("steps", [[], [rt.Not("fuse")]])
def test_compiling_takes_linear_work_and_no_recursion(steps):
    def calls_to_compile(links):
        graph, count = rt.Graph(), [0]
        y = x = graph.input("x", (2,), "float64")
        for link in range(links):
            y = y + x if link % 50 else y[::-1]
        outputs = [y, rt.grad(ops.sum(y), x)]
        sys.setprofile(lambda *event: count.append(count.pop() + 1))
        try:
            value, gradient = graph.compile(outputs, steps=steps)([1, 1])
        finally:
            sys.setprofile(None)
        assert value[0] == gradient[0] == 1 + links - links // 50
        return count[0]

    calls_to_compile(50)
    assert calls_to_compile(2000) < 11 * calls_to_compile(200)
