"""An operator's rules, as the arguments of the runtime's `Operator`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..model import (
    Dimensions,
    Field,
    Formula,
    ImportedCallable,
    Kernel,
    NativeFunction,
    Operator,
    OutDType,
    Signature,
    SpecCallable,
)
from ..prototypes import native_functions
from .glue import key_of
from .signature import annotation
from .source import (
    Brackets,
    Spell,
    after,
    call,
    literal,
    mapping,
    string,
    strings,
    tuple_of,
)


def rules(op: Operator, formula_functions: Sequence[str], spell: Spell) -> list[str]:
    """`formula_functions` has a name, or "None", for each of `op.formulas` and `op.jvp`."""
    if op.raw:
        arguments = [string(op.name), *_raw_arrays(op), *_fields(op, spell)]
        return [*arguments, *["random=True"] * op.random, *_deprecation(op)]
    inputs = (
        "*" * each.variadic + each.name + "?" * (each.default == "None") for each in op.inputs
    )
    arguments = [string(op.name), after("inputs=", strings(inputs)), *_fields(op, spell)]
    if op.outputs and not (op.dialect and op.dialect.outputs):  # Else the kernel has more.
        outputs = ("*" * each.variadic + each.name for each in op.outputs)
        arguments.append(after("outputs=", strings(outputs)))
    arguments += _value_rules(op, spell)
    arguments += _gradient_rules(op, formula_functions, spell)
    if op.axis is not None and isinstance(op.shape, Signature):
        arguments.append(after("axis=", call(spell("Axis"), list(map(str, op.shape.along_axis)))))
    flags = ("view", "side_effect", "random", "bound")
    arguments += [f"{flag}=True" for flag in flags if getattr(op, flag)]
    return [*arguments, *_deprecation(op)]


def callables(op: Operator) -> Iterator[SpecCallable | ImportedCallable]:
    """What the generated package will look for in the specs that it carries."""
    out_dtypes = op.out_dtype if isinstance(op.out_dtype, tuple) else (op.out_dtype,)
    for rule in (*(kernel.function for kernel in op.kernels), op.shape, *out_dtypes):
        if isinstance(rule, SpecCallable | ImportedCallable):
            yield rule


def _raw_arrays(op: Operator) -> list[str]:
    plain = (each for each in op.inputs if not (each.variadic or each.typestr or each.default))
    names = [] if op.dialect else [each.name for each in plain]
    return [after("arrays=", strings(names))] if names else []


def _fields(op: Operator, spell: Spell) -> list[str]:
    fields = [_field(field, spell) for field in op.fields]
    return [after("fields=", tuple_of(fields))] if fields else []


def _field(field: Field, spell: Spell) -> Brackets:
    arguments = [string(field.name), annotation(field.type, spell, dtype="dtype")]
    limits = {"min": field.min, "max": field.max}
    arguments += [f"{key}={literal(at, spell)}" for key, at in limits.items() if at is not None]
    return call(spell("Field"), arguments)


def _deprecation(op: Operator) -> list[str]:
    return [] if op.deprecated is None else [f"deprecated={string(op.deprecated)}"]


def _value_rules(op: Operator, spell: Spell) -> Iterator[str]:
    if op.kernels:
        kernels = ((string(each.backend), _kernel(op, each, spell)) for each in op.kernels)
        yield after("kernels=", mapping(kernels))
    match op.shape:
        case str():
            yield f"shape={string(op.shape)}"
        case Signature():
            yield after("shape=", _signature(op, op.shape, spell))
        case SpecCallable():
            yield after("shape=", _loader(op.shape, spell))
    if op.dtypes:
        groups = ((strings(group.inputs), strings(group.accepts)) for group in op.dtypes)
        yield after("dtypes=", mapping(groups))
    match op.out_dtype:
        case SpecCallable():
            yield after("out_dtype=", _loader(op.out_dtype, spell))
        case tuple():
            yield after("out_dtype=", tuple_of(_out_dtype(op, x, spell) for x in op.out_dtype))


def _gradient_rules(op: Operator, functions: Sequence[str], spell: Spell) -> Iterator[str]:
    names = iter(functions)

    def declared(formula: Formula) -> Brackets:
        saves = [after("saves=", strings(formula.saves))] if formula.saves else []
        return call(spell("Formula"), [strings(formula.inputs), next(names), *saves])

    for keyword, formulas in (("formulas=", op.formulas), ("jvp=", op.jvp)):
        if formulas is not None:
            yield after(keyword, tuple_of(list(map(declared, formulas))))
    if op.complex_grad:
        yield "complex_grad=True"
    if op.differentiable is not None:
        yield f"differentiable={op.differentiable}"
    if op.constants_implied:
        yield "constants_implied=True"
    if shape_only := [each.name for each in op.inputs if each.shape_only]:
        yield after("shape_only=", strings(shape_only))


def _kernel(op: Operator, kernel: Kernel, spell: Spell) -> Brackets:
    if isinstance(kernel.function, NativeFunction):
        return call(f"{spell('_library')}.kernel", [string(key_of(op, kernel))])
    return _loader(kernel.function, spell)


def _loader(function: SpecCallable | ImportedCallable, spell: Spell) -> Brackets:
    if isinstance(function, ImportedCallable):
        return call(f"{spell('_spec')}.importer", [string(function.target)])
    return call(f"{spell('_spec')}.loader", [string(function.operator), string(function.role)])


def _out_dtype(op: Operator, rule: OutDType | SpecCallable, spell: Spell) -> str:
    if isinstance(rule, SpecCallable):
        return _loader(rule, spell)
    if rule.kind == "input":
        return str([each.name for each in op.inputs].index(rule.name))
    return string(rule.name)


def _signature(op: Operator, signature: Signature, spell: Spell) -> Brackets:
    def group(dimensions: Dimensions, *, quoted: bool) -> str:
        core = [string(d) if quoted and d.isidentifier() else d for d in dimensions.core]
        return tuple_of(["..."] * dimensions.leading + core)

    def function(sizes: Iterable[str], result: str) -> str:
        used = dict.fromkeys(filter(str.isidentifier, re.split(r"[-+*/%() ]", " ".join(sizes))))
        return after(f"lambda {', '.join(used)}".rstrip() + ": ", result)

    inputs = Brackets("[", [group(each, quoted=True) for each in signature.inputs], "]")
    outputs = Brackets("[", [group(each, quoted=False) for each in signature.outputs], "]")
    rule = function((size for each in signature.outputs for size in each.core), outputs)
    arguments = [string(signature.text), inputs, rule]
    if bounds := dict(signature.bounds):
        table = mapping((string(name), bound) for name, bound in bounds.items())
        arguments.append(after("bounds=", function(bounds.values(), table)))
    if any(native_functions(op)):
        arguments.append("absent_size=0")
    return call(spell("Signature"), arguments)
