"""Every way of running an operator reads one record of the call, and so they agree."""

import pickle
import traceback
import weakref

import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt
from opdsl.runtime.core import dispatch

SPEC = """
import numpy as np

decl_opr(
    "Scale",
    inputs=["x"],
    params=[Field("k", complex | float, 2)],
    kernel=lambda x, *, k: x * k,
)
decl_opr("Echo", inputs=["x"], params=[Field("k", object, 0)], kernel=lambda x, *, k: np.array(k))
decl_opr("Sign", inputs=["x"], params=[Field("k", float)], kernel=lambda x, *, k: np.array(k))
decl_opr("Count", inputs=["x"], params=[Field("k", tuple[int, ...])], kernel=lambda x, *, k: x + 1)
decl_opr("Spoil", inputs=["*xs"], kernel=lambda *xs: np.negative(xs[-1], out=xs[-1]))
decl_opr(
    "Times",
    inputs=["x"],
    params=[Field("k", object)],
    kernel=lambda x, *, k: x * k,
    shape="elementwise",
    grad={"x": "grad * k"},
)
decl_opr("Cut", inputs=["x"], params=[Field("k", np.dtype | object, np.float32(0.5))])
decl_opr("Plain", inputs=["x"], kernel=lambda x: x + 1, shape="elementwise")
"""


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPEC)


@pytest.fixture
def dispatched(monkeypatch):
    """The names of the operators that go through the dispatch point, and not the fast path."""
    names, prepare = [], dispatch.prepare
    monkeypatch.setattr(
        dispatch, "prepare", lambda op, *a: names.append(op.name) or prepare(op, *a)
    )
    return names


def test_a_default_is_converted_as_the_same_argument_would_be(lib):
    x = np.ones(2)
    assert lib.scale(x).dtype == lib.scale(x, k=2).dtype == np.float64
    assert lib.scale(x, k=2j).dtype == np.complex128


def test_a_cast_to_another_dtype_is_no_view_when_traced():
    def function(x):
        y = x * 1
        z = ops.astype(y, np.float32, copy=False)
        y += 1
        return y, z

    for found in (rt.jit(function)(np.ones(2)), function(rt.Tensor(np.ones(2)))):
        assert [np.asarray(array).tolist() for array in found] == [[2, 2], [1, 1]]
    with pytest.raises(rt.OpError, match="live view"):
        rt.jit(function)(np.ones(2, np.float32))


def test_a_kernel_registered_for_a_built_in_operator_cannot_write_to_its_input(monkeypatch):
    op = ops.relu._operator
    monkeypatch.setattr(op, "__dict__", dict(vars(op)))
    rt.register_kernel(ops.relu, lambda x: x.clamp_(min=0), backend="torch")
    x = torch.tensor([-1.0, 1.0])
    with pytest.raises(rt.OpError, match="relu: .*read-only"):
        ops.relu(x)
    assert x.tolist() == [-1, 1]


@pytest.mark.parametrize("count", [1, 8, 9, 20])
def test_every_operand_is_read_only(lib, count):
    arrays = [np.ones(2) for _ in range(count)]
    with pytest.raises(ValueError, match="spoil: .*read-only"):
        lib.spoil(*arrays)


@pytest.mark.parametrize("lift", [np.asarray, rt.Tensor])
@pytest.mark.parametrize("other", [np.ones(3), np.ones(3, np.float32), 2, np.float32(2)])
def test_a_repeated_call_takes_the_fast_path(dispatched, monkeypatch, lift, other):
    monkeypatch.setattr(
        ops.add._operator.implementation,
        "fast_paths",
        type(ops.add._operator.implementation.calls)(),
    )
    monkeypatch.delitem(vars(ops.add._operator), "call", raising=False)
    x = lift(np.ones(3))
    for _ in range(4):
        np.testing.assert_array_equal(ops.add(x, other), np.ones(3) + other, strict=True)
    assert dispatched == ["add"] * 2


def test_a_live_mark_concerns_only_the_marked_array(dispatched):
    x, wide = np.ones(2), np.ones((3, 2))
    for _ in range(2):
        ops.add(x, wide)
    marked = ops.mark_no_broadcast_elemwise(x)
    dispatched.clear()
    ops.add(x, wide)
    assert dispatched == []
    with pytest.raises(rt.ShapeError, match="forbids to broadcast"):
        ops.add(marked, wide)


def test_fields_that_compare_equal_are_told_apart(lib):
    x = np.ones(2)
    for k in [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), 1j] * 3:
        assert repr(lib.echo(x, k=k)) == repr(np.array(k))
    for _ in range(3):
        lib.count(x, k=(1,))
    with pytest.raises(rt.ParamError):
        lib.count(x, k=(1.0,))


def test_a_field_that_changes_is_read_again(lib):
    x, number, listed = np.ones(2), np.zeros(()), [0]
    for step in range(5):
        number[...] = listed[0] = step
        assert (lib.sign(x, k=number), lib.echo(x, k=listed)) == (step, step)


def test_a_field_that_no_rule_reads_is_neither_a_key_nor_kept(lib, dispatched):
    x, tables = rt.Tensor(np.ones(2), requires_grad=True), []
    for step in range(6):
        table = np.full(2, float(step))
        tables.append(weakref.ref(table))
        y = lib.times(x, k=table)
        assert y.numpy().tolist() == rt.grad(y, x, dout=np.ones(2)).numpy().tolist() == [step] * 2
    del table, y
    assert dispatched.count("times") == 2
    assert [table() for table in tables] == [None] * 6


def test_a_numpy_scalar_as_a_default_is_a_number(lib):
    assert lib.cut.__kwdefaults__ == {"k": 0.5}


def test_a_kernel_for_jax_leaves_a_built_in_view_as_it_is_on_torch(monkeypatch):
    op = ops.reshape._operator
    monkeypatch.setattr(op, "__dict__", dict(vars(op)))
    rt.register_kernel(ops.reshape, lambda x, *, shape, copy: x.reshape(shape), backend="jax")
    x = torch.ones(2, 1, requires_grad=True)
    ops.reshape(x * 1, (2,)).mul_(3).sum().backward()
    assert x.grad.tolist() == [[3], [3]]


def test_a_private_kind_of_refusal_looks_and_pickles_like_its_public_class(lib):
    x = rt.Tensor(np.ones(2), requires_grad=True)
    with pytest.raises(rt.GradError) as caught:
        rt.grad(ops.sum(lib.plain(x)), x)
    (line,) = traceback.format_exception_only(caught.value)
    assert line == "opdsl.runtime.errors.GradError: plain: has no gradient formula for x\n"
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (caught.type, str(caught.value))


def test_a_tensor_that_the_first_release_pickled_loads():
    now = pickle.dumps(rt.Tensor([1.0], requires_grad=True), protocol=0)
    then = now.replace(rt.Tensor.__module__.encode(), b"opdsl.runtime.tensor")
    assert repr(pickle.loads(then)) == "Tensor([1.], requires_grad=True)"
