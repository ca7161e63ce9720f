"""The sidebar.

A sidebar that lists every operator makes a site quadratic. So an operator's page stands outside
the table of contents, and borrows the sidebar of its group's page, which is rendered once.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from sphinx.application import Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder
from sphinx.environment.adapters.toctree import TocTree


def register(app: Sphinx) -> None:
    sidebar_of = cache(partial(_sidebar, app))
    app.connect("html-page-context", partial(_borrow_sidebar, sidebar_of), priority=400)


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
