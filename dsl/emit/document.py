"""One document for each operator, behind its docstring, `opdsl show` and its reference page."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ..model import Operator, Registry, Struct, Text
from . import arguments, frameworks, sections
from .blocks import Block, Listing, Section, as_text, blocks, literal, plain
from .signature import Parameter, parameter_list, parameters, return_annotation

DESCRIPTION = "Description"
_FRAMEWORKS = "Frameworks"

_PRIVATE = "Private operators"
_LINE_WIDTH = 88
_DOCSTRING_WIDTH = _LINE_WIDTH - len('    """')  # the indent, and the quotes on the first line
# A directive, a doctest, a list, a field, a table or a title's overline.
_NOT_A_PARAGRAPH = re.compile(r"\s|\.\.\s|>>>|[-*+|]\s|\(?(\d+|#)[.)]\s|:[^:`]+:\s|([^\w\s])\2{3}")
_UNDERLINE = re.compile(r"([^\w\s])\1{2,}\s*")
_SENTENCE = re.compile(
    r"(?:``.*?``|`[^`]*`|\*\*.*?\*\*|\*[^*\s][^*]*\*|\b(?:e\.g|i\.e|w\.r\.t|cf|vs|al)\.|.)*?"
    r"(?:\.(?= [^a-z])|。|$)"
)


@dataclass(frozen=True, slots=True)
class Document:
    """`opening` comes before the signature, and the "Description" section holds the rest."""

    opening: Text | None
    parameters: tuple[Parameter, ...]
    returns: str | None
    sections: tuple[Section, ...]

    def signature(self, name: str, *, width: int | None = None) -> str:
        """On one line, or with a line for each parameter if that is wider than `width`."""
        texts = parameter_list(self.parameters)
        arrow = f" -> {self.returns}" if self.returns else ""
        line = f"{name}({', '.join(texts)}){arrow}"
        if width is None or len(line) <= width:
            return line
        return "".join([f"{name}(\n", *(f"    {text},\n" for text in texts), f"){arrow}"])


def describe(
    op: Operator,
    registry: Registry,
    source_of: Callable[[Operator], str],
    support: Iterable[Block],
    arrival: str | None = None,
) -> Document:
    """Everything that the reference says about `op`, in order, with no empty section.

    `source_of` says where an operator is declared, `support` what works where, and `arrival` which
    release brought this one, in case its declaration does not.
    """
    opening, rest = _split(op.desc)
    description = blocks(rest, *sections.effects(op))
    callees = sections.private_callees(op, registry)
    content = _operator_sections(op, registry) | {
        DESCRIPTION: description,
        _PRIVATE: [sections.private_operator(each, source_of(each)) for each in callees],
        _FRAMEWORKS: support,
        "Version": sections.history(op, arrival),
    }
    signature = tuple(parameters(op, registry))
    return Document(opening, signature, return_annotation(op), _sections(content))


def _operator_sections(
    op: Operator, registry: Registry, *, inplace: bool = False
) -> dict[str, Iterable[Block]]:
    """Every section in its place. The empty ones differ between a docstring and a page."""
    signature = parameters(op, registry, inplace=inplace)
    return {
        "Example": blocks(op.examples and _apart_from_prose(op.examples)),
        DESCRIPTION: (),
        "Inputs": arguments.inputs(op, signature),
        "Fields": arguments.fields(op, signature, registry),
        "Options": arguments.options(op),
        "Outputs": arguments.outputs(op),
        "Shape": sections.shape(op),
        "Dtypes": sections.dtypes(op),
        "Gradient": sections.gradient(op),
        "Forward mode": sections.forward_mode(op),
        _PRIVATE: (),
        "Variants": () if inplace else sections.variants(op),
        _FRAMEWORKS: (),
        "See also": sections.related(op, registry),
        "Version": sections.history(op, None),
    }


def describe_struct(struct: Struct, registry: Registry, users: Iterable[str]) -> Document:
    """The same for a parameter struct, which the operators `users` take."""
    opening, rest = _split(struct.doc)
    content: dict[str, Iterable[Block]] = {
        DESCRIPTION: blocks(rest),
        "Fields": arguments.struct_fields(struct),
        "Constants": arguments.constants(struct),
        "Enums": arguments.enums(struct),
        "Used by": blocks(", ".join(sections.link(name, registry) for name in users)),
        "Version": blocks(
            f"This is version {struct.version} of the struct." if struct.version else None,
            "It is kept for operators that still use it." if struct.legacy else None,
        ),
    }
    return Document(opening, arguments.struct_signature(struct), None, _sections(content))


def summary(op: Operator) -> str:
    """The first sentence of the description, on one line and without its markup."""
    return plain(first_sentence(op.desc))


def first_sentence(text: Text | None) -> str:
    words = " ".join(_first_paragraph(text.value).split()) if text else ""
    sentence = _SENTENCE.match(words)
    assert sentence  # the pattern matches any line
    return re.sub(r" ?::?$", ".", sentence[0])


def docstring(op: Operator, registry: Registry, *, inplace: bool = False) -> str:
    """The author's description as it stands, then the other sections in NumPy's style."""
    opening = blocks(
        _in_place(op) if inplace else None,
        op.desc or f"The {literal(op.declared_name)} operator.",
        *sections.effects(op),
    )
    content = _operator_sections(op, registry, inplace=inplace)
    rest = _sections(content | {_FRAMEWORKS: frameworks.summary(op, registry)})
    return as_text([*opening, *rest], _DOCSTRING_WIDTH)


def _in_place(op: Operator) -> str:
    return (
        f"Apply :func:`{op.name}` in place: overwrite {literal(op.inputs[0].name)} and return it."
    )


def show(op: Operator, registry: Registry, package: str, standalone: bool = False) -> str:
    """The reference page, for a terminal."""
    table = frameworks.table(op, registry, standalone=standalone)
    document = describe(op, registry, _declared_at, table)
    signature = Listing(document.signature(f"{package}.{op.name}", width=_LINE_WIDTH))
    content = [*blocks(document.opening, signature), *document.sections]
    content += [*_sections({"Kernel": sections.kernel(op)}), *blocks(_declared_at(op))]
    return as_text(content, _LINE_WIDTH, markup=False)


def _declared_at(op: Operator) -> str:
    return f"Declared at {literal(f'{op.location.file}:{op.location.line}')}."


def _sections(content: dict[str, Iterable[Block]]) -> tuple[Section, ...]:
    bodies = zip(content, map(tuple, content.values()), strict=True)
    return tuple([Section(title, body) for title, body in bodies if body])


def _apart_from_prose(examples: Text) -> Text:
    """A doctest may follow a line of prose directly, but reStructuredText needs a blank line."""
    paragraphs = (
        part if part.lstrip().startswith(">>>") else re.sub(r"\n(?= *>>>)", "\n\n", part, count=1)
        for part in examples.value.split("\n\n")
    )
    return Text("\n\n".join(paragraphs), examples.location)


def _split(text: Text | None) -> tuple[Text | None, Text | None]:
    """The paragraph that opens `text`, and what is left to say after it."""
    paragraph = _first_paragraph(text.value) if text else ""
    if text is None or not paragraph:
        return None, text
    rest = text.value[len(paragraph) :]
    if paragraph.rstrip().endswith(":") or re.match(r"\n[ \t]*\S", rest):
        # The paragraph leads into what follows, so it has to stay with it.
        return replace(text, value=first_sentence(text)), text
    rest = rest.lstrip("\n")
    return replace(text, value=paragraph), replace(text, value=rest) if rest.strip() else None


def _first_paragraph(text: str) -> str:
    """The plain paragraph that `text` starts with, if it starts with one."""
    lines: list[str] = []
    for line in text.split("\n"):
        if _UNDERLINE.fullmatch(line):
            return "\n".join(lines[:-1])
        if not line or _NOT_A_PARAGRAPH.match(line):
            break
        lines.append(line)
    return "\n".join(lines)
