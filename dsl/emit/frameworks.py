"""What the reference says about the frameworks that run an operator."""

from __future__ import annotations

from collections import defaultdict

from ..model import Operator, Registry
from ..support import ABILITIES, FRAMEWORKS, Cell, Way, cell
from .blocks import Block, Entry, Paragraph, Table, blocks, series

_WAYS = {Way.MOOT: "—", Way.NATIVE: "native", Way.HOST: "through the host", Way.LOOP: "in a loop"}
_ON_DASK = {Way.HOST: "block by block", Way.LOOP: "in one task"}
_RAISED_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def label(found: Cell, framework: str) -> str:
    if found.reason:
        return f"no: {found.reason}" if found.way is Way.NO else found.reason
    return (_WAYS | _ON_DASK if framework == "dask" else _WAYS)[found.way]


def _without_inputs(op: Operator) -> tuple[Block, ...]:
    unless = ", unless ``rng`` is a key of JAX or a generator of PyTorch" * op.random
    joins = "A NumPy array may stand beside any framework's arrays in a later call."
    return blocks(f"It takes no array, so it gives a NumPy array{unless}. {joins}")


def summary(op: Operator, registry: Registry) -> tuple[Block, ...]:
    """The table's first row. A package is built for every operator, so this has to be quick."""
    if not op.inputs:
        return _without_inputs(op)
    served = defaultdict(list)
    for framework, name in FRAMEWORKS.items():
        found = cell(op, registry, framework, "values")
        served[label(found, framework), (*found.notes, *found.conditions)].append(name)
    return tuple(
        Entry(term[0].upper() + term[1:], blocks(" ".join([f"{series(names)}.", *notes])))
        for (term, notes), names in served.items()
    )


def table(op: Operator, registry: Registry, *, standalone: bool) -> tuple[Block, ...]:
    """Each ability against each framework, and the notes that the cells refer to."""
    if not op.inputs:
        return _without_inputs(op)
    marks: dict[str, str] = {}

    def text(framework: str, ability: str) -> Paragraph:
        found = cell(op, registry, framework, ability, standalone=standalone)
        for note in (*found.notes, *found.conditions):
            marks.setdefault(note, str(len(marks) + 1).translate(_RAISED_DIGITS))
        own = (marks[note] for note in (*found.notes, *found.conditions))
        markup = "\N{NO-BREAK SPACE}".join([label(found, framework), *own])
        return Paragraph(markup, f"opdsl-{found.way.name.lower()}")

    rows = [
        (Paragraph(title), *(text(x, key) for x in FRAMEWORKS)) for key, title in ABILITIES.items()
    ]
    notes = (Paragraph(f"{mark} {note}", "opdsl-footnote") for note, mark in marks.items())
    return blocks(Table(("", *FRAMEWORKS.values()), tuple(rows)), *notes)
