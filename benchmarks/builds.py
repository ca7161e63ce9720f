"""Building and importing large libraries. Each run is a process of its own."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from operator import truediv
from pathlib import Path
from typing import NamedTuple

from .harness import Row
from .libraries import write_library

OPERATORS = 1500

# The parse alone is timed, without starting Python or importing torchgen.
_TORCHGEN = """
import pathlib, time, torchgen.gen as gen
native = pathlib.Path(gen.__file__).parent / "packaged/ATen/native"
start = time.perf_counter()
gen.parse_native_yaml(str(native / "native_functions.yaml"), str(native / "tags.yaml"))
print(time.perf_counter() - start)
"""
_CALL = "import numpy as np, big; assert big.blend777(np.zeros(1), np.ones(1)) == 0.5"


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        large = write_library(folder / "large", OPERATORS)
        yield _without_site(large, folder / "package")
        yield _import(folder / "package")
        small = _build(write_library(folder / "small", OPERATORS // 10), folder / "small-site")
        full = _build(large, folder / "site")
        notes = {"seconds": f"{small.seconds:.1f} and {full.seconds:.1f}"}
        for unit, ratio in zip(("time", "memory"), map(truediv, full, small), strict=True):
            work = "ten times the operators, with the site"
            yield Row(work, f"x {unit}", {"opdsl": ratio}, 12, False, full.peak_bytes, notes)
        yield _edit(large, folder / "site", full)


def _python(*arguments: str | Path, cwd: Path) -> Cost:
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=cwd, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - start, usage.ru_maxrss * unit)


def _build(specs: Path, out: Path, *flags: str) -> Cost:
    command = ["-m", "opdsl", "build", str(specs), "--out", str(out), "--package", "big", *flags]
    return _python(*command, cwd=specs.parent)


def _without_site(specs: Path, out: Path) -> Row:
    ours, theirs = [], []
    for _ in range(3):
        shutil.rmtree(out, ignore_errors=True)
        ours.append(_build(specs, out, "--no-docs"))
        theirs.append(float(subprocess.check_output([sys.executable, "-c", _TORCHGEN], cwd=out)))
    assert len(json.loads((out / "registry.json").read_text())["ops"]) == OPERATORS
    best = min(ours)
    return Row(
        "build --no-docs, 1,500 operators",
        "x torchgen's parse",
        {"opdsl": best.seconds / min(theirs)},
        2,
        peak_bytes=best.peak_bytes,
        notes={"seconds": f"{best.seconds:.2f}"},
    )


def _import(out: Path) -> Row:
    scripts = {
        "numpy": "import numpy",
        "opdsl": _CALL,
        "torch": "import torch",
        "jax": "import jax",
    }
    runs: dict[str, list[Cost]] = {name: [] for name in scripts}
    for _ in range(7):
        for name, script in scripts.items():
            runs[name].append(_python("-c", script, cwd=out))
    unit = min(runs.pop("numpy")).seconds
    figures = {name: min(costs).seconds / unit for name, costs in runs.items()}
    work = "importing 1,500 operators and calling one"
    return Row(work, "x import numpy", figures, 2, peak_bytes=min(runs["opdsl"]).peak_bytes)


def _edit(specs: Path, out: Path, full: Cost) -> Row:
    spec = specs / "blends_750.py"
    spec.write_text(spec.read_text().replace("form 777.", "form 777.\n\n    It was edited."))
    edit = _build(specs, out)
    assert "It was edited." in (out / "html/ops/blend777.html").read_text()
    return Row(
        "one operator edited of 1,500, with the site",
        "x the full build",
        {"opdsl": edit.seconds / full.seconds},
        0.1,
        peak_bytes=edit.peak_bytes,
        notes={"seconds": f"{edit.seconds:.1f}"},
    )
