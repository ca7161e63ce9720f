"""A package carries what `data_file` names, and the build warns of any other file that is read."""

import importlib
import io
import itertools
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from opdsl.conformance.library import Library
from opdsl.dsl import data_files
from opdsl.dsl.build import build
from opdsl.dsl.settings import Settings

_numbers = itertools.count()
BINARY = bytes(range(256)) + b"\r\n\n\r\xef\xbb\xbf"
KERNEL = "decl_opr('A', inputs=['x'], kernel=lambda x: x)\n"


def reader(name, expression):
    kernel = f"lambda: np.frombuffer(({expression}).read_bytes(), 'uint8').copy()"
    return f"import numpy as np\ndecl_opr({name!r}, inputs=[], kernel={kernel})\n"


class Project:
    def __init__(self, root):
        self.root, self.name = root, f"with_data_{next(_numbers)}"
        self.folder = root / "out" / self.name
        self.settings = Settings(
            (root / "opdefs",), root / "out", self.name, self.folder, docs=False
        )

    def write(self, files):
        for name, data in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(data.encode() if isinstance(data, str) else data)

    def build(self, files, **keywords):
        self.write(files)
        self.built = build(self.settings, **keywords)
        return [each.code for each in self.built.diagnostics]

    def package(self):
        return importlib.import_module(self.name)

    def carried(self):
        top = self.folder / "_specs/data-files"
        return sorted(x.relative_to(top).as_posix() for x in top.rglob("[!.]*") if x.is_file())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "out")
    return Project(tmp_path)


def test_each_way_to_name_a_file_works_once_the_specs_are_gone(project):
    files = {
        "shared/up.bin": BINARY,
        "opdefs/t.bin": b"root",
        "opdefs/my specs/t.bin": b"beside",
        "opdefs/my specs/tables/größe/one": b"in a folder",
        "opdefs/my specs/tables/.DS_Store": b"litter",
        "opdefs/my specs/_helper/t.bin": b"the helper's",
        "opdefs/my specs/_helper/__init__.py": "def find(name): return data_file(name)\n",
        "opdefs/my specs/late.bin": b"late",
        "opdefs/my specs/_late.py": "from opdsl.dsl import data_file as df\nimport numpy as np\n"
        "def f(): return np.frombuffer(df('late.bin').read_bytes(), 'uint8').copy()\n",
        "opdefs/my specs/a.oprdecl": "from _helper import find\n"
        "UP, OWN = data_file('../../shared/' + 'up.bin'), find('t.bin')\n"
        "decl_opr('Late', inputs=[], kernel='_late:f')\n"
        + reader("Up", "UP")
        + reader("Own", "OWN")
        + reader("Beside", "data_file('t.bin')")
        + reader("Root", "data_file(path='../t.bin')")
        + reader("Folder", "data_file('tables/') / 'größe/one'"),
    }
    assert project.build(files) == []
    assert not list(project.folder.rglob(".DS_Store"))
    assert project.root / "opdefs/my specs/tables" in project.built.loaded.wanted
    shutil.rmtree("opdefs")
    shutil.rmtree("shared")
    expected = {
        "up": BINARY,
        "own": b"the helper's",
        "beside": b"beside",
        "root": b"root",
        "folder": b"in a folder",
        "late": b"late",
    }
    assert {name: getattr(project.package(), name)().tobytes() for name in expected} == expected


def test_a_change_of_line_ending_alone_makes_the_package_stale(project):
    spec = reader("A", "data_file('t')")
    assert project.build({"opdefs/a.py": spec, "opdefs/t": b"1\n"}) == []
    before = (project.folder / "__init__.py").read_bytes()
    assert project.build({}, check=True) == []
    assert set(project.build({"opdefs/t": b"1\r\n"}, check=True)) == {"E603"}
    assert project.build({}) == []
    assert (project.folder / "__init__.py").read_bytes() != before  # which keys the caches
    assert project.package().a().tobytes() == b"1\r\n"


def test_old_copies_go_and_a_file_and_a_folder_can_change_places(project):
    assert project.build({"opdefs/a.py": "data_file('t')\n" + KERNEL, "opdefs/t": "1"}) == []
    Path("opdefs/t").unlink()
    assert project.build({"opdefs/t/u/v": "1"}) == []
    assert project.carried() == ["0/t/u/v"]
    shutil.rmtree("opdefs/t")
    assert project.build({"opdefs/t": "1"}) == []
    assert project.carried() == ["0/t"]
    assert project.build({"opdefs/a.py": KERNEL}) == []
    assert not list(project.folder.rglob("data-files*"))


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"1\r\n")])
def test_a_copy_that_is_not_the_builds_is_refused(project, spoil):
    project.build({"opdefs/a.py": reader("A", "data_file('t') / 'u'"), "opdefs/t/u": b"1\n"})
    spoil(project.folder / "_specs/data-files/0/t/u")
    with pytest.raises(Exception, match=r"a: .*data_file\('t'\).*not from the build"):
        project.package().a()


def test_a_name_that_the_build_could_not_see_is_loud(project):
    spec = reader("A", "data_file('T'.lower())")
    assert project.build({"opdefs/a.py": spec, "opdefs/t": "1"}) == ["W104"]
    with pytest.raises(Exception, match=r"data_file\('t'\) in a.py: .* does not carry"):
        project.package().a()


def test_a_neighbour_that_is_not_named_is_missing_in_the_build_too(project):
    spec = "data_file('t').with_name('u').read_text()\n" + KERNEL
    assert project.build({"opdefs/a.py": spec, "opdefs/t": "1", "opdefs/u": "2"}) == ["E104"]
    assert "data_file" in project.built.diagnostics[0].help


def test_what_cannot_be_carried_is_an_error(project, monkeypatch):
    monkeypatch.setattr(data_files, "MAX_DATA_SIZE", 5)
    files = {"opdefs/t": "123", "opdefs/table": "456", "opdefs/empty/.keep": ""}
    lines = [f"data_file({name!r})\n" for name in ("t", "./t", "table", "empty", "tabel", "d")]
    project.write({"opdefs/d/.keep": ""})
    Path("opdefs/d/link").symlink_to("nowhere")
    assert project.build({**files, "opdefs/a.py": "".join(lines)}) == ["E105", *["E108"] * 3]
    assert project.built.diagnostics[2].help == "did you mean 'table'?"
    assert project.root / "opdefs/tabel" in project.built.loaded.wanted


def test_links_are_followed_but_not_in_a_circle(project):
    project.write({"opdefs/t/u": "1", "elsewhere/v": "2"})
    Path("opdefs/t/again").symlink_to(".")
    Path("opdefs/t/far").symlink_to("../../elsewhere")
    assert project.build({"opdefs/a.py": "data_file('t')\n" + KERNEL}) == []
    assert project.carried() == ["0/t/far/v", "0/t/u"]


def saved(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


HEAD = "import os, numpy as np; from pathlib import Path\n"
BESIDE = {"opdefs/t.npy": saved([1]), "opdefs/tables/u.csv": "1", "up.csv": "1"}


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("open(os.path.join(os.path.dirname(__file__), 't.npy'), 'rb').close()", "t.npy"),
        ("np.load(Path(__file__).with_name('t' + '.npy'))", "t.npy"),
        ("np.loadtxt('opdefs/tables/u.csv')", "tables/u.csv"),
        ("(Path(__file__).parents[1] / 'up.csv').read_text()", "../up.csv"),
        ("data_file('t.npy'); np.load(Path(__file__).parent / 't.npy')", "t.npy"),
        ("def kernel(): return np.load(Path(__file__).parent / 't.npy')", "t.npy"),
        ("TABLES = Path(__file__).parent / 'tables'", "tables"),
        ("U = os.path.join(os.path.dirname(__file__), 'tables', 'u.csv')", "tables"),
        ("U = f'{os.path.dirname(__file__)}/tables/u.csv'", "tables/u.csv"),
        ("T = os.path.dirname(__file__) + '/t.npy'", "t.npy"),
    ],
)
@pytest.mark.parametrize("file", ["a.py", "_helper.py"])
def test_a_file_that_is_read_without_data_file_is_warned_of(project, code, name, file):
    files = {"opdefs/a.py": "", "opdefs/_helper.py": "", f"opdefs/{file}": f"{HEAD}{code}\n"}
    files["opdefs/a.py"] += "import _helper\n" + KERNEL
    assert project.build({**BESIDE, **files}) == ["W103"]
    (found,) = project.built.diagnostics
    assert (found.location.file, found.location.line) == (file, 2)
    assert found.help == f"write data_file({name!r})"


@pytest.mark.parametrize(
    "spec",
    [
        "np.load(data_file('t.npy')); __file__\n" + KERNEL,
        "import this, inspect\ndef f(): pass\ninspect.getsource(f); open(np.__file__).close()\n"
        + KERNEL,
        "TOP = os.path.join(os.path.dirname(__file__), '..', '/')\n" + KERNEL,
        "open('opdefs/log', 'w').close()\n" + KERNEL,
        "def data_file(name): return name\ndef f(): return data_file('none')\n" + KERNEL,
        # The package does not run this one.
        "np.load('opdefs/t.npy'); decl_raw_opr('f', inputs=['x'], body='output = x')",
    ],
)
def test_other_uses_of_files_are_not_warned_of(project, spec, monkeypatch):
    monkeypatch.delitem(sys.modules, "this", raising=False)
    assert project.build({**BESIDE, "opdefs/a.py": HEAD + spec}) == []


def test_samples_can_come_from_a_data_file(project):
    samples = "samples=lambda rng: [([np.load(data_file('t.npy'))], {})]"
    spec = f"{HEAD}decl_opr('A', inputs=['x'], kernel=lambda x: -x, {samples})"
    assert project.build({**BESIDE, "opdefs/a.py": spec}) == []
    library = Library(project.built.loaded, project.name)
    assert library._samples(library.registry.ops["a"])(None) == [([np.array([1])], {})]
    library.close()


def test_a_helper_that_is_run_by_itself_finds_the_original(project):
    helper = "from opdsl.dsl import data_file\nfound = data_file('t.npy')"
    project.write({**BESIDE, "opdefs/_helper.py": helper})
    assert runpy.run_path("opdefs/_helper.py")["found"].samefile("opdefs/t.npy")
