"""What generated packages import. They are stored by users, so these names never change."""

from collections.abc import Callable, Sequence
from operator import floordiv, matmul, mod
from typing import Any, TypeAlias

from numpy import dtype
from numpy.typing import DTypeLike

from .core import operator
from .core.annotations import ArrayT, NDArray, Operand, Operands
from .core.axes import Axis
from .core.backends import is_array
from .core.builtins import builtin
from .core.composite import Composite
from .core.fields import Field
from .core.formulas import Formula
from .core.native import NativeLibrary
from .core.shapes import Signature

# What packages of format 1 have in place of `Operand` and `ArrayT`.
Array: TypeAlias = Any
# A seed, a generator of NumPy or PyTorch, a key of JAX, or None.
Rng: TypeAlias = Any

__all__ = [
    "NativeLibrary",
    "Array",
    "ArrayT",
    "Axis",
    "Composite",
    "DTypeLike",
    "Field",
    "Formula",
    "NDArray",
    "Operand",
    "Operands",
    "Operator",
    "Rng",
    "Signature",
    "dtype",
    "infix_floor_divide",
    "infix_matmul",
    "infix_pow",
    "infix_remainder",
]


def _infix(name: str, python: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """What a formula calls in place of a symbol that each framework defines in its own way."""

    def apply(left: Any, right: Any) -> Any:
        return (builtin(name) if is_array(left) or is_array(right) else python)(left, right)

    return apply


infix_floor_divide = _infix("floor_divide", floordiv)
infix_matmul = _infix("matmul", matmul)
infix_pow = _infix("pow", pow)
infix_remainder = _infix("remainder", mod)


class Operator(operator.Operator):
    """A `bound` declaration only names a utility operator, until it is given a kernel."""

    def __init__(self, *args: Any, bound: bool = False, **declared: Any) -> None:
        super().__init__(*args, **declared)
        self._names_utility = bound

    @property
    def bound(self) -> bool:
        return self._names_utility and not self.registered

    def apply(self, inputs: Sequence[Any], fields: dict[str, Any]) -> tuple[Any, ...]:
        if not self.bound:
            return super().apply(inputs, fields)
        from . import utility  # which needs tensors and graphs

        return (utility.call(self.name, inputs, fields),)
