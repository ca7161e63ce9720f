"""Changes to one operator, with those that reach it from the operators that it calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress

from ..diagnostics import listed
from ..dtype_names import expanded, takes_complex
from ..model import Dialect, Operator
from ..prototypes import native_functions
from .changes import Changes, compare_sets
from .parameters import (
    compare_defaults,
    compare_dtypes,
    compare_parameters,
    compare_values,
    parameters_of,
)
from .reach import Reach, Use
from .results import compare_outputs, compare_results, outputs_of


def compare_operators(old: Operator, new: Operator, before: Reach, after: Reach) -> Changes:
    yield from compare_parameters(parameters_of(old, before), parameters_of(new, after))
    was, now = ({p.name: p.struct for p in (op.dialect or Dialect()).params} for op in (old, new))
    for name in was:
        if now.get(name, was[name]) != was[name]:
            yield True, f"the struct of {name!r} changed from {was[name]} to {now[name]}"
    yield from compare_outputs(old, new)
    yield from compare_results(old, new)
    yield from compare_sets(*([f"variant {name!r}" for name in op.variants] for op in (old, new)))
    yield from _compare_abilities(old, new, before, after)
    yield from _compare_callees(old, new, before, after, {old.name})
    if old.view != new.view:
        yield True, f"the result {'now may share' if new.view else 'no longer shares'} memory"
    if old.random != new.random:  # on JAX, a call then needs a key
        yield True, f"{'now' if new.random else 'no longer'} random"
    if old.side_effect != new.side_effect:
        yield old.side_effect, f"side_effect changed to {new.side_effect}"
    if old.version != new.version:
        yield False, f"version changed from {old.version} to {new.version}"
    if new.deprecated and not old.deprecated:
        yield False, f"deprecated: {new.deprecated}"


def _compare_abilities(old: Operator, new: Operator, before: Reach, after: Reach) -> Changes:
    yield from compare_sets(_abilities(old, new), _abilities(new, old))
    yield from _compare_natives(old, new)
    complex_too = old.complex_grad and new.complex_grad
    floating = set(expanded(["real floating", *["complex floating"] * complex_too]))
    old_uses, new_uses = before.derivative_uses(old), after.derivative_uses(new)
    for name in sorted(_with_gradient(old) & _with_gradient(new)):
        if (name in old.surrogate) != (name in new.surrogate):
            what = "a surrogate" if name in new.surrogate else "the derivative"
            yield True, f"the gradient for {name!r} is now {what}"
        values = before.dtypes(old, name) & after.dtypes(new, name) & floating
        was = values & before.accepted(old_uses, name)
        now = values & after.accepted(new_uses, name)
        yield from compare_dtypes(f"the gradient for {name!r}", was, now)
    if old.tolerance != new.tolerance:
        yield False, f"tolerance changed from {old.tolerance} to {new.tolerance}"


def _abilities(op: Operator, other: Operator) -> list[str]:
    """What callers can rely on, leaving out what follows from a change to the inputs."""
    runs = op.kernels or op.body or op.bound
    found = ["implementation"] * bool(runs)
    covered = _with_gradient(op) & {each.name for each in other.inputs}
    found += [f"gradient for {each.name!r}" for each in op.inputs if each.name in covered]
    if op.outputs and outputs_of(op) == outputs_of(other) and _with_gradient(other) and covered:
        flags = op.differentiable or [True] * len(op.outputs)
        found += [f"gradient of output {each.name!r}" for each in compress(op.outputs, flags)]
    # A gradient that follows from other operators takes complex values, where formulas may not.
    comparable = other.complex_grad or (other.formulas and takes_complex(other))
    found += ["complex gradient"] * bool(op.complex_grad or (_is_derived(op) and comparable))
    return found + ["jvp"] * (op.jvp is not None)


def _with_gradient(op: Operator) -> set[str]:
    return {each.name for each in op.inputs} if _is_derived(op) else op.inputs_with_formula


def _is_derived(op: Operator) -> bool:
    """Whether the gradient follows from those of the operators that `op` runs."""
    return op.formulas is None and (op.raw or op.bound or any(k.portable for k in op.kernels))


def _compare_natives(old: Operator, new: Operator) -> Changes:
    """Callers see no difference, but whoever installs the package needs these to build it."""
    was, now = (list(native_functions(op)) for op in (old, new))
    if bool(was) != bool(now):
        yield False, f"the kernel is {'now' if now else 'no longer'} native"
    before, after = ({name for each in side for name in each.libraries} for side in (was, now))
    if after - before:
        yield False, f"the kernel now links to {listed(sorted(after - before))}"


def _compare_callees(
    old: Operator, new: Operator, before: Reach, after: Reach, seen: set[str]
) -> Changes:
    """What breaks a caller of `old` in the operators that its code calls."""
    # Where the calling code has changed too, it may make up for other defaults and results.
    unchanged = _source(old) == _source(new)
    for part, uses in [("", Reach.body_uses), (" in a derivative", Reach.derivative_uses)]:
        old_uses, new_uses = uses(before, old), uses(after, new)
        for name in (each.name for each in new.inputs):
            had, has = before.chosen(old_uses, name), after.chosen(new_uses, name)
            if has and had - has:
                yield from compare_dtypes(f"input {name!r}{part}", had, had & has)
        for was, now in _paired(old_uses, new_uses):
            a, b = was.callee, now.callee
            found = list(_compare_handed_on(was, now, before, after, unchanged=unchanged))
            if not b.public and unchanged and not part:
                found += compare_results(a, b)
            if not b.public and a.name not in seen:
                seen.add(a.name)
                found += _compare_abilities(a, b, before, after)
                found += _compare_callees(a, b, before, after, seen)
            yield from ((True, f"through {b.name}{part}: {text}") for bad, text in found if bad)


def _paired(old: Sequence[Use], new: Sequence[Use]) -> Iterator[tuple[Use, Use]]:
    """The calls of one operator on both sides, and then of those that stand in for each other."""
    before, after = ({use.callee.name: use for use in side} for side in (old, new))
    yield from ((use, after[name]) for name, use in before.items() if name in after)
    gone = [use for name, use in before.items() if name not in after]
    come = [use for name, use in after.items() if name not in before]
    if len(gone) == len(come):
        pairs = zip(gone, come, strict=True)
        yield from ((a, b) for a, b in pairs if not (a.callee.public or b.callee.public))


def _compare_handed_on(
    old: Use, new: Use, before: Reach, after: Reach, *, unchanged: bool
) -> Changes:
    """The fields of a callee that get a caller's argument, or are left at their default."""
    previous = {each.name: each for each in parameters_of(old.callee, before)}
    for now in parameters_of(new.callee, after):
        was = previous.get(now.name)
        if was is None or not was.role == now.role == "field":
            continue
        if old.origins.get(was.name) and new.origins.get(now.name):
            yield from compare_values(was, now)
        elif unchanged and now.name not in new.origins:
            yield from compare_defaults(was, now)


def _source(op: Operator) -> list[str]:
    code = [op.body, *(each.code for each in (*(op.formulas or ()), *(op.jvp or ())))]
    return [each.source for each in code if each]
