"""What a standalone library's `setup.py` needs for a wheel that holds its compiled kernels.

The library links to no Python, so one wheel serves every version on a platform.
"""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from setuptools import Distribution
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError

from ..files import digest
from .compiler import library_name
from .recipe import RECIPE
from .toolchain import build_library

_PACKAGE = Path(__file__).resolve().parents[3]


def platform_wheel() -> dict[str, Any]:
    """The keywords for `setuptools.setup`."""
    commands = {"build_py": _BuildWithKernels, "bdist_wheel": _WheelForAnyPython}
    return {"distclass": _PlatformDistribution, "cmdclass": commands}


class _PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class _WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class _BuildWithKernels(build_py):
    def run(self) -> None:
        if self.editable_mode:  # The package compiles its own library at first use.
            return super().run()
        target = self._built_package()
        shutil.rmtree(target, ignore_errors=True)  # Setuptools keeps an earlier build's files.
        super().run()
        for recipe in _PACKAGE.glob(f"_native*/{RECIPE}"):
            stamp = digest(recipe.read_bytes())
            binary, steps = build_library(recipe.parent, stamp, portable=True)
            if binary is None:
                raise CompileError("\n".join(step.output for step in steps if step.failed))
            library = target / recipe.parent.name / library_name(stamp)
            library.parent.mkdir(parents=True, exist_ok=True)
            library.write_bytes(binary)

    def _built_package(self) -> Path:
        for name in self.packages or ():
            if Path(self.get_package_dir(name)).resolve() == _PACKAGE:
                return Path(self.build_lib, *name.split("."))
        raise CompileError(f"{_PACKAGE} is not among the packages that setuptools found")
