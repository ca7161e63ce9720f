"""The hooks through which dispatch reaches PyTorch, JAX and Dask, once the caller has them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..dispatch import Backend
    from ..operator import Operator


def backend_of(value: object) -> Backend | None:
    """The backend of a framework's array; None for anything else."""
    return None


def numpy_dtype(value: Any) -> Any:
    """NumPy's name for a framework's dtype; any other value as it is."""
    return value


def dynamo_is_tracing() -> bool:
    return False


def call_in_dynamo(op: Operator, method: str, arguments: tuple[Any, ...]) -> Any:
    raise NotImplementedError
