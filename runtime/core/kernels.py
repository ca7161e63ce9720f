"""An operator's implementation: its kernels and its shape and dtype rules."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ...common.locks import cached_property
from ..errors import NoKernelError, blame
from .shapes import Signature

# Gives a callable of a spec. Nothing is evaluated or imported until the operator needs it.
Loader: TypeAlias = Callable[[], Callable[..., Any]]
ShapeRule: TypeAlias = Literal["elementwise"] | Signature | Loader | None
# A string is a dtype's name, and an int the position of an input.
DTypeRule: TypeAlias = Loader | tuple[str | int | Loader, ...] | None

_Value = TypeVar("_Value")

BACKENDS = ("default", "numpy", "torch", "jax", "dask")


class Native(ABC):
    """A kernel in C or C++. `NativeKernel`, which needs the modules above, is the one kind."""

    @abstractmethod
    def on_host(self, expected: Any) -> Callable[..., Any]:
        """The call's `compute`, given its `Expected`."""


class Kernel(NamedTuple):
    """`backend` is the key that it was given under."""

    function: Callable[..., Any]
    backend: str
    portable: bool


class Memo(dict[Any, Any]):
    """A cache that is emptied when it is full, which keeps a hit as cheap as a dict's."""

    def keep(self, key: Any, value: _Value) -> _Value:
        if len(self) >= 1024:
            self.clear()
        self[key] = value
        return value

    def __reduce__(self) -> tuple[type[Memo], tuple[()]]:
        return Memo, ()  # it is pickled empty


class Implementation:
    """Never changed: `register_kernel` makes a new one, and compiled functions keep the old."""

    def __init__(
        self, name: str, kernels: Mapping[str, Loader], shape: ShapeRule, out_dtype: DTypeRule
    ) -> None:
        self.name = name
        self.kernels = kernels
        self.shape = shape
        self.out_dtype = out_dtype
        self.runs_on_numpy = "default" in kernels or "numpy" in kernels
        # The fields that resolving a call may read; None for all. `copy` decides about views.
        self.fields_read: Collection[str] | None = None
        if not any(
            map(callable, [shape, *(out_dtype if isinstance(out_dtype, tuple) else [out_dtype])])
        ):
            sizes = shape.names if isinstance(shape, Signature) else ()
            self.fields_read = {"copy", *sizes}
        self.calls = Memo()  # the resolved `Call`s
        self.fast_paths = Memo()
        self._loaded: dict[str, Kernel] = {}

    def kernel(self, backend: str) -> Kernel:
        """The backend's own kernel, else the default one, else NumPy's."""
        if backend not in self._loaded:
            key = next((key for key in (backend, "default", "numpy") if key in self.kernels), None)
            if key is None:
                where = f" for {backend}, only for {', '.join(self.kernels)}" * bool(self.kernels)
                raise NoKernelError(self.name, f"no kernel{where}; give one to register_kernel")
            function = self.load(self.kernels[key])
            portable = not isinstance(function, np.ufunc) and has_parameter(function, "xp")
            self._loaded[backend] = Kernel(function, key, portable)
        return self._loaded[backend]

    @cached_property
    def portable(self) -> Callable[..., Any] | None:
        """The kernel that runs on any Array API namespace, if there is one."""
        if self.runs_on_numpy and (kernel := self.kernel("default")).portable:
            return kernel.function
        return None

    def load(self, loader: Loader) -> Callable[..., Any]:
        try:
            return loader()
        except Exception as error:
            raise blame(self.name, error, NoKernelError)  # noqa: B904


def loaded(function: Callable[..., Any]) -> Loader:
    return lambda: function


def has_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):  # a built-in without a signature
        return False
