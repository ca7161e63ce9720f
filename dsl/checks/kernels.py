"""The callables of a declaration, and whether they take what they will be called with."""

from __future__ import annotations

import dis
import inspect
import itertools
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

from ..diagnostics import Problem, counted
from ..evaluate import role
from ..model import ImportedCallable, Kernel, NativeFunction, Operator, SpecCallable
from ..vocabulary import Native
from . import prose
from .arguments import Given, read_all, shown

BACKENDS = ("default", "numpy", "torch", "jax", "dask")
_KINDS = "give a Python function, its name, or Native(function, source) for one in C or C++"


def read_kernels(
    given: Given, op: Operator, file: str, native: Callable[[Given], NativeFunction]
) -> tuple[Kernel, ...]:
    def read(item: Given, backend: Any) -> Kernel:
        if op.random and backend not in (None, "default", "numpy"):
            message = f"a random operator cannot have a kernel just for {backend}"
            help = "one kernel serves every framework, so that a seed gives the same in each"
            raise item.refuse(Problem.WRONG_VALUE, message, help)
        if isinstance(item.value, Native):
            return Kernel(backend or "default", native(item), False)
        if isinstance(item.value, str):
            return Kernel(backend or "default", _imported(item, file), False if op.random else None)
        if not callable(item.value):
            raise item.mistyped('a callable or "module:function"', _KINDS)
        function = SpecCallable(file, op.name, role("kernel", backend))
        return Kernel(backend or "default", function, _check_kernel(item, op) and not op.random)

    if not isinstance(given.value, dict):
        return (read(given, None),)
    return read_all(
        given.entries(), lambda entry: read(entry[1], entry[0].choice("backend", BACKENDS))
    )


def read_rule(
    given: Given, op: Operator, file: str, keyword: str, position: int | None = None
) -> SpecCallable:
    """A function of the inputs' shapes or dtypes, and the fields."""
    _check_call(given, op, _signature(given.value), f"{keyword} function", [])
    open_sizes = keyword == "shape" and _writes_none(getattr(given.value, "__code__", None))
    return SpecCallable(file, op.name, role(keyword, position), prose.docstring(given), open_sizes)


def _writes_none(constant: object) -> bool:
    """Whether None stands in a function as a value, and not only to compare with or in a slice."""
    if isinstance(constant, tuple):
        return None in constant or any(map(_writes_none, constant))
    # A rule that asks whether sizes are `known` gives None for one that a graph leaves open.
    if not isinstance(constant, CodeType) or "known" in constant.co_names:
        return False
    for step, following in itertools.pairwise([*dis.get_instructions(constant), None]):
        if step is None or step.opname not in ("LOAD_CONST", "RETURN_CONST"):
            continue
        at = step.positions or dis.Positions()
        spelt = step.argval is None and (at.end_col_offset or 0) - (at.col_offset or 0) == 4
        use = following.opname if following and step.opname == "LOAD_CONST" else "RETURN_VALUE"
        compared = use in ("IS_OP", "CONTAINS_OP", "COMPARE_OP")
        if not compared and ((spelt and use != "RETURN_VALUE") or _writes_none(step.argval)):
            return True
    return False


def read_samples(given: Given, op: Operator, file: str) -> SpecCallable:
    if not callable(given.value):
        raise given.mistyped("a function (rng) that yields (inputs, fields) pairs")
    if problem := _mismatch(_signature(given.value), 1, ()):
        message = f"samples is called as samples(rng), but {problem}"
        given.report(Problem.CALLABLE_MISMATCH, message, "give it the one parameter rng")
    return SpecCallable(file, op.name, role("samples"))


def read_reference(given: Given, op: Operator, file: str) -> SpecCallable | ImportedCallable:
    """It is called as an opaque kernel is. One given by name is not imported until it is tested."""
    if isinstance(given.value, str):
        return _imported(given, file)
    if not callable(given.value):
        raise given.mistyped('a callable or "module:function"')
    _check_call(given, op, _signature(given.value), "reference", ["rng"] * op.random)
    return SpecCallable(file, op.name, role("reference"))


def _imported(given: Given, file: str) -> ImportedCallable:
    module, _, function = given.string().partition(":")
    if not all(part.isidentifier() for part in f"{module}.{function}".split(".")):
        help = 'write "module:function"'
        if "." in module and not function:
            help = f"write {shown(':'.join(module.removesuffix('.py').rsplit('.', 1)))}"
        raise given.mistyped('a callable or "module:function"', help)
    return ImportedCallable(file, given.value)


def _check_kernel(given: Given, op: Operator) -> bool:
    """Whether the kernel is portable."""
    if (extra := _beyond_declared(given.value, op)) in (set(), {"xp"}):
        return bool(extra)
    signature = _signature(given.value)
    portable = signature is not None and "xp" in signature.parameters
    if portable and any(each.name == "xp" for each in op.inputs):
        message = "the kernel's parameter 'xp' makes it portable, so no input can go there"
        help = "wrap it in a function that has another name for that input"
        raise given.refuse(Problem.CALLABLE_MISMATCH, message, help)
    _check_call(given, op, signature, "kernel", ["rng"] * op.random + ["xp"] * portable)
    return portable


def _beyond_declared(function: object, op: Operator) -> set[str] | None:
    """The other keywords of a plain function that is written `(inputs, *, fields, ...)`.

    Most kernels are written so, and reading their code is much quicker than `inspect`.
    """
    if type(function) is not FunctionType or vars(function):
        return None
    code = function.__code__
    names, count = code.co_varnames, code.co_argcount
    keywords = set(names[count : count + code.co_kwonlyargcount])
    inputs = tuple(["*" * each.variadic + each.name for each in op.inputs])
    fields = {field.name for field in op.fields}.union(["rng"] * op.random)
    if names[:count] != inputs or not fields <= keywords or "xp" in set(names) - keywords:
        return None
    return keywords - fields


def _signature(function: Any) -> inspect.Signature | None:
    if type(function).__name__ == "ufunc":  # a further argument would be taken for `out`
        kind = inspect.Parameter.POSITIONAL_ONLY
        inputs = [inspect.Parameter(f"x{i + 1}", kind) for i in range(function.nin)]
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
            for name in ("dtype", "casting", "order", "axes", "axis", "keepdims")
        ]
        return inspect.Signature(inputs + keywords)
    try:
        # A decorator may give the function that it wraps other arguments than its own.
        signature = inspect.signature(function, follow_wrapped=False)
        kinds = [parameter.kind for parameter in signature.parameters.values()]
        passes_all = kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]
    except (TypeError, ValueError):
        passes_all = True
    try:
        return inspect.signature(function) if passes_all else signature
    except (TypeError, ValueError):
        return None


def _check_call(
    given: Given, op: Operator, signature: inspect.Signature | None, what: str, extra: list[str]
) -> None:
    arguments = given.owner
    reshaped = ("body", "canonize_input_vars", "canonize_input_vars_args", "has_out_dtype")
    if not arguments.sound("inputs", "params") or any(map(arguments.has, reshaped)):
        return
    keywords = [*(field.name for field in op.fields), *extra]
    variadic = any(each.variadic for each in op.inputs)
    if problem := _mismatch(signature, len(op.inputs) - variadic, keywords, variadic):
        inputs = ["*" * each.variadic + each.name for each in op.inputs]
        starred = ["*"] * (bool(keywords) and not variadic)
        help = f"give it the parameters ({', '.join([*inputs, *starred, *keywords])})"
        given.report(Problem.CALLABLE_MISMATCH, f"the {what} does not fit: {problem}", help)


def _mismatch(
    signature: inspect.Signature | None, count: int, keywords: Sequence[str], more: bool = False
) -> str | None:
    """Why a call with `count` positional arguments, or `more`, and `keywords` would fail."""
    if signature is None:
        return None
    parameters = signature.parameters.values()
    if more:
        if not any(each.kind is each.VAR_POSITIONAL for each in parameters):
            return "it has no *parameter for the variadic input"
        positional = sum(each.kind < each.VAR_POSITIONAL for each in parameters)
        count = max(count, positional)
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            for keyword in keywords:
                if keyword not in signature.parameters:
                    return f"it has no parameter for the field {keyword!r}"
        return f"it is called with {counted(count, 'positional argument')} ({error})"
    return None
