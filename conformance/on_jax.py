"""The checks on JAX."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime import DTypeError
from ..runtime.eager import NDArray
from .framework import Transforms
from .verdicts import Failure, Inconclusive, Skip, expect_same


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
        self.expect("the result", self.call(*self.inputs()))

    def without_x64(self) -> None:
        """JAX's default, in which 64-bit data is narrowed."""
        inputs = self.inputs()
        narrowed = [self.lower(array) for array in inputs]
        pairs = zip(narrowed, self.case.arrays, strict=True)
        wanted = self.subject.call(self.case, [array.astype(old.dtype) for array, old in pairs])
        try:
            found = [self.lower(result) for result in self.call(*inputs)]
        except DTypeError as error:
            if "but must be" not in str(error):
                raise
            raise Skip("it takes only 64-bit data, so it needs jax_enable_x64") from error
        wanted = [y.astype(jax.dtypes.canonicalize_dtype(y.dtype)) for y in wanted]
        expect_same("the result against NumPy", found, wanted, narrowed)

    def jit(self) -> None:
        """The results and the gradient, in one program since compiling is slow."""
        try:
            first = self.first()
        except Inconclusive:
            self.expect("jit", jax.jit(self.call)(*self.inputs()))
            return
        gradient = self.gradient(self.call, first)
        results, gradients = jax.jit(lambda *xs: (self.call(*xs), gradient(*xs)))(*self.inputs())
        self.expect("jit", results)
        self.expect_gradients("jit of grad", first, gradients)


@contextlib.contextmanager
def _x64(enabled: bool) -> Iterator[None]:
    """Set for the whole process, since JAX runs callbacks on other threads."""
    before = jnp.result_type(float) == np.float64
    jax.config.update("jax_enable_x64", enabled)  # type: ignore[no-untyped-call]
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)  # type: ignore[no-untyped-call]


CHECKS = JaxChecks
