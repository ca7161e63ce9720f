"""The checks on JAX."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.core.dtypes import NDArray
from ..runtime.errors import UnacceptedDTypeError
from .case import Tier
from .derivatives import Derivative
from .framework import Transforms
from .graphs import why_shapeless
from .verdicts import Failure, Skip, expect_same


class JaxChecks(Transforms):
    transforms = jax

    def run(self, name: str) -> None:
        with _x64(name != "without_x64"):
            super().run(name)

    def lift(self, array: NDArray) -> jax.Array:
        return jax.device_put(np.array(array))  # type: ignore[no-any-return]

    def lower(self, array: Any) -> NDArray:
        if not isinstance(array, jax.Array):
            raise Failure(f"it returned a {type(array).__name__} for JAX's arrays")
        return np.asarray(array)

    def values(self) -> None:
        function = self.call if self.case.tier is Tier.BASE else self.stage(self.call)
        self.expect("the result", function(*self.inputs()))

    def compute(self) -> list[NDArray]:
        """Cases that differ only in their data share one compiled function."""
        key = self.subject, self.case.describe()
        if key not in _last_staged:
            _last_staged.clear()
            _last_staged[key] = self.stage(self.call)
        return [self.lower(result) for result in _last_staged[key](*self.inputs())]

    def without_x64(self) -> None:
        """JAX's default, in which 64-bit data is narrowed."""
        inputs = self.inputs()
        narrowed = [self.lower(array) for array in inputs]
        pairs = zip(narrowed, self.case.arrays, strict=True)
        widened = [array.astype(old.dtype) for array, old in pairs]
        try:
            found = [self.lower(result) for result in self.stage(self.call)(*inputs)]
        except UnacceptedDTypeError as error:
            raise Skip("it takes only 64-bit data, so it needs jax_enable_x64") from error
        # In another dtype a random operator may draw other numbers.
        wanted = self.subject.call(self.case, narrowed if self.subject.op.random else widened)
        wanted = [y.astype(jax.dtypes.canonicalize_dtype(y.dtype)) for y in wanted]
        expect_same("the result against NumPy", found, wanted, narrowed)

    def jit(self) -> None:
        function = jax.jit(self.call, compiler_options=_quick_options())
        self.expect("jit", function(*self.inputs()))

    def gradient(
        self, function: Callable[..., Any], derivative: Derivative, positions: Sequence[int] = ()
    ) -> Callable[..., Sequence[Any]]:
        """JAX's complex gradients are the conjugates of opdsl's own."""
        gradient = super().gradient(function, derivative, positions)
        return lambda *arrays: [each.conj() for each in gradient(*arrays)]

    def stage(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Without jit, JAX compiles each primitive by itself, which takes many times as long."""
        if why_shapeless(self.subject, self.case):
            return function
        return jax.jit(function, compiler_options=_quick_options())


_last_staged: dict[object, Callable[..., Any]] = {}


@functools.cache
def _quick_options() -> dict[str, Any]:
    """XLA's options for compiling quickly, if this version knows them."""
    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda x: x + 1, compiler_options=options)(0)
    except RuntimeError:
        return {}
    return options


@contextlib.contextmanager
def _x64(enabled: bool) -> Iterator[None]:
    """Set for the whole process, since JAX runs callbacks on other threads."""
    before = jnp.result_type(float) == np.float64
    jax.config.update("jax_enable_x64", enabled)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)


CHECKS = JaxChecks
