"""What users stored with a release still opens.

Each folder holds specs, and what a release built from them. Never build those again: give a new
format a new folder.
"""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

from opdsl import runtime as rt
from opdsl.dsl import registry_json
from opdsl.dsl.diff import compare
from opdsl.dsl.loader import load

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture(scope="module")
def stored():
    sys.path.insert(0, str(FORMAT_1 / "built"))
    try:
        return importlib.import_module("stored_1")
    finally:
        sys.path.remove(str(FORMAT_1 / "built"))


def test_a_stored_registry_means_what_its_specs_still_mean():
    registry = registry_json.loads((FORMAT_1 / "built/registry.json").read_text("utf-8"))
    assert len(registry.ops) == 9
    assert compare(registry, load([FORMAT_1 / "opdefs"], package="stored_1").registry) == []


def test_a_stored_package_runs(stored):
    x = np.array([1.0, 4.0])
    assert stored.scale(x, 1, sign="-").tolist() == [-1, -7]
    assert stored.scale_(stored.scale(x, out=np.zeros(2))).tolist() == [4, 16]
    assert stored.extremes(x).high == 4
    assert repr(stored.count(x, x)) == "array(2, dtype=int8)"
    with pytest.warns(DeprecationWarning, match="use extremes"):
        assert stored.norm([3.0, 4.0]) == 5
    gradient = rt.jit(rt.GradOperation(lambda x: stored.spread(x, by=3), return_value=True))
    assert [result.tolist() for result in gradient(x)] == [9, [0, 3]]


def test_a_stored_package_in_the_dialect_runs(stored):
    def fold(src, *, mode, axis):
        return getattr(np, mode.lower())(src, axis, keepdims=True)

    rt.register_kernel(stored.fold, fold)
    x = np.array([[1.0, 4.0]])
    assert stored.fold(x, param=stored.params.Fold("sum"), dtype="int8").tolist() == [[5]]
    assert stored.largest(x) == 4
    assert stored.virtual_dep([stored.assert_equal(x, x, maxerr=0), 1]).tolist() == [[1, 4]]
