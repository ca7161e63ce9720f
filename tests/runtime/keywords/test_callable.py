"""A field whose value is a function."""

import functools

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opdsl import runtime as rt

SPEC = """
import typing
from collections.abc import Callable
import numpy as np

decl_opr("Apply", inputs=["x"], params=[Field("f", typing.Callable[[float], float] | None, None)],
         kernel=lambda x, *, f: (f or np.negative)(x), shape="elementwise", grad={"x": "grad"})
decl_opr("Which", inputs=[], params=[Field("f", object | Callable | np.dtype | str)],
         kernel=lambda *, f: np.array(isinstance(f, np.dtype)))
"""
X = np.float32([0.5, 2.0])


@pytest.fixture(scope="module")
def own(build_package):
    return build_package(SPEC)


RUNS = {
    "numpy": lambda f: f(X),
    "tensor": lambda f: f(rt.Tensor(X)),
    "jit": lambda f: rt.jit(f)(X),
    "torch": lambda f: f(torch.tensor(X)),
    "torch.compile": lambda f: torch.compile(f, backend="aot_eager", fullgraph=True)(
        torch.tensor(X)
    ),
    "jax.jit": lambda f: jax.jit(f)(jnp.asarray(X)),
    "dask": lambda f: f(da.from_array(X, chunks=1)),
}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_each_call_runs_its_own_function(own, run):
    for f in (np.exp, lambda v: v * 2, lambda v: v * 3, None):
        result = run(lambda x, f=f: own.apply(x, f=f))
        np.testing.assert_array_equal(np.asarray(result), (f or np.negative)(X))


def test_another_value_is_refused(own):
    with pytest.raises(rt.ParamError, match="apply: f must be a callable or None, got 'exp'"):
        own.apply(X, f="exp")


def test_a_scalar_class_is_a_dtype_first(own):
    assert own.which(f=np.float32) and not own.which(f=np.exp)


def test_it_may_not_hide_an_array_from_its_gradient(own):
    for f in (torch.nn.Linear(2, 2), functools.partial(max, torch.ones(2, requires_grad=True))):
        with pytest.raises(rt.GradError, match="apply: .* the field f"):
            own.apply(torch.tensor(X), f=f)
