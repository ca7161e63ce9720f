"""The dtypes that a spec can name, and their kinds."""

from collections.abc import Mapping, Sequence

from .model import Operator

_SIGNED = ("int8", "int16", "int32", "int64")
_UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
_REAL = ("float16", "bfloat16", "float32", "float64")
_COMPLEX = ("complex64", "complex128")
NAMES = ("bool", *_SIGNED, *_UNSIGNED, *_REAL, *_COMPLEX)
KINDS: Mapping[str, Sequence[str]] = {
    "any": NAMES,
    "numeric": NAMES[1:],
    "integral": _SIGNED + _UNSIGNED,
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "real floating": _REAL,
    "complex floating": _COMPLEX,
}


def expanded(accepts: Sequence[str]) -> list[str]:
    """The dtypes that these kinds and names stand for."""
    return list(dict.fromkeys(name for kind in accepts for name in KINDS.get(kind, [kind])))


def accepted(op: Operator, input: str) -> Sequence[str]:
    """The dtypes that the declaration lets this input have."""
    return next((expanded(group.accepts) for group in op.dtypes if input in group.inputs), NAMES)


def takes_complex(op: Operator) -> bool:
    """Whether the declaration lets some input be complex."""
    return any(not set(_COMPLEX).isdisjoint(accepted(op, each.name)) for each in op.inputs)


def needs_64_bits(op: Operator) -> bool:
    """Whether some input takes a 64-bit dtype, but not the 32-bit one that JAX would make of it."""
    narrowed = {
        "float64": "float32",
        "int64": "int32",
        "uint64": "uint32",
        "complex128": "complex64",
    }
    groups = (expanded(group.accepts) for group in op.dtypes)
    return any(narrowed.get(name, name) not in names for names in groups for name in names)
