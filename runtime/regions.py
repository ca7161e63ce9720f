"""Regions with a hand-written gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import dispatch, dtypes, eager
from .array import Array, ArrayBackend
from .errors import DTypeError, GradError
from .formulas import Gradient, Needs
from .markers import passing
from .operator import Operator
from .state import changed, no_grad, state
from .tensor import Tensor


class _Region(Gradient):
    """A region's node takes its inner results, which it hands on, and then its inputs."""

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        return bool(position >= fields["results"])

    def reads(self, needs: Needs, results: int) -> Mapping[int, bool]:
        # The callback may use any of them, so a write to one must be noticed.
        return dict.fromkeys(range(len(needs)), True)

    def backward(
        self,
        values: Mapping[int, Any],
        grads: Sequence[Any],
        fields: Mapping[str, Any],
        needs: Needs,
    ) -> Sequence[Any]:
        walk = state.backward
        assert walk is not None and walk.node is not None
        name, holder = walk.node.op.name, fields["callback"]
        inputs = [values[position] for position in range(len(grads), len(needs))]
        if not holder:
            raise GradError(name, "its gradient callback was released, after it raised an error")
        given = [None if gradient is None else walk.release(gradient) for gradient in grads]
        try:
            with changed(origin=None):
                returned = holder[0](inputs, given)
        except BaseException:
            holder.clear()
            raise
        found = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(found) != len(inputs):
            raise GradError(name, f"its gradient gave {len(found)} values for {len(inputs)} inputs")
        for index, like in enumerate(inputs):
            if found[index] is not None:
                what, where = f"the gradient of input {index}", "that input"
                found[index] = walk.exact(name, what, found[index], like, where)
                # A copy, since the callback may keep what it returned and write to it later.
                found[index] = walk.accept(name, walk.release(found[index]))
                if walk.records and not fields["twice"]:
                    sources = [*inputs, *(gradient for gradient in grads if gradient is not None)]
                    _link(_barrier(name), [found[index], *sources], {}, [found[index]])
        return [None] * len(grads) + found


class _Barrier(Gradient):
    """A callback may leave the record, so what is recorded of it is no derivative to trust."""

    def __init__(self, name: str) -> None:
        self._name = name

    def backward(self, *arguments: Any, **named: Any) -> Sequence[Any]:
        raise GradError(self._name, "a hand-written gradient cannot be differentiated again")


@functools.lru_cache(maxsize=256)
def _region(name: str) -> Operator:
    return passing(name, ["*values"], marker=True, formulas=_Region())


@functools.lru_cache(maxsize=256)
def _barrier(name: str) -> Operator:
    return passing(name, ["*values"], marker=True, formulas=_Barrier(name))


def _link(op: Operator, operands: list[Any], fields: dict[str, Any], results: list[Any]) -> None:
    backend, _ = dispatch.choose(op.name, operands)
    assert isinstance(backend, ArrayBackend)
    backend.link(op, operands, fields, results)


def attach_gradient(
    name: str,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    callback: Callable[[list[Any], list[Any]], Any],
    *,
    twice: bool = False,
) -> None:
    """Make `outputs` the results of one node, whose gradient is `callback(inputs, grads)`.

    `twice` vouches that the callback computes from its arguments alone, with operators.
    """
    if outputs:
        fields = {"results": len(outputs), "callback": [callback], "twice": twice}
        _link(_region(name), [*outputs, *inputs], fields, list(outputs))


_TAPE = passing("tape", ["x"], marker=True)


def tape(x: Any) -> Any:
    """An identity that shares storage, and marks an end of a region for ``tape_together``."""
    if not isinstance(x, Array):
        raise DTypeError("tape", f"needs a Tensor or a Var, got {type(x).__name__}")
    (taped,) = dispatch.apply(_TAPE, [x], {})
    taped._taped = True
    return taped


def tape_together(taped_inputs: Any, taped_outputs: Any, callback: Callable[..., Any]) -> None:
    """Make what lies between results of ``tape`` one operator, with ``callback`` as its gradient.

    ``callback(*output_grads)`` runs once for each backward pass. It gets None for an output that
    no gradient reached, and returns a gradient or None for each input.
    """
    inputs, outputs = (
        list(group) if isinstance(group, tuple | list) else [group]
        for group in (taped_inputs, taped_outputs)
    )
    if not callable(callback):
        raise GradError("tape_together", f"the callback must be callable, got {callback!r}")
    for what, group in (("input", inputs), ("output", outputs)):
        for index, value in enumerate(group):
            if not (isinstance(value, Array) and value._taped):
                raise GradError("tape_together", f"{what} {index} is not a direct result of tape()")
    if len(set(map(id, outputs)) - set(map(id, inputs))) < len(outputs):
        raise GradError("tape_together", "each output needs a tape() of its own")
    attach_gradient("tape_together", inputs, outputs, lambda _, grads: callback(*grads))
    for output in outputs:
        output._taped = False


class Function:
    """An operation with a hand-written gradient. Define ``execute`` and ``grad``; call ``apply``.

    Each call has its own instance, so ``execute`` can leave on ``self`` what ``grad`` needs.
    """

    def execute(self, *args: Any) -> Any:
        """Compute the result, or a tuple of results. Nothing in here is differentiated."""
        raise NotImplementedError(f"{type(self).__name__} does not define execute()")

    def grad(self, *output_grads: Any) -> Any:
        """Turn a gradient or None for each result into a gradient or None for each argument."""
        raise GradError(type(self).__name__, "does not define grad()")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run ``execute``. Arguments and results that are not tensors or vars pass through."""
        name = cls.__name__
        backend, _ = dispatch.choose(name, args)
        if backend is not eager.BACKEND and not isinstance(backend, ArrayBackend):
            raise DTypeError(
                name, f"{backend.name} would not use its gradient; declare an operator"
            )
        for arg in args:
            if isinstance(arg, list | tuple) and any(_differentiable(item) for item in arg):
                raise GradError(name, "no gradient would reach a tensor in a list; pass it alone")
        instance = cls()
        arguments = [tape(arg) if isinstance(arg, Array) else arg for arg in args]
        inputs = {
            i: argument for i, argument in enumerate(arguments) if isinstance(argument, Array)
        }
        for argument in inputs.values():
            argument._frozen = f"an argument of {name}"
        with no_grad():
            returned = instance.execute(*arguments)
        several = isinstance(returned, tuple | list)
        results = list(returned) if several else [returned]
        places = [i for i, result in enumerate(results) if isinstance(result, Array)]
        if not (inputs and places):
            return returned
        kept = [(k, v, v._counter[0]) for k, v in vars(instance).items() if isinstance(v, Tensor)]
        count = len(results)

        def callback(_: list[Any], grads: list[Any]) -> list[Any]:
            for attribute, tensor, version in kept:
                if tensor._counter[0] != version:
                    raise GradError(name, f"self.{attribute} was modified in place after the call")
            arrived = dict(zip(places, grads, strict=True))
            found = instance.grad(*(arrived.get(index) for index in range(count)))
            found = list(found) if isinstance(found, tuple | list) else [found]
            if len(found) != len(args):
                raise GradError(name, f"grad() gave {len(found)} values for {len(args)} arguments")
            return [found[index] for index in inputs]

        for index in places:
            results[index] = tape(results[index])
            results[index]._frozen = None
        attach_gradient(name, list(inputs.values()), [results[i] for i in places], callback)
        return tuple(results) if several else results[0]


def _differentiable(value: object) -> bool:
    recorded = isinstance(value, Array) and value._value is not None and state.recording
    return recorded and isinstance(value, Array) and dtypes.is_inexact(value.dtype)
