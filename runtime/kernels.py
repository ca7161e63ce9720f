"""An operator's implementation: its kernels and its shape and dtype rules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .errors import NoKernelError, blame
from .shapes import Signature

# Gives a callable of a spec. Nothing is evaluated or imported until the operator needs it.
Loader: TypeAlias = Callable[[], Callable[..., Any]]
ShapeRule: TypeAlias = Literal["elementwise"] | Signature | Loader | None
# A string is a dtype's name, and an int the position of an input.
DTypeRule: TypeAlias = Loader | tuple[str | int | Loader, ...] | None

_Value = TypeVar("_Value")

BACKENDS = ("default", "numpy", "torch", "jax", "dask")


class Kernel(NamedTuple):
    """`backend` is the key that it was given under."""

    function: Callable[..., Any]
    backend: str
    portable: bool

    @property
    def ufunc(self) -> np.ufunc | None:
        """The function, if it is an element-wise NumPy ufunc with one result."""
        function = self.function
        plain = isinstance(function, np.ufunc) and function.nout == 1 and not function.signature
        return function if plain else None  # type: ignore[return-value]


class Memo(dict[Any, Any]):
    """A cache that starts again when it is full, which keeps a hit as cheap as a dict's."""

    def keep(self, key: Any, value: _Value) -> _Value:
        if len(self) >= 1024:
            self.clear()
        self[key] = value
        return value


class Implementation:
    """Never changed: `register_kernel` makes a new one, and compiled functions keep the old."""

    def __init__(
        self, name: str, kernels: Mapping[str, Loader], shape: ShapeRule, out_dtype: DTypeRule
    ) -> None:
        self.name = name
        self.kernels = kernels
        self.shape = shape
        self.out_dtype = out_dtype
        self.answers = Memo()  # of the rules
        self._loaded: dict[str, Kernel] = {}

    def kernel(self, backend: str) -> Kernel:
        """The backend's own kernel, else the default one, else NumPy's."""
        if backend not in self._loaded:
            key = next((key for key in (backend, "default", "numpy") if key in self.kernels), None)
            if key is None:
                where = f" for {backend}, only for {', '.join(self.kernels)}" * bool(self.kernels)
                raise NoKernelError(self.name, f"no kernel{where}; give one to register_kernel")
            function = self.load(self.kernels[key])
            self._loaded[backend] = Kernel(function, key, _takes_xp(function))
        return self._loaded[backend]

    def has_kernel(self, backend: str) -> bool:
        return any(key in self.kernels for key in (backend, "default", "numpy"))

    @functools.cached_property
    def portable(self) -> Callable[..., Any] | None:
        """The kernel that runs on any Array API namespace, if there is one."""
        if self.has_kernel("default") and (kernel := self.kernel("default")).portable:
            return kernel.function
        return None

    def load(self, loader: Loader) -> Callable[..., Any]:
        try:
            return loader()
        except Exception as error:
            raise blame(self.name, error, NoKernelError)  # noqa: B904


def loaded(function: Callable[..., Any]) -> Loader:
    return lambda: function


def _takes_xp(function: Callable[..., Any]) -> bool:
    try:
        return not isinstance(function, np.ufunc) and "xp" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # a built-in without a signature
        return False
