"""Kernels in C++: the cost of a call on each framework, large arrays, and threads."""

from __future__ import annotations

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy.signal import lfilter

from .harness import SHORT_ROUNDS, Contenders, Row, best_times, check_equal, peak_bytes, relative
from .libraries import built

_FOLDER = Path(__file__).with_name("filters")
_POLE = np.array(0.5, np.float32)


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as out:
        lib, by_hand = built(_FOLDER / "filters.py", Path(out), "filters"), _by_hand(Path(out))
        yield from _small(lib, by_hand)
        yield from _long(lib, by_hand)
        yield _two_threads(lib)
        yield _saturate(lib)


def _by_hand(out: Path) -> ctypes.CDLL:
    flags = ["-std=c++17", "-O3", "-ffp-contract=off", "-shared", "-fPIC", "-w"]
    source, library = _FOLDER / "by_hand.cpp", out / "by_hand.so"
    subprocess.run(["c++", *flags, "-I", jax.ffi.include_dir(), source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def _signal(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _scipy(x: Any) -> Callable[[], Any]:
    b, a = np.ones(1, np.float32), np.array([1, -_POLE], np.float32)
    return lambda: lfilter(b, a, x)


def _jitted(function: Callable[..., Any], x: Any) -> Callable[[], Any]:
    compiled, arrays = jax.jit(function), (jnp.asarray(x), jnp.asarray(_POLE))
    return lambda: compiled(*arrays).block_until_ready()


def _beside(work: str, target: float, ours: Contenders, unit: str, add: Callable[[], Any]) -> Row:
    """`add` is the unit, and computes something else."""
    check_equal(ours)
    figures = relative(best_times({**ours, unit: add}, **SHORT_ROUNDS), unit)
    return Row(f"one_pole, 8 float32, {work}", f"x {unit}", figures, target)


def _small(lib: ModuleType, by_hand: ctypes.CDLL) -> Iterator[Row]:
    x, one_pole = _signal(8), lib.one_pole
    ours = {"opdsl": lambda: one_pole(x, _POLE), "lfilter": _scipy(x)}
    yield _beside("NumPy", 5, ours, "np.add", lambda: np.add(x, x))
    tx, ta = torch.tensor(x), torch.tensor(_POLE)
    ours = {"opdsl": lambda: one_pole(tx, ta)}
    yield _beside("torch eager", 4, ours, "torch.add", lambda: torch.add(tx, tx))
    yield _beside(
        "jax.jit", 1.1, {"opdsl": _jitted(one_pole, x)}, "jitted add", _jitted(jnp.add, x)
    )

    jax.ffi.register_ffi_target("by_hand", jax.ffi.pycapsule(by_hand.handler), platform="cpu")

    def looped(step: Callable[..., Any]) -> Callable[[], Any]:
        return _jitted(lambda x, a: jax.lax.fori_loop(0, 100, lambda _, y: step(y, -a / 50), x), x)

    handler = jax.ffi.ffi_call("by_hand", jax.ShapeDtypeStruct(x.shape, x.dtype))
    contenders = {"a hand-written handler": looped(handler), "opdsl": looped(one_pole)}
    check_equal(contenders)
    figures = relative(best_times(contenders, **SHORT_ROUNDS), "a hand-written handler")
    yield Row("one_pole, 100 calls in one jitted loop", "x a hand-written handler", figures, 1.1)


def _long(lib: ModuleType, by_hand: ctypes.CDLL) -> Iterator[Row]:
    x, bare = _signal(10**6), by_hand.bare
    bare.argtypes = ctypes.c_int64, ctypes.c_void_p, ctypes.c_float, ctypes.c_void_p
    y, tx, ta = np.empty_like(x), torch.tensor(x), torch.tensor(_POLE)

    def loop() -> Any:
        bare(x.size, x.ctypes.data, 0.5, y.ctypes.data)
        return y

    frameworks = {
        "NumPy": lambda: lib.one_pole(x, _POLE),
        "torch": lambda: lib.one_pole(tx, ta),
        "jax.jit": _jitted(lib.one_pole, x),
    }
    for name, ours in frameworks.items():
        contenders = {"the bare loop": loop, "opdsl": ours, "lfilter": _scipy(x)}
        check_equal(contenders)
        figures = relative(best_times(contenders), "the bare loop")
        peak = peak_bytes(ours) if name == "NumPy" else None
        yield Row(f"one_pole, 1e6 float32, {name}", "x the bare loop", figures, 1.1, False, peak)


def _two_threads(lib: ModuleType) -> Row:
    x = _signal(64, 10**5)

    def on(threads: int) -> Callable[[], Any]:
        def run() -> Any:
            with mock.patch.dict(os.environ, OPDSL_THREADS=str(threads)):
                return lib.one_pole(x, _POLE)

        return run

    contenders = {"one thread": on(1), "opdsl": on(2), "lfilter": _scipy(x)}
    check_equal(contenders)
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, range(os.cpu_count() or 1))
    try:
        figures = relative(best_times(contenders), "one thread")
    finally:
        os.sched_setaffinity(0, pinned)
    peak = peak_bytes(contenders["opdsl"])
    return Row("one_pole, 64 rows of 1e5, two threads", "x one thread", figures, 0.6, False, peak)


def _saturate(lib: ModuleType) -> Row:
    x = _signal(10**6)
    contenders = {
        "NumPy's expression": lambda: 2 * x / (2 + np.abs(x)),
        "opdsl": lambda: lib.saturate(x, limit=2.0),
    }
    check_equal(contenders)
    figures = relative(best_times(contenders), "NumPy's expression")
    peak = peak_bytes(contenders["opdsl"])
    return Row("saturate, 1e6 float32", "x NumPy's expression", figures, 0.6, False, peak)
