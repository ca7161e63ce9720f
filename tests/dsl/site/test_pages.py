import re
import subprocess
import sys
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup
from sphinx.util.inventory import InventoryFile


def headings(page):
    return [heading.get_text().rstrip("¶") for heading in page.select("h2")]


def test_each_public_operator_and_struct_has_a_page(site):
    assert {path.stem for path in site.html.glob("ops/*")} == {"leak", "row_gate", "pool"}
    assert {path.stem for path in site.html.glob("params/*")} == {"Window"}


def test_sections_come_in_order(site):
    assert headings(site.page("ops/leak")) == [
        *("Example", "Description", "Plot", "Inputs", "Fields", "Shape", "Dtypes", "Gradient"),
        *("Variants", "Frameworks", "See also", "Version", "Source"),
    ]
    text = site.text("ops/leak")
    assert text.index("Scale the negative") < text.index("mylib.leak(") < text.index(">>>")


def test_empty_sections_are_left_out(site):
    assert headings(site.page("ops/row_gate")) == [
        *("Inputs", "Fields", "Outputs", "Shape", "Dtypes", "Gradient", "Frameworks", "Source")
    ]


def test_a_page_states_the_declaration(site):
    assert "slope: float = 0.25" in site.text("ops/leak")
    assert "From 0 to 1" in site.text("ops/leak", "fields")
    assert site.text("ops/leak", "gradient").endswith(
        "where(x > 0, grad, grad * slope) The left slope at zero. Saves x."
    )
    assert 'Choices: "value", "magnitude"' in site.text("ops/row_gate", "fields")
    assert site.page("ops/leak").select("math mfrac")


def test_an_enum_default_shows_as_its_name(site):
    assert 'default "MAX"' in site.text("ops/pool", "fields")
    assert "The largest." in site.text("params/Window", "enums")
    assert site.page("params/Window").select("#used-by a[href*='ops/pool.html']")


def test_megengines_classes_link_to_ours(site):
    assert site.page("ops/pool").select("#inputs a[href='../calling.html#var']")


def test_index_and_group_list_one_line_summaries(site):
    for name in ("index", "groups/gates"):
        rows = site.page(name).select(".opdsl-summaries > *")
        assert [row.get_text() for row in rows[:4]] == [
            *("leak", "Scale the negative elements by slope."),
            *("row_gate", "Keep the strongest column of each row."),
        ]


def test_every_link_leads_to_a_file_and_an_anchor(site):
    pages = {
        path: BeautifulSoup(path.read_text("utf-8"), "html.parser")
        for path in site.html.resolve().rglob("*.html")
    }
    for path, page in pages.items():
        for tag in page.select("a[href], link[href], script[src]"):
            address = urlsplit(tag.get("href") or tag["src"])
            if address.scheme:
                assert tag.name == "a"
                continue
            target = (path.parent / unquote(address.path)).resolve() if address.path else path
            assert target.is_file(), (path, tag)
            assert not address.fragment or pages[target].find(id=address.fragment), (path, tag)


def test_the_source_link_marks_the_declaration(site):
    link = site.page("ops/row_gate").select_one("#source p a")
    assert link["href"] == "../source/gates.html#row_gate"
    line = site.page("source/gates").find(id="row_gate").parent
    assert line.get_text() + line.find_next_sibling().get_text() == 'decl_opr(\n    "RowGate",\n'


def test_other_sites_can_link_through_the_inventory(site):
    inventory = InventoryFile.loads((site.html / "objects.inv").read_bytes(), uri="").data
    assert set(inventory["py:function"]) == {
        *("mylib.leak", "mylib.leak_", "mylib.row_gate", "mylib.pool")
    }
    assert "mylib.params.Window.Mode" in inventory["py:class"]


def test_plain_sphinx_builds_the_sources_to_the_same_pages(site, tmp_path):
    command = [sys.executable, "-m", "sphinx", "-W", "-n", "-q", site.out / "docs", tmp_path]
    subprocess.run(command, check=True)
    assert (tmp_path / "ops/leak.html").read_bytes() == (site.html / "ops/leak.html").read_bytes()


def test_a_page_does_not_grow_with_the_library(library, monkeypatch):
    monkeypatch.setattr("opdsl.dsl.site.pages._GROUPS_IN_SIDEBAR", 1)

    def page_size(groups):
        spec = "for i in range({0}): decl_opr(f'Op{1}x{{i}}', inputs=['x'])"
        sample = library({f"g{g}.py": spec.format(groups, g) for g in range(groups)})
        assert sample.build().ok
        assert len(sample.page("index").select("dt a")) == groups**2
        return (sample.html / "ops/op0x0.html").stat().st_size

    assert page_size(2) == page_size(4)


def test_no_page_has_a_name_that_windows_keeps_for_a_device(library):
    names = ["aux", "CON", "com1", "nul.x", "auxiliary"]
    spec = "".join(f"decl_opr('N{i}', pyname={x!r}, inputs=['x'])\n" for i, x in enumerate(names))
    sample = library({"prn_.py": spec + "pdef('Lpt1')"})
    assert sample.build().ok
    files = [name for name in sample.files() if name.startswith(("html/", "docs/"))]
    assert [x for x in files if re.search(r"(?i)/(aux|con|com1|nul|prn|lpt1)\.", x)] == []
    links = {a.text: a["href"] for a in sample.page("index").select("dt a")}
    assert set(links) == {*names, "Lpt1"}
    for name, address in links.items():
        assert sample.page(address.removesuffix(".html")).h1.contents[0] == name


def test_the_fields_of_a_built_in_struct_are_described(library):
    sample = library("decl_opr('Same', inputs=['a', 'b'], params='AssertEqual')")
    assert sample.build().diagnostics == []
    for page in ("ops/same", "params/AssertEqual"):
        text = sample.text(page, "fields")
        assert "largest error that passes" in text and "Whether to print" in text
    assert "An instance of AssertEqual" in sample.text("ops/same", "fields")
