"""Shapes with unknown dimensions, broadcasting, and shape signatures."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Number
from types import EllipsisType
from typing import Any, NamedTuple, NoReturn, TypeAlias

from .dtypes import DType
from .errors import ShapeError

# None is a size that is not known. A framework's symbolic size counts as an int.
Shape: TypeAlias = tuple[int | None, ...]


class ArrayType(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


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
        raise ShapeError("needs the size of a dimension that is not known until the graph runs")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = _refuse
    __bool__ = __index__ = __int__ = __float__ = __array__ = _refuse

    def __repr__(self) -> str:
        return "?"


def known(size: object) -> bool:
    """Whether a shape rule may compare this size."""
    return size is not None and not isinstance(size, Unknown)


def guarded(shape: Shape) -> tuple[Any, ...]:
    return tuple([Unknown() if size is None else size for size in shape])


def unguarded(shape: Iterable[Any]) -> Shape:
    return tuple([size if known(size) else None for size in shape])


def is_static(shape: Shape) -> bool:
    return all(size is not None for size in shape)


def may_equal(left: Shape, right: Shape) -> bool:
    return len(left) == len(right) and all(
        a is None or b is None or a == b for a, b in zip(left, right, strict=True)
    )


def broadcast(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    """The common shape. Unknown sizes come back as they were given."""
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            current = result[axis]
            if known(current) and current == 1:
                result[axis] = size
            elif known(size) and size != 1:
                if known(current) and current != size:
                    listed = " and ".join(str(tuple(shape)) for shape in shapes)
                    raise ShapeError(f"shapes {listed} do not broadcast")
                result[axis] = size
    return tuple(result)


class Signature:
    """A parsed shape signature.

    Each of `inputs` lists one input's dimensions. `outputs` takes, by name, the dimensions and
    fields that the outputs use.
    """

    def __init__(
        self,
        text: str,
        inputs: Sequence[tuple[EllipsisType | str | int, ...]],
        outputs: Callable[..., Sequence[tuple[Any, ...]]],
    ) -> None:
        self.text = text
        self.inputs = inputs
        self.outputs = outputs

    def core(self, position: int) -> tuple[bool, tuple[Any, ...]]:
        """Whether the operand at `position` may have leading dimensions, and its other ones."""
        return _split(self.inputs[min(position, len(self.inputs) - 1)])

    def infer(
        self, names: Sequence[str], shapes: Sequence[Shape | None], fields: Mapping[str, Any]
    ) -> list[Shape]:
        sizes: dict[Any, int | None]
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
                elif size is not None and size != wanted:
                    label = f"{dimension} = " if isinstance(dimension, str) else "a size of "
                    given = ", ".join(f"{n} {s}" for n, s in zip(names, shapes, strict=True))
                    self._refuse(f"{name} has {size} where {label}{wanted} is needed; got {given}")
        try:
            batch = broadcast(*leading)
        except ShapeError:
            self._refuse(f"the leading dimensions of {list(shapes)} do not broadcast")
        code = self.outputs.__code__
        used = [sizes.get(name) for name in code.co_varnames[: code.co_argcount]]
        groups = map(_split, self.outputs(*guarded(tuple(used))))
        return [(batch if batched else ()) + unguarded(core) for batched, core in groups]

    def _refuse(self, problem: str) -> NoReturn:
        raise ShapeError(f"{problem} (signature {self.text})") from None


def _split(group: tuple[Any, ...]) -> tuple[bool, tuple[Any, ...]]:
    batched = bool(group) and group[0] is ...
    return batched, group[batched:]
