"""What PyTorch's disk caches must know of an operator, which a graph names but does not define.

A call of a generated function is traced anew in each process. Its formulas and portable kernels
are then part of the graph, and its custom operators carry a `build_number`. A graph that calls
``torch.ops`` itself, such as a loaded program's, is looked up before any of that. So it is keyed
by every package, through `announce`.
"""

from __future__ import annotations

import functools
import hashlib
import re
import sys
from pathlib import Path

import torch

from ... import __version__
from ...common.builds import build_of
from ...common.root import ROOT
from ..core.primitive import Primitive
from ..core.state import generated_modules
from .torch_names import PROCESS, package_of

_BUILTINS = f"{ROOT}.ops"
_TAG = f"+{ROOT}-"  # The user, and each standalone package, has a part of the tag too.


def build_number(op: Primitive, serial: int) -> int:
    """Differs wherever the rules might. `serial` tells apart the implementations in one process."""
    return int(_digest(_own_code(), _package(package_of(op)), _registered(op), serial)[:12], 16) + 1


def announce() -> None:
    """Add all imported packages to the keys of what this thread compiles."""
    modules = [sys.modules[name] for name in sorted(generated_modules) if name in sys.modules]
    ops = [x for module in modules for x in list(vars(module).values()) if isinstance(x, Primitive)]
    packages = sorted({module.__name__.rpartition(".")[0] for module in modules} - {_BUILTINS})
    registered = [(op.name, _registered(op)) for op in ops if op.registered]
    key = _digest(_own_code(), *map(_package, packages), registered)
    tag = torch.compiler.config.cache_key_tag
    before, *after = re.split(f"{re.escape(_TAG)}[0-9a-f]{{64}}", tag)
    torch.compiler.config.cache_key_tag = "".join([before, _TAG, key, *after])


def _package(name: str) -> object:
    build = build_of(name)
    return PROCESS if build is None else sorted(build.digests.items())


def _registered(op: Primitive) -> str:
    """There is no telling what a registered function reads, so no other process shares its key."""
    return f"{PROCESS} {len(op.registered)}" if op.registered else ""


@functools.cache
def _own_code() -> str:
    """The version alone would miss a checkout that has changed."""
    root = Path(__file__).parents[2]
    paths = [
        *root.glob("runtime/**/*.py"),
        *root.glob("common/*.py"),
        *root.glob("ops/__init__.py"),
    ]
    return _digest(__version__, [hashlib.sha256(x.read_bytes()).digest() for x in sorted(paths)])


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
