"""Native sources are carried, compiled once, and blamed at their own lines."""

import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from opdsl.cli import main
from opdsl.common.files import digest
from opdsl.common.native import compiler
from opdsl.common.native.compiler import BuildError, library_path
from opdsl.dsl.build import build
from opdsl.dsl.settings import Settings

NATIVE = Path("_build/lib/_native")
KERNEL = "const char *f(double x, double *y) { *y = x * FACTOR; return 0; }\n"
WITH_HEADER = {"k.c": f'#include "k.h"\n{KERNEL}', "k.h": "#define FACTOR 2\n"}
STRICT = "flags=['-Wall', '-Wextra', '-Werror']"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")


def make(files, native="'f', 'k.c'", *, spec=None, check=False):
    rules = "shape='elementwise', dtypes='float64'"
    spec = spec or f"decl_opr('A', inputs=['x'], kernel=Native({native}), {rules})"
    for name, text in {"spec.py": spec, **files}.items():
        path = Path(os.path.normpath(f"opdefs/{name}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return build(Settings.find(package="lib", docs=False), check=check)


def shown(built):
    return "\n".join(map(built.loaded.render, built.diagnostics))


def find_library(folder=NATIVE, **keywords):
    return library_path(folder, digest((folder / "recipe.json").read_bytes()), **keywords)


class Operator(ctypes.Structure):
    """The start of `od_operator`."""

    _fields_ = [
        *[(name, ctypes.c_char_p) for name in ("key", "name")],
        *[(name, ctypes.c_int) for name in ("inputs", "outputs")],
        ("operands", ctypes.c_void_p),
        *[(name, ctypes.c_int) for name in ("named_sizes", "sizes")],
        ("derive", ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)),
        ("fields", ctypes.c_char_p),
        ("variant_count", ctypes.c_int),
        ("variants", ctypes.POINTER(ctypes.c_void_p)),
    ]


def operator(library=None):
    # The loader would give the library that it already has under this path.
    copy = shutil.copy(library or find_library(), Path(f"{os.urandom(8).hex()}.so").absolute())
    find = ctypes.CDLL(str(copy)).od_find
    find.restype = ctypes.POINTER(Operator)
    return find(b"a").contents


def run(x, library=None):
    """What the first loop of the operator `a` makes of one float64, or its message."""
    types = [ctypes.c_int64, *[ctypes.c_void_p] * 4]
    loop = ctypes.CFUNCTYPE(ctypes.c_char_p, *types)(operator(library).variants[1])
    values = ctypes.c_double(x), ctypes.c_double()
    data = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
    return loop(1, data, None, None, None) or values[1].value


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Gives the files that were compiled since it was last called."""
    log, wrapper = tmp_path / "log", tmp_path / "logging cc"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec cc "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", f"'{wrapper}' -O0")

    def take():
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return {line.split(" -c ")[1].split()[0] for line in lines if " -c " in line}

    return take


def test_only_what_changed_is_compiled_again(compiled, tmp_path):
    outside = tmp_path / "some headers" / "outside.h"
    outside.parent.mkdir()
    outside.write_text("#define OUTSIDE 1\n")
    files = WITH_HEADER | {"k.h": "#include <outside.h>\n#define FACTOR 2 * OUTSIDE\n", "b.c": ""}
    native = f"'f', 'b.c', 'k.c', flags=['-I', '{outside.parent}']"
    assert make(files, native).ok and run(1) == 2
    assert compiled() > {"glue/k.c", "src/b.c", "driver/run.c"}
    assert make(files, native).changed == () and compiled() == set()

    files["k.h"] = files["k.h"].replace("2", "3")
    assert make(files, native).ok and run(1) == 3 and compiled() == {"glue/k.c"}
    outside.write_text("#define OUTSIDE 10\n")
    assert make(files, native).ok and run(1) == 30 and compiled() == {"glue/k.c"}
    assert len(list(NATIVE.glob("*.so"))) == 1


def test_the_package_carries_all_that_it_is_compiled_from(tmp_path):
    files = {
        "my src/größe.c": b'\xef\xbb\xbf#include "sub/a.h"\r\n#include <c.h>\r\n' + KERNEL.encode(),
        "my src/sub/a.h": b'/* caf\xe9 */\r#  include "../../../common/b.h" // up\r',
        "../common/b.h": '#define NAME "../opdefs/d.inc"\n#include NAME'.encode("utf-16"),
        "d.inc": '#if 0\n#include "absent.h"\n#endif\n#define D 7',
        "inc/c.h": "#define FACTOR D * E\n",
        "unused.h": "",
    }
    built = make(files, "'f', 'my src/größe.c', flags=['-Iinc', '-DE=2']")
    assert built.ok and not built.diagnostics, shown(built)
    assert not list(NATIVE.rglob("unused.h"))
    moved = Path(shutil.move(NATIVE, tmp_path / "moved"))
    for folder in ("opdefs", "common"):
        shutil.rmtree(folder)
    find_library(moved).unlink()
    for path in filter(Path.is_file, moved.rglob("*")):  # as git may check them out
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert run(1, find_library(moved)) == 14


def test_the_binary_is_no_part_of_the_generated_files(monkeypatch):
    assert make(WITH_HEADER).ok
    subprocess.run(["git", "init", "-q"], check=True)
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True)
    assert "recipe.json" in listed and ".so" not in listed
    find_library().unlink()
    monkeypatch.setenv("CC", "no-such-compiler")
    assert make(WITH_HEADER, check=True).ok
    assert not make(WITH_HEADER | {"k.h": "#define FACTOR 3"}, check=True).ok
    with pytest.raises(BuildError, match="'no-such-compiler' was not found.* CC"):
        find_library()
    assert [each.code for each in make(WITH_HEADER).diagnostics] == ["E803"]


def test_the_folder_goes_with_the_last_native_kernel():
    assert make(WITH_HEADER).ok
    assert make({}, spec="decl_opr('A', inputs=['x'], kernel=abs)").ok
    assert not NATIVE.exists()


def test_first_use_builds_the_library_or_says_why_not(monkeypatch):
    assert make(WITH_HEADER).ok
    path = find_library()
    old = path.rename(NATIVE / "kernels-0123456789abcdef-linux-x86_64.so")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: find_library(), range(4))) == {path}
    assert not old.exists()
    path.write_bytes(b"damaged")
    assert run(1, find_library(rebuild=True)) == 2

    def read_only(target, data, write=compiler.write_atomically):
        if target.parent == NATIVE:
            raise PermissionError(13, "Permission denied")
        write(target, data)

    path.unlink()
    monkeypatch.setattr(compiler, "write_atomically", read_only)
    cached = find_library()
    assert cached.is_relative_to(os.environ["XDG_CACHE_HOME"]) and run(1, cached) == 2
    (NATIVE / "src/k.h").write_text("#define FACTOR 5")
    assert find_library() == cached
    cached.unlink()
    with pytest.raises(BuildError, match="k.h has changed"):
        find_library()


def test_a_damaged_cache_is_not_trusted():
    assert make(WITH_HEADER).ok
    entries = Path(os.environ["XDG_CACHE_HOME"], "opdsl/objects").iterdir()
    latest = max(entries, key=lambda path: path.stat().st_mtime_ns)
    latest.write_bytes(latest.read_bytes()[:-5000])
    assert make(WITH_HEADER).changed == ()


@pytest.mark.parametrize(
    ("source", "text", "code", "at", "words"),
    [
        ("k.c", "\n\tint a = oops;", "E804", ("k.c", 2, 10), "^^^^"),
        ("k.c", '#include "bad.h"', "E804", ("bad.h", 1, 9), "nope"),
        ("k.c", '#include "gone.h"', "E804", ("k.c", 1, 10), "-Ifolder"),
        (
            "k.c",
            "const char *f(double x, double *y) {\nreturn g(); }",
            "E804",
            ("k.c", 2, 8),
            "'g'",
        ),
        ("k.c", "const char *f(double x, double *y) {\n}", "E804", ("k.c", 2, 1), "non-void"),
        (
            "k.c",
            "",
            "E805",
            None,
            "no function 'f'; expected\n    const char *f(double x,",
        ),
        ("k.c", "const char *f(float x, double *y) { return 0; }", "E805", None, "another sig"),
        ("k.c", "void f(double x, double *y) {}", "E805", None, "another signature"),
        ("k.c", "const char *f(double x, double *y);", "E806", None, "`f'"),
        ("k.cc", "", "E805", None, "no function 'f'"),
        ("k.cc", "const char *f(float x, double *y) { return 0; }", "E805", None, "another sig"),
        (
            "k.cc",
            "template <class T> const char *f(T x, T *y) {\nreturn x.oops; }",
            "E804",
            ("k.cc", 2, 10),
            "oops",
        ),
    ],
)
def test_a_failed_build_says_where_and_keeps_the_last_package(source, text, code, at, words):
    assert make(WITH_HEADER).ok
    before = {path: path.read_bytes() for path in Path("_build").rglob("*") if path.is_file()}
    built = make({source: text, "bad.h": "int a = nope;"}, f"'f', '{source}'")
    found = built.diagnostics[0]
    place = found.location.file, found.location.line, found.location.column
    assert (found.code, place) == (code, at or ("spec.py", 1, 43)), shown(built)
    assert {each.code for each in built.diagnostics} == {code} and words in shown(built)
    assert before == {x: x.read_bytes() for x in Path("_build").rglob("*") if x.is_file()}
    for command in (["check", "--no-docs"], ["test"]):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 1 and shown(built).splitlines()[0] in result.output


def test_a_warning_is_given_again_from_the_cache():
    for _ in range(2):
        built = make({"k.c": f"#define FACTOR 1\n#warning careful\n{KERNEL}"})
        assert built.ok and "k.c:2:2: warning[W801]" in shown(built)


def test_a_library_is_linked_and_found_again(tmp_path):
    (tmp_path / "three.c").write_text("double three(void) { return 3; }")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "three.c", "-o", "libthree.so"], cwd=tmp_path, check=True
    )
    files = {"k.c": f"double three(void);\n#define FACTOR three()\n{KERNEL}"}
    assert "E806" in shown(make(files, "'f', 'k.c', libraries=['three']"))
    assert make(files, f"'f', 'k.c', libraries=['three'], flags=['-L{tmp_path}']").ok
    assert run(2) == 6


def test_fast_math_leaves_the_process_its_subnormals(monkeypatch):
    monkeypatch.setenv("LDFLAGS", "-Ofast")
    assert make(WITH_HEADER, "'f', 'k.c', flags=['-ffast-math']").ok
    program = f"import ctypes; ctypes.CDLL({str(find_library())!r}); x = 1e-308; assert x / 8 * 8"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_exception_becomes_a_message():
    source = """#include <stdexcept>
    namespace n { template <class T> const char *f(T x, T *) {
        if (x > 1) throw std::runtime_error("too " + std::string("big"));
        if (x > 0) throw "text";
        throw 0;
    } }"""
    built = make({"k.cpp": source}, f"'n::f', 'k.cpp', {STRICT}")
    assert built.ok, shown(built)
    assert (run(2), run(1)) == (b"too big", b"text") and b"exception" in run(0)


@pytest.mark.parametrize("suffix", ["c", "cpp"])
def test_the_glue_is_clean_beside_any_names_and_macros(suffix):
    macros = "".join(f"#define {name} (\n" for name in ("name", "data", "real", "what", "x"))
    source = f"""#include <stdbool.h>
    #include <stdint.h>
    #if 0
    #define bool int
    #define NULL 0
    #endif
    const char *count(int64_t, const double *, const double *, bool, const char *, double *);
    const char *count(int64_t n, const double *a, const double *b, bool c, const char *d,
                      double *e) {{ *e = n + *a + !b + c; return d; }}
    {macros}"""
    spec = f"""
for name in ("größe", "grüße", "int"):
    native = Native("count", "operators.{suffix}", {STRICT})
    decl_opr(name, desc='*/ "', inputs=["x", Doc("é", "", default="None")], returns=["x"],
             params=[Field("è", bool), Field("double", str, '"*/')], dtypes="float64",
             kernel={{"default": native, "torch": native}}, shape="(..., od_i), () -> (...)")
"""
    built = make({f"operators.{suffix}": source}, spec=spec)
    assert built.ok and not built.diagnostics, shown(built)


def test_derived_sizes_are_computed_as_in_python():
    sizes = ["(n - 9) // p", "(n - 9) % p", "-n + p ** 2", "100000 * 100000 - n", "3"]
    spec = f"""decl_opr('A', inputs=['x'], params=[Field('q', float), Field('p', int)],
        kernel=Native('f', 'k.cc'), dtypes='int8', shape='(n) -> ({", ".join(sizes)}, k <= n * p)')
    """
    built = make({"k.cc": "template <class... T> const char *f(T...) { return 0; }"}, spec=spec)
    assert built.ok, shown(built)
    op = operator()
    found = (ctypes.c_int64 * op.sizes)(4)
    op.derive(found, (ctypes.c_int64 * 2)(0, 3))
    assert list(found) == [eval(each, {"n": 4, "p": 3}) for each in ["n", *sizes, "n * p"]]
    assert (op.inputs, op.outputs, op.named_sizes, op.fields) == (1, 2, 1, b"ri")
