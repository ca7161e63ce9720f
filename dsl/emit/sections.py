"""What the reference says about an operator's rules. Each function gives one section's blocks."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable, Iterator

from ..dtype_names import takes_complex
from ..model import (
    Formula,
    Operator,
    OutDType,
    Registry,
    Signature,
    SpecCallable,
    Text,
)
from ..prototypes import native_functions, prototypes
from ..support import shared_kernel
from .blocks import Block, Entry, Listing, blocks, escape, literal, series


def link(name: str, registry: Registry) -> str:
    """A link to an operator of this registry. Any other has no page here."""
    op = registry.ops.get(name)
    return f":func:`{name}`" if op and op.public else literal(name)


def shape(op: Operator) -> tuple[Block, ...]:
    rule = op.shape
    if isinstance(rule, Signature):
        return (Listing(" ".join(rule.text.split())), *blocks(_named_shapes(op, rule)))
    if isinstance(rule, SpecCallable):
        return blocks(rule.doc or _computed_from(op, "shapes"))
    if rule == "elementwise" and len(op.inputs) == 1 and not op.inputs[0].variadic:
        return blocks(f"Element-wise: the result has the shape of {literal(op.inputs[0].name)}.")
    if rule == "elementwise":
        return blocks("Element-wise: the inputs broadcast together, and the result has that shape.")
    return ()


def _computed_from(op: Operator, what: str) -> str:
    sources = [f"the {what} of the inputs"] * bool(op.inputs) + ["the fields"] * bool(op.fields)
    return f"Computed from {series(sources or ['nothing'])}."


def _named_shapes(op: Operator, signature: Signature) -> str:
    names = [item.name for item in op.inputs] + _output_names(op)
    groups = signature.inputs + signature.outputs
    shapes = (", ".join(["..."] * group.leading + list(group.core)) for group in groups)
    pairs = zip(names, shapes, strict=False)
    sentence = series(f"{literal(name)} has shape {literal(f'({text})')}" for name, text in pairs)
    if signature.bounds:
        limits = (f"{literal(name)} is at most {literal(x)}" for name, x in signature.bounds)
        return f"{sentence}, where {series(limits)}, depending on the data."
    if any(group.leading for group in groups):
        return f"{sentence}, where ``...`` stands for leading dimensions, which broadcast."
    return f"{sentence}."


def _output_names(op: Operator) -> list[str]:
    return [output.name for output in op.outputs] or ["result"]


def dtypes(op: Operator) -> tuple[Block, ...]:
    if not op.dtypes and op.out_dtype is None and op.shape is None:
        return ()
    entries = []
    for group in op.dtypes:
        accepted = series(map(_accepted, group.accepts), "or")
        shared = len(group.inputs) > 1 or any(
            item.variadic and item.name in group.inputs for item in op.inputs
        )
        cast = " They are cast to their promoted dtype." if shared else ""
        entries.append(_entry(group.inputs, f"{accepted[0].upper()}{accepted[1:]}.{cast}"))
    declared = {name for group in op.dtypes for name in group.inputs}
    if free := [item.name for item in op.inputs if item.name not in declared]:
        entries.append(_entry(free, "Any dtype."))

    rules = op.out_dtype if isinstance(op.out_dtype, tuple) else (op.out_dtype,)
    if len(rules) == 1:
        return (*entries, _entry(_output_names(op), _out_dtype(op, rules[0])))
    pairs = zip(_output_names(op), rules, strict=False)
    return (*entries, *(_entry([name], _out_dtype(op, rule)) for name, rule in pairs))


def _accepted(kind: str) -> str:
    if kind == "any":
        return "any dtype"
    is_kind = " " in kind or kind in ("integral", "numeric")
    return f"any {kind} dtype" if is_kind else literal(kind)


def _out_dtype(op: Operator, rule: OutDType | SpecCallable | None) -> str | Text:
    match rule:
        case OutDType("dtype", name):
            return f"{literal(name)}."
        case OutDType(_, name):
            return f"The dtype of {literal(name)}."
        case SpecCallable():
            return rule.doc or _computed_from(op, "dtypes")
    if op.shape is None or not op.inputs:
        return "What the kernel returns."
    if len(op.inputs) == 1 and not op.inputs[0].variadic:
        return f"The dtype of {literal(op.inputs[0].name)}."
    return "The promoted dtype of the inputs."


def kernel(op: Operator) -> Iterator[Block]:
    """The prototypes of a native kernel, which concern only its author."""
    for function in native_functions(op):
        yield from blocks(f"In {literal(function.sources[0])}:")
        yield Listing("\n".join(map(str, prototypes(op, function))))


def gradient(op: Operator) -> tuple[Block, ...]:
    if op.formulas is None:
        return blocks(_undeclared_gradient(op))
    entries = [Entry(_term(formula.inputs), _formula(formula)) for formula in op.formulas]
    covered = {name for formula in op.formulas for name in formula.inputs}
    for item in op.inputs:
        if item.shape_only and item.name not in covered:
            entries.append(_entry([item.name], "None: only its shape and dtype are read."))
        elif item.name not in covered:
            missing = "No formula: a gradient through a floating result raises ``GradError``."
            entries.append(_entry([item.name], missing))
    flags = zip(_output_names(op), op.differentiable or (), strict=False)
    fixed = [literal(name) for name, flag in flags if not flag]
    constants = f"No gradient flows back from {series(fixed)}." if fixed else None
    return blocks(*entries, constants, _complex_gradient(op))


def _complex_gradient(op: Operator) -> str | None:
    if not any(formula.code for formula in (*(op.formulas or ()), *(op.jvp or ()))):
        return None
    if op.complex_grad:
        return "Complex values have gradients too. The formulas give the transpose, unconjugated."
    return "A gradient through complex values raises ``GradError``." if takes_complex(op) else None


def forward_mode(op: Operator) -> Iterator[Block]:
    """The formulas declared as `jvp`. Without any, forward mode follows from the gradient."""
    flags = op.differentiable or itertools.repeat(True)
    moving = [name for name, flag in zip(_output_names(op), flags, strict=False) if flag]
    for formula in op.jvp or ():
        code = formula.code
        body = Listing(inspect.cleandoc(code.source)) if code else "No tangent."
        yield Entry(_term(formula.inputs or moving or ["result"]), blocks(body, formula.note))


def private_callees(op: Operator, registry: Registry) -> list[Operator]:
    """The operators with no page that its formulas call, and those that their bodies call."""
    codes = [formula.code for formula in (*(op.formulas or ()), *(op.jvp or ()))]
    found: dict[str, Operator] = {}
    for code in codes:
        for name in code.operators if code else ():
            callee = registry.ops.get(name)
            if callee and not callee.public and callee is not op and name not in found:
                found[name] = callee
                codes.append(callee.body)
    return list(found.values())


def private_operator(op: Operator, source: str) -> Entry:
    """What a reader of a formula needs to know of it. `source` says where it is declared."""
    inputs = ("*" * each.variadic + each.name for each in op.inputs)
    arguments = ", ".join([*inputs, *(f"{field.name}=" for field in op.fields)])
    body = Listing(inspect.cleandoc(f"\n{op.body.source}")) if op.body else None
    return Entry(literal(op.name), blocks(op.desc, body, source), literal(f"({arguments})"))


def _undeclared_gradient(op: Operator) -> str | None:
    kernel = shared_kernel(op)
    if op.bound or not op.inputs:
        return None
    if op.raw:
        return None if op.dialect else "Follows from the operators that this one calls."
    if kernel is None:
        return None
    if kernel.portable is None:
        return "Follows from the kernel if that takes ``xp``; otherwise raises ``GradError``."
    if kernel.portable:
        return "Follows from the kernel, which is written in differentiable operators."
    return "No formula is declared, so a gradient through this operator raises ``GradError``."


def _formula(formula: Formula) -> tuple[Block, ...]:
    if formula.code is None:
        return blocks("Not differentiable.", formula.note)
    saved = series(map(literal, formula.saves)) if formula.saves else "nothing"
    return blocks(Listing(inspect.cleandoc(formula.code.source)), formula.note, f"Saves {saved}.")


def variants(op: Operator) -> Iterator[Block]:
    if "inplace" in op.variants:
        target = literal(op.inputs[0].name)
        yield _entry([f"{op.name}_"], f"In place: writes the result into {target} and returns it.")
    if "out" in op.variants:
        destination = "a tuple of arrays" if len(op.outputs) > 1 else "an array"
        yield _entry(["out="], f"Writes the result into {destination} and returns that.")


def effects(op: Operator) -> Iterator[str]:
    if op.view and op.inputs:
        yield f"The result may share memory with {literal(op.inputs[0].name)}."
    if op.side_effect:
        yield "A call has a side effect: it is never merged or folded, and tracing keeps it."


def related(op: Operator, registry: Registry) -> tuple[Block, ...]:
    return blocks(", ".join(link(name, registry) for name in op.see_also))


def history(op: Operator, arrival: str | None) -> tuple[Block, ...]:
    return blocks(
        None if op.version is None else f"This is version {op.version} of the operator.",
        f"Added in {escape(op.since)}." if op.since else arrival,
        None if op.deprecated is None else f"Deprecated: {escape(op.deprecated)}",
    )


def _term(names: Iterable[str]) -> str:
    return ", ".join(map(literal, names))


def _entry(names: Iterable[str], text: str | Text) -> Entry:
    return Entry(_term(names), blocks(text))
