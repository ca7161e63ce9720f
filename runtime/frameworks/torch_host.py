"""A kernel in NumPy as a CPU kernel of PyTorch's dispatcher, for eager calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..core.backends import types_of
from ..core.call import resolve_cast
from ..core.fields import field_key
from ..core.kernels import Memo
from ..core.primitive import Primitive
from .torch_schema import from_torch
from .torch_tensors import from_numpy


def host_kernel(op: Primitive, general: Callable[..., Any]) -> Callable[..., Any]:
    """It takes the operands and then the fields, and leaves to `general` what needs more care."""
    count, names, known = len(op.inputs), [field.name for field in op.fields], Memo()
    read = op.implementation.fields_read
    ruled = [i for i, name in enumerate(names) if read is None or name in read]

    def learn(key: Any, arrays: Sequence[Any], values: Sequence[Any]) -> Any:
        call = resolve_cast(op, types_of(arrays), op.ruled(dict(zip(names, values, strict=True))))
        return known.keep(key, False if call.aliases else call.compute)

    def run(*arguments: Any) -> Any:
        arrays, key = [], []
        for tensor in arguments[:count]:
            try:
                array = tensor if tensor is None else tensor.numpy()
            except (TypeError, RuntimeError):  # such as bfloat16, or a lazy conjugate
                return general(*arguments)
            arrays.append(array)
            key.append(array if array is None else (array.dtype, array.shape))
        values = [*map(from_torch, arguments[count:])]
        for position in ruled:
            key.append(field_key(values[position]))
        compute = known.get(found := tuple(key))
        if compute is None:
            compute = learn(found, arrays, values)
        if not compute:
            return general(*arguments)
        results = compute(*values, *arrays)
        return tuple(map(from_numpy, results)) if type(results) is tuple else from_numpy(results)

    return run
