"""Hand-written gradients, which replace those of a section of the dataflow."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..arrays.array import Array, ArrayBackend
from ..arrays.tensor import Tensor, wrap
from ..core import dispatch, dtypes
from ..core.backends import choose, types_of
from ..core.call import resolve_cast
from ..core.formulas import Backward, Gradient, Needs
from ..core.host import HOST
from ..core.markers import passing
from ..core.ndarrays import placeholder
from ..core.operator import Operator
from ..core.rules import as_list
from ..core.state import changed, no_grad, state
from ..dataflow.backprop import running_pass
from ..errors import DTypeError, GradError
from .snapshots import Snapshots


class _Callback(Gradient):
    """The operands are a section's results, which are passed on, and then its inputs."""

    def flows(self, position: int, fields: Mapping[str, Any]) -> bool:
        return bool(position >= fields["results"])

    def reads(self, needs: Needs, results: int) -> Mapping[int, bool]:
        # The callback may use any of them, so a write to one must be noticed.
        return dict.fromkeys(range(len(needs)), True)

    def backward(self, needs: Needs, results: int) -> Backward:
        return lambda values, grads, fields: self._run(
            fields["callback"], values[results : len(needs)], grads
        )

    def _run(self, holder: list[Any], inputs: list[Any], grads: list[Any]) -> list[Any]:
        walk = running_pass()
        assert walk is not None
        name = walk.vertex.call.op.name
        if not holder:
            raise GradError(name, "its gradient callback was released, after it raised an error")
        given = [None if gradient is None else walk.hand_out(gradient) for gradient in grads]
        try:
            with changed(origin=None):
                returned = holder[0](*given)
        except BaseException:
            holder.clear()
            raise
        found = as_list(returned)
        if len(found) != len(inputs):
            raise GradError(name, f"its gradient gave {len(found)} values for {len(inputs)} inputs")
        for index, like in enumerate(inputs):
            if found[index] is not None:
                what, where = f"the gradient of input {index}", "that input"
                found[index] = walk.accept_shaped(name, what, found[index], like, where)
                # A copy, since the callback may keep what it returned and write to it later.
                found[index] = walk.accept(name, walk.hand_out(found[index]))
                if walk.records:
                    sources = [*inputs, *(gradient for gradient in grads if gradient is not None)]
                    _link(_barrier(name), [found[index], *sources], {}, [found[index]])
        return [None] * len(grads) + found


class _Barrier(Gradient):
    """A callback may compute without recording, so its history cannot be differentiated."""

    def __init__(self, name: str) -> None:
        self._name = name

    def backward(self, needs: Needs, results: int) -> Backward:
        raise GradError(self._name, "a hand-written gradient cannot be differentiated again")


@functools.lru_cache(maxsize=256)
def _section(name: str) -> Operator:
    return passing(name, ["*values"], marker=True, formulas=_Callback())


@functools.lru_cache(maxsize=256)
def _barrier(name: str) -> Operator:
    return passing(name, ["*values"], marker=True, formulas=_Barrier(name))


def _link(op: Operator, operands: list[Any], fields: dict[str, Any], results: list[Array]) -> None:
    backend, _ = choose(op.name, operands)
    assert isinstance(backend, ArrayBackend)
    call = resolve_cast(op, types_of(operands), fields, [result._type for result in results])
    backend.link(call, operands, results)


def _attach(
    name: str,
    inputs: Sequence[Array],
    inner: Sequence[Array],
    outputs: list[Array],
    callback: Callable[..., Any],
) -> None:
    """Make `outputs`, which hold the values of `inner`, the results of one node."""
    if outputs:
        # Of an inner tensor, the node must notice a write, but keep neither data nor history.
        saved = [
            wrap(placeholder(*y._type), y._counter) if isinstance(y, Tensor) else y for y in inner
        ]
        fields = {"results": len(outputs), "callback": [callback]}
        _link(_section(name), [*saved, *inputs], fields, outputs)


_TAPE = passing("tape", ["x"], marker=True)


def tape(x: Any) -> Any:
    """An identity that shares storage, and marks an end of a section for ``tape_together``."""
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
    inputs, outputs = as_list(taped_inputs), as_list(taped_outputs)
    if not callable(callback):
        raise GradError("tape_together", f"the callback must be callable, got {callback!r}")
    for what, group in (("input", inputs), ("output", outputs)):
        for index, value in enumerate(group):
            if not (isinstance(value, Array) and value._taped):
                raise GradError("tape_together", f"{what} {index} is not a direct result of tape()")
    if len(set(map(id, outputs)) - set(map(id, inputs))) < len(outputs):
        raise GradError("tape_together", "each output needs a tape() of its own")
    _attach("tape_together", inputs, outputs, outputs, callback)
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
        backend, _ = choose(name, args)
        if backend is not HOST and not isinstance(backend, ArrayBackend):
            raise DTypeError(
                name, f"{backend.name} would not use its gradient; declare an operator"
            )
        if state.recording and any(map(_needs_gradient, _nested(args))):
            problem = "no gradient would reach a tensor in a list or dict; pass it alone"
            raise GradError(name, problem)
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
        results = as_list(returned)
        places = [i for i, result in enumerate(results) if isinstance(result, Array)]
        if not (inputs and places):
            return returned
        kept = [
            (attribute, item, item._counter[0])
            for attribute, value in vars(instance).items()
            for item in (value, *_nested([value]))
            if isinstance(item, Tensor)
        ]
        count = len(results)
        snapshots = Snapshots(instance, [*args, *results] if state.recording else ())

        def callback(*grads: Any) -> list[Any]:
            for attribute, tensor, version in kept:
                if tensor._counter[0] != version:
                    raise GradError(name, f"self.{attribute} was modified in place after the call")
            snapshots.restore()
            arrived = dict(zip(places, grads, strict=True))
            found = as_list(instance.grad(*(arrived.get(index) for index in range(count))))
            if len(found) != len(args):
                raise GradError(name, f"grad() gave {len(found)} values for {len(args)} arguments")
            return [found[index] for index in inputs]

        # The caller gets results of its own, and so can write to them whatever `execute` kept.
        assert isinstance(backend, ArrayBackend)
        inner = [results[index] for index in places]
        outputs = list(map(backend.own, inner))
        _attach(name, list(inputs.values()), inner, outputs, callback)
        for index, output in zip(places, outputs, strict=True):
            results[index] = output
        return getattr(returned, "_make", tuple)(results) if several else results[0]


def _nested(values: Iterable[Any]) -> Iterator[Array]:
    """The tensors and vars that lie inside the lists, tuples and dicts among `values`."""
    stack, seen = list(values), set()
    while stack:
        group = stack.pop()
        if isinstance(group, list | tuple | dict) and id(group) not in seen:
            seen.add(id(group))
            items = group.values() if isinstance(group, dict) else group
            yield from (item for item in items if isinstance(item, Array))
            stack += items


def _needs_gradient(value: Array) -> bool:
    return value._value is not None and dtypes.is_inexact(value.dtype)
