"""Each change to a spec is told apart as breaking or compatible."""

import functools

import pytest

from opdsl.dsl.diff import compare
from opdsl.dsl.registry_json import dumps, loads

SPEC = """
from typing import Literal
decl_opr(
    "Pool", desc="Pools.", inputs=["x", "w"], returns=["y"],
    params=[Field("mode", Literal["max", "mean"], "max"), Field("size", int, 2, min=1),
            Field("fill", float, float("nan")), Field("zero", float, 0.0)],
    kernel=lambda *inputs, **fields: 0, dtypes=("float32", "float64"),
    shape="(..., n), (k) -> (..., n // size)", grad={"x": "grad"}, variants=["out"],
)
decl_opr("Gone", inputs=["a", "b"])
decl_opr("_private", inputs=[])
pdef("S").add_enum("Mode", "A", "B").add_fields("int32", "n", 1)
decl_opr("Legacy", inputs=["*xs"], params="S", outputs=[0])
"""


@pytest.fixture
def changes(registry_of):
    def after(*replacements):
        new = SPEC
        for old, text in zip(replacements[::2], replacements[1::2], strict=True):
            assert old in new
            new = new.replace(old, text)
        return compare(loads(dumps(registry_of(SPEC))), registry_of(new))

    return after


@pytest.mark.parametrize(
    ("old", "new", "operator", "words"),
    [
        ('decl_opr("Gone", inputs=["a", "b"])', "", "gone", "removed"),
        ('"Pool"', '"Pooling"', "pool", "renamed to pooling"),
        ('"Gone"', '"Gone", pyname="went"', "gone", "renamed to went"),
        ('"a", "b"', '"a", "c"', "gone", "'b' renamed to 'c'"),
        ('"a", "b"', '"b", "a"', "gone", "reordered"),
        ('"a", "b"', '"a"', "gone", "'b' removed"),
        ('"a", "b"', '"a", "b", "c"', "gone", "required input 'c'"),
        ('"a", "b"', '"a", "*b"', "gone", "variadic"),
        ('"a", "b"]', '"a"], params=[Field("b", int)]', "gone", "now a field"),
        ("int, 2,", "int,", "pool", "'size' is now required"),
        ("int, 2,", "int, 3,", "pool", "from 2 to 3"),
        ("0.0)", "-0.0)", "pool", "from 0.0 to -0.0"),
        ("min=1", "min=2", "pool", "range of field 'size' narrowed"),
        ('"max", "mean"', '"max"', "pool", "choices of field 'mode' narrowed"),
        ('("float32", "float64")', '"float32"', "pool", "dtypes of input 'x' narrowed"),
        ('["y"]', '["z"]', "pool", "outputs changed"),
        ('["y"]', '["y"], out_dtype="int64"', "pool", "output dtype"),
        ("n // size", "n", "pool", "shape rule changed"),
        ('["out"]', "[]", "pool", "variant 'out' removed"),
        ('"x": "grad"', '"x": None', "pool", "gradient for 'x' removed"),
        ('"A", "B"', '"A"', "params.S", "narrowed"),
        ('"n", 1', '"n", 2', "legacy", "from 1 to 2"),
        ('params="S"', 'params="Empty"', "legacy", "struct of 'param' changed from S to Empty"),
        ("outputs=[0]", "outputs=[1]", "legacy", "outputs changed"),
    ],
)
def test_breaking_changes(changes, old, new, operator, words):
    found = changes(old, new)
    assert any(c.breaking and c.operator == operator and words in c.message for c in found), found


@pytest.mark.parametrize(
    ("replacements", "words"),
    [
        (['"_private"', '"Public"'], "added"),
        (['"w"]', '"w", Doc("b", "", default="None")]', "(k)", "(k), ()"], "optional input 'b'"),
        (["params=[", 'params=[Field("new", int, 0), '], "optional field 'new'"),
        (['"mean"]', '"mean", "min"]'], "widened"),
        (['"zero", float', '"zero", float | None'], "widened"),
        (["min=1", "min=0"], "widened"),
        (["min=1", "min=1, positional=True"], "positional"),
        (['("float32", "float64")', '"real floating"'], "widened"),
        (['["out"]', '["out", "inplace"]'], "variant 'inplace' added"),
        (["(k)", "(..., k)"], "shape rule changed"),
        (['"b"]', '"b"], returns=["c"]'], "outputs changed"),
        (['"Gone"', '"Gone", deprecated="Use pool."'], "deprecated"),
        (['"A", "B"', '"A", "B", "C"'], "widened"),
    ],
)
def test_compatible_changes(changes, replacements, words):
    found = changes(*replacements)
    assert not any(change.breaking for change in found), found
    assert any(words in change.message for change in found), found


def test_a_lone_inputs_dtype_is_the_promoted_one(registry_of):
    spec = "decl_opr('A', inputs=['x'], out_dtype={!r})"
    assert compare(registry_of(spec.format(None)), registry_of(spec.format("x"))) == []


def test_two_operators_are_not_renamed_to_one(registry_of):
    spec = "for name in {!r}: decl_opr(name, inputs=[], desc='Alike.')"
    found = compare(registry_of(spec.format("AB")), registry_of(spec.format("C")))
    assert sorted(change.message for change in found) == ["removed", "renamed to c"]


def test_what_callers_cannot_see_is_no_change(changes):
    moved = ["from typing", "\n\nfrom typing", "Pools.", "Other words.", "_private", "_other"]
    assert changes(*moved, "(..., n), (k) -> (..., n //", "(..., m), (j) -> (..., m //") == []


FORMULA = "grad={'x': 'grad'}"


@pytest.mark.parametrize(
    ("without", "added", "ability"),
    [
        (FORMULA, f"{FORMULA}, jvp='tangent_x'", "jvp"),
        (FORMULA, f"{FORMULA}, complex_grad=True", "complex gradient"),
        (FORMULA, "", "complex gradient"),
        (f"{FORMULA}, complex_grad=True", "", None),
        (f"{FORMULA}, dtypes='float32'", "dtypes='float32'", None),
        (f"{FORMULA}, jvp='tangent_x'", f"{FORMULA}, jvp='+tangent_x'", None),
    ],
)
def test_losing_a_kind_of_derivative_is_breaking(registry_of, without, added, ability):
    spec = "decl_opr('A', inputs=['x'], kernel=lambda x, xp: +x, {})"
    poor, rich = (loads(dumps(registry_of(spec.format(each)))) for each in (without, added))
    found = [(c.breaking, c.message) for c in (*compare(poor, rich), *compare(rich, poor))]
    assert found == ([(False, f"{ability} added"), (True, f"{ability} removed")] if ability else [])


KEYWORDS = """
decl_opr("A", inputs=["x"], returns=["y", "z"], kernel=lambda x, **more: 0, dtypes="float32",
         shape="(..., n) -> (..., n), (...)", grad={{"x": "grad_y"}}, {})
"""
CALLABLE = "params=[Field('f', {})]"


@pytest.mark.parametrize(
    ("old", "new", "breaking", "message"),
    [
        ("", "random=True", True, "now random"),
        ("random=True", "", True, "no longer random"),
        ("", "axis=-1", False, "optional field 'axis' added"),
        ("axis=-1", "", True, "field 'axis' removed"),
        ("axis=-1", "axis=0", True, "default of field 'axis' changed from -1 to 0"),
        ("", "surrogate=True", True, "the gradient for 'x' is now a surrogate"),
        ("surrogate=['x']", "", True, "the gradient for 'x' is now the derivative"),
        ("tolerance=1e-6", "tolerance=1e-3", False, "tolerance changed from 1e-06 to 0.001"),
        ("", "output_differentiability=[True, False]", True, "gradient of output 'z' removed"),
        (CALLABLE.format("object"), CALLABLE.format("Callable"), True, "narrowed"),
        (CALLABLE.format("Callable"), CALLABLE.format("Callable | str"), False, "widened"),
    ],
)
def test_each_keyword_is_compared(registry_of, old, new, breaking, message):
    spec = "from collections.abc import Callable" + KEYWORDS
    (change,) = compare(*(loads(dumps(registry_of(spec.format(each)))) for each in (old, new)))
    assert change.breaking == breaking and message in change.message


LAYERED = """
both = ("float32", "float64")
plain = dict(inputs=["x"], kernel=lambda x, **more: x, shape="elementwise")
decl_opr("_core", dtypes=both, params=[Field("k", int, 1, min=0), Field("m", int, 2)],
         grad={"x": "_slope(grad)"}, **plain)
decl_opr("_slope", dtypes=(*both,), **plain)
decl_opr("_single", dtypes="float32", **plain)
decl_opr("_double", dtypes="float64", **plain)
decl_raw_opr("_middle", inputs=["v"], body="output = _core(v)")
decl_raw_opr("smooth", inputs=["x", "w"], params=[Field("k", int, 1)], body=BODY)
"""
LOSE_FLOAT32 = ("dtypes=both", "dtypes='float64'")
LOST = "dtypes of input {!r} narrowed: it no longer takes float32"


@pytest.fixture
def layered(load_specs):
    def messages(body, *replacement):
        old = LAYERED.replace("BODY", repr(body))
        new = functools.reduce(lambda text, pair: text.replace(*pair), replacement, old)
        assert new != old
        found = compare(loads(dumps(load_specs(old).registry)), load_specs(new).registry)
        assert {change.operator for change in found} <= {"smooth"}
        return [change.message for change in found if change.breaking]

    return messages


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("output = _core(x) + w", "x"),
        ("output = _core(x=w)", "w"),
        ("output = _middle(x)", "x"),
        ("y = exp(x[..., 1:])\ny *= w\noutput = _core(y)", "xw"),
        ("a, b = x, w\noutput = _core(b) + a", "w"),
        ("output = _core(where(w > 0, x, 0))", "x"),
        ("output = _core(reshape(x, w.shape))", "x"),
        ("output = _core(astype(x, w.dtype))", "w"),
        ("if k:\n    x = astype(x, 'float64')\noutput = _core(x)", "x"),
        ("x = astype(x, 'float64')\noutput = _core(x)", ""),
        ("output = _single(x) if x.dtype == 'float32' else _core(x)", ""),
        ("real = 'float' in str(x.dtype)\noutput = _core(x) if real else x", "x"),
        ("output = [_core(each) for each in (x, w)]", "xw"),
        ("for row in x:\n    output = _core(row)", "x"),
        ("for i in range(len(w)):\n    output = _core(x[i] * i)", "x"),
        ("def step(v):\n    return _core(v)\noutput = step(x) + step(w)", "xw"),
        ("output = x + w", ""),
    ],
)
def test_a_dtype_that_a_private_operator_loses_is_followed(layered, body, inputs):
    assert layered(body, LOSE_FLOAT32) == [LOST.format(name) for name in inputs]


def test_a_dtype_is_followed_to_another_operator(layered):
    assert LOST.format("x") in layered("output = _core(x)", ("= _core(x)", "= _double(x)"))
    assert layered("output = _core(x)", ("_core", "_renamed")) == []
    only_float32 = "single = x.dtype == 'float32'; output = _single(x) if single else x"
    assert layered("output = +x", ("'output = +x'", repr(only_float32))) == []


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (('"_slope(grad)"', "None"), "gradient for 'x' removed"),
        (("(*both,)", "'float64'"), "dtypes of the gradient for 'x' narrowed"),
        (("min=0", "min=1"), "range of field 'k' narrowed"),
        (("int, 2", "int, 3"), "default of field 'm' changed from 2 to 3"),
        (("dtypes=both", "dtypes=both, out_dtype='float64'"), "output dtype changed"),
    ],
)
def test_what_else_a_private_operator_loses_reaches_its_callers(layered, replacement, message):
    found = layered("output = _core(x, k=k)", replacement)
    assert any(each.startswith(f"through _core: {message}") for each in found), found


def test_a_dtype_is_followed_through_a_tangent(registry_of):
    spec = """
plain = dict(inputs=["x"], kernel=lambda x: x, shape="elementwise")
decl_opr("_slope", dtypes={!r}, **plain)
decl_opr("A", dtypes=("float32", "float64"), grad={{"x": "grad"}}, jvp="_slope(tangent_x)", **plain)
"""
    (change,) = compare(*(registry_of(spec.format(x)) for x in (("float32", "float64"), "float64")))
    assert change.breaking and "no longer takes float32" in change.message


def test_what_a_body_does_not_hand_on_is_no_change(layered):
    body = "output = _core(x, k=5, m=2)"
    assert layered(body, ("min=0", "min=1"), ("int, 2", "int, 3")) == []
