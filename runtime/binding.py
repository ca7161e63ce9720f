"""What generated packages import. They are stored by users, so these names never change."""

from typing import Any, TypeAlias

from numpy import dtype
from numpy.typing import DTypeLike

from .composite import Composite
from .fields import Field
from .formulas import Formula
from .operator import Operator
from .shapes import Signature

# The kind of a result follows from the arguments: NumPy, Tensor, Var or a framework's array.
Array: TypeAlias = Any

__all__ = ["Array", "Composite", "DTypeLike", "Field", "Formula", "Operator", "Signature", "dtype"]
