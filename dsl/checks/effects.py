"""The side effects that raw operators have through the operators that they call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ..model import Operator

# These are declared as raw operators, which have no keyword to say so.
_RAW_UTILITY_EFFECTS = ("callback_injector", "timestamp")


def with_inherited_effects(
    ops: Mapping[str, Operator], builtins: Mapping[str, Operator]
) -> dict[str, Operator]:
    visible = {name: op for op in (*builtins.values(), *ops.values()) for name in op.function_names}
    callers = defaultdict[str, list[Operator]](list)
    for op in ops.values():
        for name in op.body.operators if op.raw and op.body else ():
            callers[visible[name].name].append(op)
    found = dict(ops)
    effectful = [name for name in callers if _has_effect(visible[name])]
    for name in effectful:
        for caller in callers.pop(name, ()):
            found[caller.name] = replace(caller, side_effect=True)
            effectful.append(caller.name)
    return found


def _has_effect(op: Operator) -> bool:
    return op.side_effect or (op.bound and op.name in _RAW_UTILITY_EFFECTS)
