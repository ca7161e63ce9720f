"""Makes a formula's symbols mean the same in every framework.

On a framework's array, `x ** y` is that framework's operator. For the symbols below, frameworks
differ in the dtypes that they take or in the derivative, which a higher order needs.
"""

from __future__ import annotations

import ast
from collections.abc import Callable

_FUNCTIONS = {
    ast.FloorDiv: "infix_floor_divide",
    ast.MatMult: "infix_matmul",
    ast.Mod: "infix_remainder",
    ast.Pow: "infix_pow",
}


class _Rewriter(ast.NodeTransformer):
    def __init__(self, spell: Callable[[str], str]) -> None:
        self.spell = spell
        self.changed = False

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if (function := _FUNCTIONS.get(type(node.op))) is None:
            return node
        self.changed = True
        return ast.Call(ast.Name(self.spell(function)), [node.left, node.right], [])


def as_calls(formula: str, spell: Callable[[str], str]) -> str:
    """The formula with a call for each of these symbols. One without any keeps its layout."""
    rewriter = _Rewriter(spell)
    tree = rewriter.visit(ast.parse(formula.strip(), mode="eval"))
    return ast.unparse(tree) if rewriter.changed else formula
