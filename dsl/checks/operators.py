"""One declaration, read in two passes: its interface, and then the rest, among the others."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from .. import vocabulary
from ..diagnostics import Problem
from ..model import Field, Input, Operator, StructParam
from . import dialect, prose
from .arguments import Arguments, Form, Given, Refused, shown
from .code import Scope, Snippet, calls
from .dtypes import read_dtypes, read_out_dtype
from .fields import read_field
from .formulas import read_gradient, read_jvp
from .inputs import annotate_inputs, read_inputs, read_surrogate
from .interface import read_outputs, read_variants
from .kernels import read_kernels, read_reference, read_samples
from .keywords import check_axis, check_body, read_axis, read_random
from .names import Namespace, function_name
from .native import Natives
from .report import Report, Site
from .shapes import read_shape
from .structs import Structs

_SHARED = (
    *("inputs", "params", "returns", "body", "desc", "examples", "see_also", "pyname", "since"),
    *("deprecated", "domain", "samples", "has_out_dtype", "random"),
    *("reference", "tolerance", "surrogate"),
)
_PRIMITIVE = (
    *("kernel", "shape", "dtypes", "out_dtype", "grad", "output_differentiability", "variants"),
    *("jvp", "complex_grad", "view", "side_effect", "shape_only", "version", "outputs"),
    *("canonize_input_vars", "canonize_input_vars_args", "axis"),
)
_RAW = ("inputs_cvt", "local_defs", "have_config")
_FORMS = {
    function: Form(
        ("name",),
        _SHARED + own,
        ("name", "inputs"),
        hints=dict.fromkeys(others, f"only {other} takes it"),
    )
    for function, own, other, others in [
        ("decl_opr", _PRIMITIVE, "decl_raw_opr", _RAW),
        ("decl_raw_opr", _RAW, "decl_opr", _PRIMITIVE),
    ]
}

# The operators whose behaviour the runtime supplies, with their inputs.
UTILITY: Mapping[str, tuple[str, ...]] = {
    "assert_equal": ("expect", "get"),
    "callback_injector": ("src", "cb"),
    "identity": ("src",),
    "mark_no_broadcast_elemwise": ("src",),
    "persistent_output_storage": ("inp",),
    "require_input_dynamic_storage": ("inp",),
    "set_grad": ("src", "grad_getter"),
    "shape_hint": ("input", "shape", "is_const"),
    "timestamp": ("input", "dest", "dest_off"),
    "virtual_dep": ("symvars",),
    "virtual_loss": ("ys", "y_grads"),
}


class Declaration:
    """A call of `decl_opr` or `decl_raw_opr`.

    `op` holds only the interface. `named` is None if it has no usable name.
    """

    def __init__(
        self, call: vocabulary.Call, spec: Site, group: str, structs: Structs, report: Report
    ) -> None:
        self.file = spec.source.file
        self.structs = structs
        raw = call.function == "decl_raw_opr"
        subject = f"operator {shown(call.name)}" if isinstance(call.name, str) else ""
        escaped = dialect.is_dialect_file(self.file)
        self.arguments = Arguments(call, _FORMS[call.function], report, subject, spec, escaped)
        self.named: Given | None = None
        op, struct_params = self._read_interface(group, raw)
        self.body = self.arguments.read("body", lambda it: Snippet(it, "the body", "exec"), None)
        self.dialect = dialect.read(
            op, self.arguments, self.body, struct_params, structs, self.file
        )
        if self.dialect:
            op = replace(op, dialect=self.dialect.record)
        variants = self.arguments.read(
            "variants", lambda it: read_variants(it, self._whole(op)), ()
        )
        op = replace(op, variants=variants) if variants else op
        if self.arguments.has("random") or self.arguments.has("axis"):
            random = self.arguments.read("random", partial(read_random, op=op), False)
            axis = self.arguments.read("axis", partial(read_axis, op=op), None)
            op = replace(op, random=random, axis=axis)
        self.op = op

    @property
    def sound(self) -> bool:
        """Whether calls of the operator can be judged."""
        return self.arguments.sound("inputs", "params", "variants", "random", "axis")

    def _read_names(self, raw: bool) -> tuple[str, str]:
        """The function's name, and the declared one."""
        arguments = self.arguments
        name = declared_name = ""
        with suppress(Refused):
            declared_name = arguments.require("name", Given.string)
            named = "pyname" if arguments.has("pyname") else "name"
            name = arguments.require(named, Given.string)
            name = name if raw or named == "pyname" else vocabulary.camel2underscore(name)
            self.named = arguments[named]
            function_name(self.named, name, dotted=named == "pyname")
        return name, declared_name

    def _read_interface(self, group: str, raw: bool) -> tuple[Operator, list[StructParam]]:
        arguments = self.arguments
        name, declared_name = self._read_names(raw)
        parameters = Namespace()
        inputs: tuple[Input, ...] = ()
        with suppress(Refused):
            inputs = arguments.require("inputs", lambda it: read_inputs(it, parameters, raw=raw))
        # A raw operator's input hides a struct argument of its name, as it does any option.
        names = parameters, Namespace() if raw else parameters
        params = arguments.read("params", lambda given: self._read_params(given, *names), ())
        literal = arguments["name"].literal() if "name" in arguments else None
        op = Operator(
            name,
            declared_name,
            group,
            (literal[0] if literal else arguments.sites[0]).span()[0],
            raw,
            inputs,
            tuple(each for each in params if isinstance(each, Field)),
            arguments.read("returns", read_outputs, ()),
        )
        self._check_positional_fields(op)
        if arguments.has("shape_only") or arguments.has("domain"):
            op = replace(op, inputs=annotate_inputs(arguments, op))
        return op, [each for each in params if isinstance(each, StructParam)]

    def _read_params(
        self, given: Given, parameters: Namespace, options: Namespace
    ) -> tuple[Field | StructParam, ...]:
        def read(item: Given) -> Field | StructParam:
            if isinstance(item.value, vocabulary.Field):
                return read_field(item, parameters)
            if isinstance(item.value, (list, tuple)):
                return dialect.read_struct_param(item, options, self.structs)
            help = "write Field(name, type), or a pair such as ('param', 'Name')"
            raise item.mistyped("a Field, or a pair (argument, struct)", help)

        if isinstance(given.value, str):
            return (dialect.read_struct_param(given, options, self.structs),)
        if isinstance(given.value, vocabulary.Pdef):
            raise given.mistyped("a struct's name", f"write params={shown(str(given.value.name))}")
        return given.each(read)

    def _check_positional_fields(self, op: Operator) -> None:
        optional = next((each.name for each in op.inputs if each.default is not None), None)
        for field in (field for field in op.fields if field.positional):
            if op.inputs and op.inputs[-1].variadic:
                problem = f"cannot follow the variadic input {op.inputs[-1].name!r}"
            elif field.required and optional:
                problem = f"has no default, but follows {optional!r}, which has one"
            else:
                optional = optional if field.required else field.name
                continue
            message = f"the positional field {field.name!r} {problem}"
            span = field.location, len(field.name) + 2
            self.arguments.add(Problem.PARAMETER_ORDER, message, "remove positional=True", span)

    def _whole(self, op: Operator) -> Operator:
        """The operator as its kernel sees it, with its structs' fields among its own."""
        return replace(op, fields=op.fields + self.dialect.fields(op)) if self.dialect else op

    def _read_rules(self, scope: Scope, natives: Natives) -> Operator:
        op, read, file = self.op, self.arguments.read, self.file
        whole = self._whole(op)
        formulas, differentiable, implied = read_gradient(whole, self.arguments, scope)
        inputs = tuple(each.name for each in op.inputs)
        own_behaviour = self.arguments.has("body" if op.raw else "kernel")
        op = replace(
            op,
            bound=not (own_behaviour or op.added_keywords)
            and UTILITY.get(op.name) in (inputs, inputs + tuple(each.name for each in op.fields)),
            shape=read("shape", lambda given: read_shape(given, whole, file), None),
            dtypes=read("dtypes", lambda given: read_dtypes(given, op), ()),
            out_dtype=read("out_dtype", lambda given: read_out_dtype(given, whole, file), None),
            formulas=formulas,
            differentiable=differentiable,
            constants_implied=implied,
            jvp=read_jvp(replace(whole, differentiable=differentiable), self.arguments, scope),
            complex_grad=read("complex_grad", Given.flag, False),
            view=read("view", lambda given: _read_view(given, op), False),
            side_effect=read("side_effect", Given.flag, False),
            samples=read("samples", lambda given: read_samples(given, op, file), None),
            reference=read("reference", lambda given: read_reference(given, whole, file), None),
            tolerance=read("tolerance", _read_tolerance, None),
            surrogate=read("surrogate", lambda given: read_surrogate(given, op), ()),
            desc=read("desc", prose.description, None),
            examples=read("examples", prose.doctest, None),
            version=read("version", Given.natural, None),
            since=read("since", _read_line, None),
            deprecated=read("deprecated", _read_line, None),
        )
        check_axis(op, self.arguments)
        if not self.arguments.has("kernel"):
            return op
        native = partial(natives.read, op=op, file=file)  # It builds on the other rules.
        kernels = read("kernel", lambda given: read_kernels(given, whole, file, native), ())
        return replace(op, kernels=kernels)

    def link(self, scope: Scope, declared_names: Mapping[str, str], natives: Natives) -> Operator:
        """The operator with its rules, and its code and references checked against `scope`."""
        op, arguments = self._read_rules(scope, natives), self.arguments
        if arguments.has("see_also"):
            see_also = arguments.read(
                "see_also", lambda it: it.each(lambda one: _related(one, scope, declared_names)), ()
            )
            op = replace(op, see_also=tuple(dict.fromkeys(see_also)))
        if not arguments.sound("inputs", "params", "body", "local_defs"):
            return op
        local = [each.name for each in op.parameters] + ["rng"] * op.random
        if self.dialect:
            local += self.dialect.names()
            op = replace(op, dialect=self.dialect.link(scope, local))
        if self.body:
            _check_body(self.body, op, local)
            code = scope.resolve(self.body, local)
            if arguments.sound("random"):
                check_body(self.body, op, {x: scope.operators[x] for x in code.operators})
            op = replace(op, body=code)
        return op


def _check_body(body: Snippet, op: Operator, local: list[str]) -> None:
    if op.raw and "output" not in body.parsed.bound:
        help = "end it with a statement such as 'output = ...'"
        body.given.report(Problem.NO_OUTPUT, "the body never sets 'output'", help)
    for node in body.early_reads(local):
        message = f"the body reads its own variable {node.id!r} before it sets it"
        help = "assigning to a name hides an operator of that name: rename the variable"
        body.report(node.lineno, Problem.UNKNOWN_NAME, message, help, node.id)
    if (op.submodule or op.name) in body.parsed.free.difference(local) and body.parsed.straight:
        for call, _ in calls(body, [op.name]):
            message = f"the body calls {op.name} itself, without end"
            help = "an operator hides any other of its name: rename this one"
            body.report(call.lineno, Problem.BAD_CALL, message, help, op.name)


def _related(given: Given, scope: Scope, declared_names: Mapping[str, str]) -> str:
    name = given.string()
    op = scope.operators.get(name) or scope.operators.get(declared_names.get(name, ""))
    if op is None:
        if given.owner.report.may_be_skipped(name):
            raise Refused
        raise given.unknown(
            "operator", name, scope.operators, "name one of this build or opdsl.ops"
        )
    if not op.public:
        message = f"see_also names {name!r}, which is private and so has no page"
        raise given.refuse(Problem.WRONG_VALUE, message, "remove it")
    return op.name


def _read_view(given: Given, op: Operator) -> bool:
    if given.flag() and op.random:
        given.report(Problem.WRONG_VALUE, "a random operator cannot be a view", "remove view")
    if given.flag() and not op.inputs and given.owner.sound("inputs"):
        message = "view=True, but there is no input whose memory the result could share"
        given.report(Problem.WRONG_VALUE, message, "remove view")
    return given.flag()


def _read_tolerance(given: Given) -> float:
    if not isinstance(given.value, float) or not 0 < given.value < 1:
        raise given.mistyped("a float between 0 and 1", "write it like tolerance=1e-6")
    return float(given.value)


def _read_line(given: Given) -> str:
    if not isinstance(given.value, str) or not given.string().strip():
        example = "'1.2'" if given.label == "since" else "'Use g instead.'"
        raise given.mistyped("some text", f"write it like {given.label}={example}")
    return prose.dedent(given.string())
