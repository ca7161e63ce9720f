"""Wherever a gradient could be lost, it is kept, or the loss is reported."""

import asyncio
import dataclasses
import functools
import math
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SPEC = """
import numpy as np

decl_opr("through_float", inputs=["x"], kernel=lambda x, *, xp: x * float(xp.sum(x)))
scaled = dict(inputs=["x"], params=[Field("w", object)], shape="elementwise")
decl_opr("opaque", kernel=lambda x, *, w: x * 2, grad={"x": "grad * 2"}, **scaled)
decl_opr("declared", kernel=lambda x, *, w, xp: x * w, grad={"x": "grad * w"}, **scaled)
decl_opr("followed", kernel=lambda x, *, w, xp: x * w, **scaled)


def both(x):
    value = np.log(np.exp(x).sum(-1))
    return value, np.exp(x - value[..., None])


pair = dict(inputs=["x"], returns=["value", "soft"], kernel=both,
            shape="(..., n) -> (...), (..., n)")
bare = {"x": "grad[..., None] * soft"}
decl_opr("implied", grad=bare, **pair)
decl_opr("meant", grad=bare, output_differentiability=[True, False], **pair)
decl_opr("unread", grad={"x": "grad[..., None] * softmax(x)"}, **pair)
"""
X = np.array([0.5, 1.0, 2.0], np.float32)
SOFTMAX = np.exp(X) / np.exp(X).sum()


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPEC)


def leaf(data=3.0):
    return rt.Tensor(data, requires_grad=True)


@pytest.mark.parametrize("convert", [float, complex, math.sin, lambda a: math.fsum([a * 2])])
def test_a_python_number_is_refused_while_differentiating_and_warns_elsewhere(convert):
    with pytest.raises(rt.GradError, match="drops this tensor's gradient"):
        rt.GradOperation(lambda a: convert(a))(3.0)
    with pytest.raises(rt.GradError, match="drops this tensor's gradient"):
        rt.GradOperation(lambda a: rt.GradOperation(lambda b: b * convert(a))(1.0))(3.0)
    with pytest.warns(UserWarning, match="drops this tensor's gradient") as caught:
        assert convert(leaf()) == convert(3.0)
    assert caught[0].filename == __file__
    with rt.no_grad():
        assert convert(leaf()) == convert(3.0)


def test_a_tensor_that_is_not_being_differentiated_only_warns():
    w = leaf()
    with pytest.warns(UserWarning, match="float"):
        assert rt.GradOperation(lambda a: a * float(w))(1.0) == 3


def test_float_is_refused_inside_a_portable_kernel(lib):
    with pytest.raises(rt.GradError, match="through_float: .*float"):
        lib.through_float(leaf([1.0, 2.0]))
    assert lib.through_float(rt.Tensor([1.0, 2.0])).numpy().tolist() == [3, 6]


def test_item_warns_only_while_differentiating():
    assert leaf().item() == 3
    with pytest.warns(UserWarning, match="item"):
        rt.GradOperation(lambda a: a * a.item())(3.0)


def test_conversions_that_drop_nothing_are_quiet():
    def stepped(a):
        assert a and f"{a:.1f}" == "2.5"
        return a * (int(a) + math.floor(a) + math.ceil(a) + float(a.detach()))

    assert rt.GradOperation(stepped)(2.5) == 9.5


@pytest.mark.parametrize("equal", [np.array_equal, np.array_equiv])
def test_numpy_compares_a_tensor_and_is_loud_about_a_var(equal):
    assert equal(leaf(X), X) and equal([X], [leaf(X)]) and not equal(leaf(X), X + 1)
    var = rt.Graph().constant(X)
    with pytest.raises(rt.DTypeError, match="no data yet"):
        equal(X, var)
    with pytest.warns(UserWarning, match="no data yet"):
        equal([var], [X])
    assert np.shape(var) == (3,)


def test_dlpack_exports_a_copy():
    w = rt.Tensor(X)
    torch.from_dlpack(w).mul_(2)
    assert w.numpy().tolist() == X.tolist()
    assert jnp.from_dlpack(w[::-2]).tolist() == X[::-2].tolist()
    view = np.from_dlpack(w, copy=False)
    assert np.shares_memory(view, w.numpy()) and not view.flags.writeable
    with pytest.raises(BufferError, match="copy"):
        torch.from_dlpack(w, copy=False)
    with pytest.raises(rt.GradError):
        torch.from_dlpack(leaf(X))


@dataclasses.dataclass(slots=True)
class Slotted:
    w: object


def cyclic(w):
    held = types.SimpleNamespace(w=w)
    held.owner = held
    return held


HOLDERS = [
    lambda w: w,
    lambda w: (1, [{"w": w}]),
    lambda w: types.SimpleNamespace(inner=Slotted(w)),
    lambda w: functools.partial(max, w),
    cyclic,
]


@pytest.mark.parametrize("hold", HOLDERS)
def test_a_field_may_not_hide_an_array_from_its_gradient(lib, hold):
    refused = functools.partial(pytest.raises, rt.GradError, match="opaque: .* the field w")
    parameter = torch.nn.Parameter(torch.ones(3))
    for x, w in [(X, leaf()), (leaf(X), leaf()), (X, parameter), (torch.ones(3), parameter)]:
        for _ in range(3):  # so that the fast path is in use
            lib.opaque(x, w=hold(w.detach()))
        with refused():
            lib.opaque(x, w=hold(w))
        with rt.no_grad(), torch.no_grad():
            lib.opaque(x, w=hold(w))
    with refused():
        jax.grad(lambda w: lib.opaque(jnp.ones(3), w=hold(w)).sum())(1.0)
    with refused():
        jax.grad(lambda ws: jax.vmap(lambda w: lib.opaque(X, w=hold(w)))(ws).sum())(X)
    with refused():
        rt.jit(rt.GradOperation(lambda w: ops.sum(lib.opaque(w, w=hold(w)))))(X)


def test_a_module_in_a_field_is_refused_and_a_closure_warns(lib):
    layer = torch.nn.Linear(3, 3)
    with pytest.raises(rt.GradError, match="the field w"):
        lib.opaque(torch.ones(3), w=layer)
    with pytest.warns(UserWarning, match="opaque: .* in a function"):
        lib.opaque(torch.ones(3), w=lambda x: layer(x))
    with pytest.warns(UserWarning, match="opaque: .* in a function"):
        lib.opaque(X, w=eval("lambda x: layer(x)", {"layer": layer}))


def test_a_kernel_that_is_differentiated_through_reaches_its_field(lib):
    w, parameter = leaf(np.float32(3)), torch.nn.Parameter(torch.tensor(3.0))
    ops.sum(lib.followed(rt.Tensor(X), w=w)).backward()
    lib.followed(torch.tensor(X), w=parameter).sum().backward()
    by_jax = jax.grad(lambda w: lib.followed(jnp.array(X), w=w).sum())(3.0)
    assert w.grad.item() == parameter.grad.item() == by_jax == X.sum()


def test_a_field_that_jax_jit_traces_fails_once_it_is_differentiated(lib):
    total = jax.jit(lambda x, w: lib.declared(x, w=w).sum())
    assert total(X, X) == X @ X
    with pytest.raises((TypeError, jax.errors.UnexpectedTracerError)):  # JAX's own
        jax.grad(total, 1)(X, X)


def by_tensors(f):
    return lambda x: rt.GradOperation(f)(x)


def by_torch(f):
    def gradient(x):
        x = x if isinstance(x, torch.Tensor) else torch.tensor(x, requires_grad=True)
        return torch.autograd.grad(f(x), x, create_graph=True)[0]

    return gradient


def by_torch_func(f):
    return lambda x: torch.func.grad(f)(torch.as_tensor(x))


GRADS = {
    "tensors": by_tensors,
    "graphs": lambda f: rt.jit(by_tensors(f)),
    "torch": by_torch,
    "torch.func": by_torch_func,
    "jax": jax.grad,
    "jax.jit": lambda f: jax.jit(jax.grad(f)),
}


@pytest.mark.parametrize("grad", GRADS.values(), ids=GRADS)
def test_a_higher_derivative_warns_of_a_constant_that_bare_grad_implied(lib, grad):
    def first(op):
        return grad(lambda x: op(x).value)

    def second(op):
        return grad(lambda x: first(op)(x)[0] + ops.sum(x))(X).tolist()

    assert first(lib.implied)(X).tolist() == pytest.approx(SOFTMAX, rel=1e-5)
    with pytest.warns(UserWarning, match="implied: .* output soft .*output_differentiability"):
        assert second(lib.implied) == [1, 1, 1]
    assert second(lib.meant) == [1, 1, 1]
    row = SOFTMAX[0] * (np.eye(3)[0] - SOFTMAX)
    assert second(lib.unread) == pytest.approx(row + 1, rel=1e-5)


def test_an_exported_program_warns_of_an_implied_constant(lib):
    class Model(torch.nn.Module):
        def forward(self, x):
            return tuple(lib.implied(x))

    model = torch.export.export(Model(), (torch.tensor(X),), strict=False).module()
    assert not model(torch.tensor(X, requires_grad=True))[1].requires_grad
    with pytest.warns(UserWarning, match="implied: .* output soft"):
        torch.autograd.functional.hessian(lambda x: model(x)[0], torch.tensor(X))


def test_no_built_in_operator_has_an_implied_constant():
    operators = [getattr(getattr(ops, name), "_operator", None) for name in ops.__all__]
    assert {op.constants_implied for op in operators if op} == {False}


def records():
    return (leaf() * 2).requires_grad


def test_no_grad_stays_in_its_task():
    shared = rt.no_grad()

    async def paused(turns):
        with shared:
            for _ in range(turns):
                await asyncio.sleep(0)
            inside = records()
        return inside, records()

    async def training():
        return records()

    async def main():
        return await asyncio.gather(paused(1), paused(2), training())

    assert asyncio.run(main()) == [(False, True), (False, True), True]


def test_no_grad_decorates_the_body_of_a_coroutine_or_generator():
    @rt.no_grad()
    def steps():
        try:
            given = yield records()
            yield given, records()
        except KeyError:
            yield "caught", records()

    @rt.no_grad()
    async def coroutine():
        return records()

    @rt.no_grad()
    async def stream():
        yield records()

    async def main():
        return await coroutine(), [(inside, records()) async for inside in stream()]

    running = steps()
    assert (next(running), records(), running.send(1)) == (False, True, (1, False))
    assert (running.throw(KeyError()), list(running)) == (("caught", False), [])
    assert asyncio.run(main()) == (False, [(False, True)])
