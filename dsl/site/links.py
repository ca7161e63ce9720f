"""References that Sphinx cannot resolve alone, and pages whose links go stale in a rebuild."""

from __future__ import annotations

import builtins
import posixpath
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.roles import XRefRole
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

from ..registry_json import builtin_registry
from .prose import is_generated

_log = logging.getLogger(__name__)

# Names, MegEngine's among them, that lead to a section of the page on arguments and results.
_RUNTIME_NAMES = {
    "Array": "arrays",
    "Tensor": "tensor",
    "Var": "var",
    "SymbolVar": "var",
    "Graph": "graph",
    "CompGraph": "graph",
}
# What lives in these packages has no page here, and cannot be checked without importing it.
_OUTSIDE = {"np", "numpy", "scipy", "torch", "jax", "dask", "opdsl", "rt", *sys.stdlib_module_names}
# Where MegEngine keeps what is `PACKAGE.params` here.
_STRUCT_MODULE = re.compile(r"^(?:.*\.)?_?opr_param_defs\.")
_EVERY_PAGE = "<sidebar>"


@dataclass
class _Links:
    """What each page links to, and what there was to link to in the last build and in any."""

    named: dict[str, set[str]] = field(default_factory=dict)
    targets: set[tuple[str, str]] = field(default_factory=set)
    ever: set[str] = field(default_factory=set)


def _links(env: BuildEnvironment) -> _Links:
    links: _Links = vars(env).setdefault("opdsl_links", _Links())
    return links


def register(app: Sphinx) -> None:
    app.add_role("opdsl-link", XRefRole(innernodeclass=nodes.inline))  # to `page#anchor`
    app.connect("missing-reference", _resolve, priority=950)  # after intersphinx has tried
    app.connect("doctree-read", _note_references, priority=900)
    app.connect("env-purge-doc", lambda app, env, page: _links(env).named.pop(page, None))
    app.connect("env-merge-info", _merge_references)
    app.connect("env-updated", _pages_with_stale_links)
    app.connect("doctree-resolved", _mend_links_within_one_page)


def _resolve(
    app: Sphinx, env: BuildEnvironment, node: addnodes.pending_xref, text: nodes.TextElement
) -> nodes.Element | None:
    if node["reftype"] == "opdsl-link":
        if app.builder.format != "html":  # only HTML shows the sources
            return text
        path, _, anchor = node["reftarget"].partition("#")
        page = node["refdoc"]
        return make_refnode(
            app.builder, page, posixpath.normpath(f"{page}/../{path}"), anchor, text
        )
    if "opdsl" not in node or "opdsl_page" not in node:
        return None
    page, target = node["opdsl_page"], node["reftarget"]
    if node["refdomain"] == "py":
        struct = f"{node.get('py:module')}.params.{_STRUCT_MODULE.sub('', target)}"
        if found := env.domains.python_domain.objects.get(struct):
            return make_refnode(app.builder, page, found.docname, found.node_id, text)
        owner = target.removeprefix("opdsl.runtime.").removeprefix("rt.").partition(".")[0]
        if section := _RUNTIME_NAMES.get(owner):
            calling = posixpath.normpath(f"{page}/../{env.metadata[page]['opdsl-root']}/calling")
            if section != "arrays" and "opdsl-standalone" in env.metadata[page]:
                return text
            return make_refnode(app.builder, page, calling, section, text)
        if "opdsl_optional" in node or _has_no_page(target):
            return text
    _log.warning('nothing to link to: "%s"', target, location=node, type="opdsl", subtype="link")
    return text


def _has_no_page(target: str) -> bool:
    """Whether `target` is private, Python's, a built-in operator or another package's."""
    head, dot, _ = target.partition(".")
    if head.startswith("_") or hasattr(builtins, head):
        return True
    return target in _builtin_operators() or bool(dot and head in _OUTSIDE)


@cache
def _builtin_operators() -> frozenset[str]:
    return frozenset(name for op in builtin_registry().ops.values() for name in op.function_names)


def _note_references(app: Sphinx, doctree: nodes.document) -> None:
    page = app.env.docname
    references = list(doctree.findall(addnodes.pending_xref))
    names = _links(app.env).named[page] = {_last_part(each["reftarget"]) for each in references}
    if is_generated(page, app):
        names.add(_EVERY_PAGE)
        for node in references:
            node["opdsl_page"] = page


def _merge_references(
    app: Sphinx, env: BuildEnvironment, pages: Iterable[str], other: BuildEnvironment
) -> None:
    _links(env).named |= {page: _links(other).named[page] for page in pages}


def _pages_with_stale_links(app: Sphinx, env: BuildEnvironment) -> list[str]:
    """Sphinx rewrites a page when its source changes, but not when what it links to does."""
    targets = {
        (_last_part(name), (name, title, page, anchor))
        for domain in env.domains.sorted()
        for name, title, _, page, anchor, _ in domain.get_objects()
    }
    sidebar = tuple(
        (page, env.titles[page].astext())
        for _, pages in sorted(env.toctree_includes.items())
        for page in pages
        if page in env.titles
    )
    current = {(name, str(place)) for name, place in targets} | {(_EVERY_PAGE, str(sidebar))}
    links, names = _links(env), {name for name, _ in current}
    # A link to what has gone is resolved in every build, so it is reported until it is mended.
    changed = {name for name, _ in current ^ links.targets} | (links.ever - names)
    links.targets, links.ever = current, links.ever | names
    return [page for page, named in links.named.items() if not changed.isdisjoint(named)]


def _mend_links_within_one_page(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """The builder `singlehtml` writes a link as "#document-PAGE#ANCHOR", which leads nowhere."""
    for link in doctree.findall(nodes.reference):
        found = re.fullmatch("(#document-(.+))(#.+)", link.get("refuri", ""))
        if found and is_generated(found[2], app):
            # Only an object's full name is sure to be the anchor of nothing else.
            is_object = found[3][1:] in app.env.domains.python_domain.objects
            link["refuri"] = found[3] if is_object else found[1]


def _last_part(target: str) -> str:
    return target.removesuffix("()").replace("/", ".").rpartition(".")[2].lower()
