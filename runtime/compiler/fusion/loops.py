"""C loops for chains of arithmetic. No text of the user's reaches the source."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from ...dataflow.node import Node, Value
from ..program import data_of, operands_of
from .elementwise import primitive_of
from .recipe import Step
from .toolchain import source_of

C_TYPES = {np.dtype("float32"): "float", np.dtype("float64"): "double", np.dtype("bool"): "_Bool"}

# Each rounds exactly as NumPy does. `{f}` is the suffix of C's functions for float. The rest,
# such as `maximum` with its choice between two zeros, are left to NumPy's own loops.
_ON_FLOATS: dict[Any, str] = {
    np.add: "{0} + {1}",
    np.subtract: "{0} - {1}",
    np.multiply: "{0} * {1}",
    np.divide: "{0} / {1}",
    np.negative: "-{0}",
    np.positive: "{0}",
    np.square: "{0} * {0}",
    np.reciprocal: "1 / {0}",
    np.absolute: "__builtin_fabs{f}({0})",
    np.sqrt: "__builtin_sqrt{f}({0})",
    np.floor: "__builtin_floor{f}({0})",
    np.ceil: "__builtin_ceil{f}({0})",
    np.trunc: "__builtin_trunc{f}({0})",
    np.copysign: "__builtin_copysign{f}({0}, {1})",
    np.isnan: "{0} != {0}",
    np.equal: "{0} == {1}",
    np.not_equal: "{0} != {1}",
    np.less: "{0} < {1}",
    np.less_equal: "{0} <= {1}",
    np.greater: "{0} > {1}",
    np.greater_equal: "{0} >= {1}",
}
_ON_BOOLS: dict[Any, str] = {
    **dict.fromkeys([np.logical_and, np.bitwise_and], "{0} & {1}"),
    **dict.fromkeys([np.logical_or, np.bitwise_or], "{0} | {1}"),
    **dict.fromkeys([np.logical_xor, np.bitwise_xor], "{0} ^ {1}"),
    **dict.fromkeys([np.logical_not, np.invert], "!{0}"),
}
_POWERS = {2: "{0} * {0}", 3: "(double){0} * {0} * {0}"}


def expression_of(node: Node) -> str | None:
    """The node in C, if that can be written down."""
    dtypes = {value.type.dtype for value in operands_of(node)}
    table = {} if len(dtypes) > 1 else _ON_BOOLS if dtypes == {np.dtype(bool)} else _ON_FLOATS
    return table.get(primitive_of(node)) or only_expression_of(node)


def only_expression_of(node: Node) -> str | None:
    """The C for a node that always runs in C, since NumPy's loop for it is missing or slow."""
    primitive, operands = primitive_of(node), operands_of(node)
    if primitive is np.where or primitive is np.astype:
        return "{0} ? {1} : {2}" if primitive is np.where else "{0}"
    if any(value.type.dtype != node.types[0].dtype for value in operands):
        return None
    if primitive is np.tanh and node.types[0].dtype == np.float32:
        return "tanh_float({0})"
    if primitive is np.power and (exponent := data_of(operands[1])) is not None:
        return _POWERS.get(exponent.item()) if exponent.size == 1 else None
    return None


def _may_skip(node: Node) -> bool:
    """Whether the compiler may find the result without computing each operand, as NumPy does."""
    return primitive_of(node) in (np.where, np.copysign) or node.types[0].dtype == bool


def body_of(step: Step, scalars: Collection[Value]) -> str:
    """A loop over `n[0]` elements. `p` points to the step's operands, then to its results."""
    names = {value: f"v{index}" for index, value in enumerate(step.operands)}
    before, inside = [], []
    for index, value in enumerate([*step.operands, *step.results]):
        type = C_TYPES[value.type.dtype]
        stored = "unsigned char" if type == "_Bool" else type
        before.append(f"{stored} *p{index} = ({stored} *)p[{index}];")
        if value in scalars:
            before.append(f"{type} v{index} = *p{index};")
        elif value in names:
            inside.append(f"{type} v{index} = p{index}[i];")
    skippable = {value for node in step.nodes if _may_skip(node) for value in operands_of(node)}
    for node in step.nodes:
        type, template = C_TYPES[node.types[0].dtype], expression_of(node)
        assert template is not None
        text = template.format(*[names[v] for v in operands_of(node)], f="f" * (type == "float"))
        names[Value(node, 0)] = name = f"v{len(names)}"
        inside.append(f"{type} {name} = {text};")
        if type != "_Bool" and Value(node, 0) in skippable:
            inside.append(f"KEEP({type}, {name});")
    inside += [f"p{i}[i] = {names[v]};" for i, v in enumerate(step.results, len(step.operands))]
    loop = ["EACH(i, n) {", *[f"    {line}" for line in inside], "}", "FINISH;"]
    return "".join(f"    {line}\n" for line in before + loop)


def library_of(bodies: Iterable[str]) -> str:
    """The source that defines `loop0`, `loop1` and so on."""
    loops = [f"\nLOOP(loop{index}) {{\n{body}}}\n" for index, body in enumerate(bodies)]
    return "".join([source_of("loops.h"), *loops])
