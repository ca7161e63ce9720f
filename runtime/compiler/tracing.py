"""``trace``: compile a Python function by running it on vars."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from numbers import Number
from types import NoneType
from typing import Any, Generic, TypeVar

import numpy as np

from ...common.locks import fork_safe_lock
from ..arrays.graph import Var
from ..arrays.tensor import Tensor
from ..core import trees
from ..core.backends import as_numpy, backend_of, is_array, type_of
from ..core.dtypes import NDArray
from ..core.host import HOST
from ..core.state import changed
from ..dataflow.node import Value
from ..errors import DTypeError, ParamError
from .capture import capture
from .function import CompiledFunction
from .program import Program
from .standard import Config, Graph, Not, customised, run_pipeline

_Entry = TypeVar("_Entry")

# The results that cannot have a var inside.
_PLAIN = (NoneType, Number, str, bytes, range, Enum, type, np.dtype)


class Cache(Generic[_Entry]):
    """The entries that were used last. Each is made once, however many threads ask."""

    def __init__(self, size: int = 64) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = fork_safe_lock()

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
    for name, example in zip(argument_names("trace", fn, len(examples)), examples, strict=True):
        if isinstance(example, np.matrix):
            raise DTypeError("trace", f"{name} is a matrix, whose operators a var does not have")
        array = example if is_array(example) else as_numpy("trace", name, example)
        inputs.append(graph.input(name, *type_of(array)))
    returned = run_traced(graph, fn, *inputs)
    returned = tuple(returned) if type(returned) is list else returned
    outputs = Outputs("trace", graph)
    unpack = outputs.collect(returned, lambda leaf: None)
    return run_pipeline(pipeline, outputs.program(), unpack)


def argument_names(owner: str, fn: Callable[..., Any], count: int) -> list[str]:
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
        backend = backend_of(value)
        if backend is not None and backend is not HOST and not _is_plain_tensor(value):
            raise DTypeError(owner, f"a result is a {backend.name} array that was not traced")
        return graph.constant(value)
    if value.graph is not graph:
        raise ParamError(owner, f"the result {value!r} belongs to a different graph")
    return value


def _is_plain_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.requires_grad


class Outputs:
    """The outputs of a traced graph, as they are found."""

    def __init__(self, owner: str, graph: Graph) -> None:
        self._owner = owner
        self._graph = graph
        self._values: list[Value] = []

    def add(self, array: Any) -> int:
        self._values.append(as_var(self._owner, self._graph, array)._value)
        return len(self._values) - 1

    def collect(self, returned: Any, number_of: Callable[[Any], int | None]) -> Callable[..., Any]:
        """A function that builds what was `returned` anew, from the outputs' arrays.

        It also takes the objects that `number_of` knows, which are returned as they are.
        """

        def slot(leaf: Any, path: str) -> Any:
            if is_array(leaf) or isinstance(leaf, np.generic):
                return _Output(self.add(leaf))
            if isinstance(leaf, _PLAIN):
                return leaf
            if (number := number_of(leaf)) is not None and number >= 0:
                return _Known(number)
            problem = f"cannot look for arrays in result{path}, a {type(leaf).__name__}"
            raise ParamError(self._owner, f"{problem}; use a tuple, list, dict or dataclass")

        template, kind = trees.mapped(returned, slot), type(returned)
        if type(template) is _Output:
            return lambda arrays, known=(): arrays[template]
        if kind in (tuple, list) and all(type(item) is _Output for item in template):
            span = slice(template[0], template[-1] + 1) if template else slice(0)
            return lambda arrays, known=(): kind(arrays[span])

        def unpack(arrays: Sequence[NDArray], known: Sequence[Any] = ()) -> Any:
            pools: dict[type, Any] = {_Output: arrays, _Known: known}
            return trees.mapped(template, lambda x, _: pools[type(x)][x] if type(x) in pools else x)

        return unpack

    def program(self) -> Program:
        graph = self._graph
        return capture(graph, list(graph._inputs.values()), self._values, graph._effects or ())


class _Output(int):
    """Stands for the output with this number."""


class _Known(int):
    """Stands for the known object with this number."""
