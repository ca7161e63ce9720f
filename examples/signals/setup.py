"""Puts the compiled kernels in the wheel. All else is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import setup

# The package's own copy of opdsl does the work. Importing the package itself would need NumPy.
sys.path.append(str(Path(__file__).parent / "src" / "signals"))
from _opdsl.common.native.wheel import platform_wheel

setup(**platform_wheel())
