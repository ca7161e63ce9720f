"""PyTorch, JAX and Dask. Each one's backend is imported when the first of its arrays arrives."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from ..core.backends import Backend
from ..core.dtypes import DType
from ..core.foreign import is_instance

if TYPE_CHECKING:
    from .jax_backend import _JaxBackend


def find_backend(value: object) -> Backend | None:
    """The backend of a framework's array; None for anything else."""
    if "jax" in sys.modules and is_instance(value, "jax", "Array"):
        _jax().meet(value)
        return _jax()
    if "torch" in sys.modules and is_instance(value, "torch", "Tensor"):
        return find_torch()
    if "dask.array" in sys.modules and is_instance(value, "dask.array", "Array"):
        from .dask_backend import DASK

        return DASK
    return None


def find_torch() -> Backend:
    from .torch_backend import TORCH

    return TORCH


def torch_governs_draws() -> bool:
    if not hasattr(sys.modules.get("torch"), "vmap"):
        return False
    from .torch_random import governs_draws

    return governs_draws()


def jax_is_tracing() -> bool:
    return hasattr(sys.modules.get("jax"), "jit") and _jax().is_tracing()


@functools.cache
def _jax() -> _JaxBackend:
    """Cached, since JAX's tracers have many classes and so are looked up at each call."""
    from .jax_backend import JAX

    return JAX


def numpy_dtype(dtype: Any) -> DType:
    from . import torch_tensors

    return torch_tensors.numpy_dtype(dtype)


def call_in_dynamo(owner: object, method: str, args: tuple[Any, ...]) -> Any:
    from . import torch_dynamo

    return torch_dynamo.call(owner, method, args)
