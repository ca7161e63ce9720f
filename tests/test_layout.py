"""The rules on what imports what."""

import ast
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def imports(path):
    package = ".".join(["opdsl", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("dsl", ("opdsl.runtime", "opdsl.ops")),
        ("runtime", ("opdsl.dsl", "opdsl.conformance")),
        ("common", ("opdsl.dsl", "opdsl.runtime", "numpy")),
    ],
)
def test_the_two_halves_do_not_import_each_other(folder, forbidden):
    found = [(path, name) for path in (ROOT / folder).rglob("*.py") for name in imports(path)]
    assert found
    assert [(path, name) for path, name in found if name.startswith(forbidden)] == []


# Each layer may import those before it. The frameworks stand on the core alone.
LAYERS = ["errors", "core", "dataflow", "arrays", "utility", "autodiff", "compiler", "binding"]
BELOW = {
    **{layer: LAYERS[:index] for index, layer in enumerate(LAYERS)},
    "frameworks": ["errors", "core"],
    "registration": ["errors", "core", "frameworks"],
    "package": ["errors", "core"],
    "dialect": LAYERS,
    "tensor": ["arrays"],
}


def runtime_imports():
    """For each module of the runtime, the others that it imports anywhere, even for types."""
    paths = {
        ".".join(path.relative_to(ROOT / "runtime").with_suffix("").parts): path
        for path in (ROOT / "runtime").rglob("*.py")
    }

    def module_of(name):
        parts = name.split(".")[2:]
        tries = [
            ".".join(end) for n in (len(parts), -1) for end in (parts[:n], [*parts[:n], "__init__"])
        ]
        return next(module for module in tries if module in paths)

    return {
        module: {module_of(name) for name in imports(path) if name.startswith("opdsl.runtime.")}
        for module, path in paths.items()
    }


def test_each_layer_of_the_runtime_imports_only_those_below():
    graph = runtime_imports()
    del graph["__init__"]  # which puts the layers together
    pairs = {(a.split(".")[0], b.split(".")[0], a) for a, found in graph.items() for b in found}
    assert {layer for layer, _, _ in pairs} == set(BELOW) - {"errors"}
    assert [(module, low) for high, low, module in pairs if low not in (high, *BELOW[high])] == []


def test_no_import_cycle_spans_more_than_five_modules():
    reach = runtime_imports()
    for middle in reach:
        for found in reach.values():
            if middle in found:
                found |= reach[middle]
    assert "core.call" in reach["compiler.standard"]
    cycles = [sorted(b for b in reach[a] if a in reach[b]) for a in reach]
    assert len(max(cycles, key=len)) <= 5, max(cycles, key=len)


def modules_after(code, cwd):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stdout.split())


def test_the_root_imports_nothing(tmp_path):
    assert {name for name in modules_after("import opdsl", tmp_path) if "opdsl." in name} == set()


def test_the_runtime_does_not_import_the_operators(tmp_path):
    assert "opdsl.ops" not in modules_after("from opdsl.runtime import *", tmp_path)


def test_using_operators_imports_no_tool_and_no_framework(tmp_path):
    code = """
import numpy as np
from opdsl import ops, runtime as rt
rt.jit(rt.GradOperation(lambda x: ops.sum(ops.softmax(ops.sort(x)) * x)))(np.ones(3))
"""
    assert not modules_after(code, tmp_path) & {
        "click",
        "sphinx",
        "docutils",
        "torch",
        "jax",
        "dask",
    }


def test_the_built_in_operators_build_without_themselves(tmp_path):
    copy = tmp_path / "opdsl"
    left_out = shutil.ignore_patterns(".*", "_build", "build", "docs", "tests", "ops", "*cache__")
    shutil.copytree(ROOT, copy, ignore=left_out)
    code = f"""
import os, sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
sys.path.insert(0, {str(tmp_path)!r})
import opdsl.cli
assert opdsl.cli.__file__.startswith({str(copy)!r})
os.chdir({str(copy)!r})
opdsl.cli.main(["build", "--no-docs", "--strict"], standalone_mode=False)
"""
    modules_after(code, tmp_path)
    built = {path.relative_to(copy): path.read_bytes() for path in (copy / "ops").rglob("*.py")}
    assert built == {p.relative_to(ROOT): p.read_bytes() for p in (ROOT / "ops").rglob("*.py")}
