"""The seed of a random operator, which is its first operand: 64 bits as two int32, high first.

With the seed among its operands a call is a pure function, which anything may merge, fold or
repeat. int32 is the one type that every framework handles in every mode.
"""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ParamError, ShapeError
from .dtypes import NDArray
from .foreign import is_instance
from .kernels import Loader, Native, has_parameter
from .ndarrays import xp
from .shapes import ArrayType

SHAPE = (2,)
SEED = ArrayType(SHAPE, np.dtype("int32"))
# The arguments of `torch.randint` for a seed.
TORCH_RANGE = -(2**31), 2**31, SHAPE


def as_seed(number: int) -> NDArray:
    return np.array(divmod(number, 2**32), np.uint32).view(np.int32)


def as_number(seed: NDArray) -> int:
    if seed.shape != SEED.shape or seed.dtype != SEED.dtype:  # from a direct call of `torch.ops`
        raise ShapeError(f"its seed must be {SEED}, got {ArrayType(seed.shape, seed.dtype)}")
    high, low = seed.tolist()
    return int(high % 2**32 << 32 | low % 2**32)


def moved(seed: NDArray, purpose: str, index: int) -> NDArray:
    """The seed for one of several independent parts, of which the first keeps it.

    Adding is enough, and can be traced, since every kernel's generator hashes its seed.
    """
    if not index:
        return seed
    digest = hashlib.blake2b(f"{purpose} {index}".encode(), digest_size=8).digest()
    return seed + as_seed(int.from_bytes(digest))


def is_generator(rng: object) -> bool:
    numpys = np.random.Generator, np.random.RandomState
    return isinstance(rng, numpys) or is_instance(rng, "torch", "Generator")


def draw(*, generator: Any) -> NDArray:
    """A new seed from a generator of NumPy or PyTorch or, with None, from the operating system."""
    if not is_instance(generator, "torch", "Generator"):
        return as_seed(int.from_bytes(os.urandom(8) if generator is None else generator.bytes(8)))
    torch = sys.modules["torch"]
    seed = torch.randint(
        *TORCH_RANGE, dtype=torch.int32, generator=generator, device=generator.device
    )
    return np.array(seed.tolist(), SEED.dtype)


def seeded(name: str, backend: str, loader: Loader) -> Loader:
    """Have a Python kernel take the seed first, and give the author's a generator in its place.

    That reads the seed's data, so such a kernel runs on NumPy's arrays even if it takes `xp`.
    """
    if backend not in ("default", "numpy"):
        raise ParamError(name, f"is random, so it cannot have a kernel just for {backend}")

    def load() -> Callable[..., Any]:
        kernel = loader()
        if isinstance(kernel, Native):
            return kernel
        if has_parameter(kernel, "xp"):
            kernel = functools.partial(kernel, xp=xp)

        def run(seed: NDArray, /, *inputs: Any, **fields: Any) -> Any:
            return kernel(*inputs, **fields, rng=np.random.default_rng(as_number(seed)))

        return run

    return load
