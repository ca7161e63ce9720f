"""Kernels in C and C++: a package's compiled library, and its entry for NumPy's arrays."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ..errors import DTypeError, ShapeError, blame
from .dtypes import NDArray
from .kernels import Native
from .results import Expected
from .shapes import Bounded

# In the order of `od_dtype` in opdsl.h.
DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
# In the order of `od_python` in numpy.c.
_PYTHON_FUNCTIONS = (
    *("PyBytes_AsString", "PyLong_AsLongLong", "PyFloat_AsDouble", "PyUnicode_AsUTF8AndSize"),
    *("PyErr_Occurred", "PyErr_Format", "PyEval_SaveThread", "PyEval_RestoreThread", "Py_IncRef"),
)
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def address_of(symbol: Any) -> int:
    return ctypes.cast(symbol, ctypes.c_void_p).value or 0


def fill(
    library: ctypes.CDLL, table: str, values: Sequence[int], kind: Any = ctypes.c_size_t
) -> None:
    """Set an array or a structure that the library exports."""
    (kind * len(values)).in_dll(library, table)[:] = values


class NativeLibrary:
    """The library in a generated package's `folder`, which is loaded at a kernel's first use."""

    def __init__(self, module_file: str, folder: str, digest: str) -> None:
        self._folder = Path(os.path.abspath(module_file)).with_name(folder)
        self._digest = digest

    def kernel(self, key: str) -> Callable[[], NativeKernel]:
        return lambda: NativeKernel(_load(self._folder, self._digest), key, self._digest)


@functools.cache
def _load(folder: Path, digest: str) -> ctypes.CDLL:
    from ...common.native.compiler import library_path

    try:
        library = ctypes.CDLL(str(library_path(folder, digest)))
    except OSError:  # it is damaged, or was linked on another system
        library = ctypes.CDLL(str(library_path(folder, digest, rebuild=True)))
    functions = [address_of(ctypes.pythonapi[name]) for name in _PYTHON_FUNCTIONS]
    objects = map(id, (None, True, ValueError, np.ndarray))
    fill(library, "od_python", [*functions, *objects, object.__basicsize__])
    return library


class NativeKernel(Native):
    """One operator of a library. `digest` tells its builds apart."""

    def __init__(self, library: ctypes.CDLL, key: str, digest: str) -> None:
        self.library = library
        self.key = key
        self.digest = digest
        self._operator = self._ask("od_find", key.encode())
        if not self._operator:
            raise ImportError(f"its compiled library has no kernel {key}")

    def _ask(self, function: str, argument: Any) -> int:
        found = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)((function, self.library))
        return found(argument)  # type: ignore[no-any-return]

    def entry(self, getter: str) -> int:
        """The address of the function that a framework calls, or 0 if it has none."""
        return self._ask(getter, self._operator)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a native kernel runs only through its own operator")

    def on_host(
        self, expected: Expected, empty: Callable[..., NDArray] = np.empty
    ) -> Callable[..., Any]:
        """`empty` makes the outputs. `opdsl test` gives one that watches their memory."""
        name, results = expected.op.name, expected.result_types
        assert results is not None
        shapes = expected.bounded_shapes() or [result.shape for result in results]
        bounded = list({n.name: n for s in shapes for n in s if isinstance(n, Bounded)}.values())
        rooms = [
            (tuple(n.limit if isinstance(n, Bounded) else n for n in shape), result.dtype)
            for shape, result in zip(shapes, results, strict=True)
        ]
        dtypes = [t.dtype.name if t else "bool" for t in (*expected.operand_types, *results)]
        if unknown := set(dtypes).difference(DTYPES):
            raise DTypeError(name, f"a native kernel cannot take the dtype {min(unknown)}")
        codes = bytes(map(DTYPES.index, [*dtypes, *["int64"] * len(bounded)]))
        binding = bytes(ctypes.c_size_t(self._operator)) + codes
        run = _new_function(address_of(self.library.od_method), binding, None)
        shape, dtype = rooms[0]

        def compute_one(*arguments: Any) -> NDArray:
            try:
                result = empty(shape, dtype)
                run(*arguments, result)
            except Exception as error:
                raise blame(name, error)  # noqa: B904
            return result

        def compute(*arguments: Any) -> Any:
            sizes = {size.name: np.array(-1) for size in bounded}
            try:
                arrays = [empty(*room) for room in rooms]
                run(*arguments, *arrays, *sizes.values())
            except Exception as error:
                raise blame(name, error)  # noqa: B904
            if bounded:
                arrays = [_used(name, *pair, sizes) for pair in zip(arrays, shapes, strict=True)]
            return expected.op.pack(arrays)

        return compute if bounded or len(rooms) > 1 else compute_one


def _used(name: str, room: NDArray, shape: Sequence[Any], sizes: dict[str, NDArray]) -> NDArray:
    """The part of an output that the kernel has filled."""
    key = []
    for size in shape:
        found = int(sizes[size.name]) if isinstance(size, Bounded) else size
        if isinstance(size, Bounded) and not 0 <= found <= size.limit:
            did = "did not set" if found == -1 else f"gave {found} for"
            raise ShapeError(name, f"its kernel {did} {size.name}, which is at most {size.limit}")
        key.append(slice(found))
    return room if room.shape == tuple(part.stop for part in key) else room[(*key,)].copy()
