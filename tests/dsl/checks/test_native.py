"""What a native kernel asks of its declaration, and the prototypes that follow from it."""

import itertools
import subprocess
import sys

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

from opdsl.dsl.checks.native_dtypes import is_typed_by_inputs, promoted
from opdsl.dsl.diff import compare
from opdsl.dsl.dtype_names import NAMES
from opdsl.dsl.emit.document import docstring, show
from opdsl.dsl.emit.package import package_files
from opdsl.dsl.prototypes import prototypes
from opdsl.dsl.registry_json import dumps, loads
from opdsl.runtime.core.dtypes import promote

USUAL = {
    "inputs": "['x']",
    "kernel": "Native('f', 'k.c')",
    "shape": "'elementwise'",
    "dtypes": "'float32'",
}
OPTIONAL = "['x', Doc('w', '', default='None')]"


def specs(more="", **changes):
    keywords = ", ".join(f"{key}={text}" for key, text in (USUAL | changes).items() if text)
    spec = f"from typing import Literal\ndecl_opr('A', {keywords})\n{more}"
    return {"spec.py": spec, "k.c": "", "k.cpp": "", "other.cpp": ""}


def second(kernel):
    return f"decl_opr('B', inputs=['x'], kernel={kernel}, shape='elementwise', dtypes='int8')"


@pytest.mark.parametrize(
    ("code", "words", "at", "changes"),
    [
        ("E801", "dtypes for 'x'", "Native(", {"dtypes": ""}),
        ("E801", "dtypes for 'w'", "{'x'", {"inputs": "['x', 'w']", "dtypes": "{'x': 'int8'}"}),
        ("E801", "a shape signature", "Native(", {"shape": ""}),
        ("E801", "a shape signature", "lambda", {"shape": "lambda x: x"}),
        ("E801", "fixed number of inputs", "['*x']", {"inputs": "['*x']"}),
        ("E801", "fixed number of outputs", "['*y']", {"returns": "['*y']"}),
        ("E801", "not optional", "[Doc", {"inputs": "[Doc('x', '', default='None')]"}),
        ("E801", "view", "True", {"view": "True"}),
        ("E801", "dialect", "Native(", {"outputs": "[0]"}),
        ("E801", "'...' in every output", "'(...", {"shape": "'(..., n) -> (n)'"}),
        ("E403", "the field 'n'", "'n'", {"params": "[Field('n', tuple[int, ...])]"}),
        ("E403", "the field 'n'", "'n'", {"params": "[Field('n', Literal[1, 2])]"}),
        ("E403", "the field 'n'", "'n'", {"params": "[Field('n', int | None)]"}),
        ("E301", "namespace", "'a::f'", {"kernel": "Native('a::f', 'k.c')"}),
        ("E802", "did you mean 'other.cpp'", "'othr", {"kernel": "Native('f', 'othr.cpp')"}),
        ("E802", "no folder", "'-Iinc'", {"kernel": "Native('f', 'k.c', flags=['-Iinc'])"}),
        ("E204", "relative path", "'-Llib'", {"kernel": "Native('f', 'k.c', flags=['-Llib'])"}),
        ("E204", "no value", "'-I'", {"kernel": "Native('f', 'k.c', flags=['-I'])"}),
        ("E203", "['-O2']", "'-O2'", {"kernel": "Native('f', 'k.c', flags='-O2')"}),
        ("E203", "for libz", "'-lz'", {"kernel": "Native('f', 'k.c', libraries=['-lz'])"}),
        ("E203", "of its own", "['k.c']", {"kernel": "Native('f', ['k.c'])"}),
        ("E801", "other flags", "Native('g'", {"more": second("Native('g', 'k.c', flags=['-g'])")}),
        ("E405", "ZeroDivisionError", "lambda", {"out_dtype": "lambda x: 1 / 0"}),
        (
            "E303",
            "already a function of k.cpp",
            "'f', 'other",
            {"kernel": "Native('f', 'k.cpp')", "more": second("Native('f', 'other.cpp')")},
        ),
        (
            "E105",
            "450 combinations",
            "{'a'",
            {
                "inputs": "['a', 'b', 'c']",
                "dtypes": "{'a': 'any', 'b': 'any', 'c': 'complex floating'}",
            },
        ),
        (
            "E801",
            "two prototypes",
            "Native(",
            {"inputs": OPTIONAL, "dtypes": "{'x': 'float32', 'w': 'float64'}"},
        ),
    ],
)
def test_a_mistake_gives_one_located_finding(load_specs, code, words, at, changes):
    loaded = load_specs(specs(**changes))
    shown = "\n".join(map(loaded.render, loaded.diagnostics))
    assert [each.code for each in loaded.diagnostics] == [code], shown
    assert words in shown
    place = loaded.diagnostics[0].location
    assert loaded.texts[place.file][place.line - 1][place.column - 1 :].startswith(at), shown


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ["f(float x, float *result)"]),
        ({"dtypes": "('float16', 'bfloat16', 'float32')"}, ["f_float32(float x, float *result)"]),
        (
            {"inputs": "['x', 'i']", "dtypes": "{'i': ('bool', 'uint8'), 'x': 'complex64'}"},
            [
                "f_bool(float _Complex x, bool i, float _Complex *result)",
                "f_uint8(float _Complex x, uint8_t i, float _Complex *result)",
            ],
        ),
        (
            {
                "inputs": OPTIONAL,
                "returns": "['x', 'y']",
                "params": "[Field('p', int), Field('q', Literal['a']), Field('r', bool)]",
                "shape": "'(n, 3, m), () -> (j, k <= n * p), (j <= 2)'",
                "out_dtype": "['x', 'int32']",
            },
            [
                "f(int64_t n, int64_t m, const float *x, const float *w, int64_t p, const char *q, "
                "bool r, float *x_, int32_t *y, int64_t *j, int64_t *k)"
            ],
        ),
        (
            {
                "kernel": "Native('a::f', 'k.cpp')",
                "params": "[Field('wide', bool, False)]",
                "dtypes": "('complex64', 'int8')",
                "out_dtype": "lambda x, *, wide: {'c': 'f8' if wide else 'f4'}[x.kind]",
            },
            [
                "a::f(std::complex<float> x, bool wide, float *result)",
                "a::f(std::complex<float> x, bool wide, double *result)",
            ],
        ),
    ],
)
def test_the_prototypes_follow_the_contract(registry_of, changes, expected):
    registry = registry_of(specs(**changes))
    op = registry.ops["a"]
    expected = [f"const char *{each};" for each in expected]
    assert [*map(str, prototypes(op, op.kernels[0].function))] == expected
    assert all(each in show(op, registry, "library") for each in expected)
    assert loads(dumps(registry)).ops == registry.ops


@pytest.mark.parametrize(("other", "settled"), [("float64", False), ("float16", True)])
def test_an_optional_input_may_leave_the_result_dtype_open(registry_of, other, settled):
    dtypes = repr({"x": "float32", "w": (other, "float32")})
    op = registry_of(specs(inputs=OPTIONAL, dtypes=dtypes)).ops["a"]
    assert is_typed_by_inputs(op, op.kernels[0].function) == settled


def test_the_build_promotes_dtypes_as_the_runtime_does():
    for names in itertools.combinations_with_replacement(NAMES, 3):
        assert promoted(names) == promote(map(np.dtype, names)).name, names


def test_the_reference_calls_the_kernel_native_everywhere(registry_of):
    registry = registry_of(specs())
    text = " ".join(docstring(registry.ops["a"], registry).split())
    assert "Native NumPy. Native PyTorch and JAX. The compiled kernel runs on the CPU" in text
    assert "Through the host" not in text


def test_diff_sees_a_native_kernel_and_a_bound(registry_of):
    def changes(old, new):
        found = compare(registry_of(specs(**old)), registry_of(specs(**new)))
        return [(each.breaking, each.message.split(" from ")[0]) for each in found]

    assert changes({"kernel": "abs"}, {}) == [(False, "the kernel is now native")]
    bounded = {"shape": "'(n) -> (k <= n)'"}
    assert changes(bounded, {"shape": "'(m) -> (j<=m)'"}) == []
    assert changes(bounded, {"shape": "'(n) -> (k <= 2)'"}) == [(True, "shape rule changed")]


def test_a_spec_may_define_its_own_native(registry_of):
    spec = "def Native(x): return x\ndecl_opr('A', inputs=['x'], kernel=Native)"
    assert not any(name.startswith("_native") for name in package_files(registry_of(spec)))


def test_a_build_without_native_kernels_imports_neither_numpy_nor_the_toolchain(tmp_path):
    (tmp_path / "spec.py").write_text("decl_opr('A', inputs=['x'], dtypes='any', kernel=abs)")
    program = (
        "import sys; from opdsl.cli import main\n"
        "main(['build', 'spec.py', '--no-docs'], standalone_mode=False)\n"
        "assert not {'numpy', 'opdsl.common.native.toolchain'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
