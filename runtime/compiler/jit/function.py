"""The function that ``jit`` gives, and its cache of traces."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from ....common.locks import fork_safe_lock
from ...core import foreign
from ...core.backends import is_host_data
from ...core.state import state
from ..pipeline import PipelineDefinition
from ..standard import Config, Not, customised
from ..tracing import Cache, argument_names
from . import objects
from .names import Names
from .objects import Place
from .survey import ForeignArray, Surroundings, Survey
from .variant import Scene, Variant


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    steps: Sequence[str | Not] = (),
    opts: Sequence[Any] = (),
    config: Config = None,
) -> Callable[..., Any]:
    """``fn``, compiled for each set of shapes, dtypes and other values that it meets.

    The 64 sets that were used last are kept. With tensors, vars or another framework's arrays
    among the arguments, ``fn`` itself is called. The keywords are those of ``Graph.compile``.
    """
    if fn is None:
        return functools.partial(jit, steps=steps, opts=opts, config=config)
    argument_names("jit", fn, 0)
    compiler = _Compiler(customised(steps, opts, config))

    @functools.wraps(fn, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        if state.tracing is not None or foreign.dynamo_is_tracing():
            return fn(*args, **kwargs)
        return compiler.call(fn, args, kwargs)

    return jitted


class _Entry:
    """What is known for one key."""

    def __init__(self) -> None:
        self.lock = fork_safe_lock()
        self.variant: Variant | None = None
        self.concrete: set[int] = set()  # the arrays for which a var has been tried in vain
        self.is_eager = False  # whether the function needs a tensor or a framework's array


class _Compiler:
    def __init__(self, pipeline: PipelineDefinition) -> None:
        self._pipeline = pipeline
        self._entries: Cache[_Entry] = Cache()
        self._surroundings: dict[tuple[Any, ...], Surroundings] = {}  # by the arguments' roots
        self._tallies: dict[int, tuple[object, Collection[Place] | None]] = {}

    def call(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            scene, key = self._survey(fn, args, kwargs)
        except (ForeignArray, RecursionError):  # the latter: objects nested too deeply to watch
            scene = None
        if scene is None:
            return fn(*args, **kwargs)
        entry = self._entries.get(key, _Entry)
        variant = entry.variant
        if variant is None or (variant.has_assumptions and variant.violated(scene)):
            return self._call_first(entry, scene)
        return variant.run(scene)

    def _survey(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Scene, Hashable]:
        given = Survey()
        key = [state.recording, *map(given.argument, args)]
        if kwargs:
            key += *kwargs, *map(given.argument, kwargs.values())
        roots = tuple(given.roots)
        around = self._surroundings.get(roots)
        if around is None or not around.is_current(given):
            if len(self._surroundings) >= 64:
                self._surroundings.clear()
            names = around.names if around else Names()
            around = self._surroundings[roots] = Surroundings(fn, given, self._tallies, names)
        things, arrays = given.things + around.things, given.arrays
        if around.arrays:
            arrays = arrays + [len(given.things) + number for number in around.arrays]
        key.append(around.key)
        for number in arrays:
            key += things[number].shape, things[number].dtype
        return Scene(fn, args, kwargs, given, around, things, arrays), tuple(key)

    def _call_first(self, entry: _Entry, scene: Scene) -> Any:
        with entry.lock:
            variant = entry.variant
            if not entry.is_eager and (variant is None or variant.violated(scene)):
                variant = self._trace(entry, scene)
                # A trace that changed its own constants, as by drawing a random number, is spent.
                lasts = variant and variant.is_reusable and not variant.violated(scene)
                entry.variant = variant if lasts else None
                if variant is not None and variant.tallies:
                    self._ignore(variant, entry, scene)
        if variant is None:
            return scene.fn(*scene.args, **scene.kwargs)
        if not variant.function._effect or variant.has_writes:
            return variant.run(scene)
        # A callback may keep a tally too.
        before = [(x, held, objects.read(x)) for _, x, held, ambient in scene.objects() if ambient]
        results = variant.run(scene)
        for thing, surveyed, contents in before:
            if changes := objects.changes(thing, contents, objects.read(thing)):
                variant.note_tally(thing, surveyed, changes)
        self._ignore(variant, entry, scene)
        return results

    def _ignore(self, variant: Variant, entry: _Entry, scene: Scene) -> None:
        """Stop watching the variant's tallies, and keep its entry under the key without them."""
        for number, (thing, places) in variant.tallies.items():
            earlier = self._tallies.get(number, (thing, ()))[1]
            self._tallies[number] = thing, places and {*places, *(earlier or ())}
        self._surroundings.clear()
        again, key = self._survey(scene.fn, scene.args, scene.kwargs)
        if variant.tallies and [*map(id, again.things)] == [*map(id, scene.things)]:
            self._entries.get(key, lambda: entry)

    def _trace(self, entry: _Entry, scene: Scene) -> Variant | None:
        """Make inputs of as many arrays as the function allows. None if it must run as it is.

        Code that needs an array's data, such as a NumPy function, fails on a var. Then the arrays
        that the function was not passed are constants, until one of them changes.
        """
        direct, liftable, old = scene.given.direct, scene.liftable(), entry.variant
        if old is None:
            fewest, most = set(direct), liftable
        else:
            fewest = set(old.inputs)
            most = fewest | (old.violated(scene) & liftable) - entry.concrete
        first = None
        if most != fewest:
            try:
                return Variant(scene, most, self._pipeline)
            except Exception as error:  # if the vars are not the cause, it is raised again below
                first = str(error)
                entry.concrete |= set() if old is None else most - fewest
        try:
            return Variant(scene, fewest, self._pipeline)
        except Exception as error:
            if all(map(is_host_data, scene.things)):
                if first and first != str(error):
                    error.add_note(f"jit first tried vars for the arrays in objects: {first}")
                raise
        entry.is_eager = True
        return None
