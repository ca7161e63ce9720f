"""``trace`` and ``jit``: compile a Python function by running it on vars."""

from __future__ import annotations

import functools
import inspect
import operator
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from numbers import Number
from types import ModuleType, NoneType
from typing import Any, Generic, TypeVar

import numpy as np

from .. import dispatch, eager, frameworks
from ..eager import NDArray
from ..errors import DTypeError, ParamError
from ..fields import static_key
from ..graph import Graph, Var
from ..state import changed, state
from ..tensor import Tensor
from . import trees
from .capture import capture
from .function import CompiledFunction
from .pipeline import PipelineDefinition
from .standard import Config, Not, customised, run_pipeline

_Entry = TypeVar("_Entry")

# The results that cannot have a var inside.
_PLAIN = (NoneType, Number, str, bytes, range, Enum, type, np.dtype)


class Cache(Generic[_Entry]):
    """The entries that were used last. Each is made once, however many threads ask."""

    def __init__(self, size: int = 64) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], _Entry]) -> _Entry:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            pass
        with self._lock:
            if key not in self._entries:
                self._entries[key] = make()
                while len(self._entries) > self._size:
                    self._entries.popitem(last=False)
            return self._entries[key]


def trace(
    fn: Callable[..., Any],
    *examples: Any,
    steps: Sequence[str | Not] = (),
    opts: Sequence[Any] = (),
    config: Config = None,
) -> CompiledFunction:
    """Compile ``fn`` for arrays with the shapes and dtypes of ``examples``.

    The inputs are named after ``fn``'s parameters. The keywords are those of ``Graph.compile``.
    """
    pipeline, graph = customised(steps, opts, config), Graph()
    inputs = []
    for name, example in zip(_names("trace", fn, len(examples)), examples, strict=True):
        array = example if dispatch.is_array(example) else dispatch.as_numpy("trace", name, example)
        inputs.append(graph.input(name, *dispatch.type_of(array)))
    returned = run_traced(graph, fn, *inputs)
    returned = tuple(returned) if type(returned) is list else returned
    return _compile("trace", graph, returned, pipeline)


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    steps: Sequence[str | Not] = (),
    opts: Sequence[Any] = (),
    config: Config = None,
) -> Callable[..., Any]:
    """``fn``, compiled for each set of shapes, dtypes and other arguments' values that it meets.

    The 64 sets that were used last are kept. With tensors, vars or another framework's arrays
    among the arguments, ``fn`` itself is called. The keywords are those of ``Graph.compile``.
    """
    if fn is None:
        return functools.partial(jit, steps=steps, opts=opts, config=config)
    _names("jit", fn, 0)
    pipeline = customised(steps, opts, config)
    cache: Cache[CompiledFunction] = Cache()

    def compile_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> CompiledFunction:
        graph = Graph()

        def lift(leaf: Any, path: str) -> Any:
            name = path + "'" * (path in graph._inputs)
            return graph.input(name, *dispatch.type_of(_array(leaf))) if _is_data(leaf) else leaf

        pairs = zip(args, _names("jit", fn, len(args)), strict=True)
        traced_args = [trees.mapped(value, lift, name) for value, name in pairs]
        traced_kwargs = {name: trees.mapped(value, lift, name) for name, value in kwargs.items()}
        returned = run_traced(graph, fn, *traced_args, **traced_kwargs)
        return _compile("jit", graph, returned, pipeline)

    @functools.wraps(fn, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        if state.tracing is not None or frameworks.dynamo_is_tracing():
            return fn(*args, **kwargs)
        arrays: list[NDArray] = []
        try:
            key = [_key(value, arrays) for value in args], kwargs and _key(kwargs, arrays)
        except _ForeignArray:
            return fn(*args, **kwargs)
        whole = (state.recording, key[1] or None, *key[0])
        return cache.get(whole, lambda: compile_for(args, kwargs))._run(arrays)

    return jitted


class _ForeignArray(Exception):
    """An argument is an array that brings its own way of running operators."""


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.inexact)


def _array(leaf: Any) -> NDArray:
    return dispatch.as_numpy("jit", "an argument", leaf)


def _key(tree: Any, arrays: list[NDArray]) -> Any:
    """What a trace depends on. The arrays that it will run on are appended to `arrays`."""
    if type(tree) is np.ndarray and tree.dtype.isnative:
        arrays.append(tree)
        return tree.shape, tree.dtype
    if _is_data(tree):
        return _key(_array(tree), arrays)
    if (items := trees.children(tree)) is not None:
        return type(tree), *[(static_key(k), _key(item, arrays)) for k, item in items.items()]
    if dispatch.backend_of(tree) not in (None, eager.BACKEND):
        raise _ForeignArray
    if isinstance(tree, set | frozenset):
        return type(tree), *map(static_key, tree)
    if not isinstance(tree, Hashable | slice):
        problem = f"an argument that is not an array must be hashable, got {type(tree).__name__}"
        raise ParamError("jit", problem)
    # An object that equals only itself may still have been given other attributes.
    changeable = hasattr(tree, "__dict__") and not isinstance(tree, type | ModuleType | Enum)
    try:
        return static_key((tree, vars(tree)) if changeable else tree)
    except RecursionError:
        problem = f"an attribute of the {type(tree).__name__} argument contains itself"
        raise ParamError("jit", f"{problem}, so a change to it could not be noticed") from None


def _names(owner: str, fn: Callable[..., Any], count: int) -> list[str]:
    """The names of the first `count` positional arguments."""
    if not callable(fn):
        raise ParamError(owner, f"needs a function, got {fn!r}")
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):  # a built-in without a signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"args[{index}]" for index in range(count - len(names))]


def run_traced(graph: Graph, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `fn`, and leave the side effects that it asks for in `graph._effects`."""
    graph._effects = []
    with changed(tracing=graph, origin=None):
        return fn(*args, **kwargs)


def as_var(owner: str, graph: Graph, value: Any) -> Var:
    """A result of a traced function, which may be a constant."""
    if not isinstance(value, Var):
        backend = dispatch.backend_of(value)
        if backend is not None and backend is not eager.BACKEND and not _is_plain_tensor(value):
            raise DTypeError(owner, f"a result is a {backend.name} array that was not traced")
        return graph.constant(value)
    if value.graph is not graph:
        raise ParamError(owner, f"the result {value!r} belongs to a different graph")
    return value


def _is_plain_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.requires_grad


def _compile(
    owner: str, graph: Graph, returned: Any, pipeline: PipelineDefinition
) -> CompiledFunction:
    outputs: list[Var] = []

    def collect(leaf: Any, path: str) -> Any:
        if not (dispatch.is_array(leaf) or isinstance(leaf, np.generic)):
            if isinstance(leaf, _PLAIN):
                return leaf
            problem = f"cannot look for arrays in result{path}, a {type(leaf).__name__}"
            raise ParamError(owner, f"{problem}; use a tuple, list, dict or dataclass")
        outputs.append(as_var(owner, graph, leaf))
        return _Slot(len(outputs) - 1)

    template = trees.mapped(returned, collect)

    def fill(arrays: Sequence[NDArray]) -> Any:
        return trees.mapped(template, lambda x, _: arrays[x] if type(x) is _Slot else x)

    pack: Any = fill
    if type(template) is _Slot:
        pack = operator.itemgetter(0)
    elif type(template) in (tuple, list) and all(type(item) is _Slot for item in template):
        pack = type(template)
    values = [output._value for output in outputs]
    program = capture(graph, list(graph._inputs.values()), values, graph._effects or ())
    return run_pipeline(pipeline, program, pack)


class _Slot(int):
    """Stands for the output with this number."""
