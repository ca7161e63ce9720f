"""Native kernels as CPU kernels of PyTorch's dispatcher, through its stable C interface."""

from __future__ import annotations

import ctypes
import functools
import sys
from pathlib import Path

import torch

from ..core.native import DTYPES, NativeKernel, address_of, fill
from ..core.primitive import Primitive
from ..core.state import warn
from ..errors import blame

# The release whose conventions for a kernel's stack torch.c follows.
_STACK_VERSION = 2 << 56 | 13 << 48
_refused: set[str] = set()  # the libraries, by digest, that a warning has named


@functools.cache
def _interface() -> ctypes.CDLL:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    return ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / f"libtorch_cpu.{suffix}"))


def register(namespace: str, name: str, kernel: NativeKernel) -> None:
    """Make `kernel` the CPU kernel of an operator. Failing that, its Python kernel serves."""
    if kernel.digest in _refused or not kernel.entry("od_torch_kernel"):
        return
    try:
        _register(_interface(), namespace.encode(), name.encode(), kernel)
    except (AttributeError, OSError) as error:
        _refused.add(kernel.digest)
        problem = f"PyTorch refuses its library, so a slower callback runs it: {error}"
        warn(f"{name.partition('.')[0]}: {problem}")


def translated(op: Primitive, error: RuntimeError) -> Exception:
    """A native kernel's message arrives as a plain RuntimeError that starts with its name."""
    name, _, message = str(error).partition(": ")
    if type(error) is not RuntimeError or name != op.name:
        return error
    return blame(name, ValueError(message))


def _register(interface: ctypes.CDLL, namespace: bytes, name: bytes, kernel: NativeKernel) -> None:
    library = kernel.library
    names = ctypes.string_at(address_of(library.od_torch_names)).decode().split()
    fill(library, "od_torch_api", [address_of(interface[each]) for each in names])
    dtypes = [interface[f"aoti_torch_dtype_{dtype}"]() for dtype in DTYPES]
    fill(library, "od_torch_dtypes", dtypes, ctypes.c_int32)
    fill(library, "od_torch_cpu", [interface.aoti_torch_device_type_cpu()], ctypes.c_int32)
    # The handle is never closed, since that would take the kernel away.
    handle, entry = ctypes.c_void_p(), ctypes.c_void_p(kernel.entry("od_torch_kernel"))
    if interface.aoti_torch_library_init_impl(
        namespace, b"CPU", b"opdsl", 0, ctypes.byref(handle)
    ) or interface.torch_library_impl(handle, name, entry, ctypes.c_uint64(_STACK_VERSION)):
        raise OSError("it did not register the kernel")
