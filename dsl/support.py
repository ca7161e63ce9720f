"""What works where: how each framework runs an operator, as far as its declaration tells.

The reference shows this table, and `conformance/support.py` holds it to what the runtime does.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial

from .checks.operators import UTILITY
from .dtype_names import accepted, needs_64_bits, takes_complex
from .emit.blocks import literal, series
from .linear_formulas import Dependence, dependence, indexes_by_array
from .model import Formula, Kernel, NativeFunction, Operator, OutDType, Registry, Signature
from .registry_json import builtin_registry

FRAMEWORKS = {"numpy": "NumPy", "torch": "PyTorch", "jax": "JAX", "dask": "Dask"}
ABILITIES = {
    "values": "Values",
    "reverse": "Reverse mode",
    "forward": "Forward mode",
    "complex": "Complex gradients",
    "vmap": "``vmap``",
    "compile": "Compiling",
    "export": "Exporting",
}
_OFFERED = {
    "numpy": ("values", "reverse", "forward", "complex", "compile"),
    "torch": tuple(ABILITIES),
    "jax": tuple(ABILITIES),
    "dask": ("values",),
}
_DERIVATIVES = ("reverse", "forward", "complex")
_KERNEL_CALL = re.compile(r"_mgb\._(Opr|create_opr)\b")
# Following every chain of composites to its end would be quadratic.
_MOST_CALLEES = 50


class Way(IntEnum):
    """From best to worst. For Dask, HOST is block by block, and LOOP one task on whole arrays."""

    MOOT = 0  # the framework has no such thing, or there is nothing to differentiate
    NATIVE = 1
    HOST = 2
    LOOP = 3
    NO = 4


@dataclass(frozen=True)
class Cell:
    """`reason` says why not, in a few words. It, and the sentences, are reStructuredText.

    A call may be refused where one of the `conditions` fails, and may do better if not `exact`.
    """

    way: Way
    reason: str = ""
    notes: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    exact: bool = True

    def allows(self, way: Way) -> bool:
        if self.way is Way.MOOT:
            return way is Way.NO or not self.exact
        excused = way is Way.NO and bool(self.conditions)
        return way == self.way or excused or (way < self.way and not self.exact)

    def inexact(self) -> Cell:
        return Cell(self.way, self.reason, self.notes, self.conditions, exact=False)

    def provided(self, condition: str) -> Cell:
        if self.way in (Way.MOOT, Way.NO):
            return self
        return replace(self, conditions=tuple(dict.fromkeys((*self.conditions, condition))))


_NATIVE = Cell(Way.NATIVE)
_HOST = Cell(Way.HOST)
_NO_SHAPE = Cell(Way.NO, "needs ``shape``")
_NO_FORMULA = Cell(Way.NO, "needs ``grad``")
_NO_CALLBACK = Cell(Way.NO, "host callback")
_NOT_ONCE = Cell(Way.NO, "side effect", ("Dask may run a task many times, or never.",))
_OPEN_SIZE = Cell(Way.NO, "size depends on data")
_NOT_DIFFERENTIABLE = Cell(Way.MOOT, "not differentiable")
_GATHERS = Cell(Way.HOST, notes=("Where its gradient indexes with an array.",), exact=False)
_STATIC = "If the result's size does not depend on the data."
_IF_PORTABLE = "Native if the imported kernel takes ``xp``."
_X64 = "Its 64-bit dtypes need ``jax_enable_x64``."
_IN_C = "The compiled kernel runs on the CPU, so data on another device goes through the host."

_WATCHING = {
    **{("torch", ability): _HOST for ability in ABILITIES},
    **{("jax", ability): _HOST for ability in ABILITIES},
    ("torch", "vmap"): Cell(Way.LOOP),
    ("jax", "vmap"): Cell(Way.LOOP),
    ("jax", "export"): _NO_CALLBACK,
}
_COPY = Cell(Way.NATIVE, notes=("It gives a plain copy, since the framework plans its memory.",))
_NAN = Cell(Way.NATIVE, notes=("Its value is NaN, and reading that does not raise.",))
_BY_HAND = Cell(Way.NO, "gradient by hand")
# Where a utility operator is not native.
_UTILITY: dict[str, dict[tuple[str, str], Cell]] = {
    "assert_equal": _WATCHING,
    "callback_injector": {**_WATCHING, ("dask", "values"): _NOT_ONCE},
    "timestamp": {
        **_WATCHING,
        ("torch", "compile"): Cell(Way.NO, "writes to ``dest``"),
        ("dask", "values"): _NOT_ONCE,
    },
    "persistent_output_storage": {(name, "values"): _COPY for name in ("torch", "jax", "dask")},
    "set_grad": {(name, x): _BY_HAND for name in FRAMEWORKS for x in ("forward", "complex")},
    "virtual_loss": {
        **{(name, "forward"): _BY_HAND for name in FRAMEWORKS},
        ("numpy", "values"): Cell(Way.NO, "only has gradients"),
        ("torch", "values"): _NAN,
        ("jax", "values"): _NAN,
        ("dask", "values"): Cell(Way.NO, "only has gradients"),
    },
}


def shared_kernel(op: Operator) -> Kernel | None:
    """The kernel of each backend that has none of its own."""
    return _kernel(op, "default")


def find(registry: Registry, name: str) -> Operator | None:
    """The operator that a name in a body or formula stands for."""
    for ops in (registry.ops, builtin_registry().ops):
        op = ops.get(name) or ops.get(name.removesuffix("_"))
        if op and name in op.function_names:
            return op
    return None


def is_composite(op: Operator) -> bool:
    return bool(op.raw and op.body and not (_is_utility(op) or _KERNEL_CALL.search(op.body.source)))


def primitives(ops: Iterable[Operator | None], registry: Registry) -> list[Operator] | None:
    """The operators with a kernel that calls of `ops` come down to, unless they are too many."""
    reached = _reached(ops, registry)
    return reached and [each for each in reached if not is_composite(each)]


def _reached(ops: Iterable[Operator | None], registry: Registry) -> list[Operator] | None:
    reached = {op.name: op for op in ops if op}
    pending = list(reached.values())
    for each in pending:
        if len(pending) > _MOST_CALLEES:
            return None
        for name in each.body.operators if each.body and is_composite(each) else ():
            if (callee := find(registry, name)) and callee.name not in reached:
                pending.append(reached.setdefault(callee.name, callee))
    return pending


def cell(
    op: Operator, registry: Registry, framework: str, ability: str, *, standalone: bool = False
) -> Cell:
    """NumPy's gradients and compiler are opdsl's own, which a `standalone` package lacks."""
    if ability not in (["values"] if standalone and framework == "numpy" else _OFFERED[framework]):
        return Cell(Way.MOOT)
    if not is_composite(op):
        return _of_primitive(op, registry, framework, ability)
    whole = _through([op], registry, framework, ability)
    if ability == "values" or ability in _DERIVATIVES:
        return whole
    return whole.provided("If its body does not branch on the data, or take a size from it.")


def _through(
    ops: Iterable[Operator | None], registry: Registry, framework: str, ability: str
) -> Cell:
    """The worst that the operators behind `ops` do. A call need not reach them all."""
    found = Cell(Way.NATIVE, exact=False)
    reached = primitives(ops, registry)
    if reached is None:
        return Cell(Way.MOOT, "as what it calls", exact=False)
    for each in reached:
        if each.inputs:  # one that makes an array from nothing gives NumPy's, as a constant
            one = _of_primitive(each, registry, framework, ability)
            if one.way > max(found.way, Way.NATIVE):
                one = replace(one, notes=(f"In a call that reaches {literal(each.name)}.",))
            found = _worse(found, one)
    return found.inexact()


def _worse(one: Cell, other: Cell) -> Cell:
    untold = other.way is Way.MOOT and not other.exact and one.way is not Way.NO
    worse = other if other.way > one.way or untold else one
    for condition in (*one.conditions, *other.conditions):
        worse = worse.provided(condition)
    return worse


def _is_utility(op: Operator) -> bool:
    return op.bound or bool(op.name in UTILITY and op.raw and op.body)


def _of_primitive(op: Operator, registry: Registry, framework: str, ability: str) -> Cell:
    if _is_utility(op):
        return _UTILITY.get(op.name, {}).get((framework, ability), _NATIVE).inexact()
    values = _values(op, framework)
    if ability == "values":
        wide = framework == "jax" and values.way is not Way.NO and needs_64_bits(op)
        return replace(values, notes=(*values.notes, _X64)) if wide else values
    if values.exact and values.notes:  # the first row has said them
        values = replace(values, notes=())
    if values.way is Way.NO:
        return values
    if ability in _DERIVATIVES:
        return _derivative(op, registry, framework, ability, values)
    return _transformed(op, framework, ability, values)


def _kernel(op: Operator, framework: str) -> Kernel | None:
    kernels: dict[str, Kernel] = {kernel.backend: kernel for kernel in op.kernels}
    return kernels.get(framework) or kernels.get("default") or kernels.get("numpy")


def _is_in_c(op: Operator, framework: str) -> bool:
    """NumPy's kernel in C also wins over a portable one, unless that gives the gradient."""
    kernel = _kernel(op, framework)
    if kernel and kernel.backend != framework and not (kernel.portable and op.formulas is None):
        kernel = _kernel(op, "numpy")
    return kernel is not None and isinstance(kernel.function, NativeFunction)


def _values(op: Operator, framework: str) -> Cell:
    kernel = _kernel(op, framework)
    if kernel is None:
        note = "Until ``register_kernel`` gives one."
        return Cell(Way.NO, "needs a kernel", (note,), exact=False)
    in_c = _is_in_c(op, framework)
    if framework == "numpy" or (kernel.backend == framework and not in_c):
        return _NATIVE
    if framework == "dask" and op.side_effect:
        return _NOT_ONCE
    if framework == "dask":
        numpys = _kernel(op, "numpy") or kernel
        by_numpy = in_c or (op.shape == "elementwise" and not numpys.portable)
        if kernel.portable and not by_numpy:
            return _NATIVE
    elif in_c:
        called_back = framework == "jax" and (op.side_effect or _is_bounded(op))
        return _HOST if called_back else Cell(Way.NATIVE, notes=(_IN_C,))
    elif kernel.portable and not (framework == "jax" and op.side_effect):
        return _NATIVE
    if op.shape is None and framework != "torch":
        found = _NO_SHAPE
    else:
        found = Cell(Way.LOOP) if framework == "dask" and not _batched(op) else _HOST
    if kernel.portable is None:
        return replace(found, notes=(_IF_PORTABLE,), exact=False)
    return found


def _is_bounded(op: Operator) -> bool:
    return isinstance(op.shape, Signature) and bool(op.shape.bounds)


def _batched(op: Operator) -> list[str]:
    """The inputs whose leading dimensions the kernel takes in one run."""
    names = [each.name for each in op.inputs]
    if not isinstance(op.shape, Signature):
        return names if op.shape == "elementwise" else []
    if not all(group.leading for group in op.shape.outputs):
        return []
    return [name for name, group in zip(names, op.shape.inputs, strict=False) if group.leading]


def _transformed(op: Operator, framework: str, ability: str, values: Cell) -> Cell:
    """`vmap`, compiling or exporting, of an operator that the framework can run."""
    kernel = _kernel(op, framework)
    assert kernel is not None
    if framework == "jax" or ability == "vmap":
        if _is_bounded(op):
            return replace(_OPEN_SIZE, exact=framework == "jax")
        if getattr(op.shape, "open_sizes", False):
            note = "It works in a call for which the shape rule gives every size."
            return replace(_OPEN_SIZE, notes=(note,), exact=False)
    found = values
    hidden = values.way is Way.HOST or _is_in_c(op, framework)  # behind a custom operator
    if ability == "vmap" and (hidden or (op.side_effect and framework == "torch")):
        found = _mapped(op, framework, values)
    elif ability == "export" and framework == "jax" and values.way is Way.NATIVE and hidden:
        found = replace(values, notes=("With the names that ``register_with_jax`` gives.",))
    elif ability == "export" and framework == "jax" and values.way is Way.HOST:
        return replace(values, way=Way.NO, reason=_NO_CALLBACK.reason)
    if op.shape is not None or (ability == "vmap" and values.way is Way.HOST):
        return found
    traced = kernel.portable or kernel.backend == framework != "numpy"
    if framework == "numpy":
        traced = any(each.portable for each in op.kernels)
    if traced and not (op.side_effect and ability != "vmap" and framework != "jax"):
        return found.provided(_STATIC)
    return replace(_NO_SHAPE, notes=values.notes, exact=kernel.portable is False)


def _mapped(op: Operator, framework: str, values: Cell) -> Cell:
    batched = [] if op.side_effect or op.random else _batched(op)
    others = [each.name for each in op.inputs if each.name not in batched]
    # XLA hands the whole batch to a kernel in C, unless each member needs a seed of its own.
    if not others or (framework == "jax" and values.way is Way.NATIVE and not op.random):
        return values
    notes = [f"One run where it maps only over {series(map(literal, batched))}."] if batched else []
    # The inputs that force the loop may be optional.
    return replace(
        values, way=Way.LOOP, notes=(*values.notes, *notes), exact=values.exact and not batched
    )


def _derivative(
    op: Operator, registry: Registry, framework: str, ability: str, values: Cell
) -> Cell:
    declared = op.jvp if ability == "forward" and op.jvp else op.formulas
    formulas = [formula for formula in declared or () if formula.code]
    missing = _without_formula(op)
    if not _has_floating_result(op) or not (formulas or missing):
        return _NOT_DIFFERENTIABLE
    if ability == "complex" and not (takes_complex(op) or _gives_complex(op)):
        return Cell(Way.MOOT, "real values only")
    if declared is None:
        return _of_kernel(op, framework, values)
    if not formulas:
        return _NO_FORMULA
    if ability == "complex" and not op.complex_grad:
        return Cell(Way.NO, "needs ``complex_grad``")

    callees = list(_callees(formulas, registry))
    found = _worse(values.inexact(), _through(callees, registry, framework, "values"))
    if missing and declared is op.formulas and found.way is not Way.NO:
        found = found.provided(f"Not for {series(map(literal, missing))}, with no formula.")
    if ability != "forward" or op.jvp:
        return found
    kinds = {dependence(formula, op, partial(find, registry)) for formula in formulas}
    if kinds == {Dependence.BLOCKED}:
        return Cell(Way.NO, "needs ``jvp``", ("Its gradient runs a kernel that has no formula.",))
    bodies = ((each.body, each) for each in _reached(callees, registry) or ())
    codes = (*((formula.code, op) for formula in formulas), *bodies)
    if framework != "numpy" and any(code and indexes_by_array(code, of) for code, of in codes):
        found = _worse(found, _GATHERS)
    if kinds <= {Dependence.LINEAR, Dependence.ZERO}:
        return found
    # Transposing the formulas runs the formulas of what they call.
    inner = (f for each in primitives(callees, registry) or () for f in each.formulas or ())
    transposed = _through(_callees(inner, registry), registry, framework, "values")
    found = _worse(found, transposed) if transposed.way is Way.HOST else found
    return found.provided(
        "If it can be derived from the gradient. If not, it raises ``GradError``."
    )


def _callees(formulas: Iterable[Formula], registry: Registry) -> Iterator[Operator | None]:
    return (find(registry, name) for f in formulas if f.code for name in f.code.operators)


def _of_kernel(op: Operator, framework: str, values: Cell) -> Cell:
    """With no formulas, only a kernel that works on the framework's arrays has a gradient."""
    kernel = shared_kernel(op) if framework == "numpy" else _kernel(op, framework)
    if kernel is None or op.side_effect:
        return _NO_FORMULA
    own = kernel.backend == framework != "numpy" and not _is_in_c(op, framework)
    if own or kernel.portable:
        return values.inexact().provided("If each step of the kernel is differentiable.")
    if kernel.portable is None:
        return replace(_NO_FORMULA, notes=(_IF_PORTABLE,), exact=False)
    return _NO_FORMULA


def _is_floating(name: str) -> bool:
    return "float" in name or "complex" in name


def _without_formula(op: Operator) -> list[str]:
    """The inputs that may be floating, and that `grad` leaves out."""
    covered = {name for formula in op.formulas or () for name in formula.inputs}
    names = (each.name for each in op.inputs if not each.shape_only and each.name not in covered)
    return [name for name in names if any(map(_is_floating, accepted(op, name)))]


def _named_dtypes(op: Operator) -> list[str | None]:
    """The dtype of each result, or None where the call decides it."""
    rules = op.out_dtype if isinstance(op.out_dtype, tuple) else (op.out_dtype,)
    return [x.name if isinstance(x, OutDType) and x.kind == "dtype" else None for x in rules]


def _has_floating_result(op: Operator) -> bool:
    possible = any(name is None or _is_floating(name) for name in _named_dtypes(op))
    return possible and any(op.differentiable or [True])


def _gives_complex(op: Operator) -> bool:
    computed = op.out_dtype is not None and not isinstance(op.out_dtype, tuple)
    named = any("complex" in (name or "") for name in _named_dtypes(op))
    return named or (computed and op.complex_grad)
