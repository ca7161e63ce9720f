"""The table, the call for each framework, and the ways to a kernel and to a private operator."""

import re
import subprocess
import sys

import pytest

from opdsl.dsl.emit.blocks import Listing
from opdsl.dsl.loader import load
from opdsl.dsl.registry_json import builtin_registry
from opdsl.dsl.site.calls import calls

SPEC = '''
decl_opr("Twice", inputs=["x"], kernel=Native("twice", "k.c"), shape="elementwise",
    dtypes="float64", grad={"x": "_outer(grad)"}, desc="Double. No :class:`Tensor`.", examples="""
    >>> x = np.array([1.0, 2.0])
    >>> [twice(x + i) for i in range(1)]
    [array([2., 4.])]
    >>> twice(x).tolist()
    [2.0, 4.0]
    """)
decl_raw_opr("_outer", desc="Goes *further*.", inputs=["g"], body="output = _inner(g)  # <b>")
decl_opr("Inner", pyname="_inner", inputs=["g"], kernel=lambda g: 2 * g, shape="elementwise")
from _family import member
member("made")
decl_opr("Unused", pyname="_unused", inputs=["g"])
decl_opr("Shuffle", inputs=["x"], kernel=lambda x, *, rng: rng.permuted(x, axis=-1), random=True,
    shape="(..., n) -> (..., n)", axis=-1, examples=">>> shuffle([3, 3])\\narray([3, 3])")
decl_opr("Bare", inputs=["x"], params=[Field("n", int)], kernel=lambda x, *, n: x * n)
'''
FAMILY = """
from opdsl.dsl import decl_opr

def member(name):
    decl_opr(name, inputs=["x"])
"""
C = """// twice(x) doubles, and x < y && y > x is text.
const char *twice(double x, double *y) { *y = 2 * x; return 0; }
"""


@pytest.fixture(scope="module", params=[False, True], ids=["ordinary", "standalone"])
def built(request, library):
    sample = library({"spec.py": SPEC, "k.c": C, "_family.py": FAMILY})
    assert sample.build(standalone=request.param).diagnostics == []
    sample.standalone = request.param
    return sample


def test_the_table_has_a_cell_for_each_framework_and_ability(built):
    rows = built.page("ops/bare").select("#frameworks tr")
    cells = [[cell.text for cell in row.select("th, td")] for row in rows]
    assert len(cells) == 8 and cells[:3] == [
        ["", "NumPy", "PyTorch", "JAX", "Dask"],
        ["Values", "native", "through the host", "no: needs shape", "no: needs shape"],
        [
            *("Reverse mode", "—" if built.standalone else "no: needs grad"),
            *("no: needs grad", "no: needs shape", "—"),
        ],
    ]
    assert built.page("ops/bare").select("a[href='../calling.html#what-works-where']")
    assert built.page("calling").find(id="what-works-where")


@pytest.mark.parametrize("built", [True], indirect=True)
def test_the_call_for_each_framework_runs_as_it_stands(built):
    scripts = [x.text for name in ("twice", "shuffle") for x in pre(built, name, "frameworks")]
    runner = """
import sys
for script in sys.argv[1:]:
    *above, call = script.strip().splitlines()
    exec("\\n".join(above), scope := {})
    result = eval(call, scope)
    print(type(result).__module__[:3], *map(int, result))
"""
    command = [sys.executable, "-c", runner, *scripts]
    printed = subprocess.run(command, cwd=built.out, text=True, capture_output=True)
    expected = [f"{kind} {y}" for y in ("2 4", "3 3") for kind in ("tor", "jax", "das")]
    assert printed.stdout.splitlines() == expected, printed.stderr


def pre(built, name, section):
    return built.page(f"ops/{name}").select(f"#{section} pre")


def test_with_no_example_only_the_call_is_shown_and_only_where_it_works(built):
    entries = built.page("ops/bare").select("#frameworks dl > *")
    assert [each.text.strip() for each in entries] == ["PyTorch", "bare(torch.asarray(x), n=n)"]


@pytest.mark.filterwarnings("ignore")
def test_every_built_in_call_runs_on_pytorch():
    registry, ran = builtin_registry(), 0
    names = {op.submodule or op.name for op in registry.ops.values() if op.public}
    imports = ["import numpy as np", *(f"from opdsl.ops import {name}" for name in sorted(names))]
    for op in (op for op in registry.ops.values() if op.public and op.inputs):
        used = [imports[0], *(x for x in imports if x.split()[-1] in op.examples.value)]
        (script,) = next(calls(op, registry, used)).body
        if isinstance(script, Listing):
            exec(script.source, {})
            ran += 1
    assert ran > 175


@pytest.mark.parametrize(
    ("lines", "ending"),
    [
        (["y = np.ones(1); f(y)", "f(-y)"], "y = np.ones(1); f(y)\nf(da.asarray(-y))"),
        (["(y := np.ones(1)) + f(y)", "f(-y)"], "+ f(y)\nf(da.asarray(-y))"),
        (["f(unknown)  # doctest: +SKIP", "f([1.0])"], "\n\nf(da.asarray([1.0]))"),
        (["import torch", "f(torch.ones(1, requires_grad=True))"], None),
        (["da = np.ones(1)", "f(da)"], None),
    ],
)
def test_no_script_is_made_from_a_call_that_would_not_run_in_it(tmp_path, lines, ending):
    examples = "\n".join(f">>> {line}" for line in lines)
    spec = f"decl_opr('f', inputs=['x'], kernel=lambda x, *, xp: x, examples={examples!r})"
    (tmp_path / "spec.py").write_text(spec)
    registry = load([tmp_path / "spec.py"], package="mylib").registry
    *_, dask = calls(registry.ops["f"], registry, ["import numpy as np", "from mylib import f"])
    (shown,) = dask.body
    assert shown.source.endswith(ending) if ending else shown.markup == "``f(da.asarray(x))``"


def follow(built, link):
    page, anchor = link["href"].removeprefix("../").split(".html#")
    return built.page(page).find(id=anchor).parent.text


def test_a_native_kernel_links_to_its_definition(built):
    _, link = built.page("ops/twice").select("#source p a")
    assert follow(built, link).startswith("const char *twice(")
    assert built.page("source/k-c").pre.text == C


def test_an_operator_that_a_helper_declares_links_to_its_spec(built):
    assert follow(built, built.page("ops/made").select_one("#source p a")) == 'member("made")\n'


def test_the_private_operators_of_a_gradient_are_shown(built):
    section = built.page("ops/twice").find(id="private-operators")
    assert [term.code.text for term in section.select("dt")] == ["_outer", "_inner"]
    assert section.em.text == "further" and section.pre.text == "output = _inner(g)  # <b>\n"
    assert "Inner" in follow(built, section.select("dd a[href*=source]")[-1])


def test_axis_and_rng_are_shown_as_keywords(built):
    assert "*, axis: int = -1, rng: Rng = None" in built.text("ops/shuffle")
    assert re.search("axis.*The axis of x.*rng.*a JAX key", built.text("ops/shuffle", "fields"))


def test_only_an_ordinary_packages_site_speaks_of_opdsl(built):
    text = " ".join(map(built.text, ["index", "calling", "ops/shuffle", "ops/bare"]))
    found = set(re.findall(r"\b(?:opdsl|Tensor|Var|Graph)\b", text))
    assert found == (set() if built.standalone else {"opdsl", "Tensor", "Var", "Graph"})
    assert bool(built.page("ops/twice").select("a[href$='#tensor']")) != built.standalone
