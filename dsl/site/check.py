"""The warnings that a build would give about doc text, for `opdsl check`.

Sphinx reads the text just as it does in a build, so the two cannot disagree. To keep that quick,
it gets only the authors' texts, of only the pages where one holds markup, and writes nothing.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..diagnostics import Diagnostic
from ..model import Registry
from .history import read_history
from .pages import Reference

_LITERAL = re.compile(r"(?<![^\s(])``[^`\s](?:[^`\n]*[^`\s])?``(?![^\s).,;:])")
_MARKUP = re.compile(r"[*`|\\]|_(?![^\W_])|::|[^\S \n]|^(?:[\W_]|\w+[.)](?:\s|$))", re.MULTILINE)


def check_doc_text(
    registry: Registry, package: str, releases: Mapping[str, Path] | None = None
) -> list[Diagnostic]:
    history, faults = read_history(releases or {}, registry)
    if faults:
        return faults
    reference = Reference(registry, package, {}, history, brief=True)
    pages = [
        page.prose()
        for page in reference.pages.values()
        if not all(is_plain(text.value) for _, text in page.texts)
    ]
    if not pages:
        return []
    from .build import failure, proofread  # importing Sphinx takes longer than most checks

    with tempfile.TemporaryDirectory(prefix="opdsl-") as folder:
        try:
            return proofread(pages, reference, Path(folder).resolve())
        except Exception as error:  # Sphinx and docutils have no one kind of error
            return [failure(error)]


def is_plain(text: str) -> bool:
    """Whether `text` is sure to be sound: doctests, and paragraphs of words and simple literals."""
    return all(
        part.startswith(">>> ") or not _MARKUP.search(_LITERAL.sub("code", part))
        for part in text.split("\n\n")
    )
