"""What `opdsl test` prints, and the same checks under pytest."""

import itertools
import json
import os
import re
import subprocess
import sys
from unittest import SkipTest

import pytest
from click.testing import CliRunner

from opdsl.cli import main
from opdsl.conformance import checks, find_check

RIGHT = 'decl_opr("Wave", inputs=["x"], kernel=np.sin, grad={"x": "grad * cos(x)"}, **REAL)\n'
WRONG = RIGHT.replace("Wave", "Skewed").replace('"grad *', '"1.01 * grad *')
BLANK = 'decl_opr("Blank", inputs=["x"])\n'


def opdsl_test(*arguments):
    return CliRunner().invoke(main, ["test", *map(str, arguments)], catch_exceptions=False)


def table(output):
    header, *rows = map(str.split, output.partition("\n\n")[0].splitlines())
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def test_the_report_has_a_table_the_skips_and_the_backends_left_out(write_spec):
    result = opdsl_test(write_spec(RIGHT + BLANK), "--backend", "numpy")
    assert result.exit_code == 0
    rows = table(result.output)
    assert (rows["wave"]["grad"], rows["wave"]["variants"], rows["blank"]["rules"]) == (
        "ok",
        "-",
        "skip",
    )
    assert "  it has no kernel\n      blank [all checks]" in result.output
    assert "left out: torch (not asked for), jax (not asked for), dask (not asked" in result.output


@pytest.mark.parametrize(
    "spec",
    [
        WRONG,
        'decl_opr("A", inputs=["x"], kernel=lambda x: x * 2 + 0 * x.max(), **REAL)',
        'decl_opr("A", inputs=["x"], kernel=lambda x: int("x"))',
        'decl_opr("A", inputs=["x"], kernel=np.sin, examples=">>> 1\\n2", **REAL)',
        'decl_opr("A", inputs=["*xs"], kernel=lambda *xs, to, by: xs[0], '
        'params=[Field("to", np.dtype), Field("by", tuple[float, ...], (float("inf"),))])',
        'decl_opr("A", inputs=["x"], kernel=lambda x, f: x, params=[Field("f", object)], '
        'samples=lambda rng: [((np.ones(2),), {"f": lambda: 0})])',
    ],
    ids=["gradient", "empty", "no input", "example", "fields", "no source"],
)
def test_the_printed_lines_reproduce_the_failure(write_spec, spec):
    result = opdsl_test(write_spec(spec), "--backend", "numpy")
    assert result.exit_code == 1
    pattern = r"FAILED \S+: (.*?)\n.*?To reproduce:\n\n(.*?)\n\n"
    (message, script), *_ = re.findall(pattern, result.output, re.DOTALL)
    with pytest.raises(AssertionError, match=re.escape(message)):
        exec(script, {})


def test_a_framework_is_not_passed_for_agreeing_with_a_wrong_reference(write_spec):
    result = opdsl_test(write_spec(WRONG), "--backend", "dask")
    assert (result.exit_code, table(result.output)["skewed"]["dask"]) == (1, "ok")


def test_a_keyword_chooses_operators(write_spec):
    result = opdsl_test(write_spec(RIGHT + WRONG), "-k", "wav", "--backend", "numpy")
    assert (result.exit_code, list(table(result.output))) == (0, ["wave"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", "wove"], "no operator's name holds 'wove'"),
        (["--backend", "cupy"], "there is no backend 'cupy'"),
        (["--backend", "torch"], "torch is not installed"),
    ],
)
def test_a_choice_that_tests_nothing_is_wrong_usage(write_spec, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = opdsl_test(write_spec(RIGHT), *arguments)
    assert result.exit_code == 2
    assert message in result.output


def test_a_backend_that_is_not_installed_is_named(write_spec):
    hide = "import sys; sys.modules.update(torch=None, jax=None, dask=None)"
    script = f"{hide}; from opdsl.cli import main; main(['test', {str(write_spec(RIGHT))!r}])"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "torch (not installed), jax (not installed), dask (not installed)" in result.stdout


MANY = """
for index in range(40):
    decl_opr(f"Blank{index}", inputs=["x"])
"""


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)


def test_workers_give_the_same_report(write_spec, two_cores):
    spec = write_spec(WRONG + MANY)
    together = opdsl_test(spec, "--backend", "numpy")
    alone = opdsl_test(spec, "--backend", "numpy", "-k", "skewed")
    assert together.exit_code == alone.exit_code == 1
    assert len(table(together.output)) == 41
    assert re.search(r"FAILED.*check\.on.*?\n", alone.output, re.DOTALL)[0] in together.output


FATAL = """
import os

def spin(x):
    while (x > 100).any():
        pass
    return x * 2

decl_opr("Leaves", inputs=["x"], kernel=lambda x: os._exit(0))
decl_opr("Aborts", inputs=["x"], kernel=lambda x: x * 2 if x.size else os.abort(), **REAL)
decl_opr("Spins", inputs=["x"], kernel=spin, **REAL)
decl_opr("Talks", inputs=["x"], kernel=lambda x: x * os.write(1, b"!"), **REAL)
"""


def test_a_hang_or_a_crash_fails_one_check_with_its_call_and_the_rest_go_on(write_spec):
    command = [sys.executable, "-m", "opdsl", "test", write_spec(FATAL + RIGHT), "--timeout", "2"]
    command += ["--backend", "numpy", "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(result.stdout)
    found = {f"{each['operator']}-{each['check']}": each for each in report["checks"]}
    failed = {name: each for name, each in found.items() if each["status"] == "failed"}
    assert (result.returncode, report["ok"], report["counts"]["failed"]) == (1, False, len(failed))
    assert {*failed} == {"leaves-rules", "aborts-rules", "spins-range", "spins-precision"}
    assert "exit status 0" in failed["leaves-rules"]["message"]
    assert "signal 6" in failed["aborts-rules"]["message"]
    assert failed["aborts-rules"]["call"] == "aborts(float64[2, 0])"
    assert "more than 2 s" in failed["spins-range"]["message"]
    assert "check.on(np.array([" in failed["spins-range"]["reproduce"]
    assert found["aborts-layout"]["status"] == "skipped"
    for name in ("spins-layout", "talks-rules", "wave-grad"):
        assert found[name]["status"] == "passed"


def test_a_crash_is_reported_with_no_time_limit(write_spec):
    spec = write_spec(FATAL)
    result = opdsl_test(spec, "-k", "leaves", "--backend", "numpy", "--timeout", "inf")
    assert "FAILED leaves-rules: the process ended with exit status 0" in result.output


ONCE = """
import os

def crash_once(x):
    if not os.path.exists(os.environ["CRASHED"]):
        os.mkdir(os.environ["CRASHED"])
        os._exit(3)
    return x * 2

decl_opr("Rare", inputs=["x"], kernel=crash_once, **REAL)
"""


def test_a_crash_that_does_not_come_again_is_still_told(write_spec, tmp_path, monkeypatch):
    monkeypatch.setenv("CRASHED", str(tmp_path / "crashed"))
    output = opdsl_test(write_spec(BLANK + ONCE), "--backend", "numpy").output
    assert (table(output)["rare"]["rules"], table(output)["rare"]["infer"]) == ("ok*", "ok")
    assert "the process ended with exit status 3 after other operators' checks" in output


def test_a_slow_import_is_not_taken_for_a_hang(write_spec, tmp_path, monkeypatch):
    (tmp_path / "sluggish.py").write_text("import time\ntime.sleep(3)\nfrom numpy import sin")
    monkeypatch.syspath_prepend(tmp_path)
    spec = write_spec('decl_opr("Late", inputs=["x"], kernel="sluggish:sin", **REAL)')
    assert opdsl_test(spec, "--backend", "numpy", "--timeout", "2").exit_code == 0


def test_a_terminal_gets_a_progress_bar_that_leaves_the_table_clean(write_spec, monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr("opdsl.cli.monotonic", lambda: next(clock))
    monkeypatch.setattr("opdsl.cli._is_terminal", lambda stream: True)
    result = opdsl_test(write_spec(RIGHT), "--backend", "numpy")
    assert re.search(r"\rTesting \[#+-*\] \d+/\d+", result.stderr)
    assert re.search(r"\r +\r$", result.stderr)
    assert table(result.stdout)["wave"]["grad"] == "ok"


def test_a_kernel_that_exits_does_not_pass(examine):
    spec = 'import sys\ndecl_opr("Probe", inputs=["x"], kernel=lambda x: sys.exit(0), **REAL)'
    assert "SystemExit" in examine(spec).failed["rules"]


def test_pytest_collects_the_checks_of_the_project(write_spec, tmp_path):
    write_spec(RIGHT + WRONG + BLANK)
    (tmp_path / "pyproject.toml").write_text('[tool.opdsl]\nspecs = ["spec.py"]\n')
    (tmp_path / "test_operators.py").write_text(
        "import pytest\n"
        "from opdsl.conformance import checks\n"
        '@pytest.mark.parametrize("check", checks(backends=["numpy"]), ids=str)\n'
        "def test_operator(check):\n"
        "    check()\n"
    )
    command = [sys.executable, "-m", "pytest", "-v", "-rs", "-W", "error"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "[wave-grad] PASSED" in output
    assert "[skewed-grad] FAILED" in output
    assert "[blank-rules] SKIPPED" in output
    assert "it has no kernel" in output


def test_numpy_checks_import_neither_pytest_nor_a_framework(write_spec):
    script = (
        "import sys; from opdsl.conformance import find_check\n"
        f"find_check('wave-grad', {str(write_spec(RIGHT))!r})()\n"
        "print({'pytest', 'torch', 'jax', 'dask'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "set()\n", result.stderr


def test_specs_with_an_error_give_no_checks(write_spec):
    with pytest.raises(AssertionError, match=r"spec\.py:\d+:\d+: error"):
        checks(write_spec('decl_opr("A", inputs=["x"], grad={"y": "grad"})'))


def test_an_unknown_check_is_refused_with_the_known_ones(write_spec):
    with pytest.raises(ValueError, match="its checks are wave-rules, wave-infer"):
        find_check("wave-gradient", write_spec(RIGHT))


@pytest.mark.parametrize(
    ("check", "arguments", "words"),
    [
        (
            "range",
            'kernel=lambda x: 1j * np.sinh(x) / np.cosh(x), dtypes="complex floating"',
            r"but \S+[+-]1j in a wider precision",
        ),
        (
            "kinks",
            'kernel=lambda x: x**3, grad={"x": "3 * grad * result / x"}, dtypes="float64"',
            "with the slope 0\n",
        ),
    ],
    ids=["a complex value", "a slope of zero"],
)
def test_a_failure_gives_the_right_value(examine, check, arguments, words):
    spec = f'decl_opr("Probe", inputs=["x"], shape="elementwise", {arguments})'
    assert re.search(words, examine(spec, only=check).failed[check])


def test_a_misspelt_submodule_is_not_blamed_on_its_package(examine):
    spec = 'decl_opr("Probe", inputs=["x"], kernel=np.sin, reference="numpy.linalgg:sin", **REAL)'
    assert "needs numpy.linalgg," in examine(spec, only="reference").skipped["reference"]


def test_the_printed_lines_keep_the_standalone_form(write_spec):
    kernel = "lambda x: x * (np.ones(9) if 'opdsl.dsl' not in decl_opr.__module__[:9] else 1)"
    spec = write_spec(f'decl_opr("A", inputs=["x"], kernel={kernel}, **REAL)')
    result = opdsl_test(spec, "--backend", "numpy", "--standalone", "--format", "json")
    lines = next(x["reproduce"] for x in json.loads(result.stdout)["checks"] if x["reproduce"])
    with pytest.raises(AssertionError):
        exec(lines, {})
    exec(lines.replace(", standalone=True", ""), {})


def test_memory_is_skipped_where_no_fence_can_be_set(tmp_path, monkeypatch):
    (tmp_path / "a.c").write_text("const char *a(double x, double *y) { *y = x; return 0; }")
    declared = 'inputs=["x"], kernel=Native("a", "a.c"), shape="elementwise", dtypes="float64"'
    (tmp_path / "spec.py").write_text(f'decl_opr("A", {declared})')
    check = find_check("a-memory", tmp_path / "spec.py")
    check()
    monkeypatch.setattr("opdsl.conformance.native._FENCE", 100)  # no whole number of pages
    with pytest.raises(SkipTest, match="fence"):
        find_check("a-memory", tmp_path / "spec.py")()
