"""An operator under its own name and schema, such as ``torch.ops.mylib.one_pole``."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import torch

from ...common.locks import cached_property, fork_safe_lock
from ..core.call import Call
from ..core.kernels import Implementation, Native
from ..core.primitive import Primitive
from ..core.rules import as_list
from ..errors import NoKernelError, ShapeError
from . import torch_caches, torch_names, torch_native
from .framework import native_kernel, stays_in_framework
from .torch_custom import CustomOp, overload_of
from .torch_host import host_kernel
from .torch_names import package_of, spelt
from .torch_schema import BUILD, Typed, Untyped, from_torch
from .torch_tensors import is_batched_gradient, is_ordinary, run_in_torch

# PyTorch's own namespaces, and the attributes of the objects that hold namespaces and operators.
_RESERVED_PACKAGES = (
    *("aten", "prim", "prims", "opdsl"),
    *("higher_order", "loaded_libraries", "load_library", "import_module", "_dir"),
)
_RESERVED_NAMES = ("name", "_dir")

_Form = TypeVar("_Form", Typed, Untyped)

_lock = fork_safe_lock()
_named: dict[Implementation, NamedOp] = {}
_offered: dict[tuple[str, str], Primitive] = {}
_definitions: dict[tuple[object, ...], _Definition] = {}


def named_op(op: Primitive) -> NamedOp:
    """The operator as PyTorch knows it. It is defined when it is first needed."""
    if op.implementation not in _named:
        with _lock:
            if op.implementation not in _named:
                _named[op.implementation] = NamedOp(op.pinned)
    return _named[op.implementation]


def offer(op: Primitive) -> None:
    """Have ``torch.ops`` define the operator when it is asked for it, which takes milliseconds."""
    namespace, name = names = _names(op)
    attributes = vars(getattr(torch.ops, namespace))
    if name in attributes:  # by an earlier import of the package, or by this one
        named_op(op)
        return

    def define(name: str) -> Any:
        if (offered := _offered.get((namespace, name))) is None:
            raise AttributeError(name)  # PyTorch's own search comes next
        named_op(offered)
        return attributes[name]

    _offered[names] = op
    attributes["__getattr__"] = define  # A namespace is a module.


def _names(op: Primitive) -> tuple[str, str]:
    return spelt(package_of(op), _RESERVED_PACKAGES), spelt(op.name, _RESERVED_NAMES)


class NamedOp:
    """One implementation of an operator. Those with the same name and schema share a definition."""

    def __init__(self, op: Primitive) -> None:
        self.op = op
        names = _names(op)
        _offered.pop(names, None)
        self.native = None if op.has_bounded_sizes else native_kernel(op, "torch")
        self.captures = _may_be_captured(op)
        key = *names, Typed(op, members=op.variadic).schema, op.side_effect
        if key not in _definitions:
            _definitions[key] = _Definition(*names, self)
        self._definition = definition = _definitions[key]
        if all(op.live is not other.live for other in definition.ops):  # its package is new
            definition.live = op.live
        self._serial = len(definition.ops)
        definition.ops.append(op)

    @cached_property
    def _build(self) -> int:
        number = torch_caches.build_number(self.op, self._serial)
        self._definition.builds[number] = self.op
        return number

    def apply(self, call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
        """Call it. The operands may have more dimensions than `call` has."""
        definition, fields = self._definition, call.fields
        typed = next((x for x in definition.typed if x.form.holds(fields, operands)), None)
        exporting = torch.compiler.is_exporting()
        # Compiled code keeps its kernel. An exported program takes the one that it finds.
        kept = torch.compiler.is_compiling() and not exporting
        build = self._build if kept or self.op.implementation is not definition.current else 0
        suited = definition.suits(self) or (exporting and not build)
        try:
            if self.native and is_ordinary(operands) and not _needs_gradient(operands):
                return as_list(self.without_gradient(*operands, *fields.values()))
            if typed and suited and (self.op.outputs or _has_one_result(call, operands)):
                return typed.call(self.op, fields, operands, build)
            return definition.untyped.call(self.op, fields, operands, build)
        except RuntimeError as error:
            raise torch_native.translated(self.op, error)  # noqa: B904

    @property
    def takes_positions(self) -> bool:
        """Whether it can have a `without_gradient`."""
        return self._definition.typed[0].form.by_position is not None

    @cached_property
    def without_gradient(self) -> Callable[..., Any]:
        """For eager calls. It takes fields by position, and has no layer above the CPU's kernel."""
        op, definition = self.op, self._definition
        typed, count = definition.typed[0], len(op.inputs)
        form = typed.form
        with _lock:
            name = _free(definition.namespace, definition.name, "no_grad")
            typed.library.define(f"{name}{form.by_position}")

        def by_position(function: Callable[..., Any]) -> Callable[..., Any]:
            def adapted(*args: Any) -> Any:
                pairs = zip(op.fields, args[count:], strict=True)
                fields = {field.name: from_torch(value) for field, value in pairs}
                given, kwargs = form.write(op, fields, args[:count])
                is_current = op.implementation is definition.current
                return function(*given, **kwargs, **({} if is_current else {BUILD: self._build}))

            return adapted

        general = by_position(typed.run)
        typed.library.impl(name, general, "CompositeExplicitAutograd")
        typed.library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        # A dispatch mode or a tracer must get the overload that has a gradient, and can be saved.
        for key in ("Python", "PreDispatch", "Tracer"):
            typed.library.impl(name, by_position(typed.overload), key)
        if self.native:
            torch_native.register(definition.namespace, name, self.native)
        else:
            typed.library.impl(name, host_kernel(op, general), "CPU")
        return overload_of(definition.namespace, name)  # type: ignore[no-any-return]


class _Definition:
    """The overloads of one name: `default`, and `untyped` for calls that it cannot hold.

    A list of tensors can have no default. So where other inputs precede a variadic one, that has a
    third overload, and a program that was saved before it was added still loads.
    """

    def __init__(self, namespace: str, name: str, first: NamedOp) -> None:
        self.namespace, self.name, self._first = namespace, name, first
        self.live = first.op.live
        self.ops: list[Primitive] = []
        self.builds: dict[int, Primitive] = {}
        plain = _free(namespace, name, "")
        op, captures = first.op, first.captures
        alone = op.variadic and len(op.inputs) == 1
        self.typed = [_Overload(self, plain, Typed(op, members=alone), captures=captures)]
        if op.variadic and not alone:
            variadic = _free(namespace, name, "variadic")
            self.typed.append(_Overload(self, variadic, Typed(op, members=True), captures=captures))
        self.untyped = _Overload(self, _free(namespace, name, "untyped"), Untyped(), captures=False)
        if first.native:
            torch_native.register(namespace, plain, first.native)

    @property
    def current(self) -> Implementation:
        return self.live.implementation

    def suits(self, named: NamedOp) -> bool:
        """Whether the native kernel and the tags of `default` are right for an implementation."""
        first = self._first
        return named is first or not (first.native or (first.captures and not named.captures))


class _Overload(CustomOp, Generic[_Form]):
    def __init__(self, definition: _Definition, name: str, form: _Form, *, captures: bool) -> None:
        self._definition: _Definition = definition
        self.form: _Form = form
        effect = definition.live.side_effect
        tags = () if captures else (torch.Tag.cudagraph_unsafe,)
        super().__init__(definition.namespace, name, form.schema, side_effect=effect, tags=tags)
        # A loaded graph calls the overload with what was saved, and PyTorch has no public way to
        # see the arguments before it holds them to the present schema.
        self._dispatch = self.overload._op
        self.overload._op = self._updated

    def call(
        self, op: Primitive, fields: Mapping[str, Any], operands: Sequence[Any], build: int
    ) -> list[torch.Tensor]:
        args, kwargs = self.form.write(op, fields, operands)
        return as_list(self._dispatch(*args, **kwargs, **({BUILD: build} if build else {})))

    def _updated(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call it with arguments that may have been written for an earlier declaration."""
        if kwargs.get(BUILD):
            return self._dispatch(*args, **kwargs)
        op, fields, operands = self.read(args, kwargs)
        suited = torch.compiler.is_compiling() or self._definition.suits(named_op(op))
        overload = self if suited else self._definition.untyped
        return self.pack(overload.call(op, fields, operands, 0))

    def apply(self, call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
        return named_op(call.op).apply(call, operands)

    def read(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Primitive, dict[str, Any], list[Any]]:
        # A number that is not known comes from a disk cache, whose key says that nothing changed.
        op = self._definition.builds.get(kwargs.get(BUILD, 0)) or self._definition.live.pinned
        operands, fields = self.form.read(op, args, kwargs)
        return op, fields, operands

    def pack(self, results: list[torch.Tensor]) -> Any:
        if self.form.count not in (None, len(results)):
            problem = f"gave {len(results)} results, but its schema has one; declare `returns`"
            raise ShapeError(self._definition.live.name, problem)
        return self.form.pack(results)

    def place(self, gradients: list[Any], count: int) -> tuple[Any, ...]:
        return tuple(self.form.place(gradients)[:count])

    def fake(self, /, *args: Any, **kwargs: Any) -> Any:
        if not any(x is not None and x.is_meta for arg in args for x in as_list(arg)):
            torch_names.keep(kwargs.values())
            if not kwargs.get(BUILD) and not torch.compiler.is_exporting():
                torch_caches.announce()
        return super().fake(*args, **kwargs)

    def _autograd(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return super()._autograd(*args, **kwargs)
        except RuntimeError as error:
            raise torch_native.translated(self._definition.live, error)  # noqa: B904


def _free(namespace: str, name: str, overload: str) -> str:
    """A package that is imported anew, with another schema, finds its overloads' names taken."""
    packet = getattr(getattr(torch.ops, namespace), name, None)
    later = (f"{overload}{overload and '_'}v{number}" for number in itertools.count(2))
    found = next(
        x for x in itertools.chain([overload], later) if not hasattr(packet, x or "default")
    )
    return f"{name}.{found}".rstrip(".")


def _has_one_result(call: Call, operands: Sequence[Any]) -> bool:
    """For an operator that does not name its results. False where there is no telling."""
    if call.result_types is not None:
        return len(call.result_types) == 1
    if torch.compiler.is_exporting() and stays_in_framework(call) and not call.op.side_effect:
        from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

        with disable_proxy_modes_tracing():
            return len(run_in_torch(call, operands)) == 1
    # PyTorch can loop over a batched gradient only if the schema has no list.
    return any(x is not None and is_batched_gradient(x) for x in operands)


def _may_be_captured(op: Primitive) -> bool:
    """Whether a CUDA graph could replay it: it has no effect, and nothing passes the host."""
    try:
        function, backend, portable = op.implementation.kernel("torch")
    except NoKernelError:
        return False
    on_device = portable or (backend == "torch" and not isinstance(function, Native))
    return on_device and not (op.side_effect or op.has_bounded_sizes)


def _needs_gradient(operands: Sequence[torch.Tensor | None]) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands)
