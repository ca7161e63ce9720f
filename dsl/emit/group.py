"""One group's module: each operator's gradient formulas, rules and functions."""

from __future__ import annotations

import builtins
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..model import Code, Formula, Group, Operator, Registry, short_name
from ..prototypes import native_functions
from ..settings import BUILTIN_PACKAGE
from . import binding, dialect, document, infix, signature
from .scope import Scope, names_in
from .source import (
    INDENT,
    Brackets,
    after,
    call,
    docstring,
    expression,
    import_from,
    indented,
    lay_out,
    module,
    natural,
    string,
    tuple_of,
)
from .typed import Types

# The runtime returns `Any`.
_UNCHECKED = "no-any-return"
# A body uses its inputs as arrays, and their type has lists and scalars too.
_UNCHECKED_IN_BODIES = (
    "arg-type,assignment,attr-defined,index,operator,return-value,type-var,union-attr,var-annotated"
)


@dataclass(frozen=True, slots=True)
class Layout:
    """Where things are in the package: each function's module, and each carried spec's path.

    `native` is the folder of the native kernels and their digest, if there are any.
    """

    homes: Mapping[str, str]
    carried: Mapping[str, str]
    types: Types
    native: tuple[str, str] | None = None


def group_module(group: Group, registry: Registry, layout: Layout) -> str:
    ops = [registry.ops[name] for name in group.operators]
    scope = Scope(
        bound=(name for op in ops for name in _declared_names(op)),
        read=(name for op in ops for name in names_in(_all_code(op))),
    )
    definitions = [text for op in ops for text in _Definitions(op, registry, layout, scope)]
    if any(True for op in ops for _ in binding.callables(op)):
        arguments = ["__name__", "__file__", string(layout.carried[group.file])]
        spec = call(f"{scope.spell('_spec')} = {scope.spell('CarriedSpec')}", arguments)
        definitions.insert(0, lay_out(spec))
    if layout.native and any(any(native_functions(op)) for op in ops):
        target = f"{scope.spell('_library')} = {scope.spell('NativeLibrary')}"
        definitions.insert(0, lay_out(call(target, ["__file__", *map(string, layout.native)])))
    has_bodies = any(op.body and layout.types.arrays(op) for op in ops)
    unchecked = [_UNCHECKED, *[_UNCHECKED_IN_BODIES] * has_bodies]
    return module(group.title, repr(group.file), scope.imports(), definitions, unchecked)


def _declared_names(op: Operator) -> Iterator[str]:
    yield from map(short_name, op.function_names)
    yield from signature.parameter_names(op)
    yield from signature.option_names(op)
    yield from (output.name for output in op.outputs)
    if op.dialect and op.dialect.has_out_dtype:
        yield "dtype"


def _all_code(op: Operator) -> list[Code]:
    formulas = (*(op.formulas or ()), *(op.jvp or ()))
    return [*dialect.body_code(op), *(each.code for each in formulas if each.code)]


class _Definitions:
    """The top-level statements of one operator."""

    def __init__(self, op: Operator, registry: Registry, layout: Layout, scope: Scope) -> None:
        self.op = op
        self.registry = registry
        self.layout = layout
        self.scope = scope
        self.binding = scope.fresh(f"_{short_name(op.name).strip('_')}")
        self.own_names: dict[str, str] = {}
        self.result_class = signature.result_class(op)
        if self.result_class:
            self.own_names[self.result_class] = scope.fresh(self.result_class)

    def spell(self, name: str) -> str:
        return self.own_names.get(name) or self.scope.spell(name)

    def __iter__(self) -> Iterator[str]:
        op = self.op
        if self.result_class:
            yield self.named_tuple(self.spell(self.result_class))
        if signature.option_names(op) not in ([], list(signature.OPTIONS)):
            name = self.scope.fresh(f"_{signature.class_stem(op)}Options")
            yield dialect.options_class(name, op, self.registry, self.spell)
            self.own_names["Options"] = name

        functions = []
        for keyword, formulas in (("grad", op.formulas), ("jvp", op.jvp)):
            for formula in formulas or ():
                name = "None"
                if formula.code:
                    name = self.scope.fresh("_".join((self.binding, keyword, *formula.inputs)))
                    yield self.formula(name, formula, formula.code)
                functions.append(name)

        kind = "Declaration" if op.dialect else "Composite" if op.raw else "Operator"
        rules = [*binding.rules(op, functions, self.spell), *dialect.rules(op, self.spell)]
        yield lay_out(call(f"{self.binding} = {self.spell(kind)}", rules))
        for name in op.function_names:
            yield self.function(name, inplace=name != op.name)

    def named_tuple(self, name: str) -> str:
        array = self.spell("ArrayT")
        lines = [f"class {name}({self.spell('NamedTuple')}, {self.spell('Generic')}[{array}]):"]
        lines += [docstring(f"What ``{self.op.name}`` returns.", INDENT), ""]
        lines += [f"{INDENT}{each.name}: {array}" for each in self.op.outputs]
        return "\n".join(lines)

    def formula(self, name: str, formula: Formula, code: Code) -> str:
        any_ = self.spell("Any")
        head = Brackets(f"def {name}(", [f"{read}: {any_}" for read in formula.reads], ")")
        result = indented(f"return {expression(infix.as_calls(code.source, self.spell))}", INDENT)
        return "\n".join([lay_out(head, end=f" -> {any_}:"), *self.imports([code]), result])

    def function(self, name: str, *, inplace: bool) -> str:
        op, spell = self.op, self.spell
        parameters = self.layout.types.parameters(op, inplace=inplace, spell=spell)
        head = Brackets(f"def {short_name(name)}(", signature.parameter_list(parameters), ")")
        lines = [
            f"@{self.binding}.{'wraps' if op.raw else 'binds'}",
            lay_out(head, end=f" -> {self.layout.types.result(op, spell)}:"),
        ]
        if text := document.docstring(op, self.registry, inplace=inplace).strip():
            lines.append(docstring(text, INDENT))
        if op.fields and (op.raw or op.dialect):
            names = ", ".join(field.name for field in op.fields)
            targets = names if len(op.fields) > 1 else f"({names},)"
            lines.append(f"{INDENT}{targets} = {self.binding}.convert({names})")
        if op.inputs and op.inputs[-1].variadic and (op.raw or op.dialect):
            values = op.inputs[-1].name
            lines.append(f"{INDENT}{values} = {spell('spread')}({values})")

        if op.dialect:
            lines.append(dialect.opening(op, self.binding, spell))
            lines += self.imports(dialect.body_code(op), INDENT * 2, dialect.struct_keywords(op))
            lines += dialect.body(op, spell, self.returning, inplace=inplace)
        elif op.body:
            lines += self.imports([op.body])
            lines += [indented(op.body.source, INDENT), self.returning("output", INDENT)]
        else:
            lines += self.dispatch(inplace=inplace)
        return "\n".join(lines)

    def dispatch(self, *, inplace: bool) -> Iterator[str]:
        arguments = signature.arguments(self.op)
        plain = call(f"{self.binding}.{'update' if inplace else 'call'}", arguments)
        has_out = "out" in self.op.variants and not inplace
        if self.op.added_keywords:
            names = [*self.op.added_keywords, *["out"] * has_out]
            keywords = [f"{name}={name}" for name in names] + ["inplace=True"] * inplace
            yield self.returning(call(f"{self.binding}.invoke", arguments + keywords), INDENT)
        elif has_out:
            yield f"{INDENT}if out is None:"
            yield self.returning(plain, INDENT * 2)
            yield self.returning(call(f"{self.binding}.write", ["out", *arguments]), INDENT)
        else:
            yield self.returning(plain, INDENT)

    def returning(self, value: str, indent: str) -> str:
        variadic = any(output.variadic for output in self.op.outputs)
        if self.op.raw and (self.result_class or variadic):
            count = len(self.op.outputs) if self.result_class else None
            value = call(self.spell("unpack"), [string(self.op.name), value, str(count)])
        elif variadic:  # It is a tuple already, which type checkers cannot know.
            value = tuple_of([after("*", value)])
        if self.result_class:
            value = call(self.spell(self.result_class), [after("*", value)])
        return lay_out(after("return ", value), indent)

    def imports(
        self, code: Sequence[Code], indent: str = INDENT, hidden: Collection[str] = ()
    ) -> list[str]:
        """Other groups are imported inside the function: they may import this one, or be large.

        So is whatever the code means by a name in `hidden`, which a parameter has taken, or by a
        name that another function of the submodule has.
        """
        homes, submodule = self.layout.homes, self.op.submodule
        operators = {name for each in code for name in each.operators}
        if not operators and not hidden and not submodule:
            return []
        modules = defaultdict[str, list[str]](list)
        members = defaultdict[str, list[str]](list)
        for name in sorted(operators):
            home = homes.get(name)
            if "." in name:
                members[name.partition(".")[0]].append(name)
            elif home != homes[self.op.name] or name in hidden:
                modules[f".{home}" if home else BUILTIN_PACKAGE].append(name)
        for name in (names_in(code) & vars(builtins).keys()) - operators - members.keys():
            if name in hidden or f"{submodule}.{name}" in homes:
                modules["builtins"].append(name)
        merged = []
        for name, functions in members.items():
            packages = {"." if each in homes else BUILTIN_PACKAGE for each in functions}
            if len(packages) == 1:
                modules[packages.pop()].append(name)
            else:
                merged.append(lay_out(self.merge(name, functions, modules), indent))
        lines: list[str] = []
        ours = sorted(modules.keys() - {"builtins", BUILTIN_PACKAGE}, key=natural)
        for section in (["builtins"], [BUILTIN_PACKAGE], ours):
            block = [line for each in section for line in import_from(each, modules[each], indent)]
            lines += [*block, ""] if block else []
        return lines + merged

    def merge(self, name: str, functions: Sequence[str], modules: dict[str, list[str]]) -> str:
        """Gives one name to functions of the package's submodule and of the built-in one."""
        own, builtin = self.spell(f"own_{name}"), self.spell(f"builtin_{name}")
        modules["."].append(f"{name} as {own}")
        modules[BUILTIN_PACKAGE].append(f"{name} as {builtin}")
        keywords = [
            f"{short_name(each)}={own if each in self.layout.homes else builtin}.{short_name(each)}"
            for each in functions
        ]
        return call(f"{name} = {self.spell('SimpleNamespace')}", keywords)
