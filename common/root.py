"""Which opdsl this is: the installed one, or the copy that a standalone package carries."""

import sys
from typing import Any

ROOT = __name__.removesuffix(".common.root")
IS_COPY = ROOT != "opdsl"


def own(module: str) -> str:
    """The name of a module such as `opdsl.dsl` in this opdsl. Other names stay as they are."""
    top, dot, rest = module.partition(".")
    return ROOT + dot + rest if top == "opdsl" else module


def other_runtime(package: object) -> Any:
    """The runtime that a generated package runs on, if that is not this one."""
    runtime = getattr(package, "__runtime__", None)
    return None if runtime is sys.modules.get(f"{ROOT}.runtime") else runtime
