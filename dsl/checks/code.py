"""Python that a spec gives as text: its syntax, the names that it uses, the calls that it makes."""

from __future__ import annotations

import ast
import builtins
import symtable
import textwrap
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from inspect import Parameter, Signature
from itertools import chain
from typing import Literal

from ..calls import dotted
from ..diagnostics import Problem, suggest
from ..model import Code, Operator
from .arguments import Given, Refused

MAX_NESTING = 100
MAX_CODE_LENGTH = 100_000

# Without those that only an interactive Python has.
_BUILTINS = {name for name in vars(builtins) if not name.startswith("_")} - {
    *("copyright", "credits", "exit", "help", "license", "quit")
}
# With none of these, code runs each of its parts once, and binds names only between statements.
_DETOURS = (
    *(ast.If, ast.For, ast.While, ast.Try, ast.TryStar, ast.With, ast.Match, ast.FunctionDef),
    *(ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension, ast.IfExp, ast.BoolOp),
    ast.NamedExpr,
)


class TooLarge(SyntaxError):
    """Code that is over a limit."""


@dataclass(frozen=True)
class Parsed:
    """`bound` are the names that the code assigns, and `free` the others that it reads."""

    tree: ast.Module | ast.Expression
    nodes: tuple[ast.AST, ...]
    bound: frozenset[str]
    free: frozenset[str]

    @property
    def straight(self) -> bool:
        return not any(isinstance(node, _DETOURS) for node in self.nodes)

    @cached_property
    def normalised(self) -> str:
        return ast.unparse(self.tree)


@lru_cache(maxsize=4096)
def parse(source: str, mode: Literal["exec", "eval"]) -> Parsed:
    """Raises SyntaxError unless the code can stand inside a generated function."""
    if len(source) > MAX_CODE_LENGTH:
        raise TooLarge(f"it is longer than the limit of {MAX_CODE_LENGTH:,} characters")
    too_deep = TooLarge(f"it is nested more deeply than the limit of {MAX_NESTING} levels")
    try:
        with warnings.catch_warnings(action="error"):
            tree: ast.Module | ast.Expression = ast.parse(source, mode=mode)  # type: ignore[assignment]
            nodes: list[ast.AST] = []
            level: list[ast.AST] = [tree]
            for _ in range(MAX_NESTING + 3):  # the root, a statement and a leaf are not nesting
                nodes += level
                if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
                    break
            else:
                raise too_deep
            compile(source, "<code>", mode, dont_inherit=True)
            table = symtable.symtable(source, "<code>", mode)
            if mode == "exec" and ("\f" in source or "\n " in source or "\n\t" in source):
                _compile_in_place(source)
    except (RecursionError, MemoryError):
        raise too_deep from None
    except SyntaxError as error:
        deep = error.msg.startswith("too many") and not error.msg.endswith("blocks")
        raise too_deep if deep else error from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None
    for node in nodes:
        if isinstance(node, ast.Global) or isinstance(node, ast.alias) and node.name == "*":
            raise SyntaxError("it runs inside a function", ("<code>", node.lineno, 1, ""))
        if isinstance(node, ast.ImportFrom) and (node.level or node.module == "__future__"):
            raise SyntaxError("it runs in the generated package", ("<code>", node.lineno, 1, ""))
    symbols = table.get_symbols()
    bound = frozenset(
        each.get_name() for each in symbols if each.is_assigned() or each.is_imported()
    )
    return Parsed(tree, tuple(nodes), bound, frozenset(_globals(table)) - bound)


def _compile_in_place(statements: str) -> None:
    """Indented, they may pass Python's limits on blocks, or change their meaning at a tab."""
    for opening, indent in (("def f():", "\n    "), ("def f():\n    with f:", "\n        ")):
        lines = f"\n{statements}\nreturn".replace("\n", indent)
        try:
            compile(opening + lines, "<code>", "exec", dont_inherit=True)
        except SyntaxError as error:
            error.lineno = max((error.lineno or 0) - opening.count("\n") - 1, 1)
            raise


def _globals(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_referenced() and not symbol.is_local() and not symbol.is_free():
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals(child)


class Snippet:
    """Parsed code, which knows the literal that each of its lines came from."""

    def __init__(self, given: Given, what: str, mode: Literal["exec", "eval"]) -> None:
        self.given = given
        self.what = what
        listed = mode == "exec" and not isinstance(given.value, str)
        pieces = given.each(_with_text) if listed else (_with_text(given),)
        self._origins = [(item, i) for item, text in pieces for i in range(text.count("\n") + 1)]
        joined = textwrap.dedent("\n".join(text for _, text in pieces))
        self.source = joined.strip() if mode == "eval" else joined.strip("\n").rstrip()
        del self._origins[: joined[: len(joined) - len(joined.lstrip())].count("\n")]
        try:
            self.parsed = parse(self.source, mode)
        except TooLarge as error:
            help = "move part of it into an operator of its own"
            raise given.refuse(Problem.LIMIT, f"{what} is too large: {error.msg}", help) from None
        except SyntaxError as error:
            help = "it must be one Python expression"
            if mode == "exec":
                help = "write Python statements, each with its own indentation"
            message = f"syntax error in {what}: {error.msg}"
            self.report(error.lineno or 1, Problem.CODE_SYNTAX, message, help)
            raise Refused from None

    def report(self, line: int, code: Problem, message: str, help: str, word: str = "") -> None:
        given, offset = self._origins[:line][-1] if self._origins else (self.given, 0)
        given.report(code, message, help, word, offset)

    def first_use(self, name: str) -> int:
        names = (node for node in self.parsed.nodes if isinstance(node, ast.Name))
        return min((node.lineno for node in names if node.id == name), default=1)

    def code(self, operators: Collection[str]) -> Code:
        given, offset = self._origins[0] if self._origins else (self.given, 0)
        return Code(self.source, given.span(line=offset)[0], tuple(sorted(operators)))

    def early_reads(self, defined: Collection[str]) -> Iterator[ast.Name]:
        """Locals that a statement reads before any statement has set them."""
        unset = set(self.parsed.bound.difference(defined))
        for statement in getattr(self.parsed.tree, "body", ()) if unset else ():
            nodes = list(ast.walk(statement))
            if not any(isinstance(node, _DETOURS) for node in nodes):
                updated = statement.target if isinstance(statement, ast.AugAssign) else None
                for node in nodes:
                    read = isinstance(getattr(node, "ctx", None), ast.Load) or node is updated
                    if read and isinstance(node, ast.Name) and node.id in unset:
                        yield node
            for node in nodes:  # whatever it mentions, it may have set
                words = (getattr(node, key, None) for key in ("id", "name", "asname", "rest"))
                unset.difference_update(word.partition(".")[0] for word in words if word)


def _with_text(given: Given) -> tuple[Given, str]:
    return given, given.string().replace("\r\n", "\n").replace("\r", "\n")


class Scope:
    """The operators that code may name, by the name of each of their functions.

    `unsound` are those whose parameters were refused, so that calls of them cannot be judged.
    """

    def __init__(self, operators: Mapping[str, Operator], unsound: Collection[str]) -> None:
        self.operators = operators
        self._submodules = {op.submodule for op in operators.values() if op.submodule}
        self._unsound = unsound
        self._signatures: dict[str, Signature] = {}

    def resolve(self, snippet: Snippet, local: Collection[str]) -> Code:
        """Checks each name and call in the code, which sees the names `local` first."""
        outer = snippet.parsed.free.difference(local)
        operators = self.operators.keys() & outer
        report = snippet.given.owner.report
        for name in sorted(outer - operators - self._submodules - _BUILTINS):
            if not report.may_be_skipped(name):
                help = "it sees its arguments, operators and built-ins, but not the spec's globals"
                help = report.suggest(name, chain(local, self.operators, _BUILTINS), help)
                message = f"unknown name {name!r} in {snippet.what}"
                snippet.report(snippet.first_use(name), Problem.UNKNOWN_NAME, message, help, name)
        operators |= set(self._members(snippet, outer))
        for call, name in calls(snippet, operators):
            if name not in self._unsound:
                self._check_call(snippet, call, name)
        return snippet.code(operators)

    def _members(self, snippet: Snippet, outer: Collection[str]) -> Iterator[str]:
        """The operators that the code names through a submodule, which has no other use."""
        nodes, report = snippet.parsed.nodes, snippet.given.owner.report
        parents = {node.value: node for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if not isinstance(node, ast.Name) or node.id not in outer:
                continue
            name = dotted(parents.get(node, node))
            if node.id in self._submodules:
                if name in self.operators:
                    yield name
                    continue
                members = [each for each in self.operators if each.startswith(f"{node.id}.")]
                help = f"{node.id} is a submodule: name one of its operators, as in {members[0]}"
                help = report.suggest(name, members, help) if node in parents else help
            elif node.id in self.operators and node in parents and "._" not in name:
                help = f"{node.id} is an operator here, and hides any submodule of its name"
            else:
                continue
            if not report.may_be_skipped(name):
                message = f"unknown operator {name!r} in {snippet.what}"
                snippet.report(node.lineno, Problem.UNKNOWN_NAME, message, help, name)

    def _check_call(self, snippet: Snippet, call: ast.Call, name: str) -> None:
        if name not in self._signatures:
            try:
                self._signatures[name] = _signature(self.operators[name], name)
            except ValueError:  # a parameter's name or place is wrong, and has been reported
                return
        signature = self._signatures[name]
        keywords = [each.arg for each in call.keywords]
        spread = None in keywords or any(isinstance(each, ast.Starred) for each in call.args)
        bind = signature.bind_partial if spread else signature.bind
        try:
            bind(*([] if spread else call.args), **dict.fromkeys(filter(None, keywords)))
        except TypeError as error:
            problem, help = (
                str(error),
                f"its signature is {name}{signature}".replace("Ellipsis", "..."),
            )
            for keyword in keywords:
                if keyword and keyword not in signature.parameters:
                    problem = f"it has no parameter {keyword!r}"
                    help = suggest(keyword, signature.parameters, help)
            message = f"{snippet.what} calls {name} wrongly: {problem}"
            snippet.report(call.lineno, Problem.BAD_CALL, message, help, name)


def calls(snippet: Snippet, names: Collection[str]) -> Iterator[tuple[ast.Call, str]]:
    """The calls of the functions `names`."""
    for node in snippet.parsed.nodes if names else ():
        if isinstance(node, ast.Call) and (name := dotted(node.func)) in names:
            yield node, name


def _signature(op: Operator, function: str) -> Signature:
    parameters: dict[str, Parameter] = {}

    def add(name: str, *, positional: bool, required: bool = False, variadic: bool = False) -> None:
        kind = Parameter.POSITIONAL_OR_KEYWORD if positional else Parameter.KEYWORD_ONLY
        default = Parameter.empty if required or variadic else ...
        parameter = Parameter(name, Parameter.VAR_POSITIONAL if variadic else kind, default=default)
        parameters.setdefault(name, parameter)

    for each in op.inputs:
        add(each.name, positional=True, required=each.default is None, variadic=each.variadic)
    for field in sorted(op.fields, key=lambda field: not field.positional):
        add(field.name, positional=field.positional, required=field.required)
    for name in op.added_keywords:
        add(name, positional=False)
    if "out" in op.variants and function == op.name:
        add("out", positional=False)
    for name in op.dialect.keywords if op.dialect else ():
        add(name, positional=False)
    return Signature(list(parameters.values()))
