"""Reverse-mode differentiation: the one walk that serves tensors and graphs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import filterfalse
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from ..core import dtypes
from ..core.builtins import builtin
from ..core.dtypes import DType, NDArray
from ..core.fitting import fit
from ..core.markers import expect_shape
from ..core.pullback import Pullback
from ..core.shapes import ArrayType, is_static
from ..core.state import changed, state
from ..errors import GradError, ShapeError
from .node import Edge, Leaf, Vertex, ancestors

Steps: TypeAlias = Iterable[tuple[Vertex, Pullback]]
# The gradients that have reached each vertex so far, by the number of its result.
Arrived: TypeAlias = dict[Vertex, dict[int, Any]]

_INPUTS, _PULLBACK = attrgetter("inputs"), attrgetter("pullback")


class _Slices:
    """The gradients of slices of one value, which wait to be joined.

    Padding each to the size of the whole would make a loop over rows quadratic.
    """

    def __init__(self, type: ArrayType) -> None:
        self.type = type
        self.keys: list[Any] = []
        self.parts: list[Any] = []
        self.room = _size(type, unknown=math.inf)  # the elements that `parts` may still hold

    def add(self, key: Any, part: Any, type: ArrayType) -> None:
        self.keys.append(key)
        self.parts.append(part)
        self.room -= _size(type, unknown=0)


def _size(type: ArrayType, unknown: float) -> float:
    return math.prod(size or 0 for size in type.shape) if is_static(type.shape) else unknown


class Pass(ABC):
    """One backward pass from `target`. Subclasses say which arrays the formulas are run on."""

    # Whether the gradients get a history of their own.
    records = True
    # A gradient of this class fits its operand if it has the same shape and dtype.
    plain: Any = None
    edges_of: Callable[[Any], Sequence[Edge | None]] = _INPUTS

    def __init__(self, target: Any) -> None:
        self.target = target
        self.vertex: Any = None  # the one being differentiated
        # Inside a getter of `set_grad`: the one value whose gradient may be asked for.
        self.lookup: dict[Edge, Any] | None = None
        # The 16-bit values whose gradients so far are held in float32, with their own dtypes.
        self._widened: dict[Vertex, dict[int, DType]] = {}

    @abstractmethod
    def recall(self, vertex: Any, pullback: Pullback) -> list[Any]:
        """The call's operands and results, with None for those that are not read."""

    @abstractmethod
    def like(self, edge: Any, type: ArrayType) -> Any:
        """An array with the shape and dtype of the value at `edge`."""

    @abstractmethod
    def lift(self, array: NDArray) -> Any: ...

    @abstractmethod
    def accept(self, owner: str, gradient: Any) -> Any:
        """A gradient from a formula, a callback or the caller, as this pass's kind of array."""

    @abstractmethod
    def shield(self, gradient: Any) -> Any:
        """A gradient as formulas get it. Other vertices may hold it too, so it is read-only."""

    @abstractmethod
    def hand_out(self, gradient: Any) -> Any:
        """A gradient as users get it: an array that nothing else shares."""

    def is_severed(self, wanted: Collection[Edge]) -> bool:
        """Whether no gradient was found only because the target's history was not recorded."""
        return self.target._value is None and self.target._severed

    def add(self, left: Any, right: Any) -> Any:
        return builtin("add")(left, right)

    def unslice(self, like: Any, parts: Sequence[Any], keys: Sequence[Any]) -> Any:
        return builtin("_unslice")(like, parts, keys=tuple(keys))

    def zeros(self, edge: Edge, type: ArrayType) -> Any:
        return builtin("zeros_like")(self.like(edge, type))

    def zeros_of(self, type: ArrayType) -> Any:
        """Read-only zeros of a static type."""
        return builtin("broadcast_to")(self.lift(np.zeros((), type.dtype)), type.shape)

    def run(self, dout: Any, wanted: Collection[Edge] | None) -> dict[Edge, Any]:
        """The gradients that reach the `wanted` values; None wants those of all leaves."""
        root = self.target._value
        with changed(recording=self.records, backward=self):
            seed = self._seed(dout)
            return {} if root is None else self.spread([(root, seed)], wanted)

    def spread(
        self, seeds: Iterable[tuple[Edge, Any]], wanted: Collection[Edge] | None
    ) -> dict[Any, Any]:
        """`run`, from gradients that have arrived at any values."""
        arrived: Arrived = {}
        for (vertex, index), seed in seeds:
            earlier = arrived.setdefault(vertex, {})
            earlier[index] = self.add(earlier[index], seed) if index in earlier else seed
        steps, wanted = self.steps(arrived, wanted)
        self.walk(reversed(steps), arrived, {vertex for vertex, _ in wanted})
        return {(v, i): arrived[v][i] for v, i in wanted if i in arrived.get(v, ())}

    def steps(
        self, roots: Iterable[Vertex], wanted: Collection[Edge] | None
    ) -> tuple[list[tuple[Vertex, Pullback]], Collection[Edge]]:
        """The calls between the wanted values and the roots, oldest first, and those values."""
        vertices = ancestors(roots, self.edges_of)
        leaves = {(v, 0) for v in filterfalse(_INPUTS, vertices) if type(v) is Leaf}
        if wanted is None or (leaves and leaves == wanted):  # all that was recorded is needed
            records = list(filter(_INPUTS, vertices))
            return list(zip(records, map(_PULLBACK, records), strict=True)), leaves
        return list(self._on_paths_from(wanted, vertices).items()), wanted

    def walk(self, steps: Steps, arrived: Arrived, kept: Collection[Vertex]) -> None:
        """Pass each step's gradients on to its operands, and drop them unless they are `kept`."""
        plain, add, recall, widened = self.plain, self.add, self.recall, self._widened
        waiting: dict[Vertex, dict[int, _Slices]] = {}
        for vertex, pullback in steps:
            if waiting and vertex in waiting:
                self._join(vertex, waiting.pop(vertex), arrived)
            if widened and vertex in widened:
                self._round(vertex, arrived)
            grads: Any = arrived.get(vertex) if vertex in kept else arrived.pop(vertex, None)
            if grads is None:
                continue
            unchanged = grads[0] if pullback.is_direct and plain else None
            if unchanged is None:
                if pullback.is_slice:
                    self._defer(vertex, pullback, grads[0], waiting, arrived)
                    continue
                if not (grads := self._prepared(vertex, pullback, grads)):
                    continue
            values = recall(vertex, pullback) if pullback.reads else []
            found = pullback.backward(values, grads, vertex.fields)
            for position, wanted, like_result in pullback.targets:
                gradient = found[position]
                if not (like_result and gradient is unchanged is not None) and (
                    type(gradient) is not plain or (gradient.shape, gradient.dtype) != wanted
                ):
                    if pullback.is_declined(position, gradient):
                        continue
                    gradient = self._fit(vertex, pullback, position, gradient)
                source, index = vertex.inputs[position]  # type: ignore[misc]
                if (earlier := arrived.get(source)) is None:
                    arrived[source] = {index: gradient}
                elif index in earlier and wanted.dtype.itemsize > 2:  # the usual case of `_collect`
                    earlier[index] = add(earlier[index], gradient)
                else:
                    self._collect(source, index, gradient, earlier)
        for source, slices in waiting.items():
            self._join(source, slices, arrived)
        for source in list(widened):
            self._round(source, arrived)

    def _collect(self, source: Vertex, index: int, gradient: Any, earlier: dict[int, Any]) -> None:
        """Add to what has arrived. A sum in 16 bits would stop growing, at 2048 ones or at 256."""
        if index in earlier and earlier[index].dtype.itemsize == 2:
            self._widened.setdefault(source, {})[index] = earlier[index].dtype
            earlier[index] = builtin("astype")(earlier[index], np.float32)
        earlier[index] = self.add(earlier[index], gradient) if index in earlier else gradient

    def _round(self, source: Vertex, arrived: Arrived) -> None:
        for index, dtype in self._widened.pop(source).items():
            arrived[source][index] = builtin("astype")(arrived[source][index], dtype)

    def _defer(
        self,
        vertex: Vertex,
        pullback: Pullback,
        gradient: Any,
        waiting: dict[Vertex, dict[int, _Slices]],
        arrived: Arrived,
    ) -> None:
        source, index = vertex.inputs[0]  # type: ignore[misc]
        whole, part = pullback.types
        by_result = waiting.setdefault(source, {})
        slices = by_result[index] = by_result.get(index) or _Slices(whole)
        slices.add(vertex.fields["key"], gradient, part)
        if slices.room < 0:  # overlapping slices must not hold much more memory than the whole
            self._join(source, {index: by_result.pop(index)}, arrived)

    def _join(self, source: Vertex, by_result: dict[int, _Slices], arrived: Arrived) -> None:
        earlier = arrived.setdefault(source, {})
        for index, slices in by_result.items():
            whole = self.unslice(self.like((source, index), slices.type), slices.parts, slices.keys)
            self._collect(source, index, whole, earlier)

    def _prepared(self, vertex: Vertex, pullback: Pullback, arrived: dict[int, Any]) -> list[Any]:
        """A gradient for each result, as `backward` takes them; none if no usable one arrived."""
        self.vertex = vertex
        usable = {i: self.shield(arrived[i]) for i in pullback.carrying if i in arrived}
        pullback.refuse_complex(len(pullback.needs) + index for index in usable)
        grads = [usable.get(index) for index in range(pullback.results)]
        if usable and len(usable) < len(grads) and pullback.op.gradient.wants_zeros:
            types = enumerate(pullback.types[len(pullback.needs) :])
            grads = [usable[i] if i in usable else self.zeros((vertex, i), t) for i, t in types]
        return grads if usable else []

    def _fit(self, vertex: Vertex, pullback: Pullback, position: int, gradient: Any) -> Any:
        op, like = pullback.op, self.like(vertex.inputs[position], pullback.types[position])
        broadcast = position not in getattr(vertex, "unbroadcast", ())
        return fit(op, position, self.accept(op.name, gradient), like, broadcast)

    def _on_paths_from(
        self, wanted: Collection[Edge], vertices: Sequence[Vertex]
    ) -> dict[Vertex, Pullback]:
        """The vertices that depend on a wanted value, and through which of their operands."""
        live: dict[Vertex, Pullback] = {}
        for vertex in vertices:
            needs = [
                edge is not None
                and (edge in wanted or (edge[0] in live and edge[1] in live[edge[0]].carrying))
                for edge in self.edges_of(vertex)
            ]
            if True in needs:
                live[vertex] = vertex.call.pullback(tuple(needs))
        return live

    def _seed(self, dout: Any) -> Any:
        shape, dtype = self.target._type
        check_inexact("the target", self.target)
        if dout is None:
            if dtype.kind == "c":
                raise GradError("grad", "the target is complex, so it needs dout; or take real()")
            if shape != ():
                raise GradError("grad", f"the target has shape {shape}, not (), so it needs dout")
            return self.lift(np.ones((), dtype))
        return self.accept_seed("grad", "dout", dout, self.target, "the target")

    def accept_seed(self, owner: str, what: str, seed: Any, like: Any, where: str) -> Any:
        """The caller's gradient or tangent that starts a walk, in the dtype of `like`."""
        seed = self.accept_shaped(owner, what, seed, like, where)
        if seed.dtype.kind == "c" != like.dtype.kind:
            raise GradError(owner, f"{what} is complex, but {where} is real")
        return seed if seed.dtype == like.dtype else builtin("astype")(seed, like.dtype)

    def accept_shaped(self, owner: str, what: str, gradient: Any, like: Any, where: str) -> Any:
        """A hand-written gradient, which must have the shape of `like`."""
        try:
            return expect_shape(self.accept(owner, gradient), like, owner, what, where)
        except ShapeError as error:
            raise GradError(*error.args) from None


def running_pass() -> Pass | None:
    return state.backward if isinstance(state.backward, Pass) else None


def check_inexact(what: str, array: Any) -> None:
    if not dtypes.is_inexact(array.dtype):
        source = f" (from {array._value[0].call.op.name})" if array._value else ""
        rule = "only real floating and complex values have gradients"
        raise GradError("grad", f"{what}{source} has dtype {array.dtype}; {rule}")
