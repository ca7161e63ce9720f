"""The arguments of a function that is being differentiated, and what is given back for it."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..arrays.array import Array
from ..arrays.graph import Var
from ..arrays.tensor import Tensor
from ..core import backends, dtypes
from ..core.state import changed, state
from ..dataflow.node import Leaf, ancestors
from ..errors import GradError
from ..utility.steering import identity


class Variables:
    """It gives arrays for arrays and numbers, tensors for tensors, and vars for vars."""

    def __init__(self, owner: str, arguments: Iterable[Any]) -> None:
        self._owner = owner
        self._made: list[Any] = []
        _, peer = backends.choose(owner, arguments)
        if peer is None and state.tracing is not None:
            peer = state.tracing.constant(0)  # the function may close over traced values
        if peer is not None and not isinstance(peer, Array):
            raise GradError(owner, "takes NumPy arrays, tensors and vars; use the framework's own")
        self._peer = peer
        # The function may close over the variables of an outer derivative, which needs a history.
        self.keeps_history = (peer is not None or bool(state.differentiating)) and state.recording

    def add(self, label: str, value: Any) -> Array:
        """A new variable for each argument, so that one array passed twice gets two gradients."""
        if type(value) in (int, bool):
            value = float(value)
        if not isinstance(value, Array):
            value = backends.as_numpy(self._owner, label, value)
        if not dtypes.is_inexact(value.dtype):
            raise GradError(self._owner, f"{label} has dtype {value.dtype}, which has no gradient")
        with changed(recording=True):
            if isinstance(value, Tensor) and value.requires_grad:
                variable: Array = identity(value)
            elif isinstance(self._peer, Var):
                variable = identity(self.lift(label, value))
            else:
                variable = Tensor(value, requires_grad=True)
        variable._frozen = f"{label}, which is being differentiated"
        self._made.append(variable)
        return variable

    def differentiating(self) -> AbstractContextManager[None]:
        """The block in which the function runs."""
        vertices = (variable._value[0] for variable in self._made)
        return changed(recording=True, differentiating=(*state.differentiating, *vertices))

    def lift(self, label: str, value: Any) -> Array:
        if isinstance(value, Array):
            return value
        data = backends.as_numpy(self._owner, label, value)
        return Tensor(data) if self._peer is None else self._peer._constant(data)

    def give_back(self, results: list[Any]) -> list[Any]:
        if self._peer is None and not self.keeps_history:
            return [np.array(result._data) for result in results]
        if self.keeps_history and self._depend_on_outside(results):
            return results
        return [result.detach() if result._value else result for result in results]

    def _depend_on_outside(self, results: list[Array]) -> bool:
        """Whether the results depend on an outer leaf. If not, their history would only pile up."""
        nodes = [array._value[0] for array in results if array._value]
        own = {variable._value[0] for variable in self._made}
        return isinstance(self._peer, Var) or any(
            isinstance(node, Leaf) and node not in own for node in ancestors(nodes)
        )
