"""A shortcut from an operator's arguments to a call that has been resolved before.

Loops over operands and fields take longer than most kernels on small arrays. So for each pattern of
operand classes that an operator meets, this writes out the code that makes a key of the arguments
and looks up their `Call`. The code decides nothing, and a miss goes through the dispatch point.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import blame
from . import dispatch
from .backends import Access, Backend, backends, choose
from .call import as_operand
from .dtypes import WEAK, DType
from .fields import field_key, is_constant
from .foreign import dynamo_is_tracing
from .held import check_fields
from .host import HOST
from .kernels import Memo

if TYPE_CHECKING:
    from .operator import Operator

_SCALARS = {*WEAK, *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")}
_MOST_PATTERNS = 8

# x0, x1 ... are the operands and f0, f1 ... the fields. Unlike `type(x)`, `x.__class__` is not
# `ndarray` under torch.compile, so traced calls miss the fast path.
_PATTERN = """
    if {guard}:
        {fields}
        key = ({key})
        known = look_up_{number}(key)
        if known is None:
            return learn({number}, key, [{operands}], {named})
        compute, finish, casts = known
        if casts:
            {casts}
        try:
            results = compute({data})
        except Exception as error:
            raise blame(name, error)
        return {results}
"""

# Defaults and literals are the same objects at each call, so they need no converting again.
_FIELDS = """{seen}, {values}, fields, ruled = last[0]
        if {changed}:
            {seen}, {values}, fields, ruled = convert({given})"""

# A ufunc checks shapes itself, so one call of it proves the rules for all arrays of that dtype.
_UFUNC = """
    if {guard} and {one_dtype} in proven:
        try:
            result = ufunc({arguments})
            return result if result.__class__ is ndarray else asarray(result)
        except Exception:
            pass  # the general path raises it again, with a better message
"""


# torch.compile compiles again whenever `op.call` changes. So once it has traced an operator, the
# fast path for further classes is kept here, and `Operator.call` looks for it.
later: dict[Operator, Callable[..., Any] | None] = {}


def extend(op: Operator, arguments: Sequence[Any]) -> None:
    """Have `op.call` recognise operands of these classes from now on, if it can."""
    classes, paths = tuple(map(type, arguments[: len(op.inputs)])), op.implementation.fast_paths
    if classes not in paths:
        choose(op.name, arguments[: len(op.inputs)])  # which loads a framework's backend
        paths.keep(classes, Memo() if _is_suited(op, classes) else None)
    elif "call" in vars(op) or later.get(op) or paths[classes] is None:
        return
    patterns = {key: table for key, table in list(paths.items()) if table is not None}
    if classes in patterns and len(patterns) <= _MOST_PATTERNS:
        if op in later:
            later[op] = _FastPath(op, patterns, type(op).call_and_extend).call
        else:
            vars(op)["call"] = _FastPath(op, patterns, type(op).call).call


def _is_suited(op: Operator, classes: Sequence[type]) -> bool:
    if op.deprecated or op.side_effect or op.variadic or not op.implementation.runs_on_numpy:
        return False
    owners = {backends[kind] for kind in classes if kind in backends}
    inlined = any(owner is not HOST and owner.key == HOST.key for owner in owners) and op.inlined
    return len(owners - {HOST}) < 2 and all(map(_access, classes)) and not inlined


def _access(kind: type) -> Access | None:
    if kind is NoneType or kind in _SCALARS:
        return Access(key="")
    return backends[kind].access if kind in backends else None


def _cast(op: Operator, backend: Backend, position: int, dtype: DType) -> Callable[[Any], Any]:
    """For a scalar or NumPy operand."""
    convert = functools.partial(as_operand, op, position, dtype)
    return convert if backend.key == "numpy" else lambda x: backend.adopt(convert(x), None)


class _FastPath:
    """`patterns` has, for each tuple of classes, the shortcuts that are known so far."""

    def __init__(
        self, op: Operator, patterns: dict[tuple[type, ...], Memo], fall_back: Callable[..., Any]
    ) -> None:
        self._op = op
        self._tables = list(patterns.values())
        self._proven: set[DType] = set()
        for table in self._tables:  # so that `_proven` is learnt again
            table.clear()
        self._last = [(object(),) * (2 * len(op.fields) + 2)]
        kernel = op.implementation.kernel("numpy").function
        self._scope: dict[str, Any] = {
            "__package__": __package__,  # given a __name__, torch.compile would import that module
            "NO_FIELDS": {},
            "asarray": np.asarray,
            "blame": blame,
            "no_broadcast": dispatch.no_broadcast,
            "fall_back": functools.partial(fall_back, op),
            "convert": self._convert,
            "dynamo_is_tracing": dynamo_is_tracing,
            "last": self._last,
            "learn": self._learn,
            "name": op.name,
            "ndarray": np.ndarray,
            "proven": self._proven,
            "ufunc": kernel,
            **{f"look_up_{number}": table.get for number, table in enumerate(self._tables)},
        }
        self._operands = [f"x{i}" for i in range(len(op.inputs))]
        self._fields = [f"f{i}" for i in range(len(op.fields))]
        arguments = ", ".join(self._operands + self._fields)
        text = f"def call({arguments}):"
        if isinstance(kernel, np.ufunc) and not op.fields:
            guard = self._guard([np.ndarray] * len(op.inputs))
            one_dtype = " is ".join(f"{x}.dtype" for x in self._operands)
            text += _UFUNC.format(guard=guard, one_dtype=one_dtype, arguments=arguments)
        text += "".join(self._clause(*numbered) for numbered in enumerate(patterns))
        text += f"    return fall_back({arguments})"
        exec(compile(text, f"<fast path of {op.name}>", "exec"), self._scope)
        self.call: Callable[..., Any] = self._scope["call"]

    def _guard(self, classes: Sequence[type]) -> str:
        tests = []
        for x, kind in zip(self._operands, classes, strict=True):
            self._scope[name := f"class_{id(kind)}"] = kind
            tests.append(f"{x}.__class__ is {name}")
        accesses = [backends[kind].access for kind in classes if kind in backends]
        if not accesses or any(access and access.is_traced for access in accesses):
            tests.append("not dynamo_is_tracing()")
        if self._op.elementwise:
            marked = " or ".join(f"id({x}) in no_broadcast" for x in self._operands)
            tests.append(f"not (no_broadcast and ({marked}))")
        return " and ".join(tests)

    def _clause(self, number: int, classes: tuple[type, ...]) -> str:
        key, data, casts = "", [], []
        for position, (x, kind) in enumerate(zip(self._operands, classes, strict=True)):
            access = _access(kind)
            assert access is not None
            self._scope.update(access.names)
            key += access.key and f"{access.key.format(x=x)}, "
            data.append(access.data.format(x=x))
            if kind is np.ndarray or kind in _SCALARS:
                casts.append(f"{x} = casts[{position}]({x})")
        is_final = data == self._operands
        operands, named = "".join(f"{x}, " for x in self._operands), "NO_FIELDS"
        values, fields = [f"v_{f}" for f in self._fields], ""
        if self._fields:
            key, named = key + "ruled", "fields"
            fields = _FIELDS.format(
                seen=", ".join(f"seen_{f}" for f in self._fields),
                values=", ".join(values),
                changed=" or ".join(f"{f} is not seen_{f}" for f in self._fields),
                given=", ".join(self._fields),
            )
        return _PATTERN.format(
            guard=self._guard(classes),
            fields=fields,
            key=key,
            number=number,
            operands=operands,
            named=named,
            casts="; ".join(casts) or "pass",
            data=", ".join(values + data),
            results="results" if is_final else f"finish(results, ({operands}), {named})",
        )

    def _convert(self, *given: Any) -> tuple[Any, ...]:
        """The fields as given, converted, by name, and as a key of those that the rules read."""
        op, fields, lasting = self._op, {}, True
        for field, value in zip(op.fields, given, strict=True):
            fields[field.name] = field.convert(op.name, value)
            lasting = lasting and (is_constant(value) or type(value) is type)
        found = *given, *fields.values(), fields, tuple(map(field_key, op.ruled(fields).values()))
        if lasting:
            self._last[0] = found
        elif op.object_fields:
            check_fields(op, fields)
        return found

    def _learn(self, number: int, key: Any, inputs: list[Any], fields: dict[str, Any]) -> Any:
        """Make the call in the general way, and keep a shortcut to it."""
        op = self._op
        backend, peer = choose(op.name, inputs)
        call, operands = dispatch.prepare(op, backend, peer, inputs, fields)
        results = backend.run(call, operands)
        changed = [x for x, operand in zip(inputs, operands, strict=True) if x is not operand]
        if all(backends.get(type(x), HOST) is HOST for x in changed):
            types = enumerate(call.operand_types if changed else ())
            casts = [t and _cast(op, backend, position, t.dtype) for position, t in types]
            if shortcut := backend.shortcut(call.with_fields(op.ruled(fields)), operands):
                self._tables[number].keep(key, (*shortcut, casts))
        if call.ufunc and not changed and backend is HOST and len({x.dtype for x in inputs}) == 1:
            self._proven.add(inputs[0].dtype)
        return op.pack(results)
