"""What a caller sees of an operator: inputs, outputs and variants."""

from __future__ import annotations

from typing import Literal

from ..diagnostics import Problem, counted
from ..model import Operator, Output, short_name
from . import prose
from .arguments import Arguments, Given, Refused, read_all
from .names import Namespace, identifier, reserved


def read_outputs(given: Given) -> tuple[Output, ...]:
    names = Namespace()
    items = given.items()

    def read(item: Given) -> Output:
        id, doc, _ = prose.documented(item)
        name = identifier(id, "output", id.string().removeprefix("*"))
        names.claim(name, "an output", id)
        if name in ("index", "count"):
            reserved(id, "an output", name, f"it would hide the result tuple's method {name}()")
        elif len(items) > 1 and name.startswith("_") and not name.startswith("__"):
            reserved(id, "an output", name, "a named tuple's fields do not start with '_'")
        if id.value != name and item is not items[-1]:
            message = f"the variadic output {id.value!r} must be the last"
            id.report(Problem.PARAMETER_ORDER, message, "move it to the end of returns")
        return Output(name, doc, variadic=id.value != name)

    if not items:
        raise given.refuse(Problem.WRONG_VALUE, "returns is empty", "leave it out for one output")
    return read_all(items, read)


def output_count(op: Operator) -> int | None:
    """None where only a call tells."""
    if op.outputs:
        return None if op.outputs[-1].variadic else len(op.outputs)
    return len(op.dialect.outputs) if op.dialect and op.dialect.outputs else 1


def check_output_count(given: Given, op: Operator, count: int, noun: str) -> None:
    """Refuses an argument that does not hold one `noun` for each output."""
    if op.dialect and op.dialect.outputs:  # a rule is about all of the kernel's results
        if count <= max(op.dialect.outputs):
            message = f"{given.label} has {counted(count, noun)}, but outputs picks a later result"
            help = f"give one {noun} for each result of the kernel"
            raise given.refuse(Problem.OUTPUT_COUNT, message, help)
        return
    expected = output_count(op) or len(op.outputs)
    if count != expected and given.owner.sound("returns", "outputs"):
        held, outputs = counted(count, noun), counted(expected, "output")
        message = f"{given.label} has {held}, but the operator has {outputs}"
        help = f"give one {noun} for each name in returns"
        raise given.refuse(Problem.OUTPUT_COUNT, message, help)


def input_names(key: Given, op: Operator, seen: set[str]) -> tuple[str, ...]:
    """The inputs in a key such as "a, b". An input may be in one key only."""
    names = tuple(name.strip().removeprefix("*") for name in key.string().split(","))
    if not key.owner.sound("inputs"):
        raise Refused
    known = [each.name for each in op.inputs]
    for name in names:
        if name not in known:
            if any(field.name == name for field in op.fields):
                raise key.unknown("input", name, (), f"{name!r} is a field, not an array input")
            raise key.unknown("input", name, known)
        if name in seen:
            message = f"the input {name!r} is named twice"
            raise key.refuse(Problem.DUPLICATE_NAME, message, "keep one entry for it")
        seen.add(name)
    return names


def read_variants(given: Given, op: Operator) -> tuple[Literal["inplace", "out"], ...]:
    def read(item: Given) -> str:
        variant: str = item.choice("variant", ("inplace", "out"))
        if variant == "out":
            if any(each.name == "out" for each in op.parameters):
                message = "an input or field is called 'out', as is the keyword of this variant"
                item.report(Problem.RESERVED_NAME, message, "rename it, or drop the variant")
        elif obstacle := _in_place_obstacle(op, given.owner):
            message = f"there can be no in-place variant, since {obstacle}"
            item.report(Problem.BAD_VARIANT, message, "drop 'inplace', or use 'out'")
        return variant

    chosen = given.each(read)
    variants: tuple[Literal["inplace", "out"], ...] = ("inplace", "out")
    return tuple(variant for variant in variants if variant in chosen)


def _in_place_obstacle(op: Operator, arguments: Arguments) -> str | None:
    if not arguments.sound("inputs", "returns"):
        return None
    if output_count(op) != 1:
        return "it needs exactly one output"
    if not op.inputs:
        return "there is no input to write to"
    first = op.inputs[0]
    if first.variadic or first.default is not None:
        return f"its destination {first.name!r} is {'variadic' if first.variadic else 'optional'}"
    if any(map(arguments.has, ("body", "canonize_input_vars", "canonize_input_vars_args"))):
        return "a body or a conversion stands between the destination and the kernel"
    if short_name(op.name) == "_":
        return "its name would be '__'"
    return None
