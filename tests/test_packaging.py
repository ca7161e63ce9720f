"""opdsl as a wheel, and a library from `opdsl init` on top of it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = ("common", "conformance", "dsl", "ops", "runtime")


def run(*command, cwd, path=()):
    """Python without its site folder's hooks, so that the editable install is out of sight."""
    folders = [*map(str, path), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    result = subprocess.run(
        [sys.executable, "-S", *command], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def unpacked_wheel(source, target):
    build = "import setuptools.build_meta as backend; backend.build_wheel('dist')"
    run("-P", "-c", build, cwd=source)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(target)
    return target


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source = tmp_path_factory.mktemp("wheel") / "source"
    # Other tests write to docs/reference and __pycache__ meanwhile.
    left_out = (".*", "_build", "build", "*-info", "docs", "__pycache__")
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(*left_out))
    return unpacked_wheel(source, source.parent / "site")


def test_the_wheel_holds_every_source_file_and_one_package(installed):
    files = [ROOT / name for name in ("__init__.py", "__main__.py", "cli.py", "py.typed")]
    files += [path for folder in SHIPPED for path in (ROOT / folder).rglob("[!.]*")]
    names = [p.relative_to(ROOT) for p in files if p.is_file() and "__pycache__" not in p.parts]
    assert [name for name in names if not (installed / "opdsl" / name).is_file()] == []
    assert {path.name.split("-")[0] for path in installed.iterdir()} == {"opdsl"}


def test_a_new_library_builds_tests_and_installs_as_it_stands(installed, tmp_path):
    library = tmp_path / "My ops 2"
    run("-m", "opdsl", "init", library.name, cwd=tmp_path, path=[installed])
    run("-m", "opdsl", "build", "--check", cwd=library, path=[installed])
    run("-m", "opdsl", "build", "--strict", cwd=library, path=[installed])
    assert (library / "_build/html/ops/leaky_relu.html").is_file()
    assert " passed" in run("-m", "pytest", "-q", cwd=library, path=[installed])
    site = unpacked_wheel(library, tmp_path / "site")
    shutil.rmtree(library)
    code = "import my_ops_2; print(my_ops_2.leaky_relu([-2.0, 3.0], slope=0.5))"
    assert run("-c", code, cwd=tmp_path, path=[installed, site]) == "[-1.  3.]\n"


def test_a_wheel_carries_native_sources_and_no_binary(installed, tmp_path):
    library = tmp_path / "mine"
    run("-m", "opdsl", "init", library.name, cwd=tmp_path, path=[installed])
    (library / "opdefs/k.c").write_text("const char *f(double x, double *y) { *y = -x; return 0; }")
    (library / "opdefs/flipping.py").write_text(
        "decl_opr('Flop', inputs=['x'], kernel=Native('f', 'k.c'), shape='elementwise', "
        "dtypes='float64')"
    )
    run("-m", "opdsl", "build", "--no-docs", cwd=library, path=[installed])
    site = unpacked_wheel(library, tmp_path / "site")
    assert list(library.glob("src/**/*.so")) and not list(site.rglob("*.so"))
    code = "import mine; print(mine.flop([2.0]))"
    assert run("-c", code, cwd=site, path=[installed, site]) == "[-2.]\n"
