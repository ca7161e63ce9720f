"""From ``shape_hint`` to the shapes that the arguments are expected to have."""

from __future__ import annotations

from collections.abc import Sequence

from ..arrays.graph import INPUT
from ..core.shapes import Shape
from ..dataflow.node import Node
from ..utility.steering import SHAPE_HINT, SHAPE_PROMISE
from .program import Hint, Program, operands_of, place_of


def collect(nodes: Sequence[Node]) -> list[Hint]:
    seen: set[Node] = set()
    return [
        Hint(node.fields["shape"], place_of(node), _trace_back(node, seen))
        for node in nodes
        if node.op is SHAPE_HINT or node.op is SHAPE_PROMISE
    ]


def expected_shapes(program: Program) -> tuple[Shape, ...]:
    """For each input. If the hints fill in one size only, it is guessed for the others too."""
    hinted = {name: shape for hint in program.hints for name, shape in hint.arguments.items()}
    declared = {value.node.fields["name"]: value.type.shape for value in program.inputs}
    pairs = (pair for name in hinted for pair in zip(declared[name], hinted[name], strict=True))
    filled = {size for known, size in pairs if known is None}
    guess = filled.pop() if len(filled) == 1 else None
    return tuple(
        hinted.get(name) or tuple(guess if size is None else size for size in shape)
        for name, shape in declared.items()
    )


def _trace_back(hint: Node, seen: set[Node]) -> dict[str, Shape]:
    """Guess that unknown sizes come, in order, from those of the operands.

    A wrong guess costs nothing but a plan that is never used.
    """
    (value,) = operands_of(hint)
    pairs = zip(value.type.shape, hint.fields["shape"], strict=True)
    sizes = [hinted for size, hinted in pairs if size is None]
    arguments, stack = {}, [value]
    while stack:
        value = stack.pop()
        shape = value.type.shape
        if value.node not in seen and sizes and shape.count(None) == len(sizes):
            seen.add(value.node)
            stack += operands_of(value.node)
            if value.node.op is INPUT:
                fill = iter(sizes)
                guess = tuple(next(fill) if size is None else size for size in shape)
                arguments[value.node.fields["name"]] = guess
    return arguments
