"""What the table says. `tests/conformance/test_table.py` holds such tables to the runtime."""

import pytest

from opdsl.dsl.emit.blocks import plain
from opdsl.dsl.emit.frameworks import label
from opdsl.dsl.loader import load
from opdsl.dsl.support import cell

OPAQUE, PORTABLE = "kernel=lambda x: x", "kernel=lambda x, *, xp: x"
EACH = "shape='elementwise'"
BACKWARD = f"decl_opr('B', pyname='_back', inputs=['x'], {OPAQUE}, {EACH})"


@pytest.fixture
def find_cell(tmp_path):
    def find(arguments, place, **options):
        spec = f"{BACKWARD}\ndecl_opr('f', inputs=['x'], {arguments})"
        (tmp_path / "spec.py").write_text(spec, "utf-8")
        registry = load([tmp_path / "spec.py"], package="mylib").registry
        return cell(registry.ops["f"], registry, *place.split(), **options)

    return find


@pytest.mark.parametrize(
    ("arguments", "place", "said"),
    [
        (PORTABLE, "jax reverse", "native"),
        (PORTABLE, "dask reverse", "—"),
        (OPAQUE, "torch values", "through the host"),
        (OPAQUE, "torch compile", "no: needs shape"),
        (OPAQUE, "jax values", "no: needs shape"),
        (f"{OPAQUE}, {EACH}", "torch reverse", "no: needs grad"),
        (f"{OPAQUE}, {EACH}", "torch vmap", "through the host"),
        (f"{OPAQUE}, {EACH}", "jax export", "no: host callback"),
        (f"{OPAQUE}, {EACH}", "dask values", "block by block"),
        (f"{OPAQUE}, {EACH}, side_effect=True", "dask values", "no: side effect"),
        (f"{OPAQUE}, shape='(n) -> (n)'", "jax vmap", "in a loop"),
        (f"{OPAQUE}, shape='(n) -> (n)'", "dask values", "in one task"),
        (f"{OPAQUE}, shape='(n) -> (k <= n)'", "jax compile", "no: size depends on data"),
        (f"{OPAQUE}, shape=lambda x: (None,)", "jax compile", "no: size depends on data"),
        (
            f"{OPAQUE}, shape=lambda x: x if x is not None else ()",
            "jax compile",
            "through the host",
        ),
        (f"{PORTABLE}, grad={{'x': None}}", "torch reverse", "not differentiable"),
        (f"{PORTABLE}, grad={{'x': 'grad'}}", "torch complex", "no: needs complex_grad"),
        (f"{PORTABLE}, dtypes='float32'", "torch complex", "real values only"),
        (f"{PORTABLE}, grad={{'x': '_back(grad)'}}", "torch reverse", "through the host"),
        (f"{PORTABLE}, grad={{'x': '_back(grad)'}}", "torch forward", "no: needs jvp"),
        (f"{PORTABLE}, grad={{'x': '_back(grad)'}}, jvp='tangent_x'", "torch forward", "native"),
    ],
)
def test_a_cell_follows_from_the_declaration(find_cell, arguments, place, said):
    assert plain(label(find_cell(arguments, place), place.split()[0])) == said


@pytest.mark.parametrize(
    ("formula", "sure"),
    [
        ("-grad * exp(x)", True),
        ("where(x > 0, grad, 0)", True),
        ("clip(grad, -1, 1)", False),
        ("grad if sum(x) > 0 else -grad", False),
        ("grad * float(x)", False),
    ],
)
def test_forward_mode_has_a_condition_unless_the_formula_is_plainly_linear(
    find_cell, formula, sure
):
    found = find_cell(f"{PORTABLE}, grad={{'x': {formula!r}}}", "jax forward")
    assert (found.conditions == ()) == sure


def test_a_standalone_package_has_no_gradient_on_numpy(find_cell):
    cells = (find_cell(PORTABLE, "numpy reverse", standalone=flag) for flag in (False, True))
    assert [label(each, "numpy") for each in cells] == ["native", "—"]
