import errno
import itertools
import os
import py_compile
import shutil
import threading

import pytest

from opdsl.dsl import writer
from opdsl.dsl.writer import MANIFEST, ForeignFileError, Update, locked, write_tree

OLD = {"same.py": "same\n", "edited.py": "old\n", "gone/deep/file.py": "gone\n"}
NEW = {"same.py": "same\n", "edited.py": "new\n", "added/é 1.bin": b"\x00\r\n\xff"}


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def fresh(tmp_path, files):
    folder = tmp_path / "fresh"
    shutil.rmtree(folder, ignore_errors=True)
    write_tree(folder, files)
    return contents(folder)


@pytest.fixture
def folder(tmp_path):
    write_tree(tmp_path / "out", OLD)
    return tmp_path / "out"


def test_an_update_gives_what_a_fresh_build_gives(tmp_path, folder):
    update = write_tree(folder, NEW)
    assert contents(folder) == fresh(tmp_path, NEW)
    assert (update.changed, update.stale) == (["added/é 1.bin", "edited.py"], ["gone/deep/file.py"])


def test_unchanged_files_are_not_touched(folder):
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, (1, 1))
    write_tree(folder, OLD)
    assert {path.stat().st_mtime for path in [folder, *folder.rglob("*")]} == {1}
    write_tree(folder, NEW)
    assert (folder / "same.py").stat().st_mtime == 1


def test_other_files_are_left_alone(folder):
    (folder / "notes.txt").write_text("mine")
    (folder / "gone/notes.txt").write_text("mine")
    write_tree(folder, NEW)
    assert (folder / "notes.txt").read_text() == (folder / "gone/notes.txt").read_text() == "mine"
    assert not (folder / "gone/deep").exists()


def test_a_stale_file_that_someone_rewrote_is_theirs(folder):
    (folder / "gone/deep/file.py").write_text("mine")
    write_tree(folder, NEW)
    assert (folder / "gone/deep/file.py").read_text() == "mine"
    with pytest.raises(ForeignFileError):
        write_tree(folder, OLD)


@pytest.mark.parametrize("obstacle", ["file", "folder", "file for a folder", "dangling link"])
def test_nothing_changes_when_something_foreign_is_in_the_way(folder, obstacle):
    target = folder / "added/é 1.bin"
    if obstacle == "file for a folder":
        target.parent.write_text("mine")
    else:
        target.parent.mkdir()
        make = {
            "file": lambda: target.write_text("mine"),
            "folder": target.mkdir,
            "dangling link": lambda: target.symlink_to("nowhere"),
        }
        make[obstacle]()
    before = contents(folder)
    with pytest.raises(ForeignFileError, match="added"):
        write_tree(folder, NEW)
    assert contents(folder) == before


def test_damaged_and_missing_files_are_restored(tmp_path, folder):
    (folder / "same.py").write_text("sa")
    (folder / "edited.py").unlink()
    write_tree(folder, OLD)
    assert contents(folder) == fresh(tmp_path, OLD)


def test_a_checkout_with_crlf_is_current_and_can_be_pruned(folder):
    for path in filter(os.path.isfile, folder.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert Update(folder, OLD).changed == []
    write_tree(folder, NEW)
    assert not (folder / "gone").exists()


def test_a_manifest_cannot_reach_outside_its_folder(tmp_path, folder):
    outside = tmp_path / "outside.py"
    outside.write_text(OLD["gone/deep/file.py"])
    (folder / "link").symlink_to(tmp_path)
    listing = (folder / MANIFEST).read_text()
    for name in ["../outside.py", str(outside), "link/outside.py"]:
        (folder / MANIFEST).write_text(listing.replace("gone/deep/file.py", name))
        write_tree(folder, OLD)
        assert outside.exists()


def test_old_bytecode_goes_with_its_source(folder):
    compiled = [py_compile.compile(folder / name) for name in ["edited.py", "gone/deep/file.py"]]
    write_tree(folder, NEW)
    assert not any(map(os.path.exists, compiled))
    assert not (folder / "gone").exists()


def test_a_full_disk_leaves_the_last_good_output(folder, monkeypatch):
    before, opened = contents(folder), itertools.count()

    def open_until_full(*arguments):
        if next(opened) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(*arguments)

    monkeypatch.setattr(writer, "open", open_until_full, raising=False)
    with pytest.raises(OSError, match="No space"):
        write_tree(folder, NEW)
    assert contents(folder) == before


@pytest.mark.parametrize("following", [OLD, NEW, {"other.py": ""}], ids=["old", "new", "other"])
def test_the_next_build_heals_whatever_a_kill_leaves(tmp_path, folder, monkeypatch, following):
    moments = []

    def photographed(operation):
        def step(*arguments, **keywords):
            moments.append(tmp_path / f"moment{len(moments)}")
            shutil.copytree(folder, moments[-1])
            return operation(*arguments, **keywords)

        return step

    with monkeypatch.context() as patch:
        for name in ["replace", "unlink", "rmdir", "fsync"]:
            patch.setattr(os, name, photographed(getattr(os, name)))
        write_tree(folder, NEW)
    assert len(moments) > 8
    for moment in moments:
        write_tree(moment, following)
        assert contents(moment) == fresh(tmp_path, following), moment


def test_builds_into_one_folder_take_turns(tmp_path, folder):
    expected = {id(files): fresh(tmp_path, files) for files in (OLD, NEW)}
    intact = []

    def build(files):
        for _ in range(10):
            with locked(folder, folder / "."):
                write_tree(folder, files)
                intact.append(contents(folder) == expected[id(files)])

    threads = [threading.Thread(target=build, args=[files]) for files in (OLD, NEW, OLD, NEW)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert intact == [True] * 40
