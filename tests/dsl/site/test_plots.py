import sys

import numpy as np
import pytest
from bs4 import BeautifulSoup

from opdsl.dsl.diagnostics import Problem
from opdsl.dsl.loader import load
from opdsl.dsl.site import plots


@pytest.fixture
def draw(tmp_path):
    """Draws a library's plots, and gives them, the failures and how many operators were run."""

    def draw_library(sample):
        loaded, runs = load([sample.specs], package="mylib"), []
        assert loaded.registry, loaded.diagnostics
        store = tmp_path / "plots.json"
        drawn, failures = plots.draw_plots(loaded.registry, store, lambda *step: runs.append(step))
        return drawn, failures, len(runs)

    return draw_library


def curves(markup, kind):
    """Each line of a panel as (xs, ys), read back through the labels of the axes."""
    panel = BeautifulSoup(markup, "html.parser").select_one(f"figure.{kind}")

    def scale(anchor, coordinate):
        labels = panel.select(f"text[text-anchor={anchor}]")
        values = [float(label.get_text().replace("\N{MINUS SIGN}", "-")) for label in labels]
        return np.poly1d(np.polyfit([float(label[coordinate]) for label in labels], values, 1))

    lines = (line["points"].replace(",", " ").split() for line in panel.select("polyline"))
    points = (np.array(line, float).reshape(-1, 2).T for line in lines)
    return [(scale("middle", "x")(xs), scale("end", "y")(ys)) for xs, ys in points]


def test_the_curves_are_the_operator_and_its_declared_gradient(library, draw):
    drawn, failures, _ = draw(
        library("""
decl_opr("Wave", inputs=["x"], params=[Field("k", float, 2.0)], shape="elementwise",
         kernel=lambda x, *, k, xp: xp.sin(k * x), grad={"x": "grad * x"}, domain={"x": (0, 3)})
""")
    )
    assert failures == []
    [(xs, ys)] = curves(drawn["wave"], "value")
    np.testing.assert_allclose(xs[[0, -1]], [0, 3], atol=0.01)
    np.testing.assert_allclose(ys, np.sin(2 * xs), atol=0.01)
    [(xs, ys)] = curves(drawn["wave"], "derivative")
    np.testing.assert_allclose(ys, xs, atol=0.01)
    assert "wave(x, k=2.0)" in drawn["wave"]


def test_there_is_no_slope_where_there_is_no_value(library, draw):
    spec = "decl_opr('Ln', inputs=['x'], kernel=lambda x, *, xp: xp.log(x), shape='elementwise')"
    [(xs, _)] = curves(draw(library(spec))[0]["ln"], "derivative")
    assert xs.min() >= 0


def test_only_element_wise_operators_of_one_input_are_plotted(library, draw):
    drawn, failures, _ = draw(
        library("""
import numpy as np
decl_opr("Inlined", inputs=["x"], kernel=lambda x, *, xp: x - xp.tanh(x))
decl_raw_opr("composite", inputs=["x"], body=["output = inlined(x) * 2"])
decl_opr("Steps", inputs=["x"], kernel=lambda x: np.floor(x), shape="elementwise")
decl_opr("Pole", inputs=["x"], kernel=lambda x: 1 / x, shape="elementwise")
decl_opr("Bits", inputs=["x"], kernel=lambda x: ~x, shape="elementwise", dtypes="integral")
decl_opr("Needy", inputs=["x"], params=[Field("k", int)], kernel=lambda x, *, k, xp: x * k)
decl_opr("Scaled", inputs=["x"], kernel=lambda x, *, xp: x / xp.max(x))
decl_opr("Flipped", inputs=["x"], kernel=lambda x, *, xp: xp.flip(x))
decl_opr("Matrix", inputs=["x"], kernel=lambda x, *, xp: x.mT)
decl_opr("Noise", inputs=["x"], kernel=lambda x: np.random.normal(x), shape="elementwise")
decl_opr("Pair", inputs=["x", "y"], kernel=lambda x, y: x + y, shape="elementwise")
decl_opr("Later", inputs=["x"], shape="elementwise")
""")
    )
    assert failures == []
    assert set(drawn) == {"inlined", "composite", "steps", "pole", "bits", "needy"}
    [(xs, ys)] = curves(drawn["composite"], "derivative")
    np.testing.assert_allclose(ys, 2 * np.tanh(xs) ** 2, atol=0.01)
    assert [round(ys.mean()) for _, ys in curves(drawn["steps"], "value")] == list(range(-4, 4))
    assert len(curves(drawn["pole"], "value")) == 2
    assert "derivative" not in drawn["steps"]


def test_a_kernel_that_cannot_run_costs_only_its_plot(library, draw, monkeypatch):
    monkeypatch.setattr(plots, "SECONDS_FOR_A_PLOT", 3)
    drawn, failures, _ = draw(
        library("""import os, sys, time
decl_opr("A", inputs=["x"], shape="elementwise", kernel=lambda x: 1 / 0)
decl_opr("B", inputs=["x"], shape="elementwise", kernel=lambda x: sys.exit("gone"))
decl_opr("C", inputs=["x"], shape="elementwise", kernel=lambda x: os._exit(7))
decl_opr("D", inputs=["x"], shape="elementwise", kernel=lambda x: time.sleep(600))
decl_opr("E", inputs=["x"], shape="elementwise", kernel="no_such_module:f")
decl_opr("F", inputs=["x"], shape="elementwise", kernel=lambda x: print("chatter") or x)
""")
    )
    assert set(drawn) == {"f"}
    assert {each.code for each in failures} == {Problem.PLOT_FAILED}
    causes = ["division by zero", "gone", "status 7", "3 seconds", "no_such_module"]
    for line, (failure, cause) in enumerate(zip(failures, causes, strict=True), 2):
        assert failure.location.line == line
        assert cause in failure.message


def test_a_plot_is_drawn_again_only_when_its_code_changes(library, draw, tmp_path, monkeypatch):
    outside = tmp_path / "outside_kernels.py"
    outside.write_text("def f(x): return x")
    monkeypatch.syspath_prepend(tmp_path)
    spec = """from _factors import HELPER
SHARED = 1
decl_opr("A", inputs=["x"], shape="elementwise",
         kernel=lambda x: x * 1)
decl_opr("B", inputs=["x"], shape="elementwise", kernel=lambda x: x * SHARED * HELPER)
decl_opr("C", inputs=["x"], shape="elementwise", kernel="outside_kernels:f")
decl_raw_opr("d", inputs=["x"], body=["output = -a(x)"])
"""
    sample = library({"spec.py": spec, "_factors.py": "HELPER = 1"})
    before, _, runs = draw(sample)
    assert runs == 4
    assert "outside_kernels" not in sys.modules
    assert draw(sample) == (before, [], 0)

    for edit, changed, expected_runs in [
        (lambda: sample.edit("spec.py", "x * 1)", "\n  x * 3)"), {"a", "d"}, 2),
        (lambda: sample.edit("spec.py", "SHARED = 1", "SHARED = 3"), {"b"}, 4),
        (lambda: sample.edit("_factors.py", "1", "-1"), {"b"}, 4),
        (lambda: outside.write_text("def f(x): return -x"), {"c"}, 4),
    ]:
        edit()
        after, _, runs = draw(sample)
        assert {name for name in after if after[name] != before[name]} == changed
        assert runs == expected_runs
        before = after
