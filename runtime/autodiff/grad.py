"""Asking for a gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from ..arrays.array import Array
from ..arrays.graph import Var, graph_of
from ..arrays.passes import GraphPass, NumPyPass, TensorPass, refuse_unrecorded
from ..arrays.tensor import Tensor
from ..core.state import changed
from ..dataflow.backprop import Pass, check_inexact, running_pass
from ..errors import GradError
from ..utility.gradients import ForeignTarget


@overload
def grad(target: Any, wrt: Array, *, dout: Any = None, create_graph: bool = False) -> Any: ...
@overload
def grad(
    target: Any, wrt: Sequence[Array], *, dout: Any = None, create_graph: bool = False
) -> list[Any]: ...
def grad(target: Any, wrt: Any, *, dout: Any = None, create_graph: bool = False) -> Any:
    """The gradient of ``target`` with respect to ``wrt``: one for one array, a list for a list.

    Both are tensors, or vars of one graph. A target that is not a scalar needs ``dout``, the
    gradient that arrives at it. ``create_graph`` records a tensor's gradient, so that it can be
    differentiated in turn; a var's always can.
    """
    if not isinstance(wrt, list | tuple):
        return grad(target, [wrt], dout=dout, create_graph=create_graph)[0]
    if isinstance(target, ForeignTarget):
        return target.gradients(wrt, dout)
    kind = Var if isinstance(target, Var) else Tensor
    for array in (target, *wrt):
        if not isinstance(array, kind):
            got = ", ".join(type(array).__name__ for array in (target, *wrt))
            raise GradError(
                "grad", f"the target and wrt must be all Tensors or all Vars, got {got}"
            )
    graph_of("grad", [target, *wrt])
    if (outer := running_pass()) is not None and outer.lookup is not None:
        return _look_up(outer, target, wrt, dout)
    for array in wrt:
        check_inexact("wrt", array)
        if array._value is None:
            raise GradError("grad", "wrt does not require a gradient; make it with requires_grad")
    if isinstance(target, Var):
        walk: Pass = GraphPass(target)
    else:
        walk = TensorPass(target) if create_graph else NumPyPass(target)
    values = [array._value for array in wrt]
    found = walk.run(dout, set(values))
    if not found and walk.is_severed(values):
        raise refuse_unrecorded("grad")
    with changed(recording=walk.records):
        return [
            walk.hand_out(found[x._value] if x._value in found else walk.zeros(x._value, x._type))
            for x in wrt
        ]


def _look_up(walk: Pass, target: Array, wrt: Sequence[Array], dout: Any) -> list[Any]:
    assert walk.lookup is not None
    same = target._value == walk.target._value and dout is None
    if not same or any(array._value not in walk.lookup for array in wrt):
        raise GradError(
            "set_grad",
            "inside its getter, grad() gives only the gradient of graph.grad_target with respect "
            "to this operator's own output",
        )
    return [walk.hand_out(walk.lookup[array._value]) for array in wrt if array._value]
