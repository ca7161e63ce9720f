import os
import shutil

import pytest

from opdsl.runtime.compiler.fusion.blocked import Blocked
from opdsl.runtime.compiler.fusion.in_c import InC
from opdsl.runtime.compiler.fusion.region import Region

SPEC = """
import numpy as np

decl_opr("Late", inputs=["x"], shape="elementwise")
decl_opr("Later", inputs=["x"], shape="elementwise")
decl_opr("Spy", inputs=["x"], params=[Field("see", object)], shape="elementwise",
         kernel=lambda x, *, see: see(x) or x + 0, grad={"x": "grad"})
decl_opr("Shift", inputs=["x"], params=[Field("by", float)], shape="elementwise",
         kernel=lambda x, *, by: np.copysign(x, by))
decl_opr("Echo", inputs=["x"], shape="elementwise", kernel=lambda x: x)
decl_opr("Short", inputs=["x"], shape="elementwise", kernel=lambda x: x[:1].copy())
decl_opr("Noise", inputs=["x"], shape="elementwise", side_effect=True, grad={"x": "grad * result"},
         kernel=lambda x: np.random.default_rng().random(x.shape))
decl_opr("Multiply", inputs=["a", "b"], shape="elementwise", kernel=np.subtract)
decl_opr("Inlined", inputs=["x"], kernel=lambda x, *, xp: xp.exp(x) - x)
decl_opr("Declared", inputs=["x"], params=[Field("k", float)], shape="elementwise",
         kernel=lambda x, *, k, xp: xp.where(x > k, x - k, x * x), grad={"x": "grad"})
decl_opr("Branching", inputs=["x"], shape="elementwise", grad={"x": "grad"},
         kernel=lambda x, *, xp: xp.abs(x) if xp.any(x < 0) else x + 0)
decl_opr("Centred", inputs=["x"], shape="elementwise", kernel=lambda x, *, xp: x - xp.mean(x),
         grad={"x": "grad"})
"""


@pytest.fixture(scope="session")
def lib(build_package):
    return build_package(SPEC)


@pytest.fixture
def fresh_lib(build_package):
    """For tests that register kernels."""
    return build_package(SPEC)


@pytest.fixture
def needs_c():
    if shutil.which(os.environ.get("CC", "cc")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no C compiler")


@pytest.fixture(params=["C", "blocked NumPy"])
def engine(request, monkeypatch):
    if request.param == "C":
        request.getfixturevalue("needs_c")
    monkeypatch.setenv("OPDSL_C", str(int(request.param == "C")))
    return request.param


@pytest.fixture
def ran(monkeypatch):
    """Gives the ways in which regions have run since the last time: an engine, or "unfused".

    All give the same results, so no check of a result can tell them apart.
    """
    log = []

    def logged(way, function):
        return lambda *args: log.append(way) or function(*args)

    monkeypatch.setattr(InC, "run", logged("C", InC.run))
    monkeypatch.setattr(Blocked, "run", logged("blocked NumPy", Blocked.run))
    monkeypatch.setattr(Region, "_plain", property(logged("unfused", Region._plain.func)))

    def read():
        ways, log[:] = log[:], []
        return ways

    return read
