"""Native kernels as custom calls of XLA."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...common.locks import fork_safe_lock
from ...common.root import IS_COPY, ROOT
from ..core.call import Call
from ..core.native import NativeKernel
from ..core.shapes import Signature
from ..core.state import warn
from ..errors import ParamError, blame

_lock = fork_safe_lock()
_accepted: dict[str, bool] = {}  # by target
_refused: set[str] = set()  # the libraries, by digest, that a warning has named


def target_of(name: str, kernel: NativeKernel) -> str | None:
    """The name under which XLA knows the kernel; None if XLA refuses it.

    A name can be registered only once, and compiled code is cached by it, so it holds the digest.
    """
    owner = ROOT if IS_COPY else ""  # Two packages may have been built from the same sources.
    tag = hashlib.sha256(f"{owner}{kernel.digest} {kernel.key}".encode()).hexdigest()[:16]
    target = f"opdsl_{name.encode('ascii', 'ignore').decode()}_{tag}"
    with _lock:
        if target not in _accepted:
            _accepted[target] = kernel.digest not in _refused and _register(name, target, kernel)
    return target if _accepted[target] else None


def _register(name: str, target: str, kernel: NativeKernel) -> bool:
    handler = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(kernel.entry("od_xla_handler")))
    try:
        # Refused before the backend has started, a handler would keep it from ever starting.
        jax.devices("cpu")
        jax.ffi.register_ffi_target(target, handler, platform="cpu")
    except Exception as error:
        _refused.add(kernel.digest)
        warn(f"{name}: JAX refuses its library, so a slower callback runs it: {error}")
        return False
    return True


def custom_call(call: Call, target: str, operands: Sequence[Any]) -> list[jax.Array]:
    op, types = call.op, call.require_result_types()
    rule = op.implementation.shape
    seed, inputs = operands[: op.random], operands[op.random :]
    present = [(i, x) for i, x in enumerate(inputs) if x is not None]
    leading = [
        x.ndim - (len(rule.core(i)[1]) if isinstance(rule, Signature) else 0) for i, x in present
    ]
    # vmap puts its dimension in front of each operand, so their leading dimensions must line up.
    arrays = [
        jnp.expand_dims(x, range(max(leading) - rank)) if rank < max(leading) else x
        for (_, x), rank in zip(present, leading, strict=True)
    ]
    values = list(call.fields.values())
    if len(present) < len(inputs):
        values.append("".join("-" if x is None else "x" for x in operands))
    # XLA sorts the attributes by name.
    attributes = {f"f{i:04}": _attribute(op.name, value) for i, value in enumerate(values)}
    structs = [jax.ShapeDtypeStruct(*result) for result in types]
    # Each member of a batch must start its own stream, as it would in a call of its own.
    run = jax.ffi.ffi_call(target, structs, vmap_method="sequential" if seed else "expand_dims")
    return list(run(*seed, *arrays, **attributes))


def _attribute(name: str, value: bool | int | float | str) -> Any:
    if isinstance(value, str):
        if "\0" in value:
            raise ParamError(name, "a string for a native kernel cannot hold a null character")
        return value + "\0"
    try:
        return {bool: np.bool_, int: np.int64, float: np.float64}[type(value)](value)
    except OverflowError as error:
        raise blame(name, error)  # noqa: B904
