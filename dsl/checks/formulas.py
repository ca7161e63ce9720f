"""`grad` and `jvp`: derivative formulas, and the values that each needs saved."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod

from ..diagnostics import Problem, counted
from ..model import Formula, Operator
from . import prose
from .arguments import Arguments, Given, Refused, read_all, shown
from .code import Scope, Snippet, calls
from .interface import check_output_count, input_names, output_count
from .keywords import check_formula
from .names import reserved

_METADATA = ("shape", "dtype", "ndim")


def _read_differentiability(given: Given, op: Operator) -> tuple[bool, ...]:
    flags = given.each(Given.flag)
    check_output_count(given, op, len(flags), "flag")
    if "inplace" in op.variants and not all(flags):
        message = "output_differentiability holds False, but the operator has an in-place variant"
        help = "the destination would lose its gradient: drop 'inplace' or the False"
        given.report(Problem.BAD_GRADIENT, message, help)
    return flags


def read_gradient(
    op: Operator, arguments: Arguments, scope: Scope
) -> tuple[tuple[Formula, ...] | None, tuple[bool, ...] | None, bool]:
    """The formulas, which outputs are differentiable, and whether only a bare `grad` says so."""
    differentiable = arguments.read(
        "output_differentiability", lambda given: _read_differentiability(given, op), None
    )
    reader = _GradReader(op, differentiable, arguments, scope)
    formulas = arguments.read("grad", reader.read, None)
    if differentiable is None and reader.spelling == "grad" and (output_count(op) or 0) > 1:
        return formulas, tuple(i == 0 for i in range(output_count(op) or 0)), True
    return formulas, differentiable, False


def read_jvp(op: Operator, arguments: Arguments, scope: Scope) -> tuple[Formula, ...] | None:
    return arguments.read("jvp", _JvpReader(op, arguments, scope).read, None)


class _Reader(ABC):
    """Reads one operator's formulas. `incoming` names the derivatives that they are given."""

    def __init__(
        self, op: Operator, incoming: list[str], arguments: Arguments, scope: Scope
    ) -> None:
        self.op = op
        self.incoming = incoming
        self.arguments = arguments
        self.scope = scope
        self.count = output_count(op)
        self.seen: set[str] = set()
        outputs = [each.name for each in op.outputs]
        lone = len(outputs) <= 1 and (self.count or 1) == 1
        self.arrays = [each.name for each in op.inputs] + ["rng"] * op.random + outputs
        self.arrays += ["result"] * (lone and "result" not in self.arrays)
        self.names = [
            *self.arrays,
            *(each.name for each in op.fields if all(each.name != it.name for it in op.inputs)),
            *incoming,
        ]

    @abstractmethod
    def _check(self, snippet: Snippet, targets: tuple[str, ...], reads: tuple[str, ...]) -> None:
        """Report what is wrong with a formula of this kind."""

    def _reserve(self, names: list[str]) -> None:
        for each in self.op.parameters:
            if each.name in names:
                message = (
                    f"an input or field cannot be called {each.name!r}: "
                    "in the operator's formulas that name has a meaning of its own"
                )
                span = each.location, len(each.name) + 2
                self.arguments.add(Problem.RESERVED_NAME, message, "choose another name", span)
                self.names = list(dict.fromkeys(self.names))

    def _formula(self, targets: tuple[str, ...], value: Given, what: str) -> Formula:
        given, note, _ = prose.documented(value)
        if given.value is None:
            return Formula(targets, None, note=note)
        if not isinstance(given.value, str):
            raise given.mistyped("a formula in a string, or None")
        snippet = Snippet(given, what, "eval")
        if not self.arguments.sound("inputs", "params", "returns", "outputs"):
            raise Refused
        if ast.NamedExpr in map(type, snippet.parsed.nodes):
            self._report(snippet, "assigns a name", "move shared work into an operator")
        free = snippet.parsed.free
        if "result" in free and "result" not in self.names:
            message = f"{snippet.what} names 'result', but there are several outputs"
            given.report(Problem.BAD_GRADIENT, message, "use the names in returns", "result")
        reads = tuple(name for name in dict.fromkeys(self.names) if name in free)
        self._check(snippet, targets, reads)
        code = self.scope.resolve(snippet, [*self.names, "result"])
        self._check_no_writes(snippet, code.operators)
        check_formula(snippet, self.op, {x: self.scope.operators[x] for x in code.operators})
        return Formula(targets, code, reads, self._saves(snippet, code.operators), note)

    def _report(self, snippet: Snippet, problem: str, help: str, word: str = "") -> None:
        snippet.given.report(Problem.BAD_GRADIENT, f"{snippet.what} {problem}", help, word)

    def _check_count(self, snippet: Snippet, count: int, target: str, derivative: str) -> None:
        top = snippet.parsed.nodes[1]
        if isinstance(top, (ast.Tuple, ast.List)) and count:
            spread = any(isinstance(item, ast.Starred) for item in top.elts)
            if not spread and (len(top.elts) != count or count == 1):
                problem = f"gives a tuple of {len(top.elts)} for {counted(count, target)}"
                self._report(snippet, problem, f"give one {derivative}")

    def _check_no_writes(self, snippet: Snippet, operators: tuple[str, ...]) -> None:
        help = "a formula must not change the incoming gradient or a saved value"
        for name in operators:
            if self.scope.operators[name].name != name:
                self._report(snippet, f"uses the in-place variant {name}", help, name)
        for call, name in calls(snippet, operators):
            keywords = [keyword.arg for keyword in call.keywords]
            if "out" in keywords and "out" in self.scope.operators[name].variants:
                self._report(snippet, f"calls {name} with out=", help, name)

    def _saves(self, snippet: Snippet, operators: tuple[str, ...]) -> tuple[str, ...]:
        """The arrays that are named anywhere but where only their shape and dtype are read."""
        nodes = snippet.parsed.nodes
        light = {
            node.value for node in nodes if type(node) is ast.Attribute and node.attr in _METADATA
        }
        for call, name in calls(snippet, operators):
            inputs = self.scope.operators[name].inputs
            shape_only = {each.name for each in inputs if each.shape_only}
            light.update(each.value for each in call.keywords if each.arg in shape_only)
            for each, argument in zip(inputs, call.args, strict=False):
                if isinstance(argument, ast.Starred):
                    break
                if each.shape_only:
                    light.add(argument)
        needed = {node.id for node in nodes if type(node) is ast.Name and node not in light}
        needed &= snippet.parsed.free
        return tuple(name for name in dict.fromkeys(self.arrays) if name in needed)


class _JvpReader(_Reader):
    def __init__(self, op: Operator, arguments: Arguments, scope: Scope) -> None:
        super().__init__(op, [f"tangent_{each.name}" for each in op.inputs], arguments, scope)
        outputs = [each.name for each in op.outputs] or ["result"]
        flags = op.differentiable or (True,) * len(outputs)
        self.outputs = [name for name, flag in zip(outputs, flags, strict=False) if flag]

    def read(self, given: Given) -> tuple[Formula, ...]:
        self._reserve([*self.incoming, "result"])
        if not self.outputs:
            message = "jvp is given, but no output is differentiable"
            given.report(Problem.BAD_GRADIENT, message, "remove it, or mark an output as such")
            raise Refused
        if not isinstance(given.value, dict):
            return (self._formula((), given, "the jvp"),)
        formulas = read_all(given.entries(), lambda entry: self._entry(*entry))
        if missing := [name for name in self.outputs if name not in self.seen]:
            message = f"jvp has no formula for the output {missing[0]!r}"
            given.report(Problem.BAD_GRADIENT, message, "give it one, or None for no tangent")
        return formulas

    def _entry(self, key: Given, value: Given) -> Formula:
        if not isinstance(key.value, str) or key.value not in self.outputs:
            message = f"jvp names {shown(key.value)}, which is not a differentiable output"
            key.report(Problem.BAD_GRADIENT, message, f"its keys are {', '.join(self.outputs)}")
            self.seen.update(self.outputs)
            raise Refused
        self.seen.add(key.value)
        targets = (key.value,) if self.op.outputs else ()
        return self._formula(targets, value, f"the jvp of {key.value!r}")

    def _check(self, snippet: Snippet, targets: tuple[str, ...], reads: tuple[str, ...]) -> None:
        if "grad" in snippet.parsed.free and "grad" not in self.names:
            help = f"it is given {', '.join(self.incoming)}"
            self._report(snippet, "uses grad, which only a gradient formula has", help, "grad")
            raise Refused
        if self.count is not None and (targets or self.op.outputs or self.count == 1):
            count = len(targets or self.outputs)
            self._check_count(snippet, count, "output", "tangent for each differentiable output")
        for name in reads:
            if self.names.count(name) > 1:
                reserved(snippet.given, "an output", name, f"{name!r} is ambiguous")


class _GradReader(_Reader):
    """The formulas must spell the incoming gradient in one way."""

    def __init__(
        self, op: Operator, flags: tuple[bool, ...] | None, arguments: Arguments, scope: Scope
    ) -> None:
        self.named = [f"grad_{each.name}" for each in op.outputs]
        super().__init__(op, ["grad", "grads", *self.named], arguments, scope)
        self.differentiable = flags
        self.spelling: str | None = None

    def read(self, given: Given) -> tuple[Formula, ...]:
        if not isinstance(given.value, dict):
            first = self.op.inputs[0].name if self.op.inputs else "x"
            raise given.mistyped("a dict of formulas by input", f"write {{{first!r}: formula}}")
        if any(value is not None for value in given.value.values()):
            self._reserve(["grad", "grads", "result"])
        return read_all(given.entries(), lambda entry: self._entry(*entry))

    def _entry(self, key: Given, value: Given) -> Formula:
        try:
            inputs = input_names(key, self.op, self.seen)
        except Refused:
            inputs = ()  # the formula may hold mistakes of its own
        return self._formula(inputs, value, f"the formula for {shown(key.value)}")

    def _check(self, snippet: Snippet, targets: tuple[str, ...], reads: tuple[str, ...]) -> None:
        for each in self.op.inputs:
            if each.shape_only and each.name in targets:
                self._report(snippet, f"is for {each.name!r}, which is shape_only", "remove it")
        if not any(each.variadic and (each.name,) == targets for each in self.op.inputs):
            self._check_count(snippet, len(targets), "input", "gradient for each input in the key")
        for name in reads:
            if self.names.count(name) > 1:
                problem = f"{name!r} is ambiguous"
                reserved(snippet.given, "an output", name.removeprefix("grad_"), problem)
            elif name in self.incoming:
                self._check_gradient(snippet, name)

    def _check_gradient(self, snippet: Snippet, name: str) -> None:
        spelling = name if name in ("grad", "grads") else "grad_NAME"
        self.spelling = self.spelling or spelling
        if spelling != self.spelling:
            problem = f"uses {name}, but the operator already uses {self.spelling}"
            self._report(snippet, problem, "use only one of grad, grads[i] and grad_NAME", name)
        flags = self.differentiable
        if name == "grads":
            for node in snippet.parsed.nodes:
                if isinstance(node, ast.Subscript) and getattr(node.value, "id", "") == name:
                    self._check_index(snippet, ast.unparse(node.slice))
        elif name != "grad":
            self._check_differentiable(snippet, name, self.named.index(name))
        elif self.count is None:
            problem = "uses bare grad, but the outputs are variadic"
            self._report(snippet, problem, f"use grads or {self.named[-1]}", name)
        elif flags is not None and sum(flags) != 1:
            problem = f"uses bare grad, but {sum(flags)} outputs are marked as differentiable"
            help = "use grads[i] or grad_NAME, or mark exactly one output as differentiable"
            self._report(snippet, problem, help, name)

    def _check_index(self, snippet: Snippet, index: str) -> None:
        if self.count is None or not index.removeprefix("-").isdecimal():
            return
        if -self.count <= int(index) < self.count:
            self._check_differentiable(snippet, f"grads[{index}]", int(index))
        else:
            problem = f"uses grads[{index}], but the operator has {counted(self.count, 'output')}"
            self._report(snippet, problem, f"the last is grads[{self.count - 1}]", "grads")

    def _check_differentiable(self, snippet: Snippet, name: str, position: int) -> None:
        if self.differentiable and not self.differentiable[position]:
            problem = f"uses {name}, but that output is marked as not differentiable"
            self._report(snippet, problem, "remove it, or change output_differentiability", name)
