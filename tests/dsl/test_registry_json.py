"""`registry.json` is strict JSON that gives back the registry."""

import json
from dataclasses import replace

import pytest

from opdsl.dsl.registry_json import RegistryError, builtin_registry, dumps, loads

SPEC = '''
    """Title

    Introduction.
    """
    from typing import Literal
    inf = float("inf")
    defaults = [inf, -inf, inf - inf, -0.0, 1 / 3, 1, 1.0, True, complex(inf, -0.0)]
    defaults += ["nan", ((), "数")]
    decl_opr(
        "A", inputs=["x", Doc("w", "Text.", default="None")], returns=["y", "z"],
        params=[Field(f"f{i}", object, value) for i, value in enumerate(defaults)]
        + [Field("m", Literal["a", 1] | tuple[int, ...], min=0.5, max=inf)],
        kernel={"numpy": lambda *a, **k: 0, "jax": "m:f"}, shape="(..., n), () -> (n), (...)",
        dtypes="numeric", out_dtype=["x", lambda *a, **k: 0], grad={"x": Doc("grad", "Note.")},
        domain={"x": (0, 1)}, variants=["out"], samples=lambda rng: [], see_also=["b"],
    )
    pdef("S").add_enum("E", "P", member_alias=[("P", "Q")]).add_fields("float32", "v", inf)
    pdef("T").add_enum_alias("E", "S").add_bit_combination_enum("Bits", "R")
    decl_raw_opr("b", inputs=["x"], params=[("p", "T"), ("q", "AssertEqual")],
                 inputs_cvt=[("x", "list")])
    decl_opr("C", inputs=["*xs"], shape="elementwise", out_dtype=lambda *d: 0, outputs=[0])
'''


def test_a_registry_round_trips_through_strict_json(registry_of):
    registry = registry_of(SPEC)
    text = dumps(registry)
    data = json.loads(text, parse_constant=pytest.fail)

    assert data["format_version"] == 2
    assert list(data["ops"]) == ["a", "b", "c"]
    assert repr(loads(text)) == repr(replace(registry, sources={}))


def test_the_built_in_registry_is_readable():
    assert builtin_registry().ops["identity"].bound


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format_version": 2', '"format_version": 3', "newer"),
        ('"format_version": 2', '"format_version": "2"', "format_version"),
        ('"ops"', '"other"', "'ops' is missing"),
        ('"raw": false', '"raw": "no"', "damaged"),
        ('"variants": ["out"]', '"variants": ["up"]', "damaged"),
        ('"declared_name": "A", ', "", "damaged"),
        ('"struct": "T"', '"struct": "Gone"', "damaged"),
        ("{", "", "not JSON"),
    ],
)
def test_what_is_not_a_registry_is_refused(registry_of, old, new, words):
    with pytest.raises(RegistryError, match=words):
        loads(dumps(registry_of(SPEC)).replace(old, new))
