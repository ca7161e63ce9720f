"""Making a package's operators known to the frameworks, before a saved program calls them."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType

from ..common.root import other_runtime
from .core.operator import Operator, operator_of
from .errors import ParamError
from .frameworks.framework import native_kernel


def register_with_torch(package: ModuleType) -> None:
    """Make the package's operators, and the built-in ones, known to ``torch.ops``.

    Call it before ``torch.export.load``.
    """
    from .. import ops
    from .frameworks import torch_backend, torch_named, torch_op  # noqa: F401

    if other := other_runtime(package):
        other.register_with_torch(package)
        package = ops
    for each in (package, ops):
        for op in _operators("register_with_torch", each):
            torch_named.offer(op)


def register_with_jax(package: ModuleType) -> list[str]:
    """Register the package's native kernels with XLA, and give the names of their custom calls.

    ``jax.export`` needs those names, and a program that it saved needs the kernels.
    """
    from .frameworks.jax_native import target_of

    if other := other_runtime(package):
        return list(other.register_with_jax(package))
    found = [(op.name, native_kernel(op, "jax")) for op in _operators("register_with_jax", package)]
    return [target for name, kernel in found if kernel and (target := target_of(name, kernel))]


def _operators(owner: str, package: ModuleType) -> Iterator[Operator]:
    if not isinstance(package, ModuleType):
        raise ParamError(owner, f"needs a generated package, got {package!r}")
    functions = [getattr(package, name) for name in dir(package) if not name.startswith("__")]
    submodules = [each for each in functions if isinstance(each, ModuleType)]
    functions += [member for each in submodules for member in vars(each).values()]
    return iter(dict.fromkeys(filter(None, map(operator_of, functions))))
