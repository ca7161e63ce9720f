"""What users stored with a release still opens.

Each folder holds specs, and what a release built from them. Never build those again: give a new
format a new folder.
"""

import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.signal

from opdsl import runtime as rt
from opdsl.dsl import registry_json
from opdsl.dsl.diff import compare
from opdsl.dsl.loader import load

FORMAT_1 = Path(__file__).parent / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")


@pytest.fixture(scope="module")
def stored():
    sys.path.insert(0, str(FORMAT_1 / "built"))
    try:
        return importlib.import_module("stored_1")
    finally:
        sys.path.remove(str(FORMAT_1 / "built"))


@pytest.fixture(scope="module")
def stored_2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored") / "built"
    shutil.copytree(FORMAT_2 / "built", folder)  # it compiles itself at first use
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("stored_2")


@pytest.mark.parametrize(("version", "count"), [(1, 9), (2, 7)])
def test_a_stored_registry_means_what_its_specs_still_mean(version, count):
    folder = FORMAT_1.with_name(f"format-{version}")
    registry = registry_json.loads((folder / "built/registry.json").read_text("utf-8"))
    assert len(registry.ops) == count
    assert compare(registry, load([folder / "opdefs"], package=f"stored_{version}").registry) == []


def test_a_stored_package_has_its_keywords_and_data(stored_2):
    x = np.array([[1.0, 4.0], [2.0, 3.0]])
    assert stored_2.scan(x).tolist() == [[1, 4], [3, 7]]
    assert stored_2.scan(x, f=np.cumprod, axis=1).tolist() == [[1, 4], [2, 6]]
    first, second = stored_2.two_jitters(x, rng=3)
    np.testing.assert_array_equal(first, x * np.random.default_rng(3).random(x.shape))
    assert (first != second).all()
    np.testing.assert_array_equal(rt.jvp(lambda x: stored_2.jitter(x, rng=3), [x], [x])[1], first)
    assert stored_2.gains().tolist() == [1, 0.5]


def test_a_stored_package_with_a_native_kernel_runs(stored_2):
    stored, x = stored_2, np.array([1.0, 4.0, -2.0])
    filtered = scipy.signal.lfilter([1], [1, -0.5], x)
    np.testing.assert_allclose(stored.spectrum(x), np.fft.rfft(filtered))
    np.testing.assert_allclose(rt.jvp(stored.filters.running, [2 * x], [x])[1], filtered)
    z = rt.Tensor(1 + 1j, requires_grad=True)
    assert rt.grad(stored.cube(z), z, dout=1).item() == -6j
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    np.testing.assert_allclose(stored.filters.running(torch.tensor(x)), filtered)
    with jax.enable_x64():
        np.testing.assert_allclose(jax.jit(stored.filters.running)(x), filtered)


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


@pytest.mark.parametrize(
    ("folder", "target"), [("format-1", "opdsl.call"), ("format-2", "stored_1.scale")]
)
def test_a_stored_torch_program_runs_with_gradients(stored, folder, target):
    torch = pytest.importorskip("torch")
    rt.register_with_torch(stored)
    program = torch.export.load(FORMAT_1.with_name(folder) / "program.pt2")
    assert f"torch.ops.{target}.default" in program.graph_module.code
    x = torch.linspace(-1, 2, 12).reshape(4, 3).requires_grad_()
    found = program.module()(x)
    expected = (-3 * x.tanh()).amax(-1).sum(), 3 * x, torch.tensor(2, dtype=torch.int8)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(y[0] + y[1].sum(), x) for y in (found, expected))
    torch.testing.assert_close(*gradients)
