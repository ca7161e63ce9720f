"""The values in a `pdef`, which are numbers or C text."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Mapping

from ..diagnostics import Problem, suggest
from ..dtype_names import NAMES
from ..model import Constant
from .arguments import Given, Refused, shown
from .fields import plain

RANGES = {"int32": (-(2**31), 2**31 - 1), "uint32": (0, 2**32 - 1), "uint64": (0, 2**64 - 1)}
_LARGEST = {"float32": 3.4028235677973366e38, "float64": sys.float_info.max}
C_TYPES = ("bool", *RANGES, *_LARGEST, "dtype")

_INTEGER = re.compile(r"([-+]?)(0x[\da-f]{1,32}|0b[01]{1,64}|\d{1,40})(?:u?l{0,2}|l{1,2}u)", re.I)
_FLOAT = re.compile(
    r"([-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan))[fl]?", re.I
)
_WORDS: Mapping[str, Constant] = {"true": True, "false": False, "True": True, "False": False}
_DTYPES = {"byte": "uint8", **{name: name for name in NAMES}}


def c_value(given: Given, name: str, type: str, constants: Mapping[str, Constant]) -> Constant:
    """The value of the field or constant `name`, as Python has it."""
    value = plain(given.value)
    help = "write a number, C text such as '1e-4f', or the name of one of the struct's constants"
    if isinstance(value, str):
        text = value.strip()
        if text in constants and constants[text] is None:
            raise Refused
        value = constants[text] if text in constants else _WORDS.get(text, _number(text))
        if value is None:
            value, help = text, suggest(text, [*constants, "true", "false"], help)

    if type == "dtype":
        if isinstance(value, str) and (key := value.removeprefix("DTypeEnum::").lower()) in _DTYPES:
            return _DTYPES[key]
        known = [f"DTypeEnum::{name.capitalize()}" for name in _DTYPES]
        help = suggest(shown(value).strip("'"), known, "write it like 'DTypeEnum::Float32'")
    elif type == "bool":
        if isinstance(value, int) and value in (0, 1):
            return bool(value)
        help = "write 'true' or 'false'"
    elif isinstance(value, (int, float)) and not isinstance(value, bool):
        if type in _LARGEST:
            if not _LARGEST[type] < abs(value) < math.inf:
                return float(value)
            help = "it is too large for that type"
        else:
            low, high = RANGES[type]
            if low <= value <= high and value == int(value):
                return int(value)
            help = f"the range of {type} is the whole numbers from {low} to {high}"
    message = f"{shown(given.value)} is not a valid {type} for {name!r}"
    raise given.refuse(Problem.BAD_DEFAULT, message, help)


def c_integer(given: Given, text: str) -> int:
    """The value of an enum's member: a whole number, or `1 << n`."""
    value, *shifts = (_number(part.strip()) for part in text.strip("() ").split("<<", 1))
    shift = shifts[0] if shifts else 0
    if isinstance(value, int) and isinstance(shift, int) and 0 <= shift < 64:
        return value << shift
    message = f"the value of the member {shown(given.value)} is not a whole number"
    raise given.refuse(Problem.WRONG_VALUE, message, "write it like 'A = 2' or 'A = 1 << 2'")


def _number(text: str) -> int | float | None:
    if match := _INTEGER.fullmatch(text):
        sign, digits = match.groups()
        octal = digits.startswith("0") and digits.isdigit()
        try:
            return int(sign + digits, 8 if octal else 0)
        except ValueError:
            return None
    match = _FLOAT.fullmatch(text)
    return float(match[1]) if match else None
