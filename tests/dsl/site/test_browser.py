import re

import pytest
from playwright.sync_api import expect

from opdsl.dsl.emit.document import first_sentence
from opdsl.dsl.registry_json import builtin_registry


def address(site, name):
    return (site.html / f"{name}.html").as_uri()


def test_search_open_follow_a_link_and_see_a_formula(site, tab):
    tab.goto(address(site, "index"))
    tab.fill("input.sidebar-search", "leak")
    tab.press("input.sidebar-search", "Enter")
    tab.locator("#search-results a", has_text="leak").first.click()
    expect(tab.locator("article h1")).to_contain_text("leak")

    # Both in one step, since the page may still be scrolling to its anchor.
    boxes = "parts => parts.map(part => part.getBoundingClientRect().toJSON())"
    expect(tab.locator("math mfrac > *")).to_have_count(2)
    above, below = tab.locator("math mfrac > *").evaluate_all(boxes)
    assert 0 < above["height"] <= below["y"] - above["y"]

    tab.click("#see-also p a")
    expect(tab.locator("article h1")).to_contain_text("row_gate")
    expect(tab.locator(".sidebar-tree .current-page")).to_have_text("Gates")
    tab.click(".sidebar-tree >> text=Pools")
    expect(tab.locator("article h1")).to_contain_text("Pools")


def test_search_finds_words_of_a_description(site, tab):
    tab.goto(address(site, "search") + "?q=strongest")
    expect(tab.locator("#search-results h2")).to_have_text("Search Results")
    expect(tab.locator("#search-results li")).to_have_text([re.compile("^row_gateKeep the")])


@pytest.fixture(scope="module")
def namesakes(library):
    """The built-in operators' names and descriptions, with nothing to run."""
    lines = [
        f"decl_opr({op.declared_name!r}, inputs=[], pyname={name!r}, "
        f"desc={first_sentence(op.desc)!r})"
        for name, op in sorted(builtin_registry().ops.items())
        if op.public and re.search("mat|norm|mul|prod|dot|mean|cat|det|stack", name)
    ]
    lines.append(r"decl_opr('Odd', inputs=[], pyname='other', desc='A.\n\nZebras.')")
    sample = library("\n".join(lines))
    assert sample.build().ok
    return sample


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("LayerNorm", "layer_norm"),
        ("layer normalization", "layer_norm"),
        ("mylib.layer_norm", "layer_norm"),
        ("matrix product", "matmul"),
        ("product of matrices", "matmul"),
        ("average", "mean"),
        ("concatenate", "concat"),
        ("determinants", "linalg.det"),
        ("LinalgDet", "linalg.det"),
        ("Odd", "other"),
        ("zebra", "other"),
    ],
)
def test_the_suggestions_and_the_results_agree(namesakes, tab, query, first):
    tab.goto(address(namesakes, "index"))
    tab.fill("input.sidebar-search", query)
    suggested = tab.locator(".opdsl-suggestions a > code")
    expect(suggested.first).to_have_text(first)
    names = suggested.all_inner_texts()
    tab.press("input.sidebar-search", "Enter")
    expect(tab.locator("#search-results h2")).to_have_text("Search Results")
    found = tab.locator("#search-results a > code")
    expect(found.first).to_be_visible()
    assert found.all_inner_texts()[:8] == names
    expect(tab.get_by_text("did not match")).to_be_hidden()


def test_a_search_for_nothing_known_says_so(site, tab):
    tab.goto(address(site, "search") + "?q=<b>nosuchword")
    expect(tab.get_by_text("did not match")).to_be_visible()


@pytest.mark.parametrize("typed", ["row g", "RowG"])
def test_typing_suggests_operators_with_their_summaries(site, tab, typed):
    tab.goto(address(site, "ops/leak"))
    tab.locator("input.sidebar-search").press_sequentially(typed)
    expect(tab.locator(".opdsl-suggestions a")).to_contain_text(["Keep the strongest column"])
    tab.keyboard.press("ArrowDown")
    tab.keyboard.press("Enter")
    expect(tab).to_have_url(address(site, "ops/row_gate"))


def test_the_copy_button_takes_imports_and_code_without_prompt_or_output(site, tab):
    tab.goto(address(site, "ops/leak"))
    expect(tab.locator("#example .highlight")).to_contain_text(">>> from mylib import leak")
    tab.evaluate("document.addEventListener('copy', e => { window.copied = e.target.value })")
    tab.locator("#example .copybtn").click()
    assert tab.evaluate("window.copied") == (
        "import numpy as np\nfrom mylib import leak\n\nleak(np.array([-4.0, 2.0]))"
    )


def test_the_page_and_its_plot_follow_the_colour_scheme(site, tab):
    tab.goto(address(site, "ops/leak"))
    colours = []
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        background = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        label = tab.locator(".opdsl-plot text").first.evaluate("e => getComputedStyle(e).fill")
        colours.append([int(colour[4:].split(",")[0]) for colour in (background, label)])
    (light, on_light), (dark, on_dark) = colours
    assert light - on_light > 100 and on_dark - dark > 100


@pytest.mark.parametrize("name", ["index", "ops/leak", "ops/pool", "params/Window", "source/gates"])
def test_pages_fit_a_phone(site, tab, name):
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(address(site, name))
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
