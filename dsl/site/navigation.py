"""The sidebar and the search box's suggestions.

A sidebar that lists every operator makes a site quadratic. So an operator's page stands outside
the table of contents, and borrows the sidebar of its group's page, which is rendered once.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder
from sphinx.environment.adapters.toctree import TocTree

from .summaries import inline_html


def register(app: Sphinx) -> None:
    sidebar_of = cache(partial(_sidebar, app))
    app.connect("html-page-context", partial(_borrow_sidebar, sidebar_of), priority=400)
    app.connect("doctree-read", _note_summary, priority=900)
    app.connect("build-finished", _write_suggestions)


def _borrow_sidebar(
    sidebar_of: Callable[..., str], app: Sphinx, page: str, _: str, context: dict[str, Any], __: Any
) -> None:
    parent = app.env.metadata.get(page, {}).get("opdsl-parent")
    if parent and "toctree" in context:  # a builder of JSON or pickles has no sidebar
        parent = posixpath.normpath(f"{page}/../{parent}")
        context["toctree"] = partial(sidebar_of, parent, app.builder.get_relative_uri(page, parent))


def _sidebar(app: Sphinx, parent: str, path_to_parent: str, **given: Any) -> str:
    def rebased(found: re.Match[str]) -> str:
        if found[1].startswith("#"):
            return f'href="{path_to_parent}{found[1].rstrip("#")}"'
        path = posixpath.join(posixpath.dirname(path_to_parent), found[1])
        return f'href="{posixpath.normpath(path)}{"/" * path.endswith("/")}"'

    assert isinstance(app.builder, StandaloneHTMLBuilder)
    options = {"collapse": True, "includehidden": False, **given}  # as in Sphinx's templates
    options["maxdepth"] = options.get("maxdepth") or 0
    tree = TocTree(app.env).get_toctree_for(parent, app.builder, **options)
    return re.sub(r'href="([^":]+)"', rebased, app.builder.render_partial(tree)["fragment"])


def _note_summary(app: Sphinx, doctree: nodes.document) -> None:
    metadata = app.env.metadata[app.env.docname]
    if "opdsl-suggest" in metadata:
        texts = doctree.findall(nodes.container)
        summaries = (text for text in texts if "opdsl-summary" in text["classes"])
        lines = (line for text in summaries for line in text.findall(nodes.paragraph))
        parts = (part for line in lines for part in line.children)
        metadata["opdsl-suggest"] = " ".join("".join(map(inline_html, parts)).split())


def _write_suggestions(app: Sphinx, error: Exception | None) -> None:
    if error or not getattr(app.builder, "search", False):
        return
    suggestions = [
        (posixpath.basename(page), app.builder.get_target_uri(page), metadata["opdsl-suggest"])
        for page, metadata in sorted(app.env.metadata.items())
        if "opdsl-suggest" in metadata
    ]
    # A script, because a page opened from a file may load scripts but not fetch data.
    script = f"window.opdslSuggestions = {json.dumps(suggestions)};\n"
    (app.outdir / "_static" / "opdsl-suggestions.js").write_text(script, "utf-8")
