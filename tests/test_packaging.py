"""opdsl as a wheel, and a library from `opdsl init` on top of it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import array_api_compat
import numpy as np
import pytest

from opdsl.common.native.baseline import for_baseline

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


def run_bare(code, site):
    """With NumPy and array-api-compat alone, and no program on the path."""
    for module in (np, array_api_compat):
        folder = Path(module.__file__).parent
        for each in folder.parent.glob(f"{folder.name}*"):
            if not (site / each.name).exists():
                (site / each.name).symlink_to(each)
    command = [sys.executable, "-S", "-c", code]
    environment = {"PATH": "", "PYTHONPATH": str(site)}
    result = subprocess.run(command, cwd=site, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def native_library(installed, tmp_path):
    library = tmp_path / "filters"
    (library / ".git").mkdir(parents=True)
    run("-m", "opdsl", "init", "--native", cwd=library, path=[installed])
    return library


def test_a_native_library_gives_a_small_wheel_that_stands_alone(
    installed, native_library, tmp_path
):
    run("-m", "opdsl", "build", "--check", "--strict", cwd=native_library, path=[installed])
    run("-m", "opdsl", "test", "--backend", "numpy", cwd=native_library, path=[installed])
    run("-P", "-c", "import setuptools.build_meta as b; b.build_sdist('sdist')", cwd=native_library)
    with tarfile.open(next(native_library.glob("sdist/*"))) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".so")]
        archive.extractall(tmp_path, filter="data")
    source = tmp_path / "filters-0.1.0"
    assert (source / "opdefs/filters.c").is_file()
    site = unpacked_wheel(source, tmp_path / "site")
    (wheel,) = source.glob("dist/*")
    platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    assert wheel.name == f"filters-0.1.0-py3-none-{platform}.whl"
    assert wheel.stat().st_size < 600_000
    code = "import filters; print(filters.one_pole([[4.0], [0.0]], axis=0).tolist())"
    assert run_bare(code, site) == "[[4.0], [2.0]]\n"


def test_the_baseline_drops_only_the_options_for_a_processor():
    kept = ["python", "-m", "ziglang", "cc", "-m64", "-mno-avx"]
    assert for_baseline([*kept, "-mavx2", "-mtune=native"]) == for_baseline(kept)
    assert for_baseline(kept)[: len(kept)] == kept


def test_a_wheel_is_for_the_baseline_and_holds_only_the_last_build(
    installed, native_library, tmp_path, monkeypatch
):
    unpacked_wheel(native_library, tmp_path / "first")
    shutil.rmtree(native_library / "dist")
    for path in native_library.glob("opdefs/*"):
        path.unlink()
    (native_library / "opdefs/k.c").write_text("""
        const char *f(double x, double *y) {
        #if defined __SSE3__ || defined __ARM_FEATURE_CRC32
            x = -x;
        #endif
            *y = x;
            return 0;
        }
    """)
    (native_library / "opdefs/tuned.py").write_text(
        "decl_opr('Tuned', inputs=['x'], kernel=Native('f', 'k.c', flags=['-march=native']), "
        "shape='elementwise', dtypes='float64')"
    )
    monkeypatch.setenv("CFLAGS", "-march=native")
    run("-m", "opdsl", "build", "--no-docs", cwd=native_library, path=[installed])
    code = "import filters; print(filters.tuned(1.0))"
    assert run("-c", code, cwd=native_library / "src") == "-1.0\n"
    site = unpacked_wheel(native_library, tmp_path / "site")
    assert len(list(site.glob("filters/**/*.so"))) == 1
    assert not (site / "filters/_filters.py").exists()
    assert run_bare(code, site) == "1.0\n"
