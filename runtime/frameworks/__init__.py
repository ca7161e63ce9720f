"""The hooks through which dispatch reaches PyTorch, JAX and Dask, once the caller has them."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..dispatch import Backend

# For each framework: the module that has its array class, the class, and our module for it.
_FRAMEWORKS = (
    ("torch", "Tensor", ".torch_backend"),
    ("jax", "Array", ".jax_backend"),
    ("dask.array", "Array", ".dask_backend"),
)


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


@functools.cache
def _load(module: str) -> Any:
    return importlib.import_module(module, __name__)


def backend_of(value: object) -> Backend | None:
    """The backend of a framework's array; None for anything else."""
    for module, name, ours in _FRAMEWORKS:
        if module in sys.modules and _is_instance(value, module, name):
            backend: Backend = _load(ours).BACKEND
            return backend
    return None


def numpy_dtype(value: Any) -> Any:
    """NumPy's name for a framework's dtype; any other value as it is."""
    if _is_instance(value, "torch", "dtype"):
        return _load(".torch_tensors").numpy_dtype(value)
    return value


def symbolic_type(value: object) -> type | None:
    """int or float for a number that PyTorch or JAX traces. Asking for its value would fix it."""
    if value is None or isinstance(value, int | float | str):
        return None
    jax = sys.modules.get("jax.export")
    if _is_instance(value, "torch", "SymInt") or (jax and jax.is_symbolic_dim(value)):
        return int
    return float if _is_instance(value, "torch", "SymFloat") else None


def dynamo_is_tracing() -> bool:
    """Whether torch.compile is reading the caller's bytecode, rather than Python running it."""
    compiler: Any = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()


def torch_is_compiling() -> bool:
    """Whether torch.compile is at work. It then relies on an operator's attributes as they are."""
    compiler: Any = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_compiling") and compiler.is_compiling()


def call_in_dynamo(owner: Any, method: str, args: tuple[Any, ...]) -> Any:
    """Have torch.compile record a method's call without reading it, to run on fake tensors."""
    from . import torch_dynamo  # Dynamo runs an import for real, but cannot trace `_load`

    return torch_dynamo.call(owner, method, args)
