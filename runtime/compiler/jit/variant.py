"""One trace of a jitted function: its compiled graph, what that assumes, and what it writes."""

from __future__ import annotations

import dataclasses
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from enum import Enum
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...arrays.graph import CONSTANT, Var
from ...core.backends import is_array
from ...core.fields import is_constant
from ...errors import ParamError
from ..pipeline import PipelineDefinition
from ..program import has_constant_fields
from ..standard import Graph, run_pipeline
from ..tracing import Outputs, argument_names, run_traced
from . import objects
from .objects import ATTRIBUTE, COPY, ITEM, MISSING, Contents, Copier, Place
from .survey import Surroundings, Survey, as_input, fingerprint, is_alone, is_generator

# Code that names one of these, or calls `id`, could tell a var from the array that it stands for.
_ARRAY_TESTS = {"ndarray", "isscalar", "generic", "floating"}


class NeedsConstants(Exception):
    """The graph keeps a callback, which must not see the copies that hold the inputs."""


@dataclasses.dataclass(slots=True)
class Scene:
    """One call. Its things are numbered: those of the arguments, then those of the surroundings."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    given: Survey
    around: Surroundings
    things: list[Any]
    arrays: list[int]

    def objects(self) -> Iterator[tuple[int, Any, Contents, bool]]:
        """Each object's number, itself, its surveyed contents, and whether it is ambient."""
        for start, survey in (0, self.given), (len(self.given.things), self.around):
            for number, contents in survey.contents.items():
                yield start + number, survey.things[number], contents, number in survey.ambient

    def numbered(self, pick: Callable[[Survey], Collection[int]]) -> list[int]:
        return [*pick(self.given), *(len(self.given.things) + n for n in pick(self.around))]

    def holders(self) -> defaultdict[int, list[Any]]:
        """By the id of a thing, the objects that hold it."""
        found = defaultdict[int, list[Any]](list)
        for _, holder, contents, _ in self.objects():
            for item in contents.values():
                found[id(item)].append(holder)
        return found

    def liftable(self) -> set[int]:
        """The arrays that a var can stand in for, since all that leads to them can be copied."""
        names, holders = self.around.names, self.holders()
        if "id" in names.globals or names.mentioned & _ARRAY_TESTS:
            return set(self.given.direct)
        # The copy of an object would not be found in a dict or set that has the object as a key.
        keys = [key for _, _, held, _ in self.objects() for way, key in held if way == ITEM]
        keyed = {id(part) for key in keys for part in _parts(key)}

        def is_liftable(array: Any) -> bool:
            if isinstance(array, float) and "isinstance" in names.globals:
                return False
            above = _above([array], holders)
            return keyed.isdisjoint(above) and all(map(objects.can_copy, above.values()))

        return {n for n in self.arrays if n in self.given.direct or is_liftable(self.things[n])}

    def uses(self, thing: Any, places: Collection[Place]) -> bool:
        """Whether the function may do more with these places of the thing than update them."""
        names, stack, seen = self.around.names, [(thing, place) for place in places], set()
        while stack:
            holder, (way, key) = stack.pop()
            if isinstance(holder, FunctionType) and way == ITEM:
                key = holder.__code__.co_freevars[key]
            elif way == ATTRIBUTE and objects.is_standard(type(holder)) and key.startswith("_"):
                continue  # such as a logger's cache
            elif way == ITEM or not self._is_reached_by_name(holder, key):
                # The code has no name for this place, so what counts is its name for the holder.
                if holder is self.fn or id(holder) in self.given.numbers:
                    return True
                if id(holder) not in seen:
                    seen.add(id(holder))
                    stack += self._places_of(holder)
                continue
            if key in names.used:
                return True
        return False

    def _is_reached_by_name(self, holder: Any, key: str) -> bool:
        if isinstance(holder, type | ModuleType | FunctionType | SimpleNamespace):
            return not key.endswith("defaults__")
        return self.around.is_users(type(holder).__module__)

    def _places_of(self, thing: Any) -> Iterator[tuple[Any, Place]]:
        for _, holder, contents, _ in self.objects():
            yield from ((holder, place) for place, item in contents.items() if item is thing)


def _parts(key: Any) -> list[Any]:
    if isinstance(key, tuple):
        return [part for item in key for part in _parts(item)]
    return [key() if isinstance(key, weakref.ref) else key]


def _above(things: Sequence[Any], holders: defaultdict[int, list[Any]]) -> dict[int, Any]:
    """The objects that lead to any of the things, by id."""
    found: dict[int, Any] = {}
    stack = list(things)
    while stack:
        fresh = {id(each): each for each in holders[id(stack.pop())] if id(each) not in found}
        found |= fresh
        stack += fresh.values()
    return found


class Variant:
    """The function, traced on copies of its objects in which the arrays `inputs` are vars.

    It takes the other arrays as constants, and so holds only while they keep their contents.
    """

    def __init__(self, scene: Scene, inputs: Collection[int], pipeline: PipelineDefinition) -> None:
        self.inputs = sorted(inputs)
        has_iterator = scene.given.has_iterator or scene.around.has_iterator
        self.is_reusable = not (has_iterator and "next" in scene.around.names.globals)
        # The places among the surroundings that the function changes with no traced value.
        self.tallies: dict[int, tuple[object, Collection[Place] | None]] = {}
        constants = {*scene.arrays, *scene.numbered(lambda survey: survey.watched)} - {*inputs}
        self._assumed = {number: fingerprint(scene.things[number]) for number in constants}
        self._graph = Graph()
        self._outputs = Outputs("jit", self._graph)
        # How to find, at each call, what an object or var of the trace stands for.
        self._things = {id(thing): number for number, thing in enumerate(scene.things)}
        self._computed: dict[int, int] = {}
        self._overwritten: list[tuple[int, int]] = []
        self._writes: list[tuple[int, Contents]] = []
        self._pinned: list[tuple[int, Any]] = []  # the arrays that the graph holds as fields
        self._kept: list[Any] = [scene.things]  # so that those ids stay in use

        returned, copied = self._trace(scene)
        self._unpack = self._outputs.collect(returned, self._number)
        program = self._outputs.program()
        if copied and not all(map(has_constant_fields, _operators(program.nodes))):
            raise NeedsConstants
        for value in (x for node in _operators(program.nodes) for x in node.fields.values()):
            if (number := self._number(value)) in constants:
                # A kernel sees such an array as it is at each run. A generator stays watched,
                # since the trace may also have drawn from it.
                if not is_generator(value):
                    self._assumed.pop(number, None)
                self._pinned.append((number, value))
            elif is_generator(value):  # The function made it, and would make another at each call.
                self.is_reusable = False
        for number in constants:  # a generator that the trace did not draw from may move on
            thing = scene.things[number]
            if is_generator(thing) and self._assumed.get(number) == fingerprint(thing):
                del self._assumed[number]
        self.function = run_pipeline(pipeline, program, tuple)
        self.has_assumptions = bool(self._assumed or self._pinned)
        self.has_writes = bool(self._writes)
        if not self._writes:  # only they need the first call's objects, which may be large
            self._things, self._kept = {}, []

    def _number(self, value: object) -> Any:
        return self._things.get(id(value))

    def _trace(self, scene: Scene) -> tuple[Any, bool]:
        """What the function returns, and whether it ran on copies beyond its plain containers."""
        graph, names = self._graph, argument_names("jit", scene.fn, len(scene.args))
        named = [*zip(names, scene.args, strict=True), *scene.kwargs.items()]
        alone = [_input(graph, name, value) if is_alone(value) else value for name, value in named]
        paths = _paths(scene, named)
        lifted = {
            n: _input(graph, paths[id(scene.things[n])], scene.things[n]) for n in self.inputs
        }
        for number, var in lifted.items():
            self._things[id(var)] = number
            if isinstance(scene.things[number], np.ndarray):
                var._frozen = None
        first_values = {number: var._value for number, var in lifted.items()}
        vars_by_id = {id(scene.things[number]): var for number, var in lifted.items()}
        to_copy = _above([scene.things[number] for number in lifted], scene.holders())
        to_copy = {key: value for key, value in to_copy.items() if objects.can_copy(value)}
        copier = Copier(lambda v: COPY if id(v) in to_copy else vars_by_id.get(id(v), v))
        fn, values = copier(scene.fn), list(map(copier, alone))
        watched = []
        for number, thing, contents, ambient in scene.objects():
            for seen in {
                id(each): each for each in (thing, copier.copies.get(id(thing), thing))
            }.values():
                self._things[id(seen)] = number
                watched.append((number, seen, objects.read(seen), contents, ambient))
        self._kept += lifted, copier.copies
        try:
            keywords = dict(zip(scene.kwargs, values[len(names) :], strict=True))
            returned = run_traced(graph, fn, *values[: len(names)], **keywords)
        finally:
            for number, seen, before, contents, ambient in watched:
                self._note_writes(scene, number, seen, before, contents, ambient)
        for number, var in lifted.items():
            if var._value != first_values[number]:
                self._overwritten.append((number, self._outputs.add(var)))
        return returned, not scene.given.direct.issuperset(lifted)

    def _note_writes(
        self,
        scene: Scene,
        number: int,
        seen: Any,
        before: Contents,
        surveyed: Contents,
        ambient: bool,
    ) -> None:
        """Undo what the trace did to `seen`, a thing or its copy, to do it at each call."""
        thing, after = scene.things[number], objects.read(seen)
        changes = objects.changes(seen, before, after)
        if not changes:
            return
        if isinstance(thing, ContextVar):  # only the function's own code can set it again
            self.is_reusable = False
            return
        new = list(self._new_values(changes.values()))
        # A flag soon stops changing, so it can be set at each call without new traces.
        is_flag = all(way != ITEM and type(item) is bool for (way, _), item in changes.items())
        is_plain = ambient and not is_flag and not any(isinstance(value, Var) for value in new)
        if is_plain and not scene.uses(thing, changes):
            self.note_tally(thing, surveyed, changes)
            if id(thing) in self.tallies or not surveyed.keys() & changes.keys():
                if seen is not thing:
                    objects.write(thing, changes)
                return
        if seen is thing:
            objects.write(seen, objects.changes(seen, after, before))
        for value in new:
            if isinstance(value, Var | np.ndarray):
                if id(value) not in self._things:
                    self._computed[id(value)] = self._outputs.add(value)
            elif is_array(value) or not objects.can_copy(value) or not [*objects.places(value)]:
                self.is_reusable = False  # the next call would have made another
                self._things.setdefault(id(value), -1)
        self._writes.append((number, changes))

    def note_tally(self, thing: Any, surveyed: Contents, changes: Contents) -> None:
        """Stop watching a count or a log that the function keeps, or each call would trace anew."""
        whole = isinstance(thing, objects.CONTAINERS) and not isinstance(thing, dict)
        old = surveyed.values() if whole else [surveyed.get(place) for place in changes]
        if all(map(is_constant, old)):
            self.tallies[id(thing)] = thing, None if whole else changes.keys()

    def _new_values(self, values: Collection[Any]) -> Iterator[Any]:
        """The vars, and the objects that the trace made, within these values."""
        stack, seen = list(values), set()
        while stack:
            value = stack.pop()
            if isinstance(value, Var):
                yield value
            elif not (id(value) in seen or id(value) in self._things or _is_fixed(value)):
                seen.add(id(value))
                yield value
                if not is_array(value) and objects.can_copy(value):
                    contents = objects.read(value).items()
                    stack += [item for (way, _), item in contents if way != objects.GLOBAL]

    def violated(self, scene: Scene) -> set[int]:
        """The things that are no longer as the trace took them."""
        things = scene.things
        changed = {n for n, assumed in self._assumed.items() if fingerprint(things[n]) != assumed}
        return changed | {number for number, array in self._pinned if things[number] is not array}

    def run(self, scene: Scene) -> Any:
        things, arrays = scene.things, scene.given.alone
        if self.inputs:
            arrays = arrays + [as_input(things[number]) for number in self.inputs]
        for number, _ in self._overwritten:
            others = [*scene.given.alone, *(things[n] for n in scene.arrays if n != number)]
            _require_writable(things[number], others)
        results = self.function._run(arrays)
        for number, output in self._overwritten:
            np.copyto(things[number], results[output])
        if self._writes:
            copier = Copier(lambda value: self._standing_for(value, things, results))
            for number, changes in self._writes:
                objects.write(things[number], {p: copier(item) for p, item in changes.items()})
        return self._unpack(results, things)

    def _standing_for(self, value: Any, things: Sequence[Any], results: Sequence[Any]) -> Any:
        if id(value) in self._computed:
            return results[self._computed[id(value)]]
        if (number := self._things.get(id(value))) is not None:
            return value if number < 0 else things[number]
        return value if _is_fixed(value) else COPY


def _is_fixed(value: object) -> bool:
    """Whether one object serves every call."""
    plain_function = isinstance(value, FunctionType) and not value.__closure__
    shared = isinstance(value, type | ModuleType | bytes | np.generic | Enum | range)
    return value is MISSING or is_constant(value) or shared or plain_function


def _input(graph: Graph, name: str, array: Any) -> Var:
    data = as_input(array)
    while name in graph._inputs:
        name += "'"
    return graph.input(name, data.shape, data.dtype)


def _paths(scene: Scene, named: Sequence[tuple[str, Any]]) -> defaultdict[int, str]:
    """How the function's code might spell each thing, by id."""
    paths = defaultdict(str, {id(value): name for name, value in named})
    for _, holder, contents, _ in scene.objects():
        for (way, key), item in contents.items():
            if isinstance(holder, FunctionType) and way == ITEM:
                paths.setdefault(id(item), holder.__code__.co_freevars[key])
            else:
                step = "" if key in ("cell_contents",) else way.format(key)
                paths.setdefault(id(item), paths[id(holder)] * (way != objects.GLOBAL) + step)
    return paths


def _operators(nodes: Sequence[Any]) -> list[Any]:
    return [node for node in nodes if node.op is not CONSTANT]


def _require_writable(array: Any, others: Sequence[Any]) -> None:
    if not array.flags.writeable:
        raise ParamError("jit", "the function writes to an array that is read-only")
    if any(np.shares_memory(array, other) for other in others):
        raise ParamError("jit", "the function writes to an array that shares memory with another")
