"""Shapes with unknown dimensions, broadcasting, and shape signatures."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Number
from types import EllipsisType
from typing import Any, NamedTuple, NoReturn, TypeAlias

from ..errors import ShapeError, UnknownSizeError
from .dtypes import DType
from .foreign import differ, surely

# None is a size that is not known. A framework's symbolic size counts as an int.
Shape: TypeAlias = tuple[int | None, ...]


class ArrayType(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


# Equal types from here are one object, which makes keys that hold them quick to compare.
interned_type = functools.lru_cache(maxsize=1024)(ArrayType)


class NoBroadcastType(ArrayType):
    """The type of an operand that element-wise operators must not broadcast."""


class Unknown:
    """How authors' code sees an unknown size: it survives arithmetic and refuses all else.

    Each is a new object, since tuples compare their items by identity first.
    """

    def _arithmetic(self, other: object = 0) -> Any:
        return Unknown() if isinstance(other, Number | Unknown) else NotImplemented

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _arithmetic
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = __mod__ = __rmod__ = _arithmetic
    __pow__ = __rpow__ = __neg__ = __pos__ = __abs__ = __ceil__ = __floor__ = _arithmetic

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise UnknownSizeError(
            "needs the size of a dimension that is not known until the graph runs"
        )

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = _refuse
    __bool__ = __index__ = __int__ = __float__ = __array__ = _refuse

    def __repr__(self) -> str:
        return "?"


class Bounded(Unknown):
    """A size that depends on the data, and is at most `limit`."""

    def __init__(self, name: str, limit: Any) -> None:
        self.name = name
        self.limit = max(limit, 0) if type(limit) is int else limit


def known(size: object) -> bool:
    """Whether a shape rule may compare this size."""
    return size is not None and not isinstance(size, Unknown)


def with_unknowns(shape: Shape) -> tuple[Any, ...]:
    """The shape as authors' code sees it, with an `Unknown` for each None."""
    return tuple([Unknown() if size is None else size for size in shape])


def without_unknowns(shape: Iterable[Any]) -> Shape:
    return tuple([size if known(size) else None for size in shape])


def is_static(shape: Shape) -> bool:
    return all(size is not None for size in shape)


def wide_dimensions(shape: Shape) -> int:
    """How many dimensions are longer than 1. Only those affect the memory layout."""
    return len(shape) - shape.count(1)


def may_equal(left: Shape, right: Shape) -> bool:
    """For shapes that must be equal."""
    return len(left) == len(right) and all(
        a is None or b is None or not differ(a, b) for a, b in zip(left, right, strict=True)
    )


def surely_equal(left: Sequence[Any], right: Sequence[Any]) -> bool:
    """`==` for shapes, some of whose sizes may depend on data that PyTorch is only tracing."""
    if type(left) is type(right) is tuple and {int}.issuperset(map(type, left + right)):
        return left == right
    return len(left) == len(right) and all(map(surely, map(operator.eq, left, right)))


def merge_shapes(shape: Shape, other: Shape) -> Shape:
    return tuple(b if a is None else a for a, b in zip(shape, other, strict=True))


def require_shape(shape: Shape, wanted: Shape, owner: str, what: str, where: str) -> Shape:
    """All that is known of two shapes which must be equal."""
    if not may_equal(shape, wanted):
        raise ShapeError(owner, f"{what} has shape {shape}, but {where} has {wanted}")
    return merge_shapes(shape, wanted)


def broadcast(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    """The common shape. Unknown sizes come back as they were given."""
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            current = result[axis]
            if known(current) and surely(current == 1):
                result[axis] = size
            elif known(size) and not surely(size == 1):
                if known(current) and differ(current, size):
                    listed = " and ".join(str(tuple(shape)) for shape in shapes)
                    raise ShapeError(f"shapes {listed} do not broadcast")
                result[axis] = size
    return tuple(result)


class Signature(NamedTuple):
    """A parsed shape signature.

    Each of `inputs` lists one input's dimensions. `outputs` takes, by name, the dimensions and
    fields that the outputs use, and `bounds` likewise gives the limit of each size that depends on
    the data. `absent_size` is that of a dimension which only an absent input has.
    """

    text: str
    inputs: Sequence[tuple[EllipsisType | str | int, ...]]
    outputs: Callable[..., Sequence[tuple[Any, ...]]]
    bounds: Callable[..., Mapping[str, Any]] | None = None
    absent_size: int | None = None

    @property
    def names(self) -> list[str]:
        """The dimensions and fields that the outputs' shapes follow from."""
        return [
            name for rule in (self.outputs, self.bounds) if rule for name in parameters_of(rule)
        ]

    def core(self, position: int) -> tuple[bool, tuple[Any, ...]]:
        """Whether the operand at `position` may have leading dimensions, and its other ones."""
        return _split(self.inputs[min(position, len(self.inputs) - 1)])

    def infer(
        self, names: Sequence[str], shapes: Sequence[Shape | None], fields: Mapping[str, Any]
    ) -> list[tuple[Any, ...]]:
        """The outputs' shapes, with an `Unknown` for each size that is not known."""
        sizes: dict[Any, Any]
        sizes = {name: value for name, value in fields.items() if type(value) is int}
        leading = []
        for position, (name, shape) in enumerate(zip(names, shapes, strict=True)):
            if shape is None:
                continue
            batched, core = self.core(position)
            extra = len(shape) - len(core)
            if extra < 0 or (extra and not batched):
                needed = f"{'at least ' * batched}{len(core)} dimension{'s' * (len(core) != 1)}"
                self._refuse(f"{name} has shape {shape}, but needs {needed}")
            leading.append(shape[:extra])
            for dimension, size in zip(core, shape[extra:], strict=True):
                wanted = sizes.get(dimension) if isinstance(dimension, str) else dimension
                if wanted is None:
                    sizes[dimension] = size
                elif size is not None and differ(size, wanted):
                    label = f"{dimension} = " if isinstance(dimension, str) else "a size of "
                    given = ", ".join(f"{n} {s}" for n, s in zip(names, shapes, strict=True))
                    self._refuse(f"{name} has {size} where {label}{wanted} is needed; got {given}")
        try:
            batch = broadcast(*leading)
        except ShapeError:
            self._refuse(f"the leading dimensions of {list(shapes)} do not broadcast")

        def evaluate(rule: Callable[..., Any]) -> Any:
            used = [sizes.get(name, self.absent_size) for name in parameters_of(rule)]
            return rule(*with_unknowns(tuple(used)))

        limits = evaluate(self.bounds) if self.bounds else {}
        sizes |= {name: Bounded(name, limit) for name, limit in limits.items()}
        groups = map(_split, evaluate(self.outputs))
        return [(batch if batched else ()) + core for batched, core in groups]

    def _refuse(self, problem: str) -> NoReturn:
        raise ShapeError(f"{problem} (signature {self.text})") from None


def parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _split(group: tuple[Any, ...]) -> tuple[bool, tuple[Any, ...]]:
    batched = bool(group) and group[0] is ...
    return batched, group[batched:]


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether it may, as far as the sizes are known."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(target) >= len(shape) and all(
        size is None or wanted is None or surely(size == 1) or not differ(size, wanted)
        for size, wanted in pairs
    )
