"""Points a generated module's imports of opdsl at the copy that its package carries."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .source import WIDTH, Brackets, lay_out

_Edit = tuple[ast.stmt, str]


def relocated(source: str, root: str, *, docstrings: bool = True) -> str:
    """`root` is the relative name that takes the place of `opdsl`, such as "._opdsl" or "..".

    Only statements change, so an author's strings stay as they are.
    """
    lines = source.encode().split(b"\n")  # A node's columns count bytes.
    edits = [
        edit for node in ast.walk(ast.parse(source)) for edit in _edits(node, root, docstrings)
    ]
    for node, text in sorted(edits, key=lambda edit: (-edit[0].lineno, -edit[0].col_offset)):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        line = lines[first][: node.col_offset] + text.encode() + lines[last][node.end_col_offset :]
        lines[first : last + 1] = [line] if line.strip() else []
    return b"\n".join(lines).decode()


def _edits(node: ast.AST, root: str, docstrings: bool) -> Iterator[_Edit]:
    match node:
        case ast.ImportFrom(module=str(module), level=0) if _is_ours(module):
            start, items = f"from {_moved(module, root)} import ", [*map(ast.unparse, node.names)]
            flat, indent = start + ", ".join(items), " " * node.col_offset
            wrapped = lay_out(Brackets(f"{start}(", items, ")"), indent).lstrip()
            yield node, flat if len(indent + flat) <= WIDTH or items == ["*"] else wrapped
        case ast.Import(names=names) if any(_is_ours(each.name) for each in names):
            yield node, "; ".join(line for each in names for line in _import(each, root))
        case ast.FunctionDef(body=[first, _, *_]) if not docstrings and ast.get_docstring(node):
            yield first, ""


def _import(alias: ast.alias, root: str) -> Iterator[str]:
    """A plain `import` cannot be relative."""
    if not _is_ours(alias.name):
        yield f"import {ast.unparse(alias)}"
        return
    for module in dict.fromkeys([alias.name, alias.name if alias.asname else "opdsl"]):
        parent, _, last = _moved(module, root).rpartition(".")
        parent = parent if parent.strip(".") else f"{parent}."
        yield f"from {parent} import {last} as {alias.asname or 'opdsl'}"


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "opdsl"


def _moved(module: str, root: str) -> str:
    rest = module.removeprefix("opdsl")
    return root + (rest[1:] if root.endswith(".") else rest)
