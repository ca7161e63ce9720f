"""The registry: what the specs declare, as checked and immutable data.

Every emitter reads these records and nothing else. Doc text is dedented reStructuredText, and
code is Python source that the checks have already parsed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal, TypeAlias

# A dtype is held by its name.
Constant: TypeAlias = "None | bool | int | float | complex | str | tuple[Constant, ...]"


def short_name(function: str) -> str:
    """A function's name without its submodule."""
    return function.rpartition(".")[2]


@dataclass(frozen=True, order=True)
class Location:
    """A place in a spec. `file` is a key of `Registry.sources`; both numbers count from 1."""

    file: str
    line: int
    column: int


@dataclass(frozen=True)
class Text:
    """Prose, located at its first line."""

    value: str
    location: Location


@dataclass(frozen=True)
class Code:
    """Statements or an expression. `operators` are the operator functions that it names."""

    source: str
    location: Location
    operators: tuple[str, ...] = ()


@dataclass(frozen=True)
class Type:
    """A field's type. A "sequence" is `tuple[item, ...]`; a "tuple" has a fixed length."""

    kind: Literal[
        "none",
        "bool",
        "int",
        "float",
        "complex",
        "str",
        "dtype",
        "callable",
        "object",
        "literal",
        "sequence",
        "tuple",
        "union",
    ]
    items: tuple[Type, ...] = ()
    choices: tuple[Constant, ...] = ()


@dataclass(frozen=True)
class Field:
    """A static attribute."""

    name: str
    type: Type
    location: Location
    required: bool = False
    default: Constant = None
    doc: Text | None = None
    min: int | float | None = None
    max: int | float | None = None
    positional: bool = False


@dataclass(frozen=True)
class Input:
    """An array input or, in a raw operator, any argument.

    `default` is source text. `type` is set where a raw input's `typestr` spells a field type.
    """

    name: str
    location: Location
    doc: Text | None = None
    variadic: bool = False
    default: str | None = None
    typestr: str | None = None
    type: Type | None = None
    shape_only: bool = False
    domain: tuple[float, float] | None = None


@dataclass(frozen=True)
class Output:
    name: str
    doc: Text | None = None
    variadic: bool = False


@dataclass(frozen=True)
class SpecCallable:
    """A callable that is found again by evaluating the spec `file`. Only a rule has `doc`.

    `open_sizes` marks a shape rule that may give None, for a size that depends on the data.
    """

    file: str
    operator: str
    role: str
    doc: Text | None = None
    open_sizes: bool = False


@dataclass(frozen=True)
class ImportedCallable:
    """A `"module:function"` target, which may name a helper beside the spec `file`."""

    file: str
    target: str


@dataclass(frozen=True)
class NativeFunction:
    """A function in C or C++, which the first of `sources` defines.

    Those, and any relative path in `flags`, start where the keys of `Registry.native_sources` do.
    Each of `variants` has the dtypes of the inputs and then of the outputs.
    """

    name: str
    sources: tuple[str, ...]
    location: Location
    variants: tuple[tuple[str, ...], ...]
    flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """`backend` is "default" for a lone kernel. `portable` is None until an import tells."""

    backend: Literal["default", "numpy", "torch", "jax", "dask"]
    function: SpecCallable | ImportedCallable | NativeFunction
    portable: bool | None


@dataclass(frozen=True)
class Dimensions:
    """One group of a signature. Each of `core` is a name, a number or, in an output, arithmetic."""

    leading: bool
    core: tuple[str, ...]


@dataclass(frozen=True)
class Signature:
    """`bounds` pairs each size that depends on the data with the arithmetic that limits it."""

    text: str
    inputs: tuple[Dimensions, ...]
    outputs: tuple[Dimensions, ...]
    bounds: tuple[tuple[str, str], ...] = ()

    @property
    def along_axis(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The positions of the inputs, and of the outputs, that have the axis of `axis=`."""
        leading = any(group.leading for group in self.inputs)
        inputs, outputs = (
            tuple(i for i, x in enumerate(groups) if x.leading == leading and len(x.core) == 1)
            for groups in (self.inputs, self.outputs)
        )
        return inputs, outputs


@dataclass(frozen=True)
class DTypeGroup:
    """Inputs that are cast to one dtype, and the kinds or dtype names that they accept."""

    inputs: tuple[str, ...]
    accepts: tuple[str, ...]


@dataclass(frozen=True)
class OutDType:
    """An output's dtype: a named one, or that of an input."""

    kind: Literal["dtype", "input"]
    name: str


@dataclass(frozen=True)
class Formula:
    """The gradient of `inputs`; `code` is None where they are not differentiable.

    `reads` are the inputs, fields, outputs and incoming gradients that the code names, and
    `saves` the inputs and outputs among them whose data it needs. In `Operator.jvp` it is a
    tangent, and `inputs` names outputs; none stands for all that are differentiable.
    """

    inputs: tuple[str, ...]
    code: Code | None
    reads: tuple[str, ...] = ()
    saves: tuple[str, ...] = ()
    note: Text | None = None


@dataclass(frozen=True)
class Member:
    name: str
    value: int
    doc: Text | None = None


@dataclass(frozen=True)
class Enum:
    """An enum of a struct. `aliases` pair a name with the members that it stands for."""

    name: str
    members: tuple[Member, ...]
    aliases: tuple[tuple[str, tuple[str, ...]], ...] = ()
    combinable: bool = False
    doc: Text | None = None
    borrowed_from: tuple[str, str] | None = None  # (struct, enum) of `add_enum_alias`


@dataclass(frozen=True)
class StructField:
    """A field or constant. `type` is a C type or an enum's name.

    An enum's default is a member's name, or a tuple of them where members combine.
    """

    name: str
    type: str
    default: Constant
    location: Location | None  # None in a built-in struct
    doc: Text | None = None


@dataclass(frozen=True)
class Struct:
    """A `pdef`. Only a built-in struct has no location."""

    name: str
    location: Location | None
    doc: Text | None = None
    version: int = 0
    legacy: bool = False
    fields: tuple[StructField, ...] = ()
    constants: tuple[StructField, ...] = ()
    enums: tuple[Enum, ...] = ()


@dataclass(frozen=True)
class StructParam:
    """An argument that takes a struct. `keywords` are the fields that are keywords too."""

    name: str
    struct: str
    keywords: tuple[str, ...] = ()
    doc: Text | None = None


@dataclass(frozen=True)
class Dialect:
    """What only a declaration in MegEngine's dialect has."""

    OPTIONS: ClassVar = ("name", "comp_node", "config", "comp_graph")
    GLOBALS: ClassVar = ("_mgb", "_helper", "_opr_param_defs", "_reduce_like")
    # All that the dialect gives a body.
    NAMES: ClassVar = (*OPTIONS, "dtype", "kwargs", "all_inputs", "cvt_result_kwargs", *GLOBALS)

    params: tuple[StructParam, ...] = ()
    local_defs: Code | None = None
    conversions: tuple[tuple[str, Code], ...] = ()
    canonize: str | None = None
    canonize_args: Code | None = None
    outputs: tuple[int, ...] | None = None
    has_out_dtype: bool = False
    have_config: bool = True

    @property
    def keywords(self) -> tuple[str, ...]:
        """Every keyword that the dialect adds to the function. An input hides one of its name."""
        return (
            *(name for param in self.params for name in (param.name, *param.keywords)),
            *(self.OPTIONS if self.have_config else ()),
            *(("dtype",) if self.has_out_dtype else ()),
        )


@dataclass(frozen=True)
class Operator:
    """One declaration. `name` is its function's name; no `outputs` means one unnamed result.

    `bound` marks a utility operator whose behaviour the runtime supplies. `constants_implied` says
    that `differentiable` follows from a bare `grad`, and was not declared. `random` gives the
    function the keyword `rng`, and `axis` is the default of its keyword `axis`.
    """

    name: str
    declared_name: str
    group: str
    location: Location
    raw: bool = False
    inputs: tuple[Input, ...] = ()
    fields: tuple[Field, ...] = ()
    outputs: tuple[Output, ...] = ()
    body: Code | None = None
    dialect: Dialect | None = None
    bound: bool = False

    kernels: tuple[Kernel, ...] = ()
    shape: Literal["elementwise"] | Signature | SpecCallable | None = None
    dtypes: tuple[DTypeGroup, ...] = ()
    out_dtype: SpecCallable | tuple[OutDType | SpecCallable, ...] | None = None
    formulas: tuple[Formula, ...] | None = None
    differentiable: tuple[bool, ...] | None = None
    constants_implied: bool = False
    jvp: tuple[Formula, ...] | None = None
    complex_grad: bool = False
    variants: tuple[Literal["inplace", "out"], ...] = ()
    view: bool = False
    side_effect: bool = False
    random: bool = False
    axis: int | None = None

    samples: SpecCallable | None = None
    reference: SpecCallable | ImportedCallable | None = None
    tolerance: float | None = None
    surrogate: tuple[str, ...] = ()  # the inputs whose gradient is not the derivative, on purpose
    desc: Text | None = None
    examples: Text | None = None
    see_also: tuple[str, ...] = ()
    version: int | None = None
    since: str | None = None
    deprecated: str | None = None

    @property
    def public(self) -> bool:
        return not short_name(self.name).startswith("_")

    @property
    def submodule(self) -> str:
        """What stands before the dot in a name such as "fft.rfft", or ""."""
        return self.name.rpartition(".")[0]

    @property
    def parameters(self) -> tuple[Input | Field, ...]:
        return (*self.inputs, *self.fields)

    @property
    def inputs_with_formula(self) -> set[str]:
        return {name for each in self.formulas or () if each.code for name in each.inputs}

    @property
    def added_keywords(self) -> tuple[str, ...]:
        """The keywords that `axis` and `random` give the function, after its fields."""
        return ("axis",) * (self.axis is not None) + ("rng",) * self.random

    @property
    def function_names(self) -> tuple[str, ...]:
        return (self.name, f"{self.name}_") if "inplace" in self.variants else (self.name,)


@dataclass(frozen=True)
class Group:
    """One spec's operators. `name` is a lower-case ASCII identifier, unique in the build."""

    name: str
    file: str
    title: str
    intro: Text | None
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Registry:
    """Everything that one build declares.

    `sources` holds the decoded text of each spec and helper module, by a relative POSIX path
    that does not depend on the working folder or the order of the arguments. `native_sources` holds
    the C and C++ files likewise. Their paths may start with "..", and `native_depth` leads from the
    highest folder that they reach down to where the paths start. `data_files` holds what
    `data_file` named, by paths like those, and a folder as its files.
    """

    ops: Mapping[str, Operator]
    groups: tuple[Group, ...]
    structs: Mapping[str, Struct]
    sources: Mapping[str, str]
    native_sources: Mapping[str, bytes] = field(default_factory=dict)
    native_depth: str = "."
    data_files: Mapping[str, bytes] = field(default_factory=dict)
