from functools import partial

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt


def apply(value, *, op, param=None):
    return {"value": op(value, param)}


ARITHMETIC = rt.PipelineDefinition(
    addp=partial(apply, op=lambda x, p: x + p, param=1),
    mulp=partial(apply, op=lambda x, p: x * p, param=2),
    neg=lambda value: {"value": -value},
    square=lambda value: {"value": value**2},
)


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (ARITHMETIC.configure({"addp.param": 2}), 100),
        (ARITHMETIC.configure({"mulp": False}), 16),
        (ARITHMETIC.configure(mulp=False).configure(mulp=True), 64),
        (ARITHMETIC.configure(square=lambda value: {"value": value + 1}), -7),
        (ARITHMETIC.select("square", "mulp"), 18),
        (ARITHMETIC.insert_before("mulp", less=lambda value: {"value": value - 3}), 4),
        (ARITHMETIC.insert_after("mulp", less=lambda value: {"value": value - 3}), 25),
        (ARITHMETIC, 64),
    ],
)
def test_each_change_gives_a_new_definition(definition, expected):
    assert definition.make()(value=3, other="kept") == {"value": expected, "other": "kept"}


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ([1], rt.Merge([2]), [1, 2]),
        ({1}, rt.Merge({2}), {1, 2}),
        ({"a": {"x": 1}}, rt.Merge({"a": {"y": 2}, "b": 3}), {"a": {"x": 1, "y": 2}, "b": 3}),
        ({"a": {"x": 1}, "b": 3}, rt.Merge({"a": rt.Reset({"y": 2})}), {"a": {"y": 2}, "b": 3}),
        ({"a": 1}, rt.Reset({"b": 2}), {"b": 2}),
        ([1], [2], [2]),
    ],
)
def test_merge_and_reset_leave_the_original_alone(old, change, new):
    before = repr(old)
    definition = rt.PipelineDefinition(
        {"r": old}, {"read": lambda resources, k=old: {"seen": (resources.r, resources["r"], k)}}
    )
    changed = definition.configure({"resources.r": change, "read.k": change})
    assert changed.make()() == {"seen": (new, new, new)}
    assert repr(old) == before


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda d: d.configure({"nope": False}), "unknown step: 'nope'"),
        (lambda d: d.configure({"addp.nope": 1}), "unknown keyword of step addp"),
        (lambda d: d.configure({"resources.nope": 1}), "unknown resource"),
        (lambda d: d.configure({"addp.param": rt.Merge([1])}), "cannot merge"),
        (lambda d: d.configure({"addp": 3}), "must be a function"),
        (lambda d: d.select("neg", "nope"), "unknown step"),
        (lambda d: d.insert_after("nope", a=abs), "unknown step"),
        (lambda d: d.insert_after("neg", addp=abs), "two steps are called 'addp'"),
        (lambda d: d.make()(), "step addp needs 'value'"),
        (lambda d: d.configure(neg=lambda value: value).make()(value=1), "must return a dict"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(rt.ParamError, match=message):
        misuse(ARITHMETIC)


@pytest.fixture
def x():
    return rt.Graph().input("x", (2,), "float64")


def test_steps_name_what_runs(x):
    y = ops.exp(x * 1) + 2
    assert list(rt.standard_pipeline.steps) == [
        "infer",
        "validate",
        "opt",
        "fuse",
        "plan",
        "export",
    ]
    for steps, names in [
        ([], ["fused"]),
        ([rt.Not("fuse")], ["exp", "add"]),
        (["infer", "export"], ["multiply", "exp", "add"]),
        (["opt", "fuse", "export", rt.Not("fuse")], ["exp", "add"]),
        (["plan", "fuse", "opt", "infer", "validate", "export"], ["multiply", "exp", "add"]),
    ]:
        function = x.graph.compile(y, steps=steps)
        assert function.op_names == names
        np.testing.assert_array_equal(function([0, 0]), [3, 3])


def test_a_step_of_the_caller_runs_once_whatever_shapes_come():
    graph, seen = rt.Graph(), []
    x = graph.input("x", (None,), "float64")
    function = graph.compile(
        x * 1 + 2,
        config=lambda d: d.insert_after("opt", look=lambda program: seen.append(program.op_names)),
    )
    for _ in range(5):
        function(np.ones(3))
    assert seen == [["add"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": [rt.Not("opt")], "opts": [print]}, "step opt"),
        ({"steps": ["infer"]}, "export"),
        ({"steps": "export"}, "must be a list"),
        ({"steps": [rt.Not("nope")]}, "unknown step"),
        ({"opts": print}, "list of functions"),
        ({"config": 3}, "dict or a function"),
        ({"config": lambda d: None}, "must give a PipelineDefinition"),
        ({"config": {"fuse.threads": 0}}, "at least 1"),
    ],
)
def test_wrong_options_are_refused(x, options, message):
    with pytest.raises(rt.ParamError, match=message):
        x.graph.compile(x, **options)


def test_validate_reports_everything_at_once(x, lib):
    y = ops.astype(ops.sin(lib.late(x)) + lib.later(x), "float32")
    config = {
        "resources.operation_whitelist": {"add", "astype", "late", "later"},
        "resources.validate_abstract": lambda shape, dtype: dtype == np.float64,
    }
    with pytest.raises(rt.NoKernelError, match="4 problems") as caught:
        x.graph.compile(y, config=config)
    for part in ["late has no", "later has no", "sin is not in", "astype gives float32[2]"]:
        assert part in str(caught.value)
    with pytest.raises(rt.NoKernelError, match=r"late: no kernel.*test_pipeline\.py"):
        x.graph.compile(y, steps=[rt.Not("validate")])([1, 2])
