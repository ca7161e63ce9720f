"""A call on NumPy arrays or tensors, specialised for one operator.

It remembers what the rules said of operands like these, so it checks all that the dispatch point
checks. Whatever it does not recognise goes the general way.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from . import dispatch, eager, frameworks, node, rules, tensor
from .dtypes import WEAK, DType
from .errors import GradError, blame
from .fastpath_source import backward_source, is_plain_ufunc, source
from .fields import static_key
from .formulas import Formulas, Needs, placeholder
from .kernels import Memo
from .operator import Operator
from .shapes import ArrayType
from .state import state
from .tensor import Tensor

_NUMBERS = frozenset(map(np.dtype, "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]))
_SCALARS = frozenset(dtype.type for dtype in _NUMBERS)

_SCOPE = {
    "__package__": __package__,  # given a __name__, torch.compile would look in that module
    "EMPTY": MappingProxyType({}),
    "GradError": GradError,
    "INEXACT": frozenset(dtype for dtype in _NUMBERS if dtype.kind in "fc"),
    "NUMBERS": _NUMBERS,
    "REAL": frozenset(dtype for dtype in _NUMBERS if dtype.kind == "f"),
    "Record": tensor.Record,
    "Tensor": Tensor,
    "Value": node.Value,
    "asarray": np.asarray,
    "blame": blame,
    "generic": np.generic,
    "marked": dispatch.unbroadcastable,
    "may_share": np.may_share_memory,
    "ndarray": np.ndarray,
    "new": object.__new__,
    "new_tuple": tuple.__new__,
    "placeholder": placeholder,
    "read_only": eager.read_only,
    "serials": node.serials,
    "state": state,
    "static_key": static_key,
    "tensor": tensor,
    "types_of": functools.lru_cache(1024)(lambda shape, dtype: (ArrayType(shape, dtype),)),
    "xp": eager.xp,
}


def specialise(op: Operator) -> Callable[..., Any]:
    """What stands in for `op.call`, until a kernel is registered."""
    rule = op.implementation
    unusual = op.bound or op.deprecated or op.side_effect or op.variadic or op.variadic_output
    unchecked = rule.out_dtype is not None and rule.shape is None
    if unusual or unchecked or not op.inputs or not rule.has_kernel("numpy"):
        return op.call_generally
    return _FastPath(op).call


@functools.lru_cache(maxsize=1024)
def backward_step(op: Operator, needs: Needs) -> Callable[..., None] | None:
    """What passes a NumPy gradient back through a call with one result, if it is a simple one."""
    if (
        not isinstance(op.gradient, Formulas)
        or op.variadic
        or op.variadic_output
        or any(op.optional)
    ):
        return None
    schedule = op.gradient.schedule(needs, 1)
    joint = any(len(targets) > 1 for _, _, targets in schedule.calls)
    tuples = any(isinstance(key, range) for _, sources, _ in schedule.calls for _, key in sources)
    if schedule.missing or joint or tuples:
        return None
    scope: dict[str, Any] = {**_SCOPE, "formulas": [function for function, _, _ in schedule.calls]}
    exec(compile(backward_source(schedule), f"<gradient of {op.name}>", "exec"), scope)
    return scope["step"]  # type: ignore[no-any-return]


class _FastPath:
    """The written-out function, and the steps that it leaves to ordinary code."""

    def __init__(self, op: Operator) -> None:
        self._op = op
        self._expected = Memo()
        kernel = op.implementation.kernel("numpy")
        self._ufunc = kernel.ufunc if is_plain_ufunc(op, kernel) else None
        self._proven: set[DType] = set()
        scope: dict[str, Any] = {
            **_SCOPE,
            **{f"f{i}_rule": field for i, field in enumerate(op.fields)},
            "ALL": (True,) * len(op.inputs),
            "op": op,
            "path": self,
            "kernel": kernel.function,
            "lookup": self._expected.get,
            "proven": self._proven,
        }
        exec(compile(source(op, kernel), f"<fast path of {op.name}>", "exec"), scope)
        self.call: Callable[..., Any] = scope["call"]

    def learn(self, key: Any, arrays: Sequence[Any], fields: dict[str, Any]) -> Any:
        """What the rules expect of such a call; None if its operands need converting."""
        op = self._op
        given = [None if array is None else array.dtype for array in arrays]
        if not _NUMBERS.issuperset(dtype for dtype in given if dtype is not None):
            return None
        if rules.operand_dtypes(op, given) != given:
            return None
        expected = rules.result_types(op, dispatch.types_of(arrays), fields)
        if expected is not None and len(expected) != (len(op.outputs) or 1):
            return None
        if self._ufunc is not None and expected and len(set(given)) == 1:
            with contextlib.suppress(TypeError):
                if self._ufunc.resolve_dtypes((*given, None))[-1] == expected[0].dtype:
                    self._proven.add(arrays[0].dtype)
        return self._expected.keep(key, expected or True)

    def fail(self, error: Exception, arrays: Sequence[Any], fields: dict[str, Any]) -> NoReturn:
        # If a ufunc refused the shapes, the rule has the better words for it.
        rules.result_types(self._op, dispatch.types_of(arrays), fields)
        raise blame(self._op.name, error)

    def settle(
        self,
        returned: Any,
        operands: Sequence[Any],
        arrays: Sequence[Any],
        fields: dict[str, Any],
        taped: bool,
    ) -> Any:
        op = self._op
        results = eager.settle(op, returned, arrays, fields)
        return op.pack(tensor.results_of(op, operands, fields, results) if taped else results)

    def convert(self, *arguments: Any) -> Any:
        """Turn scalars and small constants into the kind of array beside them, and call again."""
        count = len(self._op.inputs)
        tracing = frameworks.dynamo_is_tracing()
        operands = None if tracing else self._converted(list(arguments[:count]))
        if operands is None or dispatch.unbroadcastable:
            return self._op.call_generally(*arguments)
        return self.call(*operands, *arguments[count:])

    def _converted(self, operands: list[Any]) -> list[Any] | None:
        given: list[Any] = []
        taped = False
        for operand in operands:
            kind = type(operand)
            if kind in WEAK:
                given.append(kind)
            elif kind is Tensor and not self._op.inlined:
                given.append(operand._data.dtype)
                taped = True
            elif kind in _SCALARS or (kind is np.ndarray and _is_cheap(operand)):
                given.append(operand.dtype)
            else:
                return None
        targets = rules.operand_dtypes(self._op, given)
        for position, operand in enumerate(operands):
            if type(operand) is not Tensor:
                try:
                    array = np.array(operand, targets[position], copy=taped or None)
                except OverflowError:
                    return None
                operands[position] = tensor.wrap(array) if taped else array
            elif given[position] != targets[position]:
                return None
        return operands


def _is_cheap(constant: eager.NDArray) -> bool:
    """Whether it is plain, and costs less to copy than the general way would."""
    return constant.size <= 4096 and constant.dtype in _NUMBERS
