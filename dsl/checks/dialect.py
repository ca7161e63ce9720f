"""What only a declaration in MegEngine's dialect has: struct arguments, conversions, options."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ..diagnostics import Problem, closest, counted, suggest
from ..model import Code, Dialect, Field, Operator, StructParam
from . import prose
from .arguments import Arguments, Given
from .code import Scope, Snippet
from .inputs import SHARED_SCALAR
from .names import Namespace, identifier
from .structs import Structs, python_type

_CANONIZERS = ("canonize_input_vars", "canonize_reshape", "canonize_shape_input")
_MODULES = {
    "_mgb": (
        *("_Opr", "_create_opr", "SymbolVar", "CompGraph", "SharedScalar"),
        *("_SetGradCallbackPyWrapper", "_CompGraphCallbackPyWrapperNoEager"),
    ),
    "_helper": (
        *_CANONIZERS,
        *("cvt_to_opr_param_def", "cvt_to_reshape_unspec_axis", "cvt_to_vector_of_shape"),
    ),
}
_KEYWORDS = (
    *("outputs", "has_out_dtype", "canonize_input_vars", "canonize_input_vars_args"),
    *("inputs_cvt", "local_defs", "have_config"),
)


def is_dialect_file(file: str) -> bool:
    return file.lower().endswith(".oprdecl")


@dataclass(frozen=True)
class Reading:
    """The dialect's part of a declaration. `record` gets its code from `link`."""

    record: Dialect
    structs: Structs
    body: Snippet | None
    local_defs: Snippet | None
    conversions: Sequence[tuple[str, Snippet]]
    canonize_args: Snippet | None

    def fields(self, op: Operator) -> tuple[Field, ...]:
        """The structs' fields, which kernels, shape rules and formulas get as they do a Field."""
        own = {each.name for each in op.fields}
        return tuple(
            {
                field.name: Field(field.name, python_type(struct, field), op.location)
                for struct in (self.structs[param.struct] for param in self.record.params)
                for field in struct.fields
                if field.name not in own
            }.values()
        )

    def names(self) -> list[str]:
        """What its code sees besides the inputs and fields."""
        defined = self.local_defs.parsed.bound if self.local_defs else ()
        return [*Dialect.NAMES, *(each.name for each in self.record.params), *defined]

    def link(self, scope: Scope, local: Collection[str]) -> Dialect:
        # It all stands in one function, so a lambda in `local_defs` sees the body's names.
        local = [*local, *(self.body.parsed.bound if self.body else ())]

        def resolve(snippet: Snippet) -> Code:
            self._check_attributes(snippet)
            return scope.resolve(snippet, local)

        if self.body:
            self._check_attributes(self.body)
        return replace(
            self.record,
            local_defs=resolve(self.local_defs) if self.local_defs else None,
            conversions=tuple((name, resolve(code)) for name, code in self.conversions),
            canonize_args=resolve(self.canonize_args) if self.canonize_args else None,
        )

    def _check_attributes(self, snippet: Snippet) -> None:
        report = snippet.given.owner.report
        for node in snippet.parsed.nodes:
            if not isinstance(node, ast.Attribute) or not isinstance(node.value, ast.Name):
                continue
            module, name = node.value.id, node.attr
            code = Problem.UNKNOWN_NAME
            if module == "_opr_param_defs":
                if self.structs.use(name) or report.may_be_skipped(name):
                    continue
                help = report.suggest(name, self.structs.names(), "declare it with pdef")
            elif module in _MODULES and name not in _MODULES[module]:
                help = suggest(name, _MODULES[module], "opdsl lacks it, so a call will fail")
                # MegEngine has more of these, and one such body must not stop a whole build.
                code = code if closest(name, _MODULES[module]) else Problem.UNSUPPORTED_NAME
            else:
                continue
            message = f"unknown name '{module}.{name}' in {snippet.what}"
            snippet.report(node.lineno, code, message, help, name)


def read(
    op: Operator,
    arguments: Arguments,
    body: Snippet | None,
    params: Sequence[StructParam],
    structs: Structs,
    file: str,
) -> Reading | None:
    """None for a declaration that is not in the dialect."""
    own = [each.name for each in op.parameters]
    mentioned = body.parsed.free.difference(own) if body else frozenset()
    if not (
        is_dialect_file(file)
        or params
        or op.raw != arguments.has("body")
        or any(map(arguments.has, _KEYWORDS))
        or not mentioned.isdisjoint((*Dialect.OPTIONS, *Dialect.GLOBALS))
        or any((each.default or "").startswith(SHARED_SCALAR) for each in op.inputs)
    ):
        return None

    def conversion(item: Given) -> tuple[str, Snippet]:
        name, function = item.pair("(input, function)")
        inputs = [each.name for each in op.inputs]
        name = prose.documented(name).id
        if name.string().removeprefix("*") not in inputs and arguments.sound("inputs"):
            raise name.unknown("input", name.value, inputs)
        return name.value.removeprefix("*"), Snippet(function, "the conversion", "eval")

    record = Dialect(
        canonize=arguments.read("canonize_input_vars", _read_canonizer, None),
        outputs=arguments.read("outputs", lambda given: _read_outputs(given, op), None),
        has_out_dtype=arguments.read("has_out_dtype", Given.flag, False),
        have_config=arguments.read("have_config", Given.flag, True),
    )
    if op.raw and any(each.name == "dtype" for each in op.inputs):  # It hides the option.
        record = replace(record, has_out_dtype=False)
    if record.has_out_dtype and "dtype" in [*own, *(each.name for each in params)]:
        message = "has_out_dtype adds the keyword 'dtype', which is already an argument"
        arguments["has_out_dtype"].report(Problem.DUPLICATE_NAME, message, "rename that one")
    _check_mixture(record, arguments, body)
    return Reading(
        replace(record, params=_with_keywords(params, own, record, arguments, structs)),
        structs,
        body,
        arguments.read("local_defs", lambda given: Snippet(given, "local_defs", "exec"), None),
        arguments.read("inputs_cvt", lambda given: given.each(conversion), ()),
        arguments.read("canonize_input_vars_args", lambda it: Snippet(it, it.label, "eval"), None),
    )


def _check_mixture(record: Dialect, arguments: Arguments, body: Snippet | None) -> None:
    """Refuses a rule about inputs or results that the dialect moves out of their places."""
    causes = {}
    if arguments.has("canonize_input_vars_args"):
        causes["grad"] = "canonize_input_vars_args moves the inputs"
    if body and "all_inputs" in body.parsed.bound:
        causes["grad"] = "the body rebinds all_inputs"
    if record.outputs not in (None, (0,)):
        rules = ("grad", "jvp", "output_differentiability", "variants")
        causes |= dict.fromkeys(rules, "outputs moves the results")
    for key in filter(arguments.has, causes):
        message = f"{key} cannot be given, since {causes[key]}"
        help = "give it to a private operator, and call that from decl_raw_opr"
        arguments[key].report(Problem.WRONG_ARGUMENTS, message, help)


def read_struct_param(given: Given, parameters: Namespace, structs: Structs) -> StructParam:
    """A struct's name, or a pair of an argument and one."""
    if isinstance(given.value, str):
        name, doc, named, struct = "param", None, given, given
    else:
        argument, struct = given.pair("(argument, struct)")
        named, doc, _ = prose.documented(argument)
        name = identifier(named, "argument")
    parameters.claim(name, "a struct argument", named)
    return StructParam(name, structs.require(struct), doc=doc)


def _with_keywords(
    params: Sequence[StructParam],
    own: Sequence[str],
    record: Dialect,
    arguments: Arguments,
    structs: Structs,
) -> tuple[StructParam, ...]:
    """Makes a keyword of each field of the structs, unless something else has taken its name."""
    taken = {
        **dict.fromkeys(record.keywords, "an option"),
        **dict.fromkeys((each.name for each in params), "an argument"),
        **dict.fromkeys(own, "an input"),
    }
    result = []
    for param in params:
        fields = [field.name for field in structs[param.struct].fields]
        # An argument and its struct's only field may share a name: one keyword serves both.
        shared = fields == [param.name] and param.name not in own
        keywords = tuple(name for name in fields if name not in taken or shared)
        for name in fields:
            if name not in keywords:
                message = f"the field {name!r} of {param.struct} has the name of {taken[name]}"
                help = f"that one takes the keyword; callers set the field through {param.name}="
                arguments["params"].report(Problem.HIDDEN_FIELD, message, help)
        taken |= dict.fromkeys(keywords, f"a field of {param.struct}")
        result.append(replace(param, keywords=keywords))
    return tuple(result)


def _read_canonizer(given: Given) -> str:
    name: str = given.choice("function of _helper", _CANONIZERS)
    return name


def _read_outputs(given: Given, op: Operator) -> tuple[int, ...]:
    indices = given.each(Given.natural)
    if not indices:
        raise given.refuse(Problem.WRONG_VALUE, "outputs is empty", "leave it out to return all")
    if op.outputs and not op.outputs[-1].variadic and len(op.outputs) != len(indices):
        picked, named = counted(len(indices), "result"), counted(len(op.outputs), "output")
        message = f"outputs picks {picked}, but returns names {named}"
        raise given.refuse(Problem.OUTPUT_COUNT, message, "name each result that is picked")
    return indices
