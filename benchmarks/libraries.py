"""Specs to measure."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from opdsl.dsl.build import build
from opdsl.dsl.settings import Settings

ROW_SCALE = """
from typing import Literal
import numpy as np

def row_scale(x, weight, *, norm, eps):
    size = np.abs(x) if norm == "l1" else x * x
    return weight * x / (size + eps)

decl_opr(
    "RowScale",
    inputs=["x", "weight"],
    params=[Field("norm", Literal["rms", "l1"], "rms"), Field("eps", float, 1e-6, min=0)],
    kernel=row_scale,
    shape="(..., d), (d) -> (..., d)",
    dtypes=("float32", "float64"),
)
"""

_OPERATOR = '''
decl_opr(
    "Blend{n}",
    desc=r"""Blend two arrays, form {n}.

    .. math:: y = a + t (b - a)
    """,
    inputs=[Doc("a", "The start."), Doc("b", "The end.")],
    params=[Field("t", float, 0.5, "How far to go.", min=0, max=1)],
    kernel=lambda a, b, *, t, xp: a + t * (b - a),
    shape="elementwise",
    dtypes="real floating",
    grad={{"a": "grad * (1 - t)", "b": "grad * t"}},
    examples="""
    >>> blend{n}(np.array([0.0]), np.array([2.0]))
    array([1.])
    """,
)
'''

GROUP_SIZE = 50


def write_library(folder: Path, operators: int) -> Path:
    """Fully documented operators with kernels and formulas, fifty to a spec."""
    folder.mkdir(parents=True)
    for start in range(0, operators, GROUP_SIZE):
        numbers = range(start, min(start + GROUP_SIZE, operators))
        text = f'"""Blends from {start}"""\n' + "".join(_OPERATOR.format(n=n) for n in numbers)
        (folder / f"blends_{start}.py").write_text(text)
    return folder


def built(spec: Path, out: Path, package: str) -> ModuleType:
    """Build a spec into `out`, and import its package."""
    result = build(Settings((spec,), out, package, out / package, docs=False))
    assert result.ok, result.diagnostics
    sys.path.insert(0, str(out))
    return importlib.import_module(package)
