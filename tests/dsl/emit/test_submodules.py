"""A dotted `pyname` makes a submodule."""

import importlib
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import SkipTest

import jax
import numpy as np
import pytest
import torch

from opdsl import conformance
from opdsl import runtime as rt

ROOT = Path(__file__).parents[3]

SPECS = {
    "signal.py": """
import numpy as np

RULES = dict(inputs=["x"], shape="elementwise", dtypes="real floating")
decl_opr("Scale", kernel=lambda x: 2 * x, grad={"x": "scale(grad)"}, **RULES)
decl_opr(
    "SignalScale",
    pyname="signal.scale",
    kernel=lambda x: 6 * x,
    grad={"x": "scale(signal._triple(grad))"},
    variants=["inplace"],
    examples=">>> signal.scale(np.ones(1))\\narray([6.])",
    see_also=["scale", "signal.range"],
    **RULES,
)
decl_opr("T", pyname="signal._triple", kernel=lambda x: 3 * x, grad={"x": "3 * grad"}, **RULES)
decl_raw_opr(
    "range",
    pyname="signal.range",
    inputs=["x"],
    returns=["low", "high"],
    body="output = [signal.scale(x) + i for i in range(2)]",
)
""",
    "more.py": """
decl_raw_opr("signal", pyname="signal.signal", inputs=["x"], body="output = signal.range(x).high")
""",
}


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPECS)


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_submodule_gathers_its_functions_from_every_spec(lib):
    assert lib.__all__ == ["scale", "signal"] and "signal" in dir(lib)
    assert importlib.import_module(f"{lib.__name__}.signal") is lib.signal
    assert lib.signal.__all__ == ["range", "scale", "scale_", "signal"]
    assert (lib.scale(1.0), lib.signal.scale(1.0), lib.signal.signal(1.0)) == (2, 6, 7)
    assert not hasattr(lib, "range")


def test_functions_and_results_are_pickled(lib):
    assert pickle.loads(pickle.dumps(lib.signal.scale)) is lib.signal.scale
    assert pickle.loads(pickle.dumps(lib.signal.range(1.0))).high == 7


def test_errors_give_the_dotted_name(lib):
    with pytest.raises(rt.DTypeError, match=r"^signal\.scale: "):
        lib.signal.scale(np.ones(1, complex))


def test_a_formula_tells_the_two_operators_of_one_name_apart(lib):
    assert torch.func.grad(lib.signal.signal)(torch.tensor(1.0)) == 6
    assert jax.jit(jax.grad(lib.signal.signal))(1.0) == 6


def test_an_exported_program_finds_a_submodule_that_is_not_yet_imported(lib, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return lib.signal.scale(x)

    torch.export.save(torch.export.export(Model(), (torch.ones(1),)), tmp_path / "model.pt2")
    script = f"""
import torch, opdsl.runtime, {lib.__name__}
opdsl.runtime.register_with_torch({lib.__name__})
assert torch.export.load({str(tmp_path / "model.pt2")!r}).module()(torch.ones(1)) == 6
"""
    python("-c", script, cwd=Path(lib.__file__).parents[1])


def test_conformance_checks_pass(lib):
    specs = Path(lib.__file__).parents[2] / "opdefs"
    for name in ("grad", "variants", "examples"):
        try:
            conformance.find_check(f"signal.scale-{name}", specs)()
        except SkipTest as skip:
            pytest.fail(str(skip))


def test_ruff_finds_nothing(lib):
    for options in (["--isolated"], ["--config", ROOT / "pyproject.toml"]):
        python("-m", "ruff", "check", "--no-cache", *options, cwd=Path(lib.__file__).parent)


def test_code_sees_its_own_submodule_and_the_built_in_one_of_that_name(build_package):
    lib = build_package("""
decl_raw_opr("power", pyname="fft.power", inputs=["x"], body="output = abs(fft.rfft(x)) ** 2")
decl_raw_opr("centred", inputs=["x"], body="output = fft.fftshift(fft.power(x))")
""")
    x = np.arange(6.0)
    expected = np.fft.fftshift(abs(np.fft.rfft(x)) ** 2)
    for function in lib.centred, torch.compile(lib.centred, backend="eager", fullgraph=True):
        np.testing.assert_allclose(function(torch.tensor(x)), expected)
    assert lib.fft.__all__ == ["power"]
    python("-m", "ruff", "check", "--no-cache", "--isolated", cwd=Path(lib.__file__).parent)


def test_an_operator_hides_the_built_in_submodule_of_its_name(build_package):
    lib = build_package("""
decl_raw_opr("fft", inputs=["x"], body="output = x + 1")
decl_raw_opr("twice", inputs=["x"], body="output = fft(fft(x))")
""")
    assert lib.twice(1.0) == 3
