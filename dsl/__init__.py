"""The words that a spec is written in. A spec sees them with or without importing them."""

from .vocabulary import (
    Doc,
    Field,
    Native,
    camel2underscore,
    data_file,
    decl_opr,
    decl_raw_opr,
    pdef,
)

__all__ = [
    "Doc",
    "Field",
    "Native",
    "camel2underscore",
    "data_file",
    "decl_opr",
    "decl_raw_opr",
    "pdef",
]
