"""The check of ONNX export finds wrong models, and the manual lists what does not export."""

import functools
import re
import sys
from pathlib import Path
from unittest import SkipTest

import numpy as np
import pytest
from torch.onnx._internal.exporter._registration import ONNXRegistry

from opdsl.conformance import checks
from opdsl.conformance.check import Run

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module", autouse=True)
def one_registry():
    """PyTorch builds its table of translations anew for each export, which is most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        cached = functools.cache(ONNXRegistry.from_torchlib)
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(cached))
        yield


@pytest.fixture
def probe(examine):
    spec = 'import torch\ndecl_opr("Probe", inputs=["x"], kernel={}, **REAL)'
    return lambda kernel: examine(spec.format(kernel), "torch", only="onnx")


@pytest.mark.parametrize(
    ("factor", "place"),
    [
        ("1.01 if torch.onnx.is_in_onnx_export() else 1", "model against"),
        ("2 if x.ndim and x.shape[0] > 4 else 1", "on a larger batch"),
        ("2 if x.ndim and x.shape[0] < 2 else 1", "on a batch of one"),
    ],
)
def test_a_wrong_model_fails(probe, factor, place):
    assert place in probe(f"lambda x, xp: xp.sin(x) * ({factor})").failed["onnx"]


def test_a_right_model_passes(probe):
    assert probe('{"numpy": np.tan, "default": lambda x, xp: xp.tan(x)}').passed == {"onnx"}


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        ("np.sin", "a portable kernel beside it would do"),
        ("lambda x, xp: xp.nextafter(x, x + 1)", "PyTorch cannot export its kernel.*nextafter"),
    ],
)
def test_what_does_not_export_is_a_stated_skip(probe, kernel, reason):
    assert re.search(reason, probe(kernel).skipped["onnx"])


@pytest.mark.parametrize("package", ["onnxscript", "onnxruntime"])
def test_a_missing_package_is_a_stated_skip(write_spec, monkeypatch, package):
    spec = write_spec('decl_opr("Probe", inputs=["x"], kernel=lambda x, xp: xp.sin(x), **REAL)')
    (check,) = [each for each in checks(spec, backends=["torch"]) if str(each) == "probe-onnx"]
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SkipTest, match=f"{package}.* not installed"):
        check()


def test_a_fixed_batch_size_is_stated(write_spec):
    kernel = "lambda x, xp: xp.stack([x[i] for i in range(x.shape[0])])"
    spec = write_spec(f'decl_opr("Probe", inputs=["x"], kernel={kernel}, shape=lambda x: x)')
    (check,) = [each for each in checks(spec, backends=["torch"]) if str(each) == "probe-onnx"]
    with pytest.raises(SkipTest, match="fixed batch size"):
        check.on(np.ones((2, 3)))


def test_the_manual_lists_just_the_built_in_operators_that_do_not_export():
    page = (ROOT / "docs" / "onnx.rst").read_text("utf-8")
    listed = re.findall(r"``(.+?)``", "".join(re.findall(r"\n   \* - (.*(?:\n {7}.*)*)", page)))
    skipped = []
    for check in checks(ROOT / "opdefs", backends=["torch"]):
        name, _, kind = str(check).partition("-")
        if kind == "onnx" and not name.rpartition(".")[2].startswith("_"):
            outcome = Run(check._library, check._op, check._kind).outcome()
            assert outcome.status != "failed", outcome.failure
            skipped += [name] * (outcome.status != "inapplicable" and bool(outcome.reasons))
    assert sorted(listed) == sorted(skipped)
