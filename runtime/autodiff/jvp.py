"""A function's derivative in one direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..arrays.graph import Var, graph_of
from ..arrays.passes import GraphPass, NumPyPass, TensorPass, refuse_unrecorded
from ..core import backends, trees
from ..core.state import changed
from ..dataflow.backprop import Pass
from ..dataflow.forward import push
from ..errors import ParamError
from .variables import Variables

_NAME = "jvp"


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """``(result, tangent)``: ``f(*primals)``, and its derivative in the direction ``tangents``.

    Each tangent has the shape of its primal, or is None for an argument that stays constant.
    Arguments and results may be nested in tuples, lists, dicts and dataclasses. It gives arrays
    for arrays and numbers, tensors for tensors, and vars for vars, so ``jit`` can compile it.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise ParamError(_NAME, "primals and tangents must be tuples, with an item per argument")
    given, directions = _leaves(tuple(primals)), _leaves(tuple(tangents))
    constant = tuple(path for path, tangent in directions.items() if tangent is None)
    moving = [path for path in {**given, **directions} if not path.startswith(constant)]
    if unmatched := [path for path in moving if path not in given or path not in directions]:
        problem = f"primals and tangents must be nested alike, but only one has {unmatched[0]}"
        raise ParamError(_NAME, problem)
    if len(primals) != len(tangents):
        raise ParamError(_NAME, f"got {len(primals)} primals, but {len(tangents)} tangents")
    variables = Variables(_NAME, [*given.values(), *directions.values()])
    moved = {path: variables.add(f"primals{path}", given[path]) for path in moving}
    with variables.differentiating():
        returned = f(*trees.mapped(tuple(primals), lambda leaf, path: moved.get(path, leaf)))
    results = {
        path: variables.lift("the function's result", leaf)
        for path, leaf in _leaves(returned).items()
        if leaf is not None
    }
    arrays = [*moved.values(), *results.values()]
    backends.choose(_NAME, arrays)
    graph_of(_NAME, arrays)
    eager = TensorPass if variables.keeps_history else NumPyPass
    kind = GraphPass if Var in map(type, arrays) else eager
    found = list(results.values())
    if arrays:
        seeds = {f"tangents{path}": (x, directions[path]) for path, x in moved.items()}
        found += _tangents(kind(arrays[0]), seeds, found)
    found = variables.give_back(found)

    def nested(leaves: list[Any]) -> Any:
        by_path = dict(zip(results, leaves, strict=True))
        return trees.mapped(returned, lambda leaf, path: by_path.get(path))

    return nested(found[: len(results)]), nested(found[len(results) :])


def _leaves(tree: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    trees.mapped(tree, lambda leaf, path: found.setdefault(path, leaf))
    return found


def _tangents(walk: Pass, given: dict[str, tuple[Any, Any]], results: list[Any]) -> list[Any]:
    """`given` has each variable and its tangent, by the tangent's name."""
    with changed(recording=walk.records):
        seeds = {
            variable._value: walk.accept_seed(_NAME, name, tangent, variable, "its primal")
            for name, (variable, tangent) in given.items()
        }
        found = push(walk, seeds, [result._value for result in results if result._value])
        for result in results:
            if result._value not in found and type(walk)(result).is_severed(seeds):
                raise refuse_unrecorded(_NAME)
        return [
            walk.hand_out(found[y._value] if y._value in found else walk.zeros(y._value, y._type))
            for y in results
        ]
