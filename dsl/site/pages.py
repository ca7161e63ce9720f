"""The Sphinx sources of the reference: which pages there are, and what each one holds."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from docutils.nodes import make_id

from ..emit import frameworks
from ..emit.blocks import Block, Paragraph, escape, literal, series
from ..emit.document import DESCRIPTION, Document, describe, describe_struct, first_sentence
from ..model import Group, Location, Operator, Registry, Struct, Text, short_name
from ..native_sources import decoded
from ..prototypes import native_functions
from .calling import calling
from .calls import calls
from .history import Release, arrival, by_kind
from .page import Page, page_name, readable

# Every page carries the sidebar, so past this many groups only the index lists them.
_GROUPS_IN_SIDEBAR = 60
_ANCHOR = "opdsl-link"  # the role that links to a place in a page


class Reference:
    """`pages` by document name, and `files`, which are those pages and what they include.

    `objects` has the full name and the kind of everything that they describe. `brief` leaves out
    the table of what works where and each framework's call, which take most of the time.
    """

    def __init__(
        self,
        registry: Registry,
        package: str,
        plots: Mapping[str, str],
        history: Sequence[Release] = (),
        *,
        standalone: bool = False,
        brief: bool = False,
    ) -> None:
        self.registry = registry
        self.pages: dict[str, Page] = {}
        self.objects: dict[str, str] = {}
        self.package = package
        self._history = history
        self._standalone = standalone
        self._brief = brief
        self._included: dict[str, str] = {}
        self._children: dict[str, list[str]] = defaultdict(list)
        self._anchors: dict[str, dict[str, int]] = defaultdict(dict)
        self._source_pages: dict[str, str] = {}
        self._spec_of = {group.name: group.file for group in registry.groups}

        groups = [group for group in registry.groups if self._operators(group)]
        self._in_sidebar = groups if len(groups) <= _GROUPS_IN_SIDEBAR else []
        users = self._struct_users()
        structs = [
            struct
            for name, struct in sorted(registry.structs.items())
            if not name.startswith("_") and (struct.location or users[name])
        ]
        self._index(groups, structs)
        self._calling()
        for group in groups:
            self._group(group)
            for op in self._operators(group):
                self._operator(op, group, plots.get(op.name))
        if structs:
            self._structs(structs)
        for struct in structs:
            self._struct(struct, users[struct.name])
        if history:
            self._changes()
        for page in self.pages.values():
            self._grant_imports(page)
        for file, name in self._source_pages.items():
            self._source(file, name)

    def join(self, *, with_sources: bool) -> None:
        """Put every page in a table of contents, for a builder that makes one document of them."""
        for parent, names in self._children.items():
            listed = [name for name in names if with_sources or not name.startswith("source/")]
            paths = (posixpath.relpath(name, posixpath.dirname(parent) or ".") for name in listed)
            self.pages[parent].directive(["toctree::", ":hidden:"], "\n".join(paths))

    @property
    def files(self) -> dict[str, str]:
        return self._included | {f"{name}.rst": str(page) for name, page in self.pages.items()}

    def _operators(self, group: Group) -> list[Operator]:
        operators = (self.registry.ops[name] for name in sorted(group.operators))
        return [op for op in operators if op.public]

    def _struct_users(self) -> dict[str, list[str]]:
        users = defaultdict(list)
        for name, op in sorted(self.registry.ops.items()):
            if op.public and op.dialect:
                for struct in {param.struct for param in op.dialect.params}:
                    users[struct].append(name)
        return users

    def _start(
        self, name: str, *fields: str, parent: str | None = None, at: Location | None = None
    ) -> Page:
        """A page with a `parent` is not in the sidebar, and shows that page's sidebar."""
        fields += (":opdsl-standalone:",) * self._standalone
        root = "../" if "/" in name else "./"
        if parent:
            self._children[parent].append(name)
            fields += (":orphan:", f":opdsl-parent: {root}{escape(parent)}")
        scope = (".. default-domain:: py", f".. currentmodule:: {self.package}")
        self.pages[name] = Page(name, at, [f":opdsl-root: {root}", *fields, "", *scope])
        return self.pages[name]

    def _title(self, page: Page, title: str, *classes: str, trail: Iterable[str] = ()) -> None:
        if "/" in page.name:
            links = [_link(self.package, "../index"), *trail]
            page.directive(["container:: opdsl-trail"], " › ".join(links))
        page.directive([" ".join(["rst-class:: opdsl-page", *classes])])
        page.heading(escape(title), "=")

    def _index(self, groups: list[Group], structs: list[Struct]) -> None:
        page = self._start("index")
        self._title(page, f"{self.package} reference")
        count = sum(op.public for op in self.registry.ops.values())
        page.add(
            f"The package {literal(self.package)} has {count} operator{'s' * (count != 1)}. "
            ":doc:`calling` says what they accept and return."
        )
        listed = [page_name("groups", group.name) for group in self._in_sidebar]
        listed += ["structs"] * bool(structs) + ["calling"] + ["changes"] * bool(self._history)
        page.directive(["toctree::", ":hidden:"], "\n".join(listed))
        for group in groups:
            _rubric(page, _link(group.title, page_name("groups", group.name)))
            rows = ((op.name, op.desc) for op in self._operators(group))
            _summaries(page, "ops", rows, intro=group.intro)
        if structs:
            _rubric(page, _link("Parameter structs", "structs"))
            _summaries(page, "params", ((struct.name, struct.doc) for struct in structs))

    def _calling(self) -> None:
        page = self._start("calling")
        self._title(page, "Arguments and results")
        page.add(
            "Every operator is a Python function. Its arrays come first, by position. Its fields "
            "are static values, which are checked and converted at the call."
        )
        page.sections(calling(self.package, standalone=self._standalone))

    def _group(self, group: Group) -> None:
        parent = None if self._in_sidebar else "index"
        page = self._start(
            page_name("groups", group.name), parent=parent, at=Location(group.file, 1, 1)
        )
        self._title(page, group.title)
        if group.intro:
            page.text(group.intro)
        _summaries(page, "../ops", ((op.name, op.desc) for op in self._operators(group)))

    def _operator(self, op: Operator, group: Group, plot: str | None) -> None:
        group_page = page_name("groups", group.name)
        parent = group_page if self._in_sidebar else "index"
        names = _searched_as(op.declared_name, *op.function_names[1:])
        page = self._start(page_name("ops", op.name), names, parent=parent, at=op.location)
        classes = ["opdsl-object"] + ["opdsl-deprecated"] * (op.deprecated is not None)
        self._title(page, op.name, *classes, trail=[_link(group.title, f"../{group_page}")])
        document = describe(
            op, self.registry, self._source_of, self._support(op), self._arrival(op)
        )
        self._open(page, document, "function", self.package, op.function_names)
        introduction = [s for s in document.sections if s.title in ("Example", DESCRIPTION)]
        page.sections(introduction)
        if plot:
            page.heading("Plot", "-")
            page.directive(["raw:: html"], plot)
        page.sections(document.sections[len(introduction) :])
        page.heading("Source", "-")
        page.add(self._source_of(op))

    def _support(self, op: Operator) -> tuple[Block, ...]:
        if self._brief or not op.inputs:
            return frameworks.summary(op, self.registry)
        legend = _link("What the cells mean", "../calling#what-works-where", role=_ANCHOR)
        imports = self._imports(f"{op.name} {op.examples.value if op.examples else ''}")
        return (
            *frameworks.table(op, self.registry, standalone=self._standalone),
            Paragraph(f"{legend}.", "opdsl-footnote"),
            *calls(op, self.registry, imports),
        )

    def _grant_imports(self, page: Page) -> None:
        code = "\n".join(text.value for _, text in page.texts if ">>>" in text.value)
        if code:
            page.directive(["opdsl-imports::"], "\n".join(self._imports(code)))

    def _imports(self, code: str) -> list[str]:
        """Examples may use the names that `opdsl test` gives them."""
        names = sorted(self._package_names.intersection(re.findall(r"\w+", code)))
        return ["import numpy as np", *(f"from {self.package} import {x}" for x in names)]

    @cached_property
    def _package_names(self) -> set[str]:
        operators = self.registry.ops.values()
        return {"params", *(op.submodule or name for op in operators for name in op.function_names)}

    def _arrival(self, op: Operator) -> str | None:
        release = arrival(op.name, self._history) if op.public else None
        if release is None:
            return None
        target = f"../changes#{make_id(release.title)}"
        link = _link(release.name or "Not yet released", target, role=_ANCHOR)
        return f"Added in {link}." if release.name else f"{link}."

    def _changes(self) -> None:
        def link(name: str) -> str:
            return f":obj:`{name}`" if f"{self.package}.{name}" in self.objects else literal(name)

        page = self._start("changes")
        self._title(page, "Changes", "opdsl-changes")
        for release, before in zip(self._history, [*self._history[1:], None], strict=True):
            page.heading(escape(release.title), "-")
            if not release.changes:
                since = f" since {escape(before.name or '')}" if before else ""
                page.add(f"Nothing that a caller can see has changed{since}.")
            for kind, content in by_kind(release, link):
                page.directive([f"rubric:: {kind}", ":heading-level: 3"])
                page.blocks(content)

    def _structs(self, structs: list[Struct]) -> None:
        page = self._start("structs")
        self._title(page, "Parameter structs")
        page.add(f"These classes are in {literal(f'{self.package}.params')}.")
        _summaries(page, "params", ((struct.name, struct.doc) for struct in structs))

    def _struct(self, struct: Struct, users: list[str]) -> None:
        name = struct.name
        page = self._start(
            page_name("params", name), _searched_as(), parent="structs", at=struct.location
        )
        self._title(page, name, "opdsl-object", trail=[_link("Parameter structs", "../structs")])
        document = describe_struct(struct, self.registry, users)
        enums = [f"{name}.{enum.name}" for enum in struct.enums]
        members = sorted({f"{name}.{member}" for member in _members(struct)} - {*enums})
        self._open(page, document, "class", f"{self.package}.params", [name, *enums], members)
        page.sections(document.sections)
        if struct.location:
            page.heading("Source", "-")
            at = struct.location
            page.add(f"Declared in {self._link_source(at.file, at.line, f'params.{name}')}.")

    def _open(
        self,
        page: Page,
        document: Document,
        kind: str,
        module: str,
        names: Sequence[str],
        members: Sequence[str] = (),
    ) -> None:
        """The summary, and the signature under the first of `names`. Every name links here."""
        self.objects |= {f"{module}.{name}": "attribute" for name in members}
        self.objects |= {f"{module}.{name}": kind for name in names}
        if document.opening:
            page.text(document.opening, ":class: opdsl-summary")
        options = {"module": [module], "also": names[1:], "members": members}
        lines = (f":{option}: {' '.join(words)}" for option, words in options.items() if words)
        page.directive([f"opdsl-{kind}:: {document.signature(names[0])}", *lines])

    def _source_of(self, op: Operator) -> str:
        sentence = f"Declared in {self._link_source(*self._place_of(op), op.name)}."
        for function in dict.fromkeys(native_functions(op)):
            first, *others = function.sources
            line = _line_of_function(function.name, self._text_of(first))
            links = [self._link_source(first, line, op.name)]
            links += [self._link_source(file, 1, op.name) for file in others]
            sentence += f" Its kernel is {literal(function.name)}, in {series(links)}."
        return sentence

    def _place_of(self, op: Operator) -> tuple[str, int]:
        """Where a helper makes the declaration, the spec that names the operator says more."""
        spec, at = self._spec_of[op.group], op.location
        if at.file != spec:
            names = "|".join(map(re.escape, (op.name, op.declared_name, short_name(op.name))))
            for number, line in enumerate(self._text_of(spec).split("\n"), 1):
                if re.search(rf"""(?:^\s*|\()["'](?:{names})["']\s*[,)]""", line):
                    return spec, number
        return at.file, at.line

    def _text_of(self, file: str) -> str:
        native = self.registry.native_sources.get(file)
        text = self.registry.sources[file] if native is None else decoded(native)
        return re.sub("\r\n?", "\n", text)

    def _link_source(self, file: str, line: int, anchor: str) -> str:
        """Link by name, not by line, so that an edit above a declaration leaves its page alone."""
        if file not in self._source_pages:
            stem = posixpath.splitext(file)[0] if file in self.registry.sources else file
            slug = re.sub(r"[^a-z0-9_]+", "-", stem.lower())
            name = page_name("source", slug)
            while name in self._source_pages.values():
                name += "-"
            self._source_pages[file] = name
        self._anchors[file][anchor] = line
        return _link(file, f"../{self._source_pages[file]}#{anchor}", role=_ANCHOR)

    def _source(self, file: str, name: str) -> None:
        page = self._start(name, ":nosearch:", parent="index", at=Location(file, 1, 1))
        self._title(page, file)
        anchors = "\n".join(f"{anchor} {line}" for anchor, line in self._anchors[file].items())
        language = "python" if file in self.registry.sources else "cpp"
        page.directive([f"opdsl-source:: {posixpath.basename(name)}.spec {language}"], anchors)
        self._included[f"{name}.spec"] = readable(self._text_of(file))


def _line_of_function(name: str, source: str) -> int:
    """Where C or C++ first names it outside a comment. In C a name may end with its dtypes."""
    code = re.sub(r"(?s)//[^\n]*|/\*.*?\*/", lambda found: "\n" * found[0].count("\n"), source)
    word = re.escape(name.rpartition("::")[2])
    found = re.search(rf"\b{word}\s*\(", code) or re.search(rf"\b{word}_", code)
    return code.count("\n", 0, found.start()) + 1 if found else 1


def _searched_as(*other_names: str) -> str:
    return f":opdsl-search: {escape(' '.join(other_names))}".rstrip()


def _members(struct: Struct) -> Iterator[str]:
    yield from (each.name for each in (*struct.fields, *struct.constants))
    for enum in struct.enums:
        names = (*(member.name for member in enum.members), *(alias for alias, _ in enum.aliases))
        yield from (f"{enum.name}.{name}" for name in names)


def _rubric(page: Page, markup: str) -> None:
    """A heading that is no section, which some themes would repeat in the sidebar."""
    page.directive([f"rubric:: {markup}", ":heading-level: 2"])


def _summaries(
    page: Page, folder: str, rows: Iterable[tuple[str, Text | None]], *, intro: Text | None = None
) -> None:
    content = "\n".join(f"{name} {first_sentence(text)}".rstrip() for name, text in rows)
    page.directive([f"opdsl-summaries:: {folder}", f":intro: {first_sentence(intro)}"], content)


def _link(title: str, target: str, *, role: str = "doc") -> str:
    return f":{role}:`" + escape(title).replace("<", "\\<") + f" <{target}>`"
