"""Each change to a spec is told apart as breaking or compatible."""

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
