"""Whatever an author writes either reaches the function intact or is refused with a location."""

import ast
import builtins
import inspect
import keyword
import math
import pickle
import random
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

from opdsl import runtime as rt
from opdsl.dsl.build import temporary_package
from opdsl.dsl.emit.package import package_files
from opdsl.dsl.emit.source import docstring
from opdsl.dsl.loader import load

TEMPLATE = """
import pickle
import numpy as np
from typing import Literal
pdef({struct!r}).add_fields('int32', Doc({field!r}, {doc!r}), 3).add_enum('Kind', 'A', 'B')
decl_opr('Plain', pyname={plain!r}, desc={doc!r}, inputs=[{a!r}, Doc({b!r}, {doc!r})],
         params=[Field({field!r}, {type}, {default}), Field('t', tuple[int, ...] | np.dtype, ()),
                 Field('u', Literal[1, 'a'] | float | bool | str, float('inf'))],
         returns=[{first!r}, {second!r}], shape='elementwise', variants=['out'],
         kernel=lambda a, b, /, **fields: (a - b, a * 0 + len(ascii(fields[{field!r}]))),
         grad={{{a!r}: 'grads[0] * ' + {b!r}}})
decl_raw_opr({raw!r}, inputs=[{a!r}], params=[Field({field!r}, {type}, {default})],
             body=['output = ' + {a!r} + ', ' + {field!r}])
decl_opr('Old', pyname={old!r}, inputs=[{a!r}, '*' + {b!r}], params={struct!r}, has_out_dtype=True,
         kernel=lambda a, b, /, **fields: a - b + fields[{field!r}],
         body=['assert True'])
"""
PLAIN_NAMES = {
    **{role: f"my_{role}" for role in ("plain", "raw", "old", "a", "b", "field")},
    **{"first": "my_first", "second": "my_second", "struct": "MyStruct"},
}
DEFAULTS = [
    *(math.inf, -math.inf, math.nan, -0.0, 1 / 3, 5e-324, 1e22, 2**70, -1, True, None),
    *(
        complex(-0.0, math.inf),
        "",
        "'",
        '"',
        "'\"\\",
        "a\nb",
        "{x} %s",
        "中文\u2028",
        (1, -0.0, "'"),
    ),
]
PIECES = [
    *('"""', "'''", '"', "\\", r"\alpha", r"\N", r"\x", "%s", "{x}", "中文", "é", "\u202e", "😀"),
    *("#", "word", "\x1b", "<b>", "*", "`", " "),
]


def spec_text(names, default=1, doc="Text."):
    kind = {tuple: "tuple[int, float, str]", type(None): "int | None"}
    return TEMPLATE.format(
        **names,
        doc=doc,
        type=kind.get(type(default), type(default).__name__),
        default=f"pickle.loads({pickle.dumps(default)!r})",
    )


def loaded_from(folder, text):
    (folder / "spec.py").write_text(text, encoding="utf-8")
    return load([folder / "spec.py"], package="lib")


@pytest.fixture(scope="module")
def our_names(tmp_path_factory):
    """Every name in generated code, so that a new one is tried without anybody listing it."""
    loaded = loaded_from(tmp_path_factory.mktemp("plain"), spec_text(PLAIN_NAMES))
    names = {"_spec", "_specs", "spec", "output", "kwargs", "np", "builtins", "list", "sum", "type"}
    for path, text in package_files(loaded.registry).items():
        for node in ast.walk(ast.parse(text)) if "/" not in path else ():
            found = (getattr(node, key, None) for key in ("id", "name", "arg", "attr"))
            names.update(filter(None, found))
    return sorted(names - set(PLAIN_NAMES.values()))


def round_trips(folder, names, default=1, doc="Text."):
    """False if the spec is refused; otherwise holds the package to it."""
    loaded = loaded_from(folder, spec_text(names, default, doc))
    if loaded.registry is None:
        assert all(each.location for each in loaded.diagnostics)
        return False
    with temporary_package(loaded, "lib") as lib:
        plain, raw, old = (getattr(lib, names[role]) for role in ("plain", "raw", "old"))
        a, b, field = names["a"], names["b"], names["field"]
        assert list(inspect.signature(plain).parameters)[:3] == [a, b, field]
        assert typing.get_type_hints(plain)["u"] == typing.Literal[1, "a"] | float | bool | str
        assert " ".join(doc.split()) in " ".join(plain.__doc__.split())

        result = plain(**{a: 5.0, b: 2.0})
        assert result._asdict() == {names["first"]: 3, names["second"]: len(ascii(default))}
        assert plain(5.0, 2.0, out=(np.zeros(()), np.zeros(()))) == result
        x = rt.Tensor(5.0, requires_grad=True)
        assert rt.grad(plain(x, 2.0)[0], x).numpy() == 2
        assert repr(raw(**{a: "same"})) == repr(("same", default))
        struct = getattr(lib.params, names["struct"])(**{field: 10})
        assert (old(5, 2), old(5, [2], param=struct)) == (6, 13)
    return True


@pytest.mark.parametrize("role", ["plain", "a", "field", "first", "struct"])
def test_each_of_our_own_names_gives_way(tmp_path, our_names, role):
    refused = {name for name in our_names if not round_trips(tmp_path, PLAIN_NAMES | {role: name})}
    in_the_template = {"t", "u", "Kind", "kind", "out", "dtype", "param", "grads"}
    reserved = {"params", "result", "grad", "xp"}
    assert {name for name in refused if name[0] != "_"} <= in_the_template | reserved


@pytest.mark.parametrize("default", DEFAULTS, ids=ascii)
def test_a_default_is_exact(tmp_path, default):
    assert round_trips(tmp_path, PLAIN_NAMES, default)


def test_random_names_defaults_and_text(tmp_path, our_names):
    rng = random.Random(0)
    pool = [*our_names * 3, *dir(builtins), *keyword.kwlist, *keyword.softkwlist]
    pool += ["é", "名", "ﬁ", "a b", "1x", "", "_", "x_", "__x", "__all__", "A"] * 3
    accepted = 0
    for _ in range(120):
        names = {k: rng.choice(pool) if rng.random() < 0.5 else v for k, v in PLAIN_NAMES.items()}
        doc = "Say " + "".join(rng.choices(PIECES, k=rng.randrange(6)))
        accepted += round_trips(tmp_path, names, rng.choice(DEFAULTS), doc)
    assert 30 < accepted < 120


def test_a_docstring_holds_any_text():
    rng = random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choices([*PIECES, "\n", "\r", "\t", "\0", "\ud800"], k=rng.randrange(6)))
        assert ast.literal_eval(docstring(text).encode().decode()).rstrip("\n") == text.rstrip("\n")


def test_imports_and_exports_are_in_the_order_that_ruff_wants(build_package):
    rng = random.Random(0)
    names = {"".join(rng.choices("aBZ_012", k=rng.randrange(4))) for _ in range(300)}
    names = {f"{first}{name}" for name in sorted(names) for first in [rng.choice("aAc")]}
    names = sorted({name.lower(): name for name in sorted(names)}.values())
    spec = "decl_raw_opr({!r}, inputs=[], body=['output = 1'])\n"
    specs = {f"g{n}.py": "".join(map(spec.format, names[n::12])) for n in range(12)}
    specs["private.py"] = "".join(spec.format(f"_{name}") for name in names[:9])
    folder = Path(build_package(specs).__file__).parent
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--ignore-noqa"]
    done = subprocess.run([*command, "--select", "I,RUF022"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
    assert "noqa" not in (folder / "_g0.py").read_text("utf-8")


def test_names_that_gave_way_still_pass_ruff(build_package):
    names = ["int", "Array", "options", "tuple", "Literal", "call", "inf", "float", "Struct"]
    lib = build_package(spec_text(dict(zip(PLAIN_NAMES, names, strict=True))))
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache"]
    done = subprocess.run(command, cwd=Path(lib.__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
