"""What generated code in MegEngine's dialect imports. Users store it, so these names stay."""

from ..arrays.graph import GraphBuilder as Graph
from ..core.structs import Choice, Combination, Struct
from .declaration import Declaration, Options
from .mgb import Config, SharedScalar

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
