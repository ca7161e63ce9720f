"""What can be asked about PyTorch and JAX without importing them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any


class hooks:
    """What the core needs from higher layers. The runtime's top module sets these."""

    # The backend of a framework's array, or None.
    find_backend: Callable[[object], Any]
    # PyTorch's backend, for a call that has no tensor to find it by.
    torch_backend: Callable[[], Any]
    # Whether PyTorch is compiling, or is in a vmap that does not share one draw among its members.
    torch_governs_draws: Callable[[], bool]
    # Whether a transform of JAX is running.
    jax_is_tracing: Callable[[], bool]
    # NumPy's name for a dtype of PyTorch.
    numpy_dtype: Callable[[Any], Any]
    # Has torch.compile record `getattr(owner, method)(*args)` without reading it.
    call_in_dynamo: Callable[[object, str, tuple[Any, ...]], Any]
    # The result types of a call with no shape rule, from tracing its portable kernel.
    trace_types: Callable[[Any], Any]
    # Forward mode for a pullback and its fields: by `jvp`, or else by the gradient formulas.
    forward_by_formulas: Callable[[Any, Any, bool], Any]


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def numpy_dtype(value: Any) -> Any:
    """NumPy's name for a framework's dtype; any other value as it is."""
    return hooks.numpy_dtype(value) if is_instance(value, "torch", "dtype") else value


def symbolic_type(value: object) -> type | None:
    """int or float for a number that PyTorch or JAX traces. Asking for its value would fix it."""
    if value is None or isinstance(value, int | float | str):
        return None
    jax = sys.modules.get("jax.export")
    if is_instance(value, "torch", "SymInt") or (jax and jax.is_symbolic_dim(value)):
        return int
    return float if is_instance(value, "torch", "SymFloat") else None


def surely(condition: Any) -> bool:
    """A test of sizes. It is false if its outcome depends on data that PyTorch is only tracing."""
    if type(condition) is bool or not is_instance(condition, "torch", "SymBool"):
        return bool(condition)
    return bool(sys.modules["torch.fx.experimental.symbolic_shapes"].guard_or_false(condition))


def differ(size: Any, other: Any) -> bool:
    """Whether two sizes that must be equal are not. PyTorch checks what only data can tell."""
    if surely(size != other):
        return True
    if is_instance(equal := size == other, "torch", "SymBool"):
        sys.modules["torch"]._check(equal)
    return False


def dynamo_is_tracing() -> bool:
    """Whether torch.compile is reading the caller's bytecode, rather than Python running it."""
    compiler: Any = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()


def torch_is_compiling() -> bool:
    """Whether torch.compile is at work. It guards on operators' attributes: change none."""
    compiler: Any = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_compiling") and compiler.is_compiling()
