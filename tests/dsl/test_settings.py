from pathlib import Path

import pytest

from opdsl.dsl.settings import NoSpecsError, Settings, SettingsError

TABLE = '[tool.opdsl]\nspecs = ["specs"]\npackage = "lib.ops"\npackage-dir = "src/ops"\n'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for folder in ["opdefs", "specs", "other"]:
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path)


def test_defaults():
    assert Settings.find() == Settings((Path("opdefs"),), Path("_build"), "ops", Path("_build/ops"))


def test_a_dotted_package_goes_in_nested_folders():
    assert Settings.find(package="a.b", out=Path("o")).package_dir == Path("o/a/b")


def test_paths_in_the_table_start_from_its_file(tmp_path, monkeypatch):
    Path("pyproject.toml").write_text(TABLE + "docs = false\nstrict = true")
    monkeypatch.chdir("other")
    assert Settings.find() == Settings(
        (tmp_path / "specs",), tmp_path / "_build", "lib.ops", tmp_path / "src/ops", False, True
    )
    assert Settings.find(docs=True, strict=False).docs
    assert not Settings.find(docs=True, strict=False).strict


def test_only_the_projects_own_build_goes_to_its_package_dir():
    Path("pyproject.toml").write_text(TABLE)
    assert Settings.find([Path("./specs/")]).package_dir == Path("src/ops")
    assert Settings.find([Path("other")]).package_dir == Path("_build/lib/ops")
    assert Settings.find(package="trial").package_dir == Path("_build/trial")


def test_the_folder_opdefs_is_the_projects_own_by_default():
    Path("pyproject.toml").write_text('[tool.opdsl]\npackage-dir = "src/ops"')
    assert Settings.find().package_dir == Path("src/ops")
    assert Settings.find([Path("other")]).package_dir == Path("_build/ops")
    Path("opdefs").rmdir()
    assert Settings.find([Path("other")]).package_dir == Path("src/ops")


def test_other_specs_are_not_taken_for_the_built_in_ones():
    Path("pyproject.toml").write_text('[tool.opdsl]\npackage = "opdsl.ops"')
    assert Settings.find().package == "opdsl.ops"
    assert Settings.find([Path("other")]).package == "ops"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[tool.opdsl", "pyproject.toml"),
        ("[tool]\nopdsl = 3", "must be a table"),
        ("[tool.opdsl]\npackage_dir = 'x'", "did you mean 'package-dir'"),
        ("[tool.opdsl]\nspecs = [1]", "list of paths"),
        ("[tool.opdsl]\nspecs = []", "list of paths"),
        ("[tool.opdsl]\nspecs = 'lost'", "lost: no such file"),
        ("[tool.opdsl]\ndocs = 'no'", "true or false"),
        ("[tool.opdsl]\nout = 1", "a path"),
    ],
)
def test_a_bad_table_is_refused(text, says):
    Path("pyproject.toml").write_text(text)
    with pytest.raises(SettingsError, match=says):
        Settings.find()


@pytest.mark.parametrize(
    "name", ["", "my-ops", "1x", "a..b", "../x", "class", "numpy", "math", "ﬁ"]
)
def test_a_package_that_could_not_be_imported_is_refused(name):
    with pytest.raises(SettingsError, match="package name"):
        Settings.find(package=name)


def test_no_specs_at_all():
    Path("opdefs").rmdir()
    with pytest.raises(NoSpecsError):
        Settings.find()


@pytest.mark.parametrize(
    "choices", [{"package": "html"}, {"package_dir": Path("opdefs")}, {"package_dir": Path(".")}]
)
def test_outputs_may_not_swallow_the_specs_or_each_other(choices):
    with pytest.raises(SettingsError):
        Settings.find(**choices).check_folders()
