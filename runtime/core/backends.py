"""The kinds of array: what each must provide, and which one a value belongs to."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ..errors import DTypeError, OpError, ParamError, ShapeError, blame
from . import seeds
from .dtypes import WEAK, DType, NDArray
from .foreign import hooks
from .primitive import Primitive
from .shapes import ArrayType

if TYPE_CHECKING:
    from .call import Call


class Access(NamedTuple):
    """How the fast path reads an operand `{x}`, as Python expressions."""

    key: str  # all that a call's resolution depends on
    data: str = "{x}"  # what a shortcut computes on
    is_traced: bool = False  # whether torch.compile's stand-ins have this class too
    names: Mapping[str, Any] = {}  # what the expressions use besides the operand


# A function of the fields' values and the operands' data. Then, where that data is not the operand
# itself, one that makes results of what it gives, the operands and the fields.
Shortcut: TypeAlias = tuple[Callable[..., Any], Callable[..., Any] | None]


class Backend(ABC):
    """One kind of array, and how operators run on it."""

    name: str
    key = "numpy"  # under which an operator declares a kernel for these arrays
    xp: Any  # the Array API namespace that a framework's portable kernels get
    conjugates = True  # whether a complex gradient is the conjugate of the plain transpose
    access: Access | None = None  # None keeps these arrays off the fast path

    def type_of(self, array: Any) -> ArrayType:
        return ArrayType(array.shape, array.dtype)

    def canonical(self, dtype: DType) -> DType:
        """The dtype that stands in for `dtype` here."""
        return dtype

    def own_dtype(self, dtype: DType) -> Any:
        """The dtype as this backend's own functions take it."""
        return self.canonical(dtype)

    def scalar_type(self, value: Any) -> type | None:
        """The type of the Python scalar that `value` is, or stands for while it is traced."""
        return type(value) if type(value) in WEAK else None

    def adopt(self, constant: NDArray, peer: Any) -> Any:
        """Convert a NumPy operand for a call in which `peer` is an array of this backend."""
        return constant

    def lift(self, owner: str, what: str, value: Any, peer: Any) -> Any:
        """What a kernel or formula gave, as an array like `peer`."""
        backend = backend_of(value)
        if backend is self:
            return value
        if backend is not None and backend is not backends[np.ndarray]:
            raise OpError(owner, f"{what} is a {backend.name} array, where {self.name} is needed")
        return self.from_numpy(as_numpy(owner, what, value), peer)

    def from_numpy(self, data: NDArray, peer: Any) -> Any:
        return self.adopt(data, peer)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.astype(dtype)

    @abstractmethod
    def run(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]:
        """The results for operands that are adopted and cast."""

    def draw(self, name: str, generator: Any, peer: Any) -> Any:
        """A new seed for the operator `name`, from a generator or else the default source."""
        return seeds.draw(generator=generator)

    def fixed_seed(self, name: str, seed: NDArray, peer: Any) -> Any:
        """The seed for a number that the caller gave."""
        return seed

    def key_data(self, name: str, rng: Any, *, on_host: bool) -> Any:
        """The integers in an array that is given as `rng`; with `on_host`, in NumPy if need be."""
        return rng

    def needs_gradient(self, array: Any) -> bool:
        """Whether a gradient may be asked of what is computed from this array now."""
        return False

    def follows_kernel(self, call: Call) -> bool:
        """Whether the gradient comes from what the kernel does to this backend's arrays."""
        return False

    def shortcut(self, call: Call, operands: Sequence[Any]) -> Shortcut | None:
        """How the fast path runs this call on operands with the same `access` key, if it can."""
        return None

    def before_write(
        self, op: Primitive, destinations: Sequence[Any], inputs: Sequence[Any], *, inplace: bool
    ) -> Sequence[Any]:
        """Refuse the write, or give the inputs to compute it from."""
        raise ParamError(op.name, f"cannot write to a destination among {self.name} arrays")

    def can_resize(self, destination: Any) -> bool:
        return False

    def store(self, op: Primitive, destination: Any, result: Any) -> None:
        """Write a result whose shape and dtype are known to fit. It may be a NumPy array."""
        raise NotImplementedError


# Each backend adds its array type as its module is imported.
backends: dict[type, Backend] = {}


def backend_of(value: object) -> Backend | None:
    """The backend of an array; None for a list, a scalar or anything else."""
    found = backends.get(type(value))
    if found or value is None or type(value) in WEAK:
        return found
    for kind, backend in tuple(backends.items()):  # another thread may be adding one
        if isinstance(value, kind):
            return backend
    framework: Backend | None = hooks.find_backend(value)
    return framework


def is_array(value: object) -> bool:
    return backend_of(value) is not None


def is_host_data(value: object) -> bool:
    """Whether it is a NumPy array, or no array at all."""
    return backend_of(value) in (None, backends[np.ndarray])


def type_of(array: Any) -> ArrayType:
    backend = backend_of(array)
    return ArrayType(array.shape, array.dtype) if backend is None else backend.type_of(array)


def types_of(operands: Iterable[Any]) -> list[ArrayType | None]:
    return [None if operand is None else type_of(operand) for operand in operands]


def choose(name: str, values: Iterable[Any]) -> tuple[Backend, Any]:
    """The backend that owns a call, and one of its arrays. NumPy arrays join any other."""
    chosen = numpy = backends[np.ndarray]
    peer = None
    for value in values:
        backend = backend_of(value)
        if backend is not None and backend is not numpy and backend is not chosen:
            if peer is not None:
                raise DTypeError(name, f"cannot mix {chosen.name} and {backend.name} arrays")
            chosen, peer = backend, value
    return chosen, peer


def require_own_arrays(name: str, backend: Backend) -> None:
    if backend.key != "numpy":
        raise DTypeError(name, f"works on NumPy arrays, tensors and vars, not on {backend.name}")


def nests_arrays(value: object, depth: int = 0) -> bool:
    """Whether nested lists hold an array that is not NumPy's."""
    if not isinstance(value, list | tuple):
        return bool(depth) and not is_host_data(value)
    if depth >= 64 or WEAK.keys() >= set(map(type, value)):  # NumPy's limit on dimensions
        return False
    return any(nests_arrays(item, depth + 1) for item in value)


def as_numpy(owner: str, label: str, value: Any) -> NDArray:
    """Convert data to a plain NumPy array, unless that would lose something."""
    if type(value) is not np.ndarray:
        refuse_lossy(owner, label, value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise blame(owner, error, ShapeError)  # noqa: B904
    if array.dtype.hasobject or (array.dtype.kind in "SU" and array is not value):
        got = f"dtype {array.dtype}" if array is value else type(value).__name__
        raise DTypeError(owner, f"{label} must be an array of numbers, got {got}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def refuse_lossy(owner: str, label: str, value: Any, depth: int = 0) -> None:
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(value, masked.MaskedArray):
        raise DTypeError(owner, f"{label} is a masked array, and its mask would be lost")
    if _is_of_another_runtime(value):
        problem = f"{label} is a {type(value).__name__} of another copy of opdsl's runtime"
        raise DTypeError(owner, f"{problem}; a standalone package takes no tensors or vars")
    if isinstance(value, list | tuple) and depth < 64:  # NumPy's limit on dimensions
        if not WEAK.keys() >= set(map(type, value)):
            for item in value:
                refuse_lossy(owner, label, item, depth + 1)
    elif depth and (backend := backend_of(value)) and backend is not backends[np.ndarray]:
        raise DTypeError(owner, f"{label} is a list of {backend.name} arrays; stack them first")


def _is_of_another_runtime(value: Any) -> bool:
    """Whether it is a tensor or var that would be taken for plain data, and lose its history."""
    if isinstance(value, np.ndarray | np.generic) or not hasattr(value, "_become_view_of"):
        return False
    return backend_of(value) is None
