"""Each mistake gives one finding, at the right place, in the right words."""

import re
from pathlib import Path

import pytest

PRELUDE = "from typing import Literal; import numpy as np\n"
CASES = re.findall(
    r"^== (\w+) \|(.*)\|\n((?:(?!==).+\n)+)",
    Path(__file__).with_name("mistakes.txt").read_text("utf-8"),
    re.MULTILINE,
)


@pytest.mark.parametrize(("code", "words", "spec"), CASES, ids=[f"{c} {w}" for c, w, _ in CASES])
def test_a_mistake_gives_one_located_finding(load_specs, code, words, spec):
    before = (PRELUDE + spec).partition("«")[0]
    loaded = load_specs(PRELUDE + spec.replace("«", ""))

    assert len(loaded.diagnostics) == 1, "\n".join(map(loaded.render, loaded.diagnostics))
    (found,) = loaded.diagnostics
    assert found.code == code, loaded.render(found)
    place = before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1
    assert (found.location.line, found.location.column) == place, loaded.render(found)
    for word in words.split("|"):
        assert word in f"{found.message} {found.help}"
    assert (loaded.registry is None) == code.startswith("E")


VALID = {
    "decl_opr": {
        "name": "'A'",
        "inputs": "['x', Doc('w', 'Text.', 'array', 'None')]",
        "params": "[Field('n', int, 1, 'Text.', min=0, max=9, positional=False), ('p', 'S')]",
        "returns": "['y']",
        "kernel": "{'numpy': lambda *inputs, **fields: 0}",
        "shape": "'(d), () -> (d + n)'",
        "dtypes": "{'x': ('float32', 'integral')}",
        "out_dtype": "['x']",
        "grad": "{'x': Doc('grad * w', 'Text.')}",
        "jvp": "{'y': Doc('tangent_x * w', 'Text.')}",
        "complex_grad": "True",
        "output_differentiability": "[True]",
        "variants": "['out']",
        "shape_only": "['w']",
        "view": "False",
        "domain": "{'x': (0, 1)}",
        "samples": "None",
        "reference": "'scipy.special:erf'",
        "tolerance": "1e-6",
        "surrogate": "['x']",
        "desc": "Doc(None, 'Text.')",
        "examples": "'>>> 1'",
        "see_also": "['f']",
        "since": "'1'",
        "pyname": "'a'",
        "version": "1",
        "outputs": "[0]",
        "canonize_input_vars": "'canonize_reshape'",
    },
    "decl_raw_opr": {
        "name": "'f'",
        "inputs": "['x']",
        "local_defs": "['g = abs']",
        "inputs_cvt": "[('x', 'g')]",
        "body": "['output = a(x)']",
        "have_config": "True",
    },
}
STRUCT = (
    "pdef('S', 'Text.', version=0).add_const('int32', 'C', 1).add_fields('float32', 'k', 'C')"
    ".add_enum('Mode', 'A', 'B = 2', default=0, name_field='m', member_alias=[('A', 'Z')])"
    ".add_bit_combination_enum('Bits', 'P = 1 << 0', default=('P',), member_alias=[(('P',), 'Q')])"
    ".add_enum_alias('Other', 'S', 'Mode', 'other', 'B')"
)
ODD_VALUES = (
    *("None", "True", "-1", "10**5000", "float('nan')", "''", "'*'", "'\\0'", "'a b'", "b'x'"),
    *("[]", "[None]", "[[1, 2]]", "{1: 2}", "{'x'}", "int", "print", "object()", "np.ones(2)"),
    *("np.float32", "Doc()", "Doc(1, 2, 3, [])", "Field()", "Field([], {}, 0)", "iter([])"),
)


def test_no_value_in_any_place_crashes_the_checks(load_specs):
    calls = [
        f"{function}({', '.join(f'{key}={value}' for key, value in keywords.items())})"
        for function, keywords in VALID.items()
    ]
    lines = [*calls, STRUCT]
    assert not load_specs(PRELUDE + "\n".join(lines)).diagnostics

    atom = r"'[^']*'|\b(?:\d|None|True|False|int)\b|\[[^][]*\]|\{[^{}]*\}"
    specs = []
    for line in lines:
        starts = (i for i in range(len(line)) if line.count("'", 0, i) % 2 == 0)
        for match in filter(None, (re.compile(atom).match(line, i) for i in starts)):
            specs += [line[: match.start()] + odd + line[match.end() :] for odd in ODD_VALUES]
    loaded = load_specs(PRELUDE + "\n".join(lines + specs))

    assert len(specs) > 2000
    assert all(found.location and found.help for found in loaded.diagnostics)
    raised = [found.message for found in loaded.diagnostics if found.code == "E104"]
    assert all("unhashable" in message for message in raised)  # as a dict's key, in the spec itself
