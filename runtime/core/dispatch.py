"""The one dispatch point. It resolves a call, and hands it to the backend that owns it."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import DTypeError
from .backends import Backend, as_numpy, choose, is_host_data, type_of
from .call import Call, Given, as_operand, cast_targets, resolve
from .dtypes import WEAK
from .held import check_fields
from .primitive import Primitive
from .shapes import NoBroadcastType

# The live arrays whose type is a `NoBroadcastType`, by id: NumPy's arrays take no attributes.
no_broadcast: dict[int, weakref.ref[Any]] = {}


def apply(op: Primitive, inputs: Sequence[Any], fields: dict[str, Any]) -> tuple[Any, ...]:
    """Apply an operator to flat inputs of any kind, with fields that are already checked."""
    call, operands = prepare(op, *choose(op.name, inputs), inputs, fields)
    return tuple(call.backend.run(call, operands))


def prepare(
    op: Primitive, backend: Backend, peer: Any, inputs: Sequence[Any], fields: dict[str, Any]
) -> tuple[Call, list[Any]]:
    """The resolved call, and the inputs as the backend's arrays in the dtypes that it expects."""
    values, given = _described(op, backend, inputs)
    call = resolve(op, backend, given, fields)
    if op.object_fields:
        check_fields(op, fields, backend if backend.follows_kernel(call) else None)
    targets = [t and t.dtype for t in call.operand_types]
    return call, _converted(op, backend, peer, values, given, targets)


def cast_inputs(op: Primitive, inputs: Sequence[Any]) -> list[Any]:
    """The operands of `prepare` alone, for inputs that do not have their final shapes yet."""
    backend, peer = choose(op.name, inputs)
    values, given = _described(op, backend, inputs)
    return _converted(op, backend, peer, values, given, cast_targets(op, backend, given))


def _described(
    op: Primitive, backend: Backend, inputs: Sequence[Any]
) -> tuple[list[Any], list[Given]]:
    """Each input as an array, a scalar or None, and its type."""
    values, given = list(inputs), list[Given]()
    for position, value in enumerate(inputs):
        scalar = backend.scalar_type(value)
        if scalar or (value is None and op.optional[min(position, len(op.inputs) - 1)]):
            given.append(scalar)
            continue
        if is_host_data(value):
            values[position] = as_numpy(op.name, op.label(position), value)
        try:
            found = type_of(values[position])
        except DTypeError as error:
            raise error._within(op.name) from None
        given.append(NoBroadcastType(*found) if id(value) in no_broadcast else found)
    return values, given


def _converted(
    op: Primitive,
    backend: Backend,
    peer: Any,
    values: list[Any],
    given: Sequence[Given],
    targets: Sequence[Any],
) -> list[Any]:
    for position, (value, was, target) in enumerate(zip(values, given, targets, strict=True)):
        if type(value) is np.ndarray or type(value) in WEAK:
            values[position] = backend.adopt(as_operand(op, position, target, value), peer)
        elif was is not None and (isinstance(was, type) or was.dtype != target):
            values[position] = backend.cast(value, target)
    return values
