"""`_mgb` and `config`, as bodies in MegEngine's dialect see them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import backends

if TYPE_CHECKING:
    from .invocation import Invocation


@dataclasses.dataclass
class Config:
    """The label of a call's graph nodes, its device and its result's dtype."""

    name: str | None = None
    comp_node: str | None = None
    dtype: Any = None


@dataclasses.dataclass(eq=False)
class SharedScalar:
    """A number that can be changed after a call has been given it."""

    value: Any

    def get(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        self.value = value

    def __float__(self) -> float:
        return float(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.value, dtype)

    def __repr__(self) -> str:
        return f"SharedScalar({self.value!r})"


class Results(tuple[Any, ...]):
    """What `_create_opr` gives. A body may index it, or leave it to be unpacked on return."""


class _AnyArray(type):
    def __instancecheck__(cls, value: object) -> bool:
        return backends.is_array(value)


class _Bindings:
    """`_mgb._Opr`, on which every name is a function."""

    def __init__(self, call: Invocation) -> None:
        self.__call = call

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def binding(*arguments: Any, **fields: Any) -> Any:
            config = next((each for each in arguments if isinstance(each, Config)), None)
            config = fields.pop("config", config)
            others = [each for each in arguments if not isinstance(each, Config)]
            return self.__call.invoke(name, others, fields, config)

        return binding


class Mgb:
    """`_mgb` during one call."""

    SharedScalar = SharedScalar

    class SymbolVar(metaclass=_AnyArray):
        """For `isinstance`: an array value of any kind."""

    def __init__(self, call: Invocation) -> None:
        self._call = call
        self._Opr = _Bindings(call)

    @property
    def CompGraph(self) -> type:
        """Imported late: a standalone package carries the compiler only if a spec names it."""
        from ..compiler.standard import Graph

        return Graph

    def _create_opr(
        self, name: str, inputs: Iterable[Any], params: Iterable[Any], config: Config | None
    ) -> tuple[Any, ...]:
        return Results(self._call.run(list(inputs), self._call.merged(params), config))

    @staticmethod
    def _SetGradCallbackPyWrapper(callback: Any) -> Any:
        """The runtime takes Python's callables as they are."""
        return callback

    _CompGraphCallbackPyWrapperNoEager = _SetGradCallbackPyWrapper
