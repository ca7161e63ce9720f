"""The check `table`, which holds the reference's table of what works where to the runtime."""

from unittest import SkipTest

import pytest

from opdsl.conformance import checks, support
from opdsl.dsl.support import Cell, Way

CALLER = 'decl_raw_opr("probe", inputs=["x"], body={!r}, samples=vector)'
VECTOR = "def vector(rng):\n    yield [rng.normal(size=3)], {}\n"
POSITIVE = """
def open_size():
    return (None,)

decl_opr("Probe", inputs=["x"], kernel=lambda x: x[x > 0], shape=lambda x: {}, samples=vector)
"""


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_hidden_call_that_needs_the_host_is_found(examine, backend):
    def verdicts(*body):
        spec = VECTOR + CALLER.format(list(body))
        return examine(spec, backend, only=f"table.{backend}")

    hidden = verdicts("from opdsl import ops", "output = ops.assert_equal(x, x)").failed[
        f"table.{backend}"
    ]
    assert "Values on" in hidden and """says "native", but the call runs NumPy's kernel""" in hidden
    assert verdicts("output = assert_equal(x, x)").passed == {f"table.{backend}"}


def test_a_hidden_size_that_depends_on_the_data_is_found(examine):
    hidden = examine(VECTOR + POSITIVE.format("open_size()"), "jax", only="table.jax")
    assert (
        "vmap on JAX" in hidden.failed["table.jax"] and "write None" in hidden.failed["table.jax"]
    )
    assert examine(VECTOR + POSITIVE.format("(None,)"), "jax", only="table.jax").passed


OPAQUE = """decl_opr("Probe", inputs=["x"], kernel=lambda x: x[::-1] * 2, shape="(n) -> (n)",
    grad={"x": "flip(grad) * 2"})"""


@pytest.mark.parametrize(
    ("backend", "ability", "lie", "truth"),
    [
        ("numpy", "reverse", Way.NO, "runs natively"),
        ("numpy", "forward", Way.NO, "runs natively"),
        ("numpy", "complex", Way.NATIVE, "is refused"),
        ("numpy", "compile", Way.NO, "runs natively"),
        *(("torch", x, Way.NATIVE, "runs NumPy's") for x in ("values", "reverse", "forward")),
        ("torch", "complex", Way.HOST, "is refused"),
        ("torch", "vmap", Way.HOST, "loops"),
        *(("torch", x, Way.NO, "runs NumPy's") for x in ("compile", "export")),
        *(("jax", x, Way.NATIVE, "runs NumPy's") for x in ("values", "reverse", "forward")),
        ("jax", "complex", Way.HOST, "is refused"),
        ("jax", "vmap", Way.HOST, "loops"),
        ("jax", "compile", Way.NO, "runs NumPy's"),
        ("jax", "export", Way.HOST, "is refused"),
        ("dask", "values", Way.NATIVE, "runs NumPy's"),
    ],
)
def test_each_cell_is_tried(examine, monkeypatch, backend, ability, lie, truth):
    name, cell = f"table.{backend}", support.cell
    assert examine(OPAQUE, backend, only=name).passed == {name}

    def untrue(op, registry, *place):
        return Cell(lie, "planted") if place == (backend, ability) else cell(op, registry, *place)

    monkeypatch.setattr(support, "cell", untrue)
    assert f'planted", but the call {truth}' in examine(OPAQUE, backend, only=name).failed[name]


KINDS = """
def decl(name, kernel, **rules):
    decl_opr(name, inputs=["x"], kernel=kernel, dtypes="float64", **rules)

EACH, double = dict(shape="elementwise"), lambda x: x * 2
in_c = Native("twice", "k.c")
decl("NoShape", double)
decl("Effect", double, side_effect=True, grad={"x": "grad * 2"}, **EACH)
decl("OwnEffect", {"numpy": double, "jax": double}, side_effect=True)
decl("Bounded", lambda x: x[x > 0], shape="(n) -> (k <= n)")
decl("Random", lambda x, *, rng: x * rng.random(x.shape), random=True, **EACH)
decl("Backward", lambda x, *, xp: x * 2, grad={"x": "no_shape(grad)"}, **EACH)
decl("Indexed", lambda x, *, xp: xp.sum(x, axis=-1), shape="(..., n) -> (...)",
     grad={"x": "grad[..., None] * ones_like(x)[..., 0:]"})
decl("Picked", lambda x, *, xp: xp.sort(x), shape="(n) -> (n)",
     grad={"x": "grad[argsort(argsort(x))]"})
decl("Untraced", double, grad={"x": "grad * no_shape(ones_like(x))"}, **EACH)
decl("InC", in_c, grad={"x": "in_c(grad)"}, **EACH)
decl("Both", {"numpy": in_c, "default": lambda x, *, xp: x * 2}, **EACH)
"""


def test_the_table_is_true_for_each_kind_of_kernel(write_spec, tmp_path):
    (tmp_path / "k.c").write_text("const char *twice(double x, double *y) { *y = 2*x; return 0; }")
    found = [check for check in checks(write_spec(KINDS)) if "-table." in str(check)]
    assert len(found) == 11 * 4
    for check in found:
        try:
            check()
        except SkipTest as skip:  # which would pass for success
            pytest.fail(f"{check}: {skip}")
