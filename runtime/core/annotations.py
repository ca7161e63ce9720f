"""The types in a generated function's signature: `f(x: Operand[ArrayT]) -> ArrayT`.

They describe arrays by their methods, so a type checker needs no framework. A framework's array
sets `ArrayT`. NumPy data sets nothing, so it joins any framework, and alone gives the default.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Never, Protocol, TypeAlias

import numpy.typing

NDArray: TypeAlias = numpy.typing.NDArray[Any]

if TYPE_CHECKING:
    from typing_extensions import TypeVar  # for `default`; type checkers bring their own copy

    _Kind = TypeVar("_Kind", covariant=True)

    class SomeArray(Protocol):
        """All that is known of a result if its operands may be of several kinds."""

        @property
        def shape(self) -> Any: ...
        @property
        def dtype(self) -> Any: ...
        def __array__(self) -> Any: ...

    class _Compares(Protocol[_Kind]):
        """`==` tells an array's kind better than its class: a `Parameter` gives a `Tensor`."""

        def __eq__(self, other: Any, /) -> _Kind | bool: ...  # type: ignore[override]

    class _Convertible(_Compares[_Kind], Protocol):
        def __array__(self) -> Any: ...

    class _Buffer(_Compares[_Kind], Protocol):
        def __buffer__(self, flags: int, /) -> memoryview: ...

    class _DaskArray(Protocol[_Kind]):
        """Its methods have no annotations."""

        @property  # type: ignore[misc]
        def __class__(self) -> type[_Kind]: ...  # type: ignore[override]
        @property
        def numblocks(self) -> Any: ...

    class _Table(Protocol):
        """A series or a data frame, which compares like an array but is only converted."""

        def to_numpy(self) -> Any: ...

    class _InMemory(Protocol):
        @property
        def __array_interface__(self) -> Any: ...

    class _Nested(Protocol[_Kind]):
        """A sequence other than a string. A framework's array has no `count`."""

        def __getitem__(self, index: int, /) -> _Kind: ...
        def __contains__(self, item: object, /) -> bool: ...
        @property
        def count(self) -> object: ...

    class _MixedList(Protocol[_Kind]):
        """`list[object]`, as mypy types a list of several kinds. It sets `Any` as the kind."""

        def append(self, item: object, /) -> None: ...
        def __getattribute__(self, name: str, /) -> _Kind: ...

    _Data: TypeAlias = complex | _InMemory | _Table
    _Single: TypeAlias = _Data | _Convertible[_Kind] | _Buffer[_Kind] | _DaskArray[_Kind]
    Operand: TypeAlias = _Single[_Kind] | _Nested["Operand[Never]"]
    Operands: TypeAlias = _Single[_Kind] | _Nested[Operand[_Kind]] | _MixedList[_Kind]
    ArrayT = TypeVar("ArrayT", bound=SomeArray, default=NDArray)

else:
    from typing import TypeVar

    ArrayT = TypeVar("ArrayT")

    class Operand(Generic[ArrayT]):
        """An array of the kind `ArrayT`, or anything that NumPy converts to an array."""

    class Operands(Generic[ArrayT]):
        """A member of a variadic input, or a list of all its members."""
