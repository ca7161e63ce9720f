import importlib
import itertools
import os
import shutil
import sys

import pytest

from opdsl.dsl.build import build
from opdsl.dsl.settings import Settings
from opdsl.runtime.core import fastpath
from opdsl.runtime.core.operator import Operator

_numbers = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """No test reads or fills the cache in the real home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def build_package(tmp_path_factory):
    """Builds a spec's text, or a dict of texts by file name, and imports the package."""

    def build_and_import(specs, filename="spec.py", package=None, standalone=False):
        root = tmp_path_factory.mktemp("library")
        for name, text in (specs if isinstance(specs, dict) else {filename: specs}).items():
            path = root / "opdefs" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        package = package or f"library_{next(_numbers)}"
        out = root / "out"
        folders = (root / "opdefs",)
        built = build(Settings(folders, out, package, out / package, False, standalone=standalone))
        assert built.ok, "\n".join(map(built.loaded.render, built.diagnostics))
        sys.path.insert(0, str(out))
        try:
            return importlib.import_module(package)
        finally:
            sys.path.remove(str(out))

    return build_and_import


@pytest.fixture(scope="module", autouse=True)
def _fresh_fast_paths():
    """Which path a built-in operator takes must not depend on the files that ran before."""
    modules = [module for name, module in sys.modules.items() if name.startswith("opdsl.ops._")]
    for op in [each for module in modules for each in vars(module).values()]:
        if isinstance(op, Operator):
            op.implementation.fast_paths.clear()
            vars(op).pop("call", None)
            fastpath.later.pop(op, None)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def tab(browser):
    """A browser tab. A script's error fails the test, and so does a request to another machine."""
    context = browser.new_context()
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    context.route(lambda url: not url.startswith(("file://", "http://127.0.0.1:")), refuse)
    page = context.new_page()
    page.on("pageerror", faults.append)
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def copied(tab):
    """Presses the copy button of each example on a page, and gives what each one copied."""

    def press_all(path):
        tab.goto(path.as_uri())
        tab.evaluate("document.addEventListener('copy', e => copied.push(e.target.value))")
        tab.evaluate("window.copied = []")
        for button in tab.locator(":is(.highlight-pycon, .doctest, .opdsl-example) .copybtn").all():
            button.dispatch_event("click")
        return tab.evaluate("copied")

    return press_all
