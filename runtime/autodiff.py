"""Asking for a gradient."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, overload

from .array import Array
from .backprop import Pass, check_real
from .errors import GradError
from .graph import Var, graph_of
from .passes import GraphPass, NumPyPass, TensorPass
from .state import changed, state
from .tensor import Leaf, Tensor

_accumulating = threading.Lock()


def _refuse_unrecorded(owner: str) -> GradError:
    return GradError(
        owner,
        "the target has no recorded history: nothing in it requires a gradient, or it comes from "
        "no_grad(), or from a gradient taken without create_graph=True",
    )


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
    kind = Var if isinstance(target, Var) else Tensor
    for array in (target, *wrt):
        if not isinstance(array, kind):
            got = ", ".join(type(array).__name__ for array in (target, *wrt))
            raise GradError(
                "grad", f"the target and wrt must be all Tensors or all Vars, got {got}"
            )
    graph_of("grad", [target, *wrt])
    if state.backward is not None and state.backward.lookup is not None:
        return _look_up(state.backward, target, wrt, dout)
    for array in wrt:
        check_real("wrt", array)
        if array._value is None:
            raise GradError("grad", "wrt does not require a gradient; make it with requires_grad")
    if isinstance(target, Var):
        walk: Pass = GraphPass(target)
    else:
        walk = TensorPass(target) if create_graph else NumPyPass(target)
    values = [array._value for array in wrt]
    found = walk.run(dout, set(values))
    if not found and walk.is_severed(values):
        raise _refuse_unrecorded("grad")
    with changed(recording=walk.records):
        return [walk.release(found[v] if v in found else walk.zeros(v)) for v in values]


def _look_up(walk: Pass, target: Array, wrt: Sequence[Array], dout: Any) -> list[Any]:
    assert walk.lookup is not None
    same = target._value == walk.target._value and dout is None
    if not same or any(array._value not in walk.lookup for array in wrt):
        raise GradError(
            "set_grad",
            "inside its getter, grad() gives only the gradient of graph.grad_target with respect "
            "to this operator's own output",
        )
    return [walk.release(walk.lookup[array._value]) for array in wrt if array._value]


def backward(target: Tensor, dout: Any) -> None:
    if state.backward is not None and state.backward.lookup is not None:
        raise GradError("set_grad", "backward() cannot be called inside its getter")
    if target._value is None:
        raise _refuse_unrecorded("backward")
    walk = NumPyPass(target)
    found = walk.run(dout, None)
    with _accumulating:  # NumPy lets another thread in between the read and the write
        for (leaf, _), gradient in found.items():
            assert isinstance(leaf, Leaf)
            total = gradient if leaf.grad is None else walk.add(leaf.grad._data, gradient)
            leaf.grad = walk.release(total)
