"""One run gives every finding and no echo, and leaves the process as it was."""

import os
import sys

import pytest

from opdsl.dsl.loader import load


def places(loaded):
    return [(found.code, found.location.file, found.location.line) for found in loaded.diagnostics]


def test_findings_after_a_failure_are_reported_and_its_echoes_are_not(load_specs):
    loaded = load_specs(
        {
            "a.py": """
                import sys
                table = {}["missing"]
                decl_opr("NeedsTable", inputs=table)
                sys.exit(0)
                decl_opr("Late", inputs=["if", "else"], decs="", view=1)
            """,
            "b.py": "pdef('Window', version=1, is_legacy=True); decl_opr('Unclosed', inputs=[",
            "c.py": """
                decl_raw_opr("f", inputs=["x"], body=["output = needs_table(unclosed(x))"])
                decl_opr("G", inputs=["x"], params="WindowV1", see_also=["unclosed"])
                decl_raw_opr("h", inputs=["x"], body=["output = nowhere(x)"])
            """,
        }
    )
    assert loaded.registry is None
    assert places(loaded) == [
        ("E104", "a.py", 2),
        ("E104", "a.py", 4),
        *[(code, "a.py", 5) for code in ("E301", "E301", "E201", "E203")],
        ("E103", "b.py", 1),
        ("E305", "c.py", 3),
    ]


def test_a_mistake_is_traced_through_family_helpers(load_specs):
    loaded = load_specs(
        {
            "_family.py": """
                def unary(name, kernel, formula, **keywords):
                    decl_opr(name, inputs=["x"], grad={"x": formula},
                             kernel=kernel, **keywords)
            """,
            "spec.py": """
                from _family import unary
                unary("Good", abs, "grad")
                unary("Bad",
                      lambda x, y: x,
                      "grad * reslt",
                      variants=["out",
                                "sideways"])
                unary("Computed", divmod, "grad")
            """,
        }
    )
    assert places(loaded) == [
        ("E406", "_family.py", 3),
        ("E406", "spec.py", 4),
        ("E305", "spec.py", 5),
        ("E305", "spec.py", 7),
    ]
    assert "spec.py:8" in loaded.diagnostics[0].help


def test_a_computed_value_is_shown_at_its_keyword_else_at_the_call(load_specs):
    loaded = load_specs("""
        for name in ["1a", "2b"]:
            decl_opr(
                name,
                inputs=["x"] + [
                    "if"],
                since=len(name))
    """)
    assert [line for _, _, line in places(loaded)] == [2, 2, 5, 6]


def test_a_shared_mistake_is_reported_once(load_specs):
    loaded = load_specs(
        {
            "_broken.py": "x = 1\ny = x / 0",
            "a.py": "from _broken import y\ndecl_opr('A', inputs=[], version=y)",
            "b.py": "import _broken",
            "c.py": """
                axis = Field("axis", int, "last")
                decl_opr("C", inputs=[], params=[axis])
                decl_opr("D", inputs=[], params=[axis])
            """,
        }
    )
    assert places(loaded) == [("E104", "_broken.py", 2), ("E402", "c.py", 1)]


def test_each_spec_has_its_own_namespace(load_specs):
    loaded = load_specs({"a.py": "shared = []", "b.py": "decl_opr('B', inputs=shared)"})
    assert places(loaded) == [("E104", "b.py", 1)]


def test_helpers_are_kept_apart_by_folder_and_read_anew(tmp_path):
    def names():
        return list(load([tmp_path], package="p").registry.ops)

    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "_names.py").write_text(f"NAME = '{folder}1'")
        (tmp_path / folder / "spec.py").write_text(
            "import _names\ndecl_opr(_names.NAME, inputs=[])"
        )
    assert names() == ["a1", "b1"]
    (tmp_path / "a" / "_names.py").write_text("NAME = 'a2'")
    assert names() == ["a2", "b1"]
    assert not list(tmp_path.rglob("__pycache__"))
    assert not [
        name for name in sys.modules if name.rpartition(".")[2] == "_names" and "opdsl" in name
    ]


def test_the_helpers_that_a_spec_may_need_are_carried_without_being_run(registry_of):
    registry = registry_of(
        {
            "spec.py": """
                def kernel(x):
                    import _late
                decl_opr("A", inputs=["x"], kernel=kernel)
                decl_opr("B", inputs=["x"], kernel="_kernels.fast:b")
            """,
            "_late.py": "1 / 0",
            "_kernels/__init__.py": "1 / 0",
            "_kernels/fast.py": "from . import shared\nimport _deep",
            "_kernels/shared.py": "",
            "_deep.py": "",
            "_unused.py": "",
        }
    )
    assert list(registry.sources) == [
        *("_deep.py", "_kernels/__init__.py", "_kernels/fast.py", "_kernels/shared.py"),
        *("_late.py", "spec.py"),
    ]


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"_a.py": "decl_opr('A', inputs=[])", "s.py": "import _a"}, "E107", "_a.py"),
        ({"_kernels.py": "", "s.py": "import _kernals"}, "E104", "did you mean '_kernels'"),
        ({"my_kernels.py": "", "s.py": "import my_kernels"}, "E104", "_my_kernels.py"),
        (
            {"_k.py": "", "s.py": "import importlib as i\ni.import_module('_k')"},
            "E104",
            "statement",
        ),
        ({"s.py": "def f(): f()\nf()"}, "E104", "RecursionError"),
        ({"s.py": "x = " + "1 + " * 100_000 + "1"}, "E105", "nested"),
        ({"s.py": "x = " + "[" * 1000}, "E105", "nested"),
    ],
)
def test_a_spec_that_cannot_run_gets_advice(load_specs, files, code, words):
    (found,) = load_specs(files).diagnostics
    assert found.code == code
    assert words in f"{found.message} {found.help}"


def test_a_spec_neither_prints_to_stdout_nor_moves_the_process(registry_of, capfd):
    folder = os.getcwd()
    registry_of("""
        import os, sys
        print("one")
        sys.__stdout__.write("two")
        os.write(1, b"three")
        os.chdir("/")
        decl_opr("A", inputs=[])
    """)
    out, err = capfd.readouterr()
    assert out == ""
    assert all(word in err for word in ("one", "two", "three"))
    assert os.getcwd() == folder


def test_future_imports_reach_later_statements(registry_of):
    registry = registry_of("""
        from __future__ import annotations
        import dataclasses
        @dataclasses.dataclass
        class Row:
            name: NotDefined
        decl_opr(Row("a").name, inputs=[])
    """)
    assert list(registry.ops) == ["a"]


def test_the_built_in_operators_are_out_of_sight_while_they_are_built(tmp_path):
    (tmp_path / "s.py").write_text("decl_raw_opr('f', inputs=['x'], body=['output = identity(x)'])")
    assert load([tmp_path], package="library").registry
    assert places(load([tmp_path], package="opdsl.ops")) == [("E305", "s.py", 1)]
