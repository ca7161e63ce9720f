"""Changes to the names, dtypes and shapes of the results."""

from __future__ import annotations

import re

from ..model import Operator, OutDType, Signature
from .changes import Changes


def compare_outputs(old: Operator, new: Operator) -> Changes:
    if outputs_of(old) != outputs_of(new):
        named_only = not old.outputs and len(new.outputs) == 1 and not new.outputs[0].variadic
        named_only = named_only and _picked(old) == _picked(new)
        yield not named_only, f"outputs changed from {outputs_of(old)} to {outputs_of(new)}"


def compare_results(old: Operator, new: Operator) -> Changes:
    if _out_dtype(old) != _out_dtype(new):
        yield True, f"output dtype changed from {_out_dtype(old)} to {_out_dtype(new)}"
    yield from _compare_shapes(old, new)


def outputs_of(op: Operator) -> str:
    names = ", ".join("*" * each.variadic + each.name for each in op.outputs)
    text = f"({names})" if names else "an unnamed result"
    return f"{text} picked as {list(picked)}" if (picked := _picked(op)) else text


def _picked(op: Operator) -> tuple[int, ...] | None:
    return op.dialect.outputs if op.dialect else None


def _out_dtype(op: Operator) -> str:
    lone = len(op.inputs) == 1 and not op.inputs[0].variadic
    if op.out_dtype is None or (lone and op.out_dtype == (OutDType("input", op.inputs[0].name),)):
        return "the promoted one"
    rules = op.out_dtype if isinstance(op.out_dtype, tuple) else (op.out_dtype,)
    names = [
        ("that of " * (rule.kind == "input") + rule.name)
        if isinstance(rule, OutDType)
        else "a function's"
        for rule in rules
    ]
    return names[0] if len(set(names)) == 1 else ", ".join(names)


def _compare_shapes(old: Operator, new: Operator) -> Changes:
    before, after = (
        repr(op.shape.text if isinstance(op.shape, Signature) else op.shape)
        if isinstance(op.shape, (Signature, str))
        else op.shape and "a function"
        for op in (old, new)
    )
    if before == after:
        return
    if before is None or after is None:
        portable = any(kernel.portable for kernel in new.kernels) and new.formulas is None
        yield (False, "shape rule added") if after else (not portable, "shape rule removed")
        return
    breaking = True
    if isinstance(old.shape, Signature) and isinstance(new.shape, Signature):
        count = min(len(old.inputs), len(new.inputs))
        (was_leading, was_core), (leading, core) = (
            _outline(op, shape, count) for op, shape in ((old, old.shape), (new, new.shape))
        )
        if (was_leading, was_core) == (leading, core):
            return
        breaking = was_core != core or not was_leading <= leading
    yield breaking, f"shape rule changed from {before} to {after}"


def _outline(op: Operator, signature: Signature, inputs: int) -> tuple[set[int], str]:
    """The groups that take leading dimensions, and the rest with its dimensions numbered."""
    groups = (*signature.inputs[:inputs], *signature.outputs)
    names = {field.name: field.name for field in op.fields}
    core = re.sub(
        r"[^\W\d]\w*",
        lambda match: names.setdefault(match[0], f"#{len(names) - len(op.fields)}"),
        "; ".join(
            [*(", ".join(group.core) for group in groups), *map("<=".join, signature.bounds)]
        ),
    )
    return {i for i, group in enumerate(groups) if group.leading}, core
