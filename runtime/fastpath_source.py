"""The text of an operator's fast path: loops over operands and fields, written out."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import iscode
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from .fields import Field
from .formulas import FIELDS, GRADS, Schedule
from .kernels import Kernel
from .operator import Operator
from .shapes import Signature

# x0, x1 ... are the operands, a0 ... their arrays, f0 ... the fields and r0 ... the results.
_CALL = """
def call({operands} {values}):
    if {are_arrays} and not marked:
        {arrays} taped = {operands} False
    elif {are_tensors} and not marked:
        {arrays} taped = {data} True
    else:
        return path.convert({operands} {values})
    {check_fields}
    key = ({key})
    expected = lookup(key) or path.learn(key, [{arrays}], {fields})
    if not expected:
        return op.call_generally({operands} {values})
    {make_views}
    try:
        returned = kernel({views} {keywords})
    except Exception as error:
        path.fail(error, [{arrays}], {fields})
    {results} = {unpack}
    if not ({are_right}):
        return path.settle(returned, [{operands}], [{arrays}], {fields}, taped)
    if not taped:
        return {results}
"""

# An element-wise ufunc checks shapes itself, so one call proves the rules for a whole dtype.
_CALL_UFUNC = """
any_call = call
def call({operands}):
    if {are_arrays}:
        if {one_dtype_x} in proven and not marked:
            try:
                r0 = kernel({operands})
            except Exception as error:
                path.fail(error, [{operands}], {{}})
            return r0 if type(r0) is ndarray else asarray(r0)
        return any_call({operands})
    if not ({are_tensors}):
        return path.convert({operands})
    {arrays} = {data}
    if not ({one_dtype_a} in proven) or marked:
        return any_call({operands})
    try:
        r0 = kernel({arrays})
    except Exception as error:
        path.fail(error, [{arrays}], {{}})
    if type(r0) is not ndarray:
        r0 = asarray(r0)
"""

_RECORD_ANY = """
    return op.pack(tensor.results_of(op, [{operands}], {fields}, [{results}]))
"""

# `link` of the tensor backend, for one result that is no view.
_RECORD_ONE = """
    result = new(Tensor)
    result._data = r0
    dtype = r0.dtype
    if dtype in INEXACT:
        {needs} = {edges_exist}
        if ({any_needed}) and state.recording:
            record = new(Record)
            record.op = op
            record.inputs = ({edges})
            record.needs = ALL if {all_needed} else ({needs})
            record.fields = {recorded_fields}
            record.types = types_of(r0.shape, dtype)
            record.serial = next(serials)
            record.saved = saved = {nothing_yet}
            {save}
            result._value = new_tuple(Value, (record, 0))
        elif {any_needed} {severed}:
            result._severed = True
    return result
"""

_SAVE_DATA = "{x}._data, (counter := {x}._writes or {x}._counter), counter[0], {x}._value"
_SAVE_TYPE = "placeholder({x}._data.shape, {x}._data.dtype), [0], 0, None"

# One node of a backward pass on NumPy arrays. v0, v1 ... are the saved values.
_RECALL = """
    v{position}, counter, version, _ = node.saved[{position}]
    if counter[0] != version:
        walk.recall(node, {position}, {with_data})
"""
_PASS_BACK = """
    try:
        found = formulas[{index}]({arguments})
    except Exception as error:
        raise blame(f"gradient of {{node.op.name}}", error, GradError)
    source, output = edge = node.inputs[{position}]
    if not (found is grad and source.types is node.types) and not (
        found.__class__ is ndarray
        and (found.shape, dtype := found.dtype) == source.types[output]
        and dtype in REAL
    ):
        found = walk.fit(node, {position}, edge, found)
    earlier = gradients.get(edge)
    gradients[edge] = found if earlier is None else asarray(earlier + found)
"""

_NEXT_LINE = "\n    "


def source(op: Operator, kernel: Kernel) -> str:
    """The definition of `call`."""

    def each(template: str, absent: str = "None", joint: str = ", ") -> str:
        items = [
            f"({absent} if x# is None else {template})" if optional else template
            for optional in op.optional
        ]
        text = joint.join(item.replace("#", str(i)) for i, item in enumerate(items))
        return text + "," * (joint == ", ")

    fields = {f"f{i}": field for i, field in enumerate(op.fields)}
    results = [f"r{i}" for i in range(len(op.outputs) or 1)]
    flows = [op.gradient.flows(i, {}) for i in range(len(op.inputs))]
    simple = len(results) == 1 and op.carries_gradient(0) and not (op.view or any(op.optional))
    record = _RECORD_ONE if simple else _RECORD_ANY
    ufunc = isinstance(kernel.function, np.ufunc)  # which never writes to an operand
    text = _CALL + record + (_CALL_UFUNC + record) * is_plain_ufunc(op, kernel)
    field_dict = "{" + ", ".join(f"{field.name!r}: {f}" for f, field in fields.items()) + "}"
    saves = list(_save(op, flows)) if simple else []
    return text.format(
        operands="".join(f"x{i}, " for i in range(len(flows))),
        arrays="".join(f"a{i}, " for i in range(len(flows))),
        views="".join(f"{'a' if ufunc else 'v'}{i}, " for i in range(len(flows))),
        values=", ".join(fields),
        results=", ".join(results),
        data=each("x#._data"),
        fields=field_dict,
        keywords="".join(f"{field.name}={f}, " for f, field in fields.items())
        + "xp=xp" * kernel.portable,
        # Unlike `type`, this is false to torch.compile, which must go the general way.
        are_arrays=each("x#.__class__ is ndarray", "True", " and "),
        are_tensors="False" if op.inlined else each("type(x#) is Tensor", "True", " and "),
        check_fields=_NEXT_LINE.join(
            f"if not ({_is_plain(f, field, field.type)}): {f} = {f}_rule.convert(op.name, {f})"
            for f, field in fields.items()
        ),
        key=each("a#.dtype") + each("a#.shape") + _field_key(op, fields),
        make_views="" if ufunc else _NEXT_LINE.join(_view(op, i) for i in range(len(flows))),
        unpack=_unpack(len(results)),
        are_right=_are_right(op, results),
        one_dtype_x=each("x#.dtype", joint=" is "),
        one_dtype_a=each("a#.dtype", joint=" is "),
        edges="".join(f"x{i}._value, " if flowing else "None, " for i, flowing in enumerate(flows)),
        needs="".join(f"n{i}, " for i in range(len(flows))),
        edges_exist="".join(
            f"x{i}._value is not None, " if flowing else "False, "
            for i, flowing in enumerate(flows)
        ),
        all_needed=" and ".join(f"n{i}" for i in range(len(flows))),
        any_needed=" or ".join(f"n{i}" for i in range(len(flows))),
        recorded_fields=field_dict if fields else "EMPTY",
        nothing_yet="{}" if saves else "EMPTY",
        save=(_NEXT_LINE + " " * 8).join(saves),
        severed="".join(f" or x{i}._severed" for i, flowing in enumerate(flows) if flowing),
    )


def backward_source(schedule: Schedule) -> str:
    """The definition of `step`, for formulas that each give one operand's gradient."""
    text = "def step(walk, node, grad, gradients):"
    for position, with_data in schedule.reads.items():
        text += _RECALL.format(position=position, with_data=with_data)
    for index, (function, sources, (target,)) in enumerate(schedule.calls):
        # Plain arithmetic, with no name and no nested code, can write to none of its arguments.
        code = function.__code__
        guard = "read_only({})" if code.co_names or any(map(iscode, code.co_consts)) else "{}"
        arguments = [
            f"node.fields[{key!r}]"
            if pool == FIELDS
            else guard.format("grad" if pool == GRADS else f"v{key}")
            for pool, key in sources
        ]
        text += _PASS_BACK.format(index=index, arguments=", ".join(arguments), position=target)
    return text


def is_plain_ufunc(op: Operator, kernel: Kernel) -> bool:
    return op.elementwise and kernel.ufunc is not None and not (op.fields or any(op.optional))


def _is_plain(name: str, field: Field, annotation: Any) -> str:
    """A quick test that passes only for a valid value that needs no conversion."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    low = f" and {name} >= {name}_rule.min" * (field.min is not None)
    high = f" and {name} <= {name}_rule.max" * (field.max is not None)
    if origin in (Union, UnionType):
        return " or ".join(_is_plain(name, field, member) for member in arguments)
    if origin is Literal:
        choices = tuple(choice for choice in arguments if type(choice) is str)
        return f"type({name}) is str and {name} in {choices!r}"
    if annotation in (int, float):
        return f"type({name}) is {annotation.__name__}{low}{high}"
    if annotation in (bool, str):
        return f"type({name}) is {annotation.__name__}"
    if annotation == tuple[int, ...] and not (low or high):
        return f"type({name}) is tuple and {{int}}.issuperset(map(type, {name}))"
    return f"{name} is None" if annotation in (None, NoneType) else "False"


def _field_key(op: Operator, fields: dict[str, Field]) -> str:
    """The fields that a rule may read. A signature reads only integers."""
    shape, dtype = op.implementation.shape, op.implementation.out_dtype
    any_field = any(map(callable, [shape, *(dtype if isinstance(dtype, tuple) else [dtype])]))
    return "".join(
        f"{name}, " if _equal_means_same(field.type) else f"static_key({name}), "
        for name, field in fields.items()
        if any_field or (isinstance(shape, Signature) and field.type is not float)
    )


def _equal_means_same(annotation: Any, *, alone: bool = True) -> bool:
    """False where the converted value may be 1, 1.0 or True, or may not be hashable."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return all(type(choice) is str for choice in arguments)
    if origin is None:
        return annotation in (int, str, None, NoneType, ...) or (alone and annotation is bool)
    return all(_equal_means_same(argument, alone=False) for argument in arguments)


def _view(op: Operator, i: int) -> str:
    view = f"v{i} = a{i}.view()" + f"; v{i}.setflags(False)" * (i > 0 or not op.view)
    return f"v{i} = None{_NEXT_LINE}if a{i} is not None: {view}" if op.optional[i] else view


def _save(op: Operator, flows: list[bool]) -> Iterator[str]:
    """`tensor.save`: for each operand that wants a gradient, what its formula reads."""
    values = [*(f"x{i}" for i in range(len(flows))), "result"]
    for with_data in (False, True):  # in this order, so that data replaces a placeholder
        for i in (i for i, flowing in enumerate(flows) if flowing):
            reads = op.gradient.reads(tuple(j == i for j in range(len(flows))), 1)
            for position in (position for position in reads if reads[position] == with_data):
                entry = (_SAVE_DATA if with_data else _SAVE_TYPE).format(x=values[position])
                yield f"if n{i}: saved[{position}] = {entry}"


def _unpack(count: int) -> str:
    if count == 1:
        scalar = "type(returned) is not ndarray and isinstance(returned, generic)"
        return f"asarray(returned) if {scalar} else returned"
    return f"returned if type(returned) is tuple and len(returned) == {count} else [None] * {count}"


def _are_right(op: Operator, results: list[str]) -> str:
    """Operands are read-only to the kernel, so a writable result shares no memory with one."""
    tests = []
    for i, r in enumerate(results):
        ruled = f"({r}.shape, {r}.dtype) == expected[{i}]"
        tests.append(f"type({r}) is ndarray")
        tests.append(f"({r}.flags.writeable{f' or may_share({r}, a0)' * op.view})")
        tests.append(ruled if op.implementation.shape else f"{r}.dtype in NUMBERS")
        if len(results) > 1:
            tests += [f"{r}.base is None", *(f"{r} is not {other}" for other in results[:i])]
    return " and ".join(tests)
