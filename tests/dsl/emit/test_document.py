import random

import pytest
from docutils.core import publish_doctree

from opdsl.dsl.emit import blocks, document
from opdsl.dsl.loader import load


@pytest.fixture
def declare(tmp_path):
    """Declares the operator `f` with the given arguments, and gives it with its registry."""

    def declare_f(arguments, declaration="decl_opr"):
        (tmp_path / "spec.py").write_text(f"{declaration}('f', {arguments})", "utf-8")
        loaded = load([tmp_path / "spec.py"], package="mylib")
        assert loaded.registry, loaded.diagnostics
        return loaded.registry.ops["f"], loaded.registry

    return declare_f


def section(text, title):
    return " ".join(text.split(f"{title}\n{'-' * len(title)}\n")[1].split("\n\n")[0].split())


@pytest.mark.parametrize(
    ("desc", "summary"),
    [
        ("One thing. Another.", "One thing."),
        ("Over two\nlines\n\nMore.", "Over two lines"),
        ("Take ``a. B`` or :math:`1. 2`. Then.", "Take a. B or 1. 2."),
        ("Sum, e.g. NaN, by 0.5. Then.", "Sum, e.g. NaN, by 0.5."),
        ("As follows:\n\n.. math:: x", "As follows."),
        ("Text\n.. note:: more", "Text"),
        (".. math:: x", ""),
        ("Title\n-----\nText.", ""),
        ("求和。其余。", "求和。"),
    ],
)
def test_the_summary_is_the_first_sentence(declare, desc, summary):
    assert document.summary(declare(f"inputs=['x'], desc={desc!r}")[0]) == summary


def test_a_docstring_starts_with_the_authors_text(declare):
    desc = "Odd \"\"\" ''' \\alpha %s {x} 中文 " + "long " * 40 + "\n\n    indented\nend \\"
    assert document.docstring(*declare(f"inputs=['x'], desc={desc!r}")).startswith(desc + "\n\n")


def test_show_and_the_docstring_say_the_same(declare):
    op, registry = declare("""
        inputs=[Doc("x", "Values."), "w", "k"], params=[Field("n", int, 2, "Count.", min=1)],
        desc="Does it.", kernel=lambda x, w, k, *, n: x, shape="(n2), (), () -> (n2 * n)",
        dtypes={"x, w": ("float32", "integral")}, out_dtype="x",
        grad={"x": Doc("grad * w", "Half at a tie."), "k": None}""")
    shown, docstring = document.show(op, registry, "mylib"), document.docstring(op, registry)
    assert shown.startswith("Does it.\n\nmylib.f(x: Array, w: Array, k: Array, *, n: int = 2)")
    shared, _, frameworks = docstring.removeprefix("Does it.").partition("Frameworks")
    assert "".join(shared.replace("``", "").split()) in "".join(shown.split())
    assert "Through the host PyTorch and JAX. In one task Dask." in " ".join(frameworks.split())
    assert "Values native through the host through the host in one task" in " ".join(shown.split())
    for fact in (
        "n : int, default 2 Count. At least ``1``.",
        "``result`` has shape ``(n2 * n)``",
        "x, w ``float32`` or any integral dtype. They are cast to their promoted dtype. k Any",
        "x grad * w Half at a tie. Saves ``w``. k Not differentiable. w No formula",
    ):
        assert fact in " ".join(docstring.split())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("kernel=lambda x, *, xp: x", "Native NumPy, PyTorch, JAX and Dask."),
        ("kernel=lambda x: x, shape='elementwise'", "Through the host PyTorch and JAX. Block"),
        (
            "kernel={'numpy': lambda x: x, 'torch': lambda x: x}, shape='elementwise'",
            "Native NumPy and PyTorch. Through the host JAX. Block by block Dask.",
        ),
        ("kernel=lambda x: x", "No: needs shape JAX and Dask."),
        ("kernel='mod:f', shape='elementwise'", "Native if the imported kernel takes ``xp``"),
        ("", "No: needs a kernel NumPy, PyTorch, JAX and Dask."),
    ],
)
def test_frameworks_follow_from_the_kernels(declare, arguments, expected):
    text = document.docstring(*declare(f"inputs=['x'], {arguments}"))
    assert expected in section(text, "Frameworks")


def test_escaped_text_and_literals_read_as_they_were_given():
    rng = random.Random(0)
    pieces = [*"\\*`|_:<>[]#.-+=()'\" a1é", "``", "::", ".. ", "1. ", "a_", "[1]_", ">>> "]
    settings = {"report_level": 2, "halt_level": 2, "doctitle_xform": False}
    for _ in range(400):
        text = " ".join("".join(rng.choices(pieces, k=rng.randint(1, 6))).split())
        for markup in (blocks.escape(text), blocks.literal(text)) if text else ():
            assert publish_doctree(markup, settings_overrides=settings).astext() == text, markup


def test_a_struct_field_named_like_its_argument_is_set_through_the_struct(declare):
    declaration = "pdef('S').add_fields('int32', 'axis', 0, 'n', 1)\ndecl_opr"
    text = document.docstring(*declare("inputs=['x'], params=[('axis', 'S')]", declaration))
    assert "set it through ``axis=``" in text


def test_a_composite_runs_as_the_operators_that_it_calls(declare):
    declaration = """decl_opr('g', inputs=['x'], kernel=lambda x: x, shape='elementwise')
decl_raw_opr('h', inputs=['x'], body=['output = g(x)'])
decl_raw_opr"""
    for body, expected in [
        ("relu(x)", "Native NumPy, PyTorch, JAX and Dask."),
        (
            "exp(h(x))",
            "Native NumPy. Through the host PyTorch and JAX. In a call that reaches ``g``.",
        ),
    ]:
        text = document.docstring(*declare(f"inputs=['x'], body=['output = {body}']", declaration))
        assert section(text, "Frameworks").startswith(expected)


def test_a_rule_written_as_a_function_speaks_through_its_docstring(declare):
    declaration = "def halved(x):\n    'Half as long.'\ndecl_opr"
    arguments = "inputs=['x'], shape=halved, out_dtype=lambda x: x"
    text = document.docstring(*declare(arguments, declaration))
    assert section(text, "Shape") == "Half as long."
    assert section(text, "Dtypes").endswith("Computed from the dtypes of the inputs.")


@pytest.mark.parametrize(
    ("desc", "shown"),
    [
        ("``a*b`` :func:`g` :class:`~.p.Q` :class:`.R` :func:`it <g>`", "a*b g Q R it"),
        (r":math:`a \\ \|b\|` 2 \* 3", r"a \\ \|b\| 2 * 3"),
        (".. note:: A\n\n   ``b``", ".. note:: A\n\n   b"),
        (">>> '``a``\\*'\n'``a``'", None),
        (".. math::\n\n   a \\\\ b", None),
        ("Code::\n\n   ``a`` \\*", None),
    ],
)
def test_show_drops_inline_markup_but_not_from_code(declare, desc, shown):
    text = document.show(*declare(f"inputs=['x'], desc={'Start.' + 2 * chr(10) + desc!r}"), "mylib")
    assert f"-\n{shown or desc}\n" in text


def test_show_gives_plain_text_as_it_was_written(declare):
    text = document.show(*declare("inputs=['x'], deprecated='*Use* `g_`::', see_also=['f']"), "m")
    assert "Deprecated: *Use* `g_`::\n" in text and section(text, "See also") == "f"


def test_our_sentences_fit_an_indented_docstring(declare):
    name = "a_long_name_for_the_first_input"
    op, registry = (
        declare(f"""inputs=['{name}', 'w'], kernel='m:f', shape='(..., n), (n) -> (..., n)',
        grad={{'w': 'grad'}}, variants=['inplace'], side_effect=True, view=False""")
    )
    for inplace in (False, True):
        lines = document.docstring(op, registry, inplace=inplace).splitlines()
        assert max(map(len, lines)) <= 88 - len('    """')


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("jvp=Doc('2 * tangent_x', 'Twice.')", "result 2 * tangent_x Twice."),
        ("returns=['a', 'b'], jvp={'a': 'tangent_x', 'b': None}", "a tangent_x b No tangent."),
        ("returns=['a', 'b'], jvp='tangent_x, -tangent_x'", "a, b tangent_x, -tangent_x"),
        ("returns=['a', 'b'], grad={'x': 'grad'}, jvp='tangent_x'", "a tangent_x"),
    ],
)
def test_a_declared_jvp_is_shown(declare, arguments, shown):
    text = document.show(*declare(f"inputs=['x'], {arguments}"), "mylib")
    assert f"Forward mode ------------ {shown} Frameworks" in " ".join(text.split())


@pytest.mark.parametrize(
    ("arguments", "offered", "refused"),
    [("complex_grad=True", True, False), ("", False, True), ("dtypes='float32'", False, False)],
)
def test_the_reference_says_whether_complex_values_have_gradients(
    declare, arguments, offered, refused
):
    text = document.show(*declare(f"inputs=['x'], grad={{'x': 'grad'}}, {arguments}"), "mylib")
    assert ("have gradients too" in text, "complex values raises" in text) == (offered, refused)
    assert "Forward mode\n---" not in text
