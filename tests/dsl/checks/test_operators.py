"""Valid declarations in opdsl's own form reach the registry as they were meant."""

import math

import pytest

from opdsl.dsl import camel2underscore
from opdsl.dsl.model import Dimensions, DTypeGroup, ImportedCallable, OutDType, SpecCallable

PRELUDE = "from typing import Literal, Optional; import functools, numpy as np\n"


@pytest.fixture
def declare(registry_of):
    def operator(keywords, inputs="['x']"):
        return registry_of(f"{PRELUDE}decl_opr('F', inputs={inputs}, {keywords})").ops["f"]

    return operator


@pytest.mark.parametrize(
    ("declared", "name"),
    [
        ("ROIAlign", "roi_align"),
        ("UniformRNG", "uniform_rng"),
        ("TopK", "top_k"),
        ("NvOf", "nv_of"),
        ("SVD", "svd"),
        ("Convolution3D", "convolution3d"),
        ("Convolution3DBackwardData", "convolution3d_backward_data"),
        ("Images2Neibs", "images2neibs"),
        ("log1p", "log1p"),
    ],
)
def test_python_names(declared, name):
    assert camel2underscore(declared) == name


@pytest.mark.parametrize(
    ("type", "default", "expected"),
    [
        ("float", "1", 1.0),
        ("float", "-0.0", -0.0),
        ("float", "np.float64(0.3)", 0.3),
        ("float", "float('nan')", math.nan),
        ("float | int", "1", 1),
        ("complex", "2", 2 + 0j),
        ("Optional[int]", "None", None),
        ("int | tuple[int, ...] | None", "[1, np.int8(2)]", (1, 2)),
        ("tuple[float, str]", "(1, 'a')", (1.0, "a")),
        ("np.dtype", "np.float32", "float32"),
        ("np.dtype | None", "'f8'", "float64"),
        ("Literal['auto'] | np.dtype", "'auto'", "auto"),
        ("Literal[1, True]", "True", True),
        ("object", "(1, None)", (1, None)),
    ],
)
def test_a_default_is_converted_to_its_type(declare, type, default, expected):
    (field,) = declare(f"params=[Field('a', {type}, {default})]").fields
    assert not field.required
    assert repr(field.default) == repr(expected)


def test_names_of_built_ins_and_modules_are_accepted(registry_of):
    registry = registry_of("""
        decl_opr("Sum", inputs=["list", "np"], params=[Field("type", int), Field("match", int)])
        decl_raw_opr("np", inputs=["é"], body=["output = sum(é, é, type=len(é), match=0)"])
    """)
    assert [each.name for each in registry.ops["sum"].parameters] == ["list", "np", "type", "match"]
    assert registry.ops["np"].body.operators == ("sum",)


def test_kernels_are_portable_if_they_take_xp(declare):
    op = declare(
        "kernel={'default': functools.partial(lambda a, x, xp: x, 1), 'numpy': np.exp, "
        "'jax': 'not_installed.module:f'}"
    )
    assert [(each.backend, each.function, each.portable) for each in op.kernels] == [
        ("default", SpecCallable("spec.py", "f", "kernel.default"), True),
        ("numpy", SpecCallable("spec.py", "f", "kernel.numpy"), False),
        ("jax", ImportedCallable("spec.py", "not_installed.module:f"), None),
    ]


@pytest.mark.parametrize(
    ("parameters", "portable"),
    [("x, *, n, xp", True), ("x, n, xp", True), ("x, *, n", False), ("x, *, n, m=1", False)],
)
def test_a_kernel_may_take_its_fields_in_any_way(declare, parameters, portable):
    op = declare(f"params=[Field('n', int)], kernel=lambda {parameters}: x")
    assert op.kernels[0].portable is portable


def test_a_signature_is_split_into_groups(declare):
    op = declare(
        "params=[Field('size', int)], returns=['a', 'b'],"
        "shape='(...,n), (3,) -> (..., (n-size)//2 + 1, size), ()'",
        "['x', 'w']",
    )
    assert op.shape.inputs == (Dimensions(True, ("n",)), Dimensions(False, ("3",)))
    assert op.shape.outputs == (
        Dimensions(True, ("(n - size) // 2 + 1", "size")),
        Dimensions(False, ()),
    )


def test_a_rule_written_in_the_spec_keeps_its_docstring(registry_of):
    registry = registry_of("""
        import numpy as np
        def flat(x):
            "One dimension."
        decl_opr("A", inputs=["x"], shape=flat)
        decl_opr("B", inputs=["x"], shape=np.broadcast_shapes)
    """)
    doc = registry.ops["a"].shape.doc
    assert (doc.value, doc.location.line) == ("One dimension.", 2)
    assert registry.ops["b"].shape.doc is None


def test_dtype_rules(declare):
    op = declare(
        "dtypes={'c': 'bool', 'a, b': ('integral', np.float32)}, returns=['p', 'q', 'r'],"
        "out_dtype=['a', np.int64, lambda c, a, b: a]",
        "['c', 'a', 'b']",
    )
    assert op.dtypes == (
        DTypeGroup(("c",), ("bool",)),
        DTypeGroup(("a", "b"), ("integral", "float32")),
    )
    assert op.out_dtype == (
        OutDType("input", "a"),
        OutDType("dtype", "int64"),
        SpecCallable("spec.py", "f", "out_dtype.2"),
    )


@pytest.mark.parametrize(
    ("formula", "reads", "saves"),
    [
        ("grad * k", {"grad", "k"}, ()),
        ("grad * result + w", {"grad", "result", "w"}, ("w", "result")),
        ("grad / x.shape[0] * x.ndim", {"grad", "x"}, ()),
        ("grad * x / x.shape[0]", {"grad", "x"}, ("x",)),
        ("blank(w, x)", {"x", "w"}, ("w",)),
        ("blank(grad, like=x)", {"grad", "x"}, ()),
        ("blank(grad, x * 2)", {"grad", "x"}, ("x",)),
        ("blank(*[grad], x)", {"grad", "x"}, ("x",)),
        ("[x for x in [grad]][0]", {"grad"}, ()),
        ("(lambda: w)()", {"w"}, ("w",)),
    ],
)
def test_a_formula_saves_only_the_data_that_it_needs(registry_of, formula, reads, saves):
    registry = registry_of(f"""
        decl_opr("F", inputs=["x", "w"], params=[Field("k", float)], grad={{"x": {formula!r}}})
        decl_opr("Blank", inputs=["value", "like"], shape_only=["like"])
    """)
    (found,) = registry.ops["f"].formulas
    assert (set(found.reads), found.saves) == (reads, saves)


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ("grad={'x': 'grad'}", (True, False)),
        ("grad={'x': 'grad_b'}", None),
        ("grad={'x': 'grads[1]'}", None),
        ("grad={'x': 'grad'}, output_differentiability=[False, True]", (False, True)),
    ],
)
def test_bare_grad_makes_only_the_first_output_differentiable(declare, keywords, flags):
    assert declare(f"returns=['a', 'b'], {keywords}").differentiable == flags


def test_no_formulas_is_not_the_same_as_no_grad(declare):
    assert declare("grad={}").formulas == ()
    assert declare("").formulas is None


def test_code_lists_the_operators_that_it_names(registry_of):
    registry = registry_of("""
        decl_raw_opr("f", inputs=["x", "hidden"], see_also=["LaterOne", "identity"], body=[
            "if len(x):",
            "    later_one_(x)",
            "output = identity(hidden)",
        ])
        decl_opr("LaterOne", inputs=["x"], variants=["inplace"])
        decl_opr("Hidden", inputs=["x"])
    """)
    assert registry.ops["f"].body.operators == ("identity", "later_one_")
    assert registry.ops["f"].see_also == ("later_one", "identity")
    assert registry.ops["f"].dialect is None


@pytest.mark.parametrize(
    ("desc", "expected", "line"),
    [
        ('"One."', "One.", 2),
        ('"""One.\n\n    Two.\n    """', "One.\n\nTwo.", 2),
        ('"""\n    One::\n\n        code\n    """', "One::\n\n    code", 3),
        (r'".. math::\n\n    x"', ".. math::\n\n    x", 2),
        (r'"One.\n\n.. note::\n    Two."', "One.\n\n.. note::\n    Two.", 2),
        (r'r"\\ \alpha"', r"\\ \alpha", 2),
    ],
)
def test_prose_is_dedented_and_located(declare, desc, expected, line):
    text = declare(f"desc={desc}").desc
    assert (text.value, text.location.line) == (expected, line)


@pytest.mark.parametrize(
    ("spec", "bound"),
    [
        ("decl_opr('Identity', inputs=['src'])", True),
        ("decl_raw_opr('virtual_dep', inputs=['symvars'])", True),
        ("decl_opr('Identity', inputs=['x'])", False),
        ("decl_opr('Identity', inputs=['src'], kernel=lambda src: src)", False),
        ("decl_raw_opr('identity', inputs=['src'], body=['output = src'])", False),
    ],
)
def test_utility_operators_are_bound_by_name_and_inputs(registry_of, spec, bound):
    (op,) = registry_of(spec).ops.values()
    assert op.bound == bound


def test_a_list_that_changes_later_is_read_as_it_was(registry_of):
    registry = registry_of("""
        inputs = []
        for name in "ab":
            inputs.append(name)
            decl_opr(name, inputs=inputs)
    """)
    assert [len(op.inputs) for op in registry.ops.values()] == [1, 2]
