"""The list of operators and structs that `static/opdsl.js` searches."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from docutils import nodes
from sphinx.application import Sphinx

from .summaries import inline_html
from .synonyms import SYNONYMS

# Sphinx turns a page's opening fields into metadata. This one has a listed page's other names.
_FIELD = "opdsl-search"
_ENTRY = "opdsl-search-entry"


def register(app: Sphinx) -> None:
    app.connect("doctree-read", _note_entry, priority=900)
    app.connect("build-finished", _write_entries)


def _note_entry(app: Sphinx, doctree: nodes.document) -> None:
    metadata = app.env.metadata[app.env.docname]
    if _FIELD in metadata:
        parts = (part for line in _paragraphs(doctree, "opdsl-summary") for part in line.children)
        text = " ".join(line.astext() for line in _paragraphs(doctree, "opdsl-text"))
        metadata[_ENTRY] = {
            "names": [next(doctree.findall(nodes.title)).astext(), *metadata[_FIELD].split()],
            "summary": " ".join("".join(map(inline_html, parts)).split()),
            "text": " ".join(sorted(set(re.findall(r"[^\W_]{2,}", text.lower())))),
        }


def _paragraphs(doctree: nodes.document, kind: str) -> Iterator[nodes.paragraph]:
    for text in doctree.findall(nodes.container):
        if kind in text["classes"]:
            yield from text.findall(nodes.paragraph)


def _write_entries(app: Sphinx, error: Exception | None) -> None:
    if error or not getattr(app.builder, "search", False):
        return
    entries = [
        {"page": app.builder.get_target_uri(page), **metadata[_ENTRY]}
        for page, metadata in sorted(app.env.metadata.items())
        if _ENTRY in metadata
    ]
    # A script, because a page opened from a file may load scripts but not fetch data.
    script = f"window.opdslSearch = {json.dumps({'entries': entries, 'synonyms': SYNONYMS})};\n"
    (app.outdir / "_static" / "opdsl-search.js").write_text(script, "utf-8")
