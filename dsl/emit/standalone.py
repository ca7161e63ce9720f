"""The part of opdsl that a standalone package carries, and what the package exports of it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from pathlib import Path

from ...common.files import digest
from ..model import Registry
from .relocation import relocated
from .source import COPY_FOOTER, IGNORE_COPIES, import_from, module

COPY = "_opdsl"  # its folder in the package
_OPDSL = Path(__file__).parents[2]

# A portable kernel may call any built-in operator through `xp`, and forward mode traces formulas
# on vars. So those always go along.
_ALWAYS = (
    "__init__.py",
    "common/*.py",
    "dsl/__init__.py",
    "dsl/carried.py",
    "dsl/evaluate.py",
    "dsl/vocabulary.py",
    "runtime/*.py",
    *(f"runtime/{layer}/*.py" for layer in ("core", "frameworks", "dataflow", "arrays")),
    *(f"runtime/{layer}/*.py" for layer in ("utility", "autodiff", "dialect")),
)
_NATIVE = ("common/native/*.py",)
_COMPILER = (*_NATIVE, "runtime/compiler/**/*.py", "runtime/compiler/**/*.[ch]")
# The words by which a spec can reach the compiler.
COMPILER_NAMES = (
    *("Graph", "Merge", "Not", "PipelineDefinition", "Reset", "compiler", "jit"),
    *("standard_pipeline", "subgraph", "subgraph_fn", "trace"),
)

_ERRORS = (
    *("DTypeError", "GradError", "NoKernelError", "OpError", "ParamError", "ShapeError"),
    "UnequalError",
)
_FOR_THIS_PACKAGE = {
    "register_with_jax": (
        "list[str]",
        "Register the native kernels with XLA, and give their names for ``jax.export``.",
    ),
    "register_with_torch": (
        "None",
        "Make the operators known to ``torch.ops``. Call it before ``torch.export.load``.",
    ),
}
EXPORTS = (*_ERRORS, "register_kernel", *_FOR_THIS_PACKAGE)


def carried_opdsl(registry: Registry, folder: str) -> dict[str, str]:
    """The files of the copy, by their paths in the package."""
    patterns = [*_ALWAYS, *(_NATIVE if registry.native_sources else ())]
    patterns += _COMPILER if any(map(_names_compiler, registry.sources.values())) else ()
    files = {
        name: text + COPY_FOOTER * name.endswith(".py") for name, text in _read(patterns).items()
    }
    files[".ignore"] = IGNORE_COPIES
    return {f"{folder}/{name}": text for name, text in (files | _built_in_operators()).items()}


def on_copy(source: str, folder: str) -> str:
    """A generated module that imports the copy. Its imports keep their order, which ruff faults."""
    return relocated(source, f".{folder}") + "\n\n# ruff: noqa: I001, RUF100\n"


def exports_module(folder: str) -> str:
    """What users would otherwise import from `opdsl.runtime`."""
    imports = ["import sys", "", f"from .{folder} import runtime"]
    imports += import_from(f".{folder}.runtime", [*_ERRORS, "register_kernel"])
    functions = [
        f'def {name}() -> {result}:\n    """{doc}"""\n'
        f"    return runtime.{name}(sys.modules[__package__])"
        for name, (result, doc) in _FOR_THIS_PACKAGE.items()
    ]
    exported = "".join(["__all__ = [\n", *(f'    "{name}",\n' for name in EXPORTS), "]"])
    doc = "The package's errors, and its registration with the frameworks."
    return module(doc, "its runtime", "\n".join(imports), [exported, *functions])


def _names_compiler(source: str) -> bool:
    words = set(re.findall(r"\w+", source))
    return "CompGraph" in words or ("runtime" in words and not words.isdisjoint(COMPILER_NAMES))


def _read(patterns: Iterable[str]) -> dict[str, str]:
    paths = sorted(path for pattern in patterns for path in _OPDSL.glob(pattern))
    return {path.relative_to(_OPDSL).as_posix(): path.read_text("utf-8") for path in paths}


@functools.cache
def _built_in_operators() -> dict[str, str]:
    """Without docstrings, which nobody can reach there. Specs are redirected as they run."""
    files = _read(["ops/_specs/**/*.py"])
    modules = _read(["ops/*.py"])
    top = modules.pop("ops/__init__.py")
    for name, text in modules.items():
        files[name] = relocated(text, "..", docstrings=False) + COPY_FOOTER
        top = top.replace(digest(text.encode()), digest(files[name].encode()))
    return files | {"ops/__init__.py": relocated(top, "..") + COPY_FOOTER}
