"""What generated code in MegEngine's dialect imports. Users store it, so these names stay."""

from ..graph import Graph
from .declaration import Declaration, Options
from .mgb import Config, SharedScalar
from .structs import Choice, Combination, Struct

__all__ = [
    "Choice",
    "Combination",
    "Config",
    "Declaration",
    "Graph",
    "Options",
    "SharedScalar",
    "Struct",
]
