"""The utility operators on the frameworks' arrays."""

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from opdsl import ops
from opdsl import runtime as rt

X = np.array([1, 2, 3], np.float32)


@pytest.fixture(params=["eager", "compiled", "grad", "vmap"])
def run(request, autodiff):
    """Calls a function of one vector under a transform, and waits for it."""
    transform = {
        "eager": lambda f: f,
        "compiled": autodiff.compile,
        "grad": lambda f: autodiff.grad(lambda x: f(x).sum()),
        "vmap": lambda f: lambda x: autodiff.vmap(f)(x[None])[0],
    }[request.param]
    return lambda function: np.asarray(transform(function)(autodiff.array(X)))


def test_assert_equal_checks_under_each_transform(run):
    assert_array_equal(run(lambda x: ops.assert_equal(x, x + 1e-6)), run(lambda x: x * 1))
    with pytest.raises(Exception, match=r"assert_equal: at index \(1,\), expected 2.0 but got 4.0"):
        run(lambda x: (ops.assert_equal(x, x * x), x + 1)[1])
    run(lambda x: ops.assert_equal(x, x))  # an error does not outlive its run


def test_an_eager_difference_keeps_its_type(framework):
    with pytest.raises(rt.UnequalError, match=r"^assert_equal: at index \(2,\)"):
        np.asarray(ops.assert_equal(framework.array(X), [1, 2, 4]))


@pytest.mark.parametrize(
    "shapes", [((5, 3), (5, 3)), ((5, 3), (3,)), ((5, 1), (5, 3)), ((3,), (5, 3)), ((), ())]
)
def test_dask_reports_what_numpy_does(shapes):
    expect, get = (np.ones(shape) for shape in shapes)
    lazily = lambda: ops.assert_equal(da.from_array(expect, 2), da.from_array(get, 3))  # noqa: E731
    assert_array_equal(lazily().compute(), expect, strict=True)
    max(get, expect, key=np.size).flat[-1] = 2
    with pytest.raises(rt.UnequalError) as wanted:
        ops.assert_equal(expect, get)
    result = lazily()
    with pytest.raises(rt.UnequalError) as found:
        result.compute()
    assert str(found.value) == str(wanted.value)


def test_dask_computes_every_member_of_a_virtual_dep():
    x = da.arange(5, chunks=2)
    for first in x, x[x > 1], x[0]:
        for others in [], [ops.assert_equal(x, x), np.ones(2)]:
            found = ops.virtual_dep([first, *others]).compute()
            assert_array_equal(found, first.compute(), strict=True)
        with pytest.raises(rt.UnequalError, match=r"at index \(4,\)"):
            ops.virtual_dep([first, ops.assert_equal(x, x % 4)]).compute()


def test_a_callback_sees_bfloat16_as_it_is():
    seen = []
    for x in jnp.ones(2, "bfloat16"), torch.ones(2, dtype=torch.bfloat16):
        assert ops.callback_injector(x, lambda value: seen.append(value.dtype)).dtype == x.dtype
        with pytest.raises(rt.UnequalError, match="expected 1(.0)? but got 2"):
            ops.assert_equal(x, x + x)
    assert seen == [jnp.bfloat16] * 2


def test_a_callback_is_called_once(run):
    seen = []
    note = lambda value: seen.append(value.get_value().tolist())  # noqa: E731
    assert_array_equal(run(lambda x: ops.callback_injector(x * 2, note)), run(lambda x: x * 2))
    assert seen == [[2, 4, 6]]


def test_a_callback_sees_each_member_of_a_batch(autodiff):
    seen = []
    watch = lambda x: ops.callback_injector(x, lambda v: seen.append(v.get_value().item()))  # noqa: E731
    autodiff.vmap(watch)(autodiff.array(X))
    assert seen == [1, 2, 3]


def test_a_timestamp_is_written(run, request):
    times = np.full(2, -1.0)
    if {"torch", "compiled"} == set(request.node.callspec.id.split("-")):
        with pytest.raises(Exception, match="timestamp.*torch.compile makes a tensor of dest"):
            run(lambda x: ops.timestamp(x, times, 1))
    else:
        run(lambda x: ops.timestamp(x, times, 1))
        assert times[0] == -1 < times[1]


def test_dask_refuses_what_has_no_meaning_there():
    x = da.ones(2)
    with pytest.raises(rt.OpError, match="^timestamp: has a side effect"):
        ops.timestamp(x, np.zeros(1), 0)
    with pytest.raises(rt.OpError, match="^callback_injector: has a side effect"):
        ops.callback_injector(x, print)
    with pytest.raises(rt.GradError, match="^virtual_loss: .*Dask has none"):
        ops.virtual_loss([x], [x])


def test_a_mark_forbids_broadcasting(run):
    run(lambda x: ops.add(ops.mark_no_broadcast_elemwise(x), x[:1]))
    with pytest.raises(Exception, match="add.*forbids to broadcast"):
        run(lambda x: ops.add(ops.mark_no_broadcast_elemwise(x), x[:, None]))


def test_only_the_result_is_marked(framework):
    x = framework.array(X)
    marked = ops.mark_no_broadcast_elemwise(x)
    for _ in range(3):
        assert ops.add(x, x[:, None]).shape == (3, 3)
    with pytest.raises(rt.ShapeError, match="forbids to broadcast"):
        ops.add(marked, x[:, None])


def test_values_pass_through(framework):
    x = framework.array(X)
    for y in ops.persistent_output_storage(x), ops.set_grad(x, None):
        assert isinstance(y, framework.kind)
        assert_array_equal(np.asarray(y), X, strict=True)


def test_a_persistent_output_is_a_copy(run):
    assert_array_equal(run(ops.persistent_output_storage), run(lambda x: x * 1))
    assert ops.persistent_output_storage(x := torch.ones(2)).data_ptr() != x.data_ptr()


def reversed_gradient(x):
    y = ops.set_grad(x, lambda graph: -rt.grad(graph.grad_target, y))
    return (y * y + x).sum()


def test_set_grad_replaces_the_gradient_of_one_use(autodiff):
    x = autodiff.array(X)
    for getter, wanted in [(None, 1), (lambda: None, 1), (lambda: 10 * X, 10 * X + 1)]:
        found = autodiff.grad(lambda x, getter=getter: (ops.set_grad(x, getter) + x).sum())(x)
        assert_array_equal(found, wanted)
    gradient = autodiff.grad(reversed_gradient)
    assert_array_equal(gradient(x), 1 - 2 * X)
    assert_array_equal(autodiff.vmap(gradient)(x), 1 - 2 * X)


def tens():
    return 10 * X


def test_set_grad_is_kept_by_compilers():
    loss = lambda x: ops.set_grad(x, tens).sum()  # noqa: E731
    assert_array_equal(jax.jit(jax.grad(loss))(X), 10 * X)
    assert_array_equal(jax.grad(jax.jit(reversed_gradient))(X), 1 - 2 * X)
    x = torch.tensor(X, requires_grad=True)
    torch.compile(loss, backend="aot_eager", fullgraph=True)(x).backward()
    assert_array_equal(x.grad, 10 * X)
    with pytest.raises(Exception, match="set_grad: torch.compile runs its getter before"):
        torch.compile(reversed_gradient, backend="aot_eager")(x)


def test_set_grad_refuses_what_it_cannot_give(autodiff):
    x = autodiff.array(X)
    with pytest.raises(rt.GradError, match="^set_grad: .*has shape"):
        autodiff.grad(lambda x: ops.set_grad(x, lambda: np.ones((2, 3))).sum())(x)
    with pytest.raises(rt.GradError, match="^set_grad: inside its getter"):
        autodiff.grad(lambda x: ops.set_grad(x, lambda g: rt.grad(g.grad_target, x)).sum())(x)
    jvp = jax.jvp if autodiff.name == "jax" else torch.func.jvp
    with pytest.raises(rt.GradError, match="^set_grad: .*forward mode"):
        jvp(lambda x: ops.set_grad(x, tens), (x,), (x,))


def test_a_virtual_loss_has_gradients_and_is_not_a_number(autodiff):
    def loss(x):
        return 2 * ops.virtual_loss([3 * x, x], [x * x, X]) + x.sum()

    x = autodiff.array(X)
    assert np.isnan(float(loss(x))) and np.isnan(float(autodiff.compile(loss)(x)))
    assert_array_equal(autodiff.grad(loss)(x), 6 * X * X + 2 * X + 1)
    assert_array_equal(autodiff.vmap(autodiff.grad(loss))(x[None])[0], 6 * X * X + 2 * X + 1)
    assert_array_equal(autodiff.grad(lambda x: autodiff.grad(loss)(x).sum())(x), 12 * X)


def test_jax_keeps_the_order_of_watchers_and_its_own_callbacks():
    seen = []

    def function(x):
        ops.callback_injector(x, lambda _: seen.append(1))
        jax.experimental.io_callback(lambda: seen.append(2), None, ordered=True)
        return ops.callback_injector(x, lambda _: seen.append(3))

    jax.jit(function)(jnp.ones(())).block_until_ready()
    assert seen == [1, 2, 3]
