"""Specs are found, and read as people save them."""

import codecs
import os

import pytest

from opdsl.dsl import registry_json, sources
from opdsl.dsl.loader import load

SPEC = '# coding line\ndecl_opr("F", inputs=["x"],\n\tdesc="""Café.\n\n\tMore.""")\n'
DECLARE = "decl_opr({!r}, inputs=[])".format


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SPEC.encode(),
        SPEC.replace("\n", "\r\n").encode(),
        SPEC.replace("\n", "\r").encode(),
        SPEC.rstrip().encode(),
        SPEC.replace("coding line", "-*- coding: latin-1 -*- é").encode("latin-1"),
        codecs.BOM_UTF8 + SPEC.replace("coding line", "coding: utf-8").encode(),
    ],
)
def test_the_way_a_spec_is_saved_does_not_matter(registry_of, saved):
    registry = registry_of(saved)
    assert registry.ops["f"].desc.value == "Café.\n\nMore."
    assert registry.ops == registry_of(SPEC.encode()).ops


@pytest.mark.parametrize(
    ("saved", "cause", "line"),
    [
        (SPEC.encode("cp1252"), "byte 0xe9 is not valid UTF-8", 3),
        (SPEC.encode("utf-16"), "UTF-16", 1),
        (SPEC.encode("utf-16-le"), "null byte", 1),
        (b"# coding: klingon\n", "klingon", 1),
        (b"# coding: hex\n", "hex", 1),
    ],
)
def test_an_undecodable_file_names_the_cause(load_specs, saved, cause, line):
    (found,) = load_specs(saved).diagnostics
    assert (found.code, found.location.line) == ("E102", line)
    assert cause in found.message


def test_a_file_over_the_limit_is_refused_unread(load_specs):
    (found,) = load_specs(b"(" * (sources.MAX_FILE_SIZE + 1)).diagnostics
    assert found.code == "E105"


def test_discovery_passes_over_what_is_not_a_spec(registry_of):
    others = ["_a.py", ".a.py", "_b/a.py", ".b/a.py", "out/lib/a.py", "venv/a.py", "notes.txt"]
    registry = registry_of(
        dict.fromkeys([*others, "out/.opdsl-files", "venv/pyvenv.cfg"], "not Python")
        | {"one.py": DECLARE("a"), "deep/er/two.oprdecl": DECLARE("b")}
    )
    assert list(registry.sources) == ["deep/er/two.oprdecl", "one.py"]


def test_any_file_name_gives_a_group_of_its_own(registry_of):
    files = ["2 Größe.py", "a/ops.py", "b/ops.py", "b/ops.oprdecl", "b_ops.py", "if.py", "数.py"]
    registry = registry_of({file: DECLARE(f"f{i}") for i, file in enumerate(files)})
    names = [group.name for group in registry.groups]
    assert len(set(names)) == len(files)
    assert all(name.isidentifier() and name.isascii() and name.islower() for name in names)
    assert registry.groups[0].title == "2 Größe"


@pytest.mark.parametrize(
    ("docstring", "intro"),
    [
        ("Title", None),
        ("Title\n\n    One.\n\n    Two.\n    ", "One.\n\nTwo."),
        ("\nTitle\n=====\n\nOne.\n", "One."),
        ("\n=====\nTitle\n=====\n", None),
    ],
)
def test_the_docstring_gives_title_and_introduction(registry_of, docstring, intro):
    (group,) = registry_of(f'"""{docstring}"""\n{DECLARE("f")}').groups
    assert (group.title, group.intro and group.intro.value) == ("Title", intro)


def test_a_quoted_declaration_is_no_title(registry_of):
    (group,) = registry_of(f'"""\n{DECLARE("old")}"""\n{DECLARE("f")}', "two_words.py").groups
    assert (group.title, group.intro, group.operators) == ("Two words", None, ("f",))


def test_files_that_differ_only_in_case_are_refused(load_specs):
    loaded = load_specs({"Ops.py": DECLARE("a"), "ops.py": DECLARE("b")})
    assert [found.code for found in loaded.diagnostics] == ["E304"]


def test_the_registry_does_not_depend_on_how_the_specs_are_named(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "spec.py").write_text(DECLARE(name))
    os.symlink(tmp_path, tmp_path / "b" / "loop")
    whole = registry_json.dumps(load([tmp_path], package="p").registry)
    monkeypatch.chdir(tmp_path / "a")
    paths = [type(tmp_path)(path) for path in ("../b/spec.py", "spec.py", ".")]

    assert registry_json.dumps(load(paths, package="p").registry) == whole
    assert tmp_path.name not in whole


def test_nothing_to_read_is_reported(tmp_path, load_specs):
    assert [found.code for found in load([tmp_path], package="p").diagnostics] == ["E106"]
    assert [found.code for found in load([tmp_path / "a.py"], package="p").diagnostics] == ["E101"]
    assert [found.code for found in load_specs("x = 1").diagnostics] == ["W102"]
