"""What a generated function calls: a primitive, with the entry points that take its arguments."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ...common.root import other_runtime
from ..errors import DTypeError, ParamError, ShapeError
from . import dispatch, dtypes, fastpath, foreign, state
from .axes import AXIS, NO_AXIS, Axis, apply_along
from .backends import choose, is_array, refuse_lossy, type_of, types_of
from .builtins import builtin
from .fields import Field
from .host import HOST
from .kernels import BACKENDS
from .primitive import Primitive
from .randomness import seed_for
from .rules import as_list
from .shapes import may_equal

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Declared:
    """What operators and composites share: a name, fields and a deprecation."""

    name: str
    fields: Sequence[Field]
    deprecated: str | None

    def convert(self, *values: Any) -> tuple[Any, ...]:
        pairs = zip(self.fields, values, strict=True)
        return tuple(field.convert(self.name, value) for field, value in pairs)

    def warn_if_deprecated(self) -> None:
        if self.deprecated is not None:
            state.warn(f"{self.name} is deprecated: {self.deprecated}", DeprecationWarning)


class Operator(Primitive, Declared):
    """`call`, `write` and `update` take the inputs and then the fields, all by position."""

    def __init__(
        self, *args: Any, deprecated: str | None = None, axis: Axis = NO_AXIS, **declared: Any
    ) -> None:
        super().__init__(*args, **declared)
        self.deprecated = deprecated
        self.axis = axis

    def binds(self, function: _Function) -> _Function:
        """Mark `function` as one of this operator's. The first is the plain one."""
        vars(function)["_operator"] = self
        self.function = self.function or function
        state.generated_modules.add(function.__module__)
        return function

    def call(self, *arguments: Any) -> Any:
        """The plain variant. A fast path shadows this method, and falls back on it."""
        if foreign.torch_is_compiling():
            return self.call_generally(*arguments)
        return (fastpath.later.get(self) or self.call_and_extend)(*arguments)

    def call_and_extend(self, *arguments: Any) -> Any:
        fastpath.extend(self, arguments)
        return self.call_generally(*arguments)

    def call_generally(self, *arguments: Any) -> Any:
        if foreign.dynamo_is_tracing():
            return foreign.hooks.call_in_dynamo(self, "call_generally", arguments)
        return self.pack(self.apply(*self.parse(arguments)))

    def write(self, out: Any, *arguments: Any) -> Any:
        """The ``out=`` variant."""
        if foreign.dynamo_is_tracing():
            return foreign.hooks.call_in_dynamo(self, "write", (out, *arguments))
        destinations = tuple(out) if isinstance(out, tuple) else (out,)
        self.write_to(destinations, *self.parse(arguments), inplace=False)
        return self.pack(destinations)

    def update(self, *arguments: Any) -> Any:
        """The in-place variant."""
        if foreign.dynamo_is_tracing():
            return foreign.hooks.call_in_dynamo(self, "update", arguments)
        inputs, fields = self.parse(arguments)
        self.write_to(inputs[:1], inputs, fields, inplace=True)
        return inputs[0]

    def invoke(self, *arguments: Any, **keywords: Any) -> Any:
        """Any variant of an operator that has the keyword ``axis`` or ``rng``."""
        if foreign.dynamo_is_tracing():
            return foreign.hooks.call_in_dynamo(self, "call_with", (keywords, *arguments))
        return self.call_with(keywords, *arguments)

    def call_with(self, keywords: Mapping[str, Any], *arguments: Any) -> Any:
        """`keywords` may have "axis", "rng", and either "out" or "inplace"."""
        axis = AXIS.convert(self.name, keywords.get("axis", -1))
        out, inplace = keywords.get("out"), "inplace" in keywords
        if self.random:
            declared = self._flattened(arguments[: len(self.inputs) - 1])
            arguments = seed_for(self.name, keywords["rng"], declared), *arguments
        if out is None and not inplace:
            return self.call(*arguments) if axis == -1 else self._call_along(axis, arguments)
        given = arguments[self.random] if inplace else out
        destinations = tuple(out) if isinstance(out, tuple) else (given,)
        self.write_to(destinations, *self.parse(arguments), inplace=inplace, axis=axis)
        return self.pack(destinations)

    def _call_along(self, axis: int, arguments: Sequence[Any]) -> Any:
        count = len(self.inputs)

        def call(moved: list[Any]) -> list[Any]:
            """This goes through `call`, and not `apply`, to reach the fast path."""
            if self.variadic:
                moved[count - 1 :] = [[moved[count - 1 :]]]
            return as_list(self.call(*moved, *arguments[count:]))

        inputs = self._flattened(arguments[:count])
        return self.pack(apply_along(self, self.axis, axis, call, inputs))

    def _flattened(self, inputs: Sequence[Any]) -> list[Any]:
        return [*inputs[:-1], *variadic_members(inputs[-1])] if self.variadic else list(inputs)

    def parse(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Split a call's arguments into flat inputs and checked fields."""
        self.warn_if_deprecated()
        inputs = self._flattened(arguments[: len(self.inputs)])
        pairs = zip(self.fields, arguments[len(self.inputs) :], strict=True)
        return inputs, {field.name: field.convert(self.name, value) for field, value in pairs}

    def apply(self, inputs: Sequence[Any], fields: dict[str, Any]) -> tuple[Any, ...]:
        """The results for flat inputs and checked fields."""
        return dispatch.apply(self, inputs, fields)

    def write_to(
        self,
        destinations: Sequence[Any],
        inputs: Sequence[Any],
        fields: dict[str, Any],
        *,
        inplace: bool,
        axis: int = -1,
    ) -> None:
        """Apply the operator and write its results: all of them, or none."""
        for destination in destinations or [None]:
            refuse_lossy(self.name, "the destination", destination)
            if not is_array(destination):
                got = type(destination).__name__
                raise ParamError(self.name, f"the destination must be an array, got {got}")
        backend, _ = choose(self.name, [*destinations, *inputs])
        inputs = backend.before_write(self, destinations, inputs, inplace=inplace)
        if (
            backend is HOST
            and self.elementwise
            and self._write_directly(destinations, inputs, fields)
        ):
            return
        apply = functools.partial(self.apply, fields=fields)
        results = apply(inputs) if axis == -1 else apply_along(self, self.axis, axis, apply, inputs)
        if len(results) != len(destinations):
            problem = f"needs {len(results)} destinations, got {len(destinations)}"
            raise ParamError(self.name, problem)
        for destination, result in zip(destinations, results, strict=True):
            (shape, dtype), room = type_of(result), type_of(destination)
            resized = not inplace and backend.can_resize(destination)
            if not may_equal(shape, room.shape) and not resized:
                problem = f"the result has shape {shape}, but the destination has {room.shape}"
                raise ShapeError(self.name, problem)
            if not dtypes.can_store(dtype, room.dtype):
                problem = f"cannot cast the {dtype} result to the destination's {room.dtype}"
                raise DTypeError(self.name, problem)
        if self.view and len(results) > 1:  # one result may be another's destination
            copy = builtin("astype")
            results = tuple(copy(result, type_of(result).dtype) for result in results)
        for destination, result in zip(destinations, results, strict=True):
            backend.store(self, destination, result)

    def _write_directly(
        self, destinations: Sequence[Any], inputs: Sequence[Any], fields: dict[str, Any]
    ) -> bool:
        """Compute into the destination, unless an error could leave half a result there."""
        if destinations[0].dtype.kind != "f" or "raise" in np.geterr().values():
            return False
        call, operands = dispatch.prepare(self, HOST, None, inputs, fields)
        fits = call.takes_buffer and call.result_types == tuple(types_of(destinations))
        if fits:
            call.run(operands, out=np.asarray(destinations[0]))
        return fits

    def register(self, *arguments: Any) -> None:
        super().register(*arguments)
        vars(self).pop("call", None)
        if self in fastpath.later:
            fastpath.later[self] = None


def variadic_members(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The members of a variadic input, which a caller may give as one list."""
    lone_list = len(values) == 1 and isinstance(values[0], list | tuple)
    return tuple(values[0]) if lone_list else values


def operator_of(function: object) -> Operator | None:
    """The primitive behind a generated function."""
    operator = getattr(function, "_operator", None)
    return operator if isinstance(operator, Operator) else None


def register_kernel(
    function: Callable[..., Any],
    kernel: Callable[..., Any],
    *,
    backend: str = "numpy",
    shape: Callable[..., Any] | None = None,
    out_dtype: Callable[..., Any] | None = None,
) -> None:
    """Supply or replace the kernel of a generated function for one backend.

    ``shape`` and ``out_dtype`` are functions as in ``decl_opr``, and replace the declared rules.
    A ``"numpy"`` kernel also serves each framework that has no kernel of its own. What is already
    compiled keeps the old kernel.
    """
    package = str(getattr(function, "__module__", "")).rpartition(".")[0]
    if other := other_runtime(sys.modules.get(package)):
        other.register_kernel(function, kernel, backend=backend, shape=shape, out_dtype=out_dtype)
        return
    op = operator_of(function)
    if op is None:
        name = getattr(function, "__name__", repr(function))
        raise ParamError("register_kernel", f"{name} is not the function of a primitive operator")
    if backend not in BACKENDS:
        raise ParamError(op.name, f"backend must be one of {', '.join(BACKENDS)}, got {backend!r}")
    for name, value in {"kernel": kernel, "shape": shape, "out_dtype": out_dtype}.items():
        if not callable(value) and (value is not None or name == "kernel"):
            raise ParamError(op.name, f"{name} must be a function, got {value!r}")
    op.register(kernel, backend, shape, out_dtype)
