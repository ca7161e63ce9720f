"""Pipelines: named steps that pass a state along. Nothing here knows about graphs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeAlias

from ..errors import ParamError

Step: TypeAlias = Callable[..., Mapping[str, Any] | None]

_OWNER = "pipeline"


@dataclass(frozen=True)
class Merge:
    """For ``configure``: append to a list, unite with a set, or merge into a dict at any depth."""

    value: Any


@dataclass(frozen=True)
class Reset:
    """For ``configure``: replace a value whole, also inside a dict that is being merged."""

    value: Any


class _Resources(dict[str, Any]):
    """A run's copy of the resources, read by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no resource {name!r}")
        return self[name]


class PipelineDefinition:
    """An immutable sequence of named steps, given in ``steps`` or as keywords.

    A step is a function or a ``functools.partial``. It gets the entries of the state that its
    signature names, ``resources`` among them, and returns a dict that updates the state.
    """

    __slots__ = ("_off", "_resources", "_steps")

    def __init__(
        self,
        resources: Mapping[str, Any] | None = None,
        steps: Mapping[str, Step] | None = None,
        **named_steps: Step,
    ) -> None:
        self._resources = dict(resources or {})
        self._steps = _joined((steps or {}).items(), named_steps.items())
        self._off: frozenset[str] = frozenset()

    @property
    def resources(self) -> Mapping[str, Any]:
        """The values that every step may read."""
        return MappingProxyType(self._resources)

    @property
    def steps(self) -> Mapping[str, Step]:
        """The steps that are switched on, in order."""
        return MappingProxyType({k: v for k, v in self._steps.items() if k not in self._off})

    def configure(
        self, changes: Mapping[str, Any] | None = None, /, **named: Any
    ) -> PipelineDefinition:
        """A definition with changes to ``"step.keyword"``, ``"resources.name"`` or ``"step"``.

        A step takes False or True to switch it off or on, or a function to replace it.
        """
        resources, steps, off = dict(self._resources), dict(self._steps), set(self._off)
        for path, value in {**(changes or {}), **named}.items():
            name, dot, key = str(path).partition(".")
            if name == "resources" and dot:
                _require("resource", key, resources)
                resources[key] = _changed(path, resources[key], value)
                continue
            _require("step", name, steps)
            if dot:
                keywords = _keywords(steps[name])
                _require(f"keyword of step {name}", key, keywords)
                value = _changed(path, keywords[key].default, value)
                steps[name] = functools.partial(steps[name], **{key: value})
            elif value is False:
                off.add(name)
            else:
                off.discard(name)
                steps[name] = steps[name] if value is True else _changed(path, None, value)
        return self._with(resources, steps, off)

    def select(self, *names: str) -> PipelineDefinition:
        """A definition with only these steps, in this order."""
        for name in names:
            _require("step", name, self._steps)
        steps = _joined((name, self._steps[name]) for name in names)
        return self._with(self._resources, steps, self._off)

    def insert_before(self, name: str, /, **steps: Step) -> PipelineDefinition:
        """A definition with ``steps`` in front of the step ``name``."""
        return self._insert(name, 0, steps)

    def insert_after(self, name: str, /, **steps: Step) -> PipelineDefinition:
        """A definition with ``steps`` behind the step ``name``."""
        return self._insert(name, 1, steps)

    def make(self) -> Callable[..., dict[str, Any]]:
        """The pipeline: a function from the first state, as keywords, to the last."""
        steps = [(name, step, _reader(name, step)) for name, step in self.steps.items()]

        def pipeline(**state: Any) -> dict[str, Any]:
            resources = _Resources(self._resources)
            for name, step, read in steps:
                update = step(**read({"resources": resources, **state}))
                if not isinstance(update, Mapping | None):
                    got = type(update).__name__
                    raise ParamError(_OWNER, f"step {name} must return a dict, got {got}")
                state.update(update or {})
            return state

        return pipeline

    def _insert(self, name: str, offset: int, new: Mapping[str, Step]) -> PipelineDefinition:
        _require("step", name, self._steps)
        old, at = list(self._steps.items()), list(self._steps).index(name) + offset
        return self._with(self._resources, _joined(old[:at], new.items(), old[at:]), self._off)

    @staticmethod
    def _with(
        resources: Mapping[str, Any], steps: Mapping[str, Step], off: Iterable[str]
    ) -> PipelineDefinition:
        definition = PipelineDefinition(resources, steps)
        definition._off = frozenset(off).intersection(steps)
        return definition

    def __repr__(self) -> str:
        return f"<PipelineDefinition: {', '.join(self.steps)}>"


def _joined(*groups: Iterable[tuple[str, Step]]) -> dict[str, Step]:
    steps: dict[str, Step] = {}
    for name, step in (pair for group in groups for pair in group):
        if name in steps:
            raise ParamError(_OWNER, f"two steps are called {name!r}")
        if not isinstance(name, str) or "." in name or name == "resources":
            raise ParamError(_OWNER, f"a step cannot be called {name!r}")
        if not callable(step):
            raise ParamError(_OWNER, f"step {name} must be a function, got {step!r}")
        steps[name] = step
    return steps


def _require(kind: str, name: str, known: Mapping[str, Any]) -> None:
    if name not in known:
        choices = ", ".join(known) or "none"
        raise ParamError(_OWNER, f"unknown {kind}: {name!r} (there are: {choices})")


def _bound(step: Step) -> Mapping[str, Any]:
    return step.keywords if isinstance(step, functools.partial) else {}


def _keywords(step: Step) -> dict[str, inspect.Parameter]:
    """What a step takes by name, with the values of a partial as defaults."""
    only = inspect.Parameter.KEYWORD_ONLY
    parameters = inspect.signature(step).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, only)}
    return named | {k: inspect.Parameter(k, only, default=v) for k, v in _bound(step).items()}


def _reader(name: str, step: Step) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Picks a step's arguments from the state. What is configured wins over the state."""
    keywords, bound = _keywords(step), _bound(step)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(step).parameters.values())

    def read(state: dict[str, Any]) -> dict[str, Any]:
        for key, parameter in keywords.items():
            if parameter.default is parameter.empty and key not in state:
                raise ParamError(_OWNER, f"step {name} needs {key!r}, which is not in the state")
        return {k: v for k, v in state.items() if (takes_all or k in keywords) and k not in bound}

    return read


def _changed(path: str, old: Any, new: Any) -> Any:
    if isinstance(new, Merge):
        return _merged(path, old, new.value)
    return new.value if isinstance(new, Reset) else new


def _merged(path: str, old: Any, new: Any) -> Any:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        merged = dict(old)
        for key, value in new.items():
            nested = isinstance(old.get(key), Mapping) and isinstance(value, Mapping)
            if key in old:
                merged[key] = _changed(f"{path}.{key}", old[key], Merge(value) if nested else value)
            else:
                merged[key] = value.value if isinstance(value, Merge | Reset) else value
        return merged
    if isinstance(old, Set) and isinstance(new, Set | list | tuple):
        return old | frozenset(new)
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return type(old)([*old, *new])
    raise ParamError(_OWNER, f"{path}: cannot merge {new!r} into {old!r}")
