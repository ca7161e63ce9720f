"""What the reference says about the frameworks that run an operator."""

from __future__ import annotations

import re

from ..checks.operators import UTILITY
from ..model import Kernel, NativeFunction, Operator, Registry
from ..prototypes import native_functions
from ..registry_json import builtin_registry
from .blocks import Block, Entry, blocks, literal, series

_FRAMEWORKS = {"numpy": "NumPy", "torch": "PyTorch", "jax": "JAX", "dask": "Dask"}
_LEVELS = ("Native", "Bridged", "Partly", "Unsupported", "No kernel")  # from best to worst
_KERNEL_CALL = re.compile(r"_mgb\._(Opr|create_opr)\b")
# Following every chain of composites to its end would be quadratic.
_MOST_CALLEES = 50

_ON_HOST = "Bridged", "it runs on the host, and gives a copy"
_WATCHING = {"torch": _ON_HOST, "jax": _ON_HOST}
_NOT_ONCE = "Unsupported", "a call raises, since Dask may run a task many times or never"
_COPY = "Partly", "it gives a plain copy, since the framework plans its own memory"
_NAN = "Partly", "its value is NaN, and reading that does not raise"
# Where a utility operator is not native.
_UTILITY_LEVELS: dict[str, dict[str, tuple[str, str]]] = {
    "assert_equal": _WATCHING,
    "callback_injector": {**_WATCHING, "dask": _NOT_ONCE},
    "timestamp": {
        "torch": ("Partly", "it runs on the host, and not inside ``torch.compile``"),
        "jax": _ON_HOST,
        "dask": _NOT_ONCE,
    },
    "persistent_output_storage": {"torch": _COPY, "jax": _COPY, "dask": _COPY},
    "virtual_loss": {
        "torch": _NAN,
        "jax": _NAN,
        "dask": ("Unsupported", "a call raises, since Dask has no gradients"),
    },
}


def support(op: Operator, registry: Registry) -> tuple[Block, ...]:
    """The frameworks by level. A composite runs as well as the worst of what it calls."""
    primitives = _primitives(op, registry)
    if primitives is None:
        return blocks("Runs wherever the operators that it calls do.")
    served: dict[tuple[str, str], list[str]] = {}
    for backend, framework in _FRAMEWORKS.items():
        level, remark = "Native", ""
        for primitive in primitives:
            found = _level(primitive, backend)
            if _LEVELS.index(found[0]) > _LEVELS.index(level):
                through = f", through {literal(primitive.name)}" if primitive is not op else ""
                level, remark = found[0], f"{through}: {found[1]}"
        served.setdefault((level, remark), []).append(framework)
    entries = (
        Entry(level, blocks(f"{series(names)}{remark}."))
        for (level, remark), names in served.items()
    )
    compiled = any(any(native_functions(each)) for each in primitives)
    note = "A compiled kernel runs on the CPU, so data on another device goes through the host."
    return (*entries, *blocks(note if compiled else None))


def shared_kernel(op: Operator) -> Kernel | None:
    """The kernel of each backend that has none of its own."""
    kernels = {kernel.backend: kernel for kernel in op.kernels}
    return kernels.get("default") or kernels.get("numpy")


def _primitives(op: Operator, registry: Registry) -> list[Operator] | None:
    """The operators with a kernel that a call of `op` comes down to, unless they are too many."""
    reached, primitives = [op], []
    for each in reached:
        if len(reached) > _MOST_CALLEES:
            return None
        if not (each.raw and each.body) or _KERNEL_CALL.search(each.body.source):
            primitives.append(each)
            continue
        for name in each.body.operators:
            callee = registry.ops.get(name) or builtin_registry().ops.get(name)
            if callee and callee not in reached:
                reached.append(callee)
    return primitives


def _level(op: Operator, backend: str) -> tuple[str, str]:
    """How a framework runs a primitive, and what that means."""
    if op.bound or (op.name in UTILITY and op.raw and op.body):
        return _UTILITY_LEVELS.get(op.name, {}).get(backend, ("Native", ""))
    shared = shared_kernel(op)
    if any(kernel.backend == backend for kernel in op.kernels):
        return "Native", ""
    if shared is None:
        return "No kernel", "a call raises ``NoKernelError`` until ``register_kernel`` gives one"
    if backend == "numpy" or shared.portable or isinstance(shared.function, NativeFunction):
        return "Native", ""
    unless = "" if shared.portable is False else " (native if the imported kernel takes ``xp``)"
    if op.shape is not None:
        return "Bridged", f"the kernel runs on NumPy arrays{unless}"
    if backend == "torch":
        return "Bridged", f"in eager calls only, since there is no shape rule{unless}"
    return "Unsupported", f"with no shape rule, a call raises ``ShapeError``{unless}"
