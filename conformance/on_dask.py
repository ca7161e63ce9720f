"""The checks on Dask."""

from __future__ import annotations

import math
import pickle
from typing import Any, NoReturn

import cloudpickle  # type: ignore[import-untyped]
import dask
import dask.array as da
import numpy as np
from dask.base import compute

from ..runtime.core.dtypes import NDArray
from ..runtime.errors import SideEffectError
from .framework import Checks
from .verdicts import Failure

_CHUNK = 2


class DaskChecks(Checks):
    def excuse(self, name: str, error: Exception) -> str | None:
        if (self.subject.op.side_effect or self.subject.utility) and isinstance(
            error, SideEffectError
        ):
            return "it has a side effect, which Dask cannot run exactly once"
        return super().excuse(name, error)

    def needs_shapes(self, name: str) -> bool:
        return True

    def lift(self, array: NDArray) -> Any:
        if self.subject.op.random:  # only an array of one block gets the numbers that NumPy does
            return da.from_array(array.copy(), -1)
        chunks = tuple(max(_CHUNK, size // 3) for size in array.shape)
        return da.from_array(array.copy(), chunks)

    def lower(self, array: Any) -> NDArray:
        """The data, once each block has shown the shape and dtype that the array declares."""
        blocks = array.to_delayed(optimize_graph=False)
        whole, *parts = compute(array, *blocks.flat, scheduler="synchronous")
        for index, block in zip(np.ndindex(blocks.shape), map(np.asarray, parts), strict=True):
            shape = tuple(sizes[i] for sizes, i in zip(array.chunks, index, strict=True))
            fits = block.ndim == len(shape) and all(
                math.isnan(size) or size == real
                for size, real in zip(shape, block.shape, strict=True)
            )
            if not fits or block.dtype != array.dtype:
                raise Failure(
                    f"block {index} is {block.dtype}{list(block.shape)}, "
                    f"but its array declares {array.dtype}{list(shape)}"
                )
        return np.asarray(whole)

    def values(self) -> None:
        """Lazy, in the declared chunks, fit to send to a worker, and equal to NumPy's."""
        inputs, computed = self.inputs(), []

        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            computed.append(True)
            raise RuntimeError("computed")

        try:
            with dask.config.set(scheduler=refuse):
                results = self.call(*inputs)
        finally:
            if computed:
                raise Failure("it computes during the call, so it is not lazy")
        for result in results:
            if not isinstance(result, da.Array):
                raise Failure(f"it returned a {type(result).__name__} for Dask's arrays")
            alike = all(array.chunks == inputs[0].chunks for array in inputs)
            if (
                self.subject.op.shape == "elementwise"
                and alike
                and result.chunks != inputs[0].chunks
            ):
                raise Failure(f"chunks {inputs[0].chunks} went in, but {result.chunks} came out")
        self.expect("the result", pickle.loads(cloudpickle.dumps(results)))


CHECKS = DaskChecks
