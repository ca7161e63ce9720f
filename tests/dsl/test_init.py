import pytest

from opdsl.dsl.init import create_library


@pytest.mark.parametrize(
    ("folder", "package"),
    [
        ("my-ops", "my_ops"),
        ("Opérateurs 2", "operateurs_2"),
        ("3d", "ops_3d"),
        ("math", "math_ops"),
        ("class", "class_ops"),
        ("算子", "library"),
    ],
)
def test_the_package_gets_a_name_that_imports(tmp_path, folder, package):
    create_library(tmp_path / folder)
    assert (tmp_path / folder / "src" / package / "__init__.py").is_file()


@pytest.mark.parametrize("existing", ["README.md", "opdefs", "src/lib/__init__.py"])
def test_nothing_is_written_if_a_file_is_in_the_way(tmp_path, existing):
    mine = tmp_path / "lib" / existing
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(FileExistsError, match=existing.removesuffix("/__init__.py")):
        create_library(tmp_path / "lib")
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]
