"""The C function that a native kernel must be: its name and parameters, for given dtypes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..common.native.recipe import CPP_SUFFIXES
from .dtype_names import expanded
from .model import Dimensions, NativeFunction, Operator, Signature

# By a field's kind: its C type, and its member of `od_field`.
FIELD_TYPES = {
    "int": ("int64_t", "integer"),
    "float": ("double", "real"),
    "bool": ("bool", "flag"),
    "str": ("const char *", "text"),
    "literal": ("const char *", "text"),
}
# C has no 16-bit floats, so the driver converts them.
_COMPUTED_IN = {"float16": "float32", "bfloat16": "float32"}
_REALS = {"float32": "float", "float64": "double", "complex64": "float", "complex128": "double"}


class Parameter(NamedTuple):
    """`position` counts among the sizes, the fields or the declared arrays, as `role` says."""

    name: str
    type: str
    role: Literal["size", "field", "value", "pointer", "optional", "seed"]
    position: int


class Prototype(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]

    def __str__(self) -> str:
        parameters = ", ".join(declaration(each.type, each.name) for each in self.parameters)
        return f"const char *{self.name}({parameters});"

    @property
    def pointer_type(self) -> str:
        return f"const char *(*)({', '.join(each.type for each in self.parameters)})"


def declaration(type: str, name: str) -> str:
    return f"{type}{'' if type.endswith('*') else ' '}{name}"


def native_functions(op: Operator) -> Iterator[NativeFunction]:
    return (each.function for each in op.kernels if isinstance(each.function, NativeFunction))


def is_cpp(function: NativeFunction) -> bool:
    return function.sources[0].endswith(CPP_SUFFIXES)


def signature_of(op: Operator) -> Signature:
    """An element-wise operator's items are scalars."""
    if isinstance(op.shape, Signature):
        return op.shape
    scalar = (Dimensions(True, ()),)
    return Signature("", scalar * len(op.inputs), scalar * (len(op.outputs) or 1))


def named_sizes(signature: Signature) -> list[str]:
    sizes = (size for group in signature.inputs for size in group.core)
    return list(dict.fromkeys(filter(str.isidentifier, sizes)))


def prototypes(op: Operator, function: NativeFunction) -> list[Prototype]:
    """Each one once, although several variants may share it."""
    return list(dict.fromkeys(prototype(op, function, each) for each in function.variants))


def prototype(op: Operator, function: NativeFunction, dtypes: tuple[str, ...]) -> Prototype:
    dtypes = tuple(_COMPUTED_IN.get(dtype, dtype) for dtype in dtypes)
    types = [_c_type(dtype, cpp=is_cpp(function)) for dtype in dtypes]
    signature = signature_of(op)
    found = [Parameter(x, "int64_t", "size", i) for i, x in enumerate(named_sizes(signature))]
    for i, (each, group) in enumerate(zip(op.inputs, signature.inputs, strict=True)):
        if each.default == "None":
            found.append(Parameter(each.name, f"const {types[i]} *", "optional", i))
        elif group.core:
            found.append(Parameter(each.name, f"const {types[i]} *", "pointer", i))
        else:
            found.append(Parameter(each.name, types[i], "value", i))
    for i, field in enumerate(op.fields):
        found.append(Parameter(field.name, FIELD_TYPES[field.type.kind][0], "field", i))
    if op.random:
        taken = [each.name for each in found] + [each.name for each in op.outputs]
        found.append(Parameter("rng" if "seed" in taken else "seed", "uint64_t", "seed", 0))
    results = [each.name for each in op.outputs] or ["result"]
    results += [name for name, _ in signature.bounds]
    types += ["int64_t"] * len(signature.bounds)
    for i, name in enumerate(results, len(op.inputs)):
        while any(each.name == name for each in found):  # an output may have an input's name
            name += "_"
        found.append(Parameter(name, f"{types[i]} *", "pointer", i))

    name = function.name
    if not is_cpp(function):
        of_input = {each.name: dtype for each, dtype in zip(op.inputs, dtypes, strict=False)}
        choices = (group for group in op.dtypes if len(expanded(group.accepts)) > 1)
        name += "".join(f"_{of_input[group.inputs[0]]}" for group in choices)
    return Prototype(name, tuple(found))


def _c_type(dtype: str, *, cpp: bool) -> str:
    if dtype.startswith("complex"):
        return f"std::complex<{_REALS[dtype]}>" if cpp else f"{_REALS[dtype]} _Complex"
    return _REALS.get(dtype) or re.sub(r"(?<=\d)$", "_t", dtype)
