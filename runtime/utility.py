"""The eleven utility operators, bound to any declaration of the same name and inputs."""

from __future__ import annotations

import inspect
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import dispatch, dtypes, eager, tensor
from .array import ArrayBackend
from .eager import NDArray
from .errors import DTypeError, GradError, ParamError, ShapeError, UnequalError
from .fields import Field
from .formulas import Gradient, Needs
from .graph import GraphNode, Var
from .kernels import loaded
from .markers import NO_BROADCAST, PassBack, expect_shape, merge_shapes, passing
from .node import Value
from .operator import Operator
from .shapes import ArrayType, Shape, broadcast, may_equal, unguarded
from .state import changed, state, warn
from .tensor import Valueless, refuse_loss_value

BINDINGS: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {}


def _binding(function: Callable[..., Any]) -> Callable[..., Any]:
    code = function.__code__
    BINDINGS[function.__name__] = code.co_varnames[: code.co_argcount], function
    return function


def call_bound(op: Operator, inputs: Sequence[Any], fields: dict[str, Any]) -> Any:
    _, function = BINDINGS[op.name]
    try:
        inspect.signature(function).bind(*inputs, **fields)
    except TypeError as error:
        raise ParamError(op.name, f"its declaration does not fit the runtime's: {error}") from None
    return function(*inputs, **fields)


def _apply(op: Operator, *inputs: Any, **fields: Any) -> Any:
    """Apply an operator whose meaning would be lost in another framework's transforms."""
    _own_backend(op.name, inputs)
    return dispatch.apply(op, inputs, fields)[0]


def _own_backend(name: str, values: Sequence[Any]) -> tuple[dispatch.Backend, Any]:
    backend, peer = dispatch.choose(name, values)
    if backend is not eager.BACKEND and not isinstance(backend, ArrayBackend):
        raise DTypeError(name, f"works on NumPy arrays, tensors and vars, not on {backend.name}")
    return backend, peer


def _checked(owner: str, name: str, type: Any, value: Any, **limits: float) -> Any:
    return Field(name, type, **limits).convert(owner, value)


def _listed(owner: str, name: str, values: Any) -> list[Any]:
    if not isinstance(values, list | tuple) or not values:
        raise ParamError(owner, f"{name} must be a non-empty list, got {values!r}")
    return list(values)


def _callable(owner: str, name: str, value: Any) -> Any:
    if not callable(value):
        raise ParamError(owner, f"{name} must be callable, got {value!r}")
    return value


IDENTITY = passing("identity", ["src"])
VIRTUAL_DEP = passing("virtual_dep", ["*symvars"])
REQUIRE_DYNAMIC_STORAGE = passing("require_input_dynamic_storage", ["inp"])


@_binding
def identity(src: Any) -> Any:
    return dispatch.apply(IDENTITY, [src], {})[0]


@_binding
def virtual_dep(symvars: Any) -> Any:
    return dispatch.apply(VIRTUAL_DEP, _listed("virtual_dep", "symvars", symvars), {})[0]


@_binding
def require_input_dynamic_storage(inp: Any) -> Any:
    return dispatch.apply(REQUIRE_DYNAMIC_STORAGE, [inp], {})[0]


# Run eagerly it is a copy. The compiler gives it the storage that outlives a run.
PERSISTENT_STORAGE = Operator(
    "persistent_output_storage",
    ["inp"],
    kernels={"default": loaded(lambda inp, *, share_key: inp.copy())},
    shape=loaded(lambda inp, *, share_key: inp),
    formulas=PassBack(),
    side_effect=True,
)


@_binding
def persistent_output_storage(inp: Any, *, share_key: int = -1) -> Any:
    share_key = _checked(PERSISTENT_STORAGE.name, "share_key", int, share_key)
    return _apply(PERSISTENT_STORAGE, inp, share_key=share_key)


def _compare(expect: NDArray, get: NDArray, *, maxerr: float, verbose: bool) -> None:
    expect, get = np.broadcast_arrays(expect, get)
    differs = expect != get
    # Python's integers neither wrap nor round.
    exact = expect.dtype.kind in "biu" and get.dtype.kind in "biu"
    wide = object if exact else np.result_type(expect, get, np.float64)
    e, g = expect[differs].astype(wide), get[differs].astype(wide)
    with np.errstate(all="ignore"):
        errors = (abs(e - g) / np.maximum(1, np.minimum(abs(e), abs(g)))).astype(float)
    if verbose:
        print(f"assert_equal: largest error {errors.max(initial=0):g}")
    if (bad := ~(errors <= maxerr)).any():
        first = int(bad.argmax())
        index = tuple(np.argwhere(differs)[first].tolist())
        raise UnequalError(
            f"at index {index}, expected {expect[index]} but got {get[index]}: the error is "
            f"{errors[first]:g} there and {errors.max():g} at most, above maxerr {maxerr:g}"
        )


def _comparable(expect: Any, get: Any, **fields: Any) -> Any:
    broadcast(expect, get)
    return expect


ASSERT_EQUAL = passing("assert_equal", ["expect", "get"], effect=_compare, shape=_comparable)


@_binding
def assert_equal(expect: Any, get: Any, *, maxerr: float = 1e-4, verbose: bool = False) -> Any:
    maxerr = _checked("assert_equal", "maxerr", float, maxerr, min=0)
    verbose = _checked("assert_equal", "verbose", bool, verbose)
    return _apply(ASSERT_EQUAL, expect, get, maxerr=maxerr, verbose=verbose)


_process_clock: list[float] = []


def _stamp(input: NDArray, *, dest: NDArray, dest_off: int) -> None:
    clock = _process_clock if state.clock is None else state.clock
    now = time.perf_counter()
    if not clock:
        clock.append(now)
    dest[dest_off] = now - clock[0]


TIMESTAMP = passing("timestamp", ["input"], effect=_stamp)


@_binding
def timestamp(input: Any, dest: Any, dest_off: Any) -> Any:
    if not isinstance(dest, np.ndarray):
        raise ParamError("timestamp", f"dest must be a NumPy array, got {type(dest).__name__}")
    if dest.ndim != 1 or dest.dtype.kind != "f" or not dest.flags.writeable:
        got = f"{'' if dest.flags.writeable else 'read-only '}{ArrayType(dest.shape, dest.dtype)}"
        raise ParamError("timestamp", f"dest must be a writable 1-D float array, got {got}")
    dest_off = _checked("timestamp", "dest_off", int, dest_off, min=0, max=len(dest) - 1)
    return _apply(TIMESTAMP, input, dest=dest, dest_off=dest_off)


class CallbackValue:
    """What the callback of ``callback_injector`` gets."""

    def __init__(self, data: NDArray) -> None:
        self._data = data.copy()  # a compiled function goes on to reuse the buffer
        self.shape = data.shape
        self.dtype = data.dtype

    def get_value(self) -> NDArray:
        return self._data.copy()


CALLBACK = passing("callback_injector", ["src"], effect=lambda src, *, cb: cb(CallbackValue(src)))


@_binding
def callback_injector(src: Any, cb: Any) -> Any:
    return _apply(CALLBACK, src, cb=_callable("callback_injector", "cb", cb))


def _promised(input: Any, *, shape: Shape) -> Shape:
    if not may_equal(unguarded(input), shape):
        raise ShapeError(f"the input has shape {unguarded(input)}, but {shape} was promised")
    return shape


SHAPE_HINT = passing("shape_hint", ["input"], marker=True)
SHAPE_PROMISE = passing("shape_hint", ["input"], shape=_promised)


@_binding
def shape_hint(input: Any, shape: Any, is_const: Any = False) -> Any:
    hint = _checked("shape_hint", "shape", tuple[int, ...], shape, min=0)
    if _checked("shape_hint", "is_const", bool, is_const):
        return dispatch.apply(SHAPE_PROMISE, [input], {"shape": hint})[0]
    if isinstance(input, Var):
        actual = input._type.shape
        if len(actual) != len(hint):
            raise ShapeError("shape_hint", f"the hint {hint} does not fit the shape {actual}")
        if not may_equal(actual, hint):
            warn(f"shape_hint: the known sizes of {actual} win over the hint {hint}")
        hint = merge_shapes(actual, hint)
    return dispatch.apply(SHAPE_HINT, [input], {"shape": hint})[0]


@_binding
def mark_no_broadcast_elemwise(src: Any) -> Any:
    marked = _apply(NO_BROADCAST, src)
    key, registry = id(marked), dispatch.unbroadcastable
    registry[key] = weakref.ref(marked, lambda _: registry.pop(key, None))
    return marked


def refuse_broadcast(
    op: Operator, inputs: Sequence[Any], results: Sequence[Any]
) -> tuple[Any, ...]:
    """Hold an element-wise operator's results to the shape of each marked input."""
    marked = [i for i, value in enumerate(inputs) if id(value) in dispatch.unbroadcastable]
    if marked and isinstance(results[0], Var) and not op.inlined:
        node = results[0]._value.node
        assert isinstance(node, GraphNode)
        node.unbroadcast = marked
    for position in marked:
        where = f"{op.label(position)}, which mark_no_broadcast_elemwise forbids to broadcast,"
        for result in results:
            checked = expect_shape(result, inputs[position], op.name, "the result", where)
            if isinstance(result, Var):
                result._value = checked._value
    return tuple(results)


class _Replaced(Gradient):
    def backward(
        self,
        values: Mapping[int, Any],
        grads: Sequence[Any],
        fields: Mapping[str, Any],
        needs: Needs,
    ) -> Sequence[Any]:
        walk, getter = state.backward, fields["grad_getter"]
        assert walk is not None and walk.node is not None
        if getter is None:
            return [None]
        output, target = Value(walk.node, 0), walk.target
        graph = target.graph if isinstance(target, Var) else SimpleNamespace(grad_target=target)
        walk.lookup = {output: grads[0]}
        try:
            with changed(origin=None):
                gradient = getter(graph) if _needs_argument(getter) else getter()
        finally:
            walk.lookup = None
        if gradient is None:
            return [None]
        return [walk.exact("set_grad", "the getter's result", gradient, walk.like(output), "src")]


def _needs_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in without a signature
        pass
    return False


SET_GRAD = passing("set_grad", ["src"], marker=True, formulas=_Replaced())


@_binding
def set_grad(src: Any, grad_getter: Any) -> Any:
    getter = None if grad_getter is None else _callable("set_grad", "grad_getter", grad_getter)
    return _apply(SET_GRAD, src, grad_getter=getter)


class _Given(Gradient):
    """The operands are the values, and then as many gradients."""

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        return bool(position < fields["count"])

    def reads(self, needs: Needs, results: int) -> Mapping[int, bool]:
        return {len(needs) // 2 + i: True for i, needed in enumerate(needs) if needed}

    def backward(
        self,
        values: Mapping[int, Any],
        grads: Sequence[Any],
        fields: Mapping[str, Any],
        needs: Needs,
    ) -> Sequence[Any]:
        count = fields["count"]
        return [grads[0] * values[count + i] if n else None for i, n in enumerate(needs)]


VIRTUAL_LOSS = Operator(
    "virtual_loss",
    ["*values"],
    kernels={"default": loaded(refuse_loss_value)},
    shape=loaded(lambda *shapes, count: ()),
    out_dtype=(lambda: lambda *given, count: dtypes.promote(given[:count]),),
    formulas=_Given(),
)


@_binding
def virtual_loss(ys: Any, y_grads: Any) -> Any:
    name = VIRTUAL_LOSS.name
    ys, y_grads = _listed(name, "ys", ys), _listed(name, "y_grads", y_grads)
    count = len(ys)
    if len(y_grads) != count:
        raise ParamError(name, f"got {count} ys but {len(y_grads)} y_grads")
    backend, peer = _own_backend(name, ys + y_grads)
    operands = dispatch.prepare(VIRTUAL_LOSS, backend, peer, ys + y_grads)
    for i, y in enumerate(operands[:count]):
        if dtypes.kind(y.dtype) != "f":
            raise GradError(name, f"ys[{i}] has dtype {y.dtype}, which has no gradient")
        operands[count + i] = expect_shape(
            operands[count + i], y, name, f"y_grads[{i}]", f"ys[{i}]"
        )
    if isinstance(peer, Var):
        return _apply(VIRTUAL_LOSS, *operands, count=count)
    loss = Valueless(ArrayType((), dtypes.promote(y.dtype for y in operands[:count])))
    tensor.BACKEND.link(VIRTUAL_LOSS, operands, {"count": count}, [loss])
    return loss
