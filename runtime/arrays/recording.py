"""The backend of tensors: it runs each call at once, and records it for gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.backends import Access, Shortcut, backends
from ..core.builtins import builtin
from ..core.call import Call
from ..core.dtypes import NDArray
from ..core.host import HOST, check_writable
from ..core.ownership import ALONE, has_shared_memory, references
from ..core.primitive import Primitive
from ..core.pullback import Pullback
from ..core.rules import as_list
from ..core.shapes import ArrayType, interned_type, is_static
from ..core.state import is_recording, state
from ..dataflow.node import Record, serials
from ..errors import GradError, ParamError
from .array import ArrayBackend
from .graph import result_types
from .tensor import Tensor, Valueless, wrap

_NEVER_WRITTEN = [0]
_new = object.__new__


def _data_of(operand: Any) -> Any:
    return operand._data if isinstance(operand, Tensor) else operand


def _requires_grad(operand: object) -> bool:
    return isinstance(operand, Tensor) and operand._value is not None


def _pullback(call: Call, operands: Sequence[Any]) -> Pullback:
    pairs = zip(call.flows, operands, strict=True)
    return call.pullback(tuple([flows and _requires_grad(x) for flows, x in pairs]))


def _record(
    call: Call,
    fields: dict[str, Any],
    pullback: Pullback,
    operands: tuple[Any, ...],
    results: tuple[Tensor, ...],
) -> Record:
    """The vertex for a call whose operands need a gradient, with the values that it will read."""
    record = Record()
    record.call = call
    record.fields = fields
    record.pullback = pullback
    record.serial = next(serials)
    record.inputs = edges = [None] * len(operands)
    for position in pullback.positions:
        edges[position] = operands[position]._value
    record.saved = ()
    if pullback.saves:
        record.saved = saved = []
        values = operands + results
        for position in pullback.saves:
            value = values[position]
            if type(value) is np.ndarray:  # nothing counts the writes to it, so it is copied
                saved.append((position, value.copy(), _NEVER_WRITTEN, 0, None))
            else:
                counter = value._writes or value._counter
                saved.append((position, value._data, counter, counter[0], value._value))
    return record


def _severs(call: Call, pullback: Pullback, operands: Sequence[Any]) -> bool:
    """For a call that is not recorded: whether its results lose a history that they would have."""
    for position, flows in enumerate(call.flows):
        if flows and getattr(operands[position], "_severed", False):
            return True
    return bool(pullback.positions)


class _TensorBackend(ArrayBackend):
    name = "opdsl Tensor"
    access = Access(key="{x}._type, {x}._value is None", data="{x}._data")

    def own(self, array: Tensor) -> Any:
        return builtin("astype")(array, array.dtype, copy=True)

    def is_held(self, results: list[Any], index: int) -> bool:
        if super().is_held(results, index):
            return True
        # A result with a history is new, and only that history holds its data.
        if results[index]._value is not None or type(results[index]) is Valueless:
            return False
        data = [results[index]._data]
        return references(data, 0) > ALONE + 1 or has_shared_memory(data[0])

    def run(self, call: Call, operands: Sequence[Any]) -> Sequence[Tensor]:
        if call.op.inlined:
            return self.inline(call, operands)
        if Valueless in map(type, operands) and not call.op.side_effect:
            results = list(map(Valueless, result_types(call)))
            self.link(call, operands, results)
            return results
        return self._results(call, operands, call.run(list(map(_data_of, operands))))

    def _results(
        self, call: Call, operands: Sequence[Any], arrays: Sequence[NDArray]
    ) -> list[Tensor]:
        results = list(map(wrap, arrays))
        for result in results if call.aliases else ():
            if np.may_share_memory(result._data, _data_of(operands[0])):
                if isinstance(operands[0], Tensor):
                    result._writes = operands[0]._counter
                    result._become_view_of(operands[0])
                else:
                    result._data = result._data.copy()
        self.link(call, operands, results)
        return results

    def shortcut(self, call: Call, operands: Sequence[Any]) -> Shortcut:
        return HOST.shortcut(call, operands)[0], self._finisher(call, operands)

    def _finisher(self, call: Call, operands: Sequence[Any]) -> Callable[..., Any]:
        type = call.only_result
        if type is None or call.aliases or not is_static(type.shape):
            return lambda data, operands, fields: call.op.pack(
                self._results(call.with_fields(fields), operands, as_list(data))
            )
        type, pullback = interned_type(*type), _pullback(call, operands)
        needed = bool(pullback.positions and pullback.carrying)

        def finish(data: NDArray, operands: tuple[Any, ...], fields: dict[str, Any]) -> Tensor:
            """`wrap` and `link`, for one result whose type is at hand."""
            result = _new(Tensor)
            result._data = data
            result._type = type
            if needed and is_recording():
                result._value = _record(call, fields, pullback, operands, (result,)), 0
            elif pullback.carrying:
                result._severed = _severs(call, pullback, operands)
            return result

        return finish

    def link(self, call: Call, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        call = call.giving([result._type for result in results])
        pullback = _pullback(call, operands)
        recorded = pullback.positions and state.recording
        record = (
            _record(call, call.fields, pullback, tuple(operands), tuple(results))
            if recorded
            else None
        )
        severed = not recorded and _severs(call, pullback, operands)
        for index, result in enumerate(results):
            carries = index in pullback.carrying
            result._value = (record, index) if record and carries else None
            result._severed = severed and carries
            if record and result._family:
                result._family.note(result)

    def before_write(
        self, op: Primitive, destinations: Sequence[Any], inputs: Sequence[Any], *, inplace: bool
    ) -> Sequence[Any]:
        check_writable(op, list(map(_data_of, destinations)))
        tensors = [tensor for tensor in destinations if isinstance(tensor, Tensor)]
        for tensor in tensors:
            if tensor._frozen:
                raise ParamError(op.name, f"cannot write to {tensor._frozen}")
        if not state.recording:
            return inputs
        shared = any(tensor._family and tensor._family.has_history() for tensor in tensors)
        if not (shared or any(map(_requires_grad, [*destinations, *inputs]))):
            return inputs
        if not inplace:
            problem = "out= cannot be used with a tensor that requires a gradient"
        elif not tensors:
            problem = "a NumPy array cannot take a result that requires a gradient"
        elif tensors[0]._has_relatives() or tensors[0]._is_view:
            what = "a view" if tensors[0]._is_view else "a base that has live views"
            problem = f"cannot write to {what} while gradients are recorded"
        elif tensors[0]._leaf is not None:
            problem = "cannot write to a leaf tensor that requires a gradient"
        else:
            return self._protect(op, tensors[0], inputs)
        raise GradError(op.name, f"{problem}; use the plain operator, or no_grad()")

    def _protect(self, op: Primitive, destination: Tensor, inputs: Sequence[Any]) -> list[Any]:
        """Copy each input that the write would change and a needed formula reads."""
        reads = op.gradient.reads(tuple(map(_requires_grad, inputs)), 1)
        recorded_whole = op.implementation.kernels and not op.inlined
        protected = list(inputs)
        for position, operand in enumerate(inputs):
            shared = isinstance(operand, Tensor) and operand._counter is destination._counter
            if shared and (not recorded_whole or op.view or reads.get(position)):
                protected[position] = wrap(operand._data.copy())
                protected[position]._value = operand._value
        return protected

    def can_resize(self, destination: Tensor | NDArray) -> bool:
        if not isinstance(destination, Tensor) or destination.requires_grad:
            return False
        return destination.size == 0 and not destination._has_relatives()

    def store(self, op: Primitive, destination: Tensor | NDArray, result: Any) -> None:
        if not isinstance(destination, Tensor):
            HOST.store(op, destination, _data_of(result))
            return
        if _requires_grad(result) and result.dtype != destination.dtype:
            result = self.cast(result, destination.dtype)
        if destination.shape != result.shape:
            destination._data = np.empty(result.shape, destination.dtype)
            destination._type = ArrayType(result.shape, destination.dtype)
        HOST.store(op, destination._data, _data_of(result))
        destination._counter[0] += 1
        destination._taped = False
        if state.recording:
            destination._value = getattr(result, "_value", None)
            if destination._family:
                destination._family.note(destination)
        destination._severed = getattr(result, "_severed", False)


TENSORS = backends[Tensor] = _TensorBackend()
