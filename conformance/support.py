"""The check `table`: each cell of the reference's table of what works where is true.

A cell costs one small call, which JAX only lowers. Whether results are right is for the other
checks, and so is any error that is not a refusal.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from ..dsl.emit.blocks import plain
from ..dsl.emit.frameworks import label
from ..dsl.emit.standalone import COPY
from ..dsl.support import ABILITIES, FRAMEWORKS, Cell, Way, cell, is_composite, primitives
from ..runtime import Graph, Var, errors
from . import derivatives
from .case import Case, Tier
from .graphs import why_shapeless
from .subject import Subject
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, explain


class _Refused(Exception):
    """The framework itself refuses the call."""


_REFUSALS = (
    *(_Refused, errors.NoKernelError, errors.NoShapeRuleError, errors.SideEffectError),
    *(errors.NoFormulaError, errors.NoForwardError, errors.ComplexGradientError),
)
_NEED_SIZES = ("vmap", "compile", "export")
_OPEN_SIZE = "If a size depends on the data, write None for it in the shape function itself."
_HIDDEN_CALL = "The page knows only the operators that a body or formula calls by their names."
_OBSERVED = {Way.NATIVE: "runs natively", Way.HOST: "runs NumPy's kernel", Way.LOOP: "loops"}


def check(framework: str, subject: Subject, case: Case) -> None:
    if not case.arrays:
        raise Inapplicable("it takes no array")
    probes, compared = _PROBES[framework](subject, case), False
    for ability in _abilities(subject, case):
        claim = cell(subject.op, subject.registry, framework, ability)
        if claim.way is not Way.MOOT or claim.reason:
            with contextlib.suppress(Skip), probes.setting():
                _compare(claim, probes, framework, ability)
                compared = True
    if not compared:
        raise Inapplicable("no cell of its table can be tried")


def _abilities(subject: Subject, case: Case) -> list[str]:
    """The rows that this case can show. With a complex value, any derivative is a complex one."""
    if case.is_complex and case.tier is not Tier.BASE:
        return ["complex"]
    if case.is_complex or any(y.dtype.kind == "c" for y in subject.call(case)):
        return [each for each in ABILITIES if each not in ("reverse", "forward")]
    return [each for each in ABILITIES if each != "complex"]


def _compare(claim: Cell, probes: _Probes, framework: str, ability: str) -> None:
    try:
        way = getattr(probes, "reverse" if ability == "complex" else ability)(claim)
        found = _OBSERVED[way]
    except Skip:
        raise
    except Exception as error:
        if not (isinstance(error, _REFUSALS) or (ability in _NEED_SIZES and probes.shapeless)):
            raise Inconclusive("it raises, which the other checks report") from error
        way = Way.NO
        found = f"is refused: {error if isinstance(error, _Refused) else explain(error)}"
    if not claim.allows(way):
        place = f"{plain(ABILITIES[ability])} on {FRAMEWORKS[framework]}"
        said = plain(label(claim, framework))
        advice = _OPEN_SIZE if way is Way.NO and probes.shapeless else _HIDDEN_CALL
        raise Failure(f'{place}: its reference page says "{said}", but the call {found}. {advice}')


class _Probes:
    """Each method that is named for an ability tries it, and says which way the call went."""

    def __init__(self, subject: Subject, case: Case) -> None:
        self.subject, self.case = subject, case

    @functools.cached_property
    def shapeless(self) -> bool:
        return bool(why_shapeless(self.subject, self.case))

    def setting(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def call(self, *arrays: Any) -> list[Any]:
        return self.subject.call(self.case, arrays)

    def moved(self) -> list[int]:
        """The arrays that may have a gradient. Those with a formula, if any has one."""
        op, case = self.subject.op, self.case
        formulas = {name: f.code for f in op.formulas or () for name in f.inputs}
        inputs = [self.subject.input_at(owner) for owner in case.owners]
        floating = [
            i
            for i, (array, input) in enumerate(zip(case.arrays, inputs, strict=True))
            if array.dtype.kind in "fc" and not input.shape_only and formulas.get(input.name, True)
        ]
        if not floating or all(y.dtype.kind not in "fc" for y in self.subject.call(case)):
            raise Inapplicable("it has no differentiable input and result")
        return [i for i in floating if inputs[i].name in formulas] or floating


class _NumPyProbes(_Probes):
    def values(self, claim: Cell) -> Way:
        self.subject.call(self.case)
        return Way.NATIVE

    def reverse(self, claim: Cell) -> Way:
        moved = self.moved()
        tensors = derivatives.as_tensors(self.case.arrays, moved)
        results = [y for y in self.call(*tensors) if getattr(y, "requires_grad", False)]
        if not results:
            raise Inapplicable("no result has a gradient")
        weights = derivatives.as_numpy(results)
        derivatives.weighted_gradients(results, weights, [tensors[i] for i in moved])
        return Way.NATIVE

    def forward(self, claim: Cell) -> Way:
        derivatives.push(self.subject, self.case, {i: self.case.arrays[i] for i in self.moved()})
        return Way.NATIVE

    def compile(self, claim: Cell) -> Way:
        if claim.way is Way.NO or self.shapeless:  # else the check "compiled" does it
            graph, arrays = Graph(), self.case.copy().arrays
            inputs = [graph.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
            graph.compile([y for y in self.call(*inputs) if isinstance(y, Var)])(*arrays)
        return Way.NATIVE


class _FrameworkProbes(_Probes):
    framework: str

    def __init__(self, subject: Subject, case: Case) -> None:
        super().__init__(subject, case)
        module = importlib.import_module(f".on_{self.framework}", __package__)
        self.checks = module.CHECKS(subject, case)

    @contextlib.contextmanager
    def calls_of(self, module: str, function: str) -> Iterator[list[Any]]:
        """The first argument of each call of a function in the runtime that the package uses."""
        package = self.subject.package
        root = "opdsl" if package is self.subject.on_opdsl else f"{package.__name__}.{COPY}"
        owner = importlib.import_module(f"{root}.runtime.frameworks.{module}")
        original, seen = getattr(owner, function), list[Any]()

        def spy(*arguments: Any) -> Any:
            seen.append(arguments[0])
            return original(*arguments)

        with mock.patch.object(owner, function, spy):
            yield seen


class _DaskProbes(_FrameworkProbes):
    framework = "dask"

    def values(self, claim: Cell) -> Way:
        results = self.call(*self.checks.inputs())
        with self.calls_of("dask_backend", "run_on_host") as seen:
            importlib.import_module("dask").compute(*results, scheduler="synchronous")
        # A portable kernel's `xp.linalg` and `xp.fft` are built-in operators, which do not count.
        own = {each.name for each in primitives([self.subject.op], self.subject.registry) or ()}
        runs = sum(call.op.name in own for call in seen)
        if not runs:
            return Way.NATIVE
        # One run does not tell a single block from one task for the whole.
        return Way.LOOP if runs == 1 and claim.way is Way.LOOP else Way.HOST


class _TransformProbes(_FrameworkProbes, ABC):
    @abstractmethod
    def way_of(self, function: Callable[..., Any], *arrays: Any) -> Way: ...

    def values(self, claim: Cell) -> Way:
        return self.way_of(self.call, *self.checks.inputs())

    def reverse(self, claim: Cell) -> Way:
        function, primals = self._of_moved()

        def loss(*arrays: Any) -> Any:
            return sum(y.real.sum() for y in function(*arrays))

        return self.way_of(self.checks.transforms.grad(loss, tuple(range(len(primals)))), *primals)

    def forward(self, claim: Cell) -> Way:
        function, primals = self._of_moved()
        return self.way_of(lambda *xs: self.checks.transforms.jvp(function, xs, xs), *primals)

    def _of_moved(self) -> tuple[Callable[..., list[Any]], list[Any]]:
        """The floating results as a function of the arrays that may have a gradient."""
        moved, inputs = self.moved(), self.checks.inputs()
        kept = [i for i, y in enumerate(self.subject.call(self.case)) if y.dtype.kind in "fc"]

        def function(*primals: Any) -> list[Any]:
            given = dict(zip(moved, primals, strict=True))
            results = self.call(*(given.get(i, array) for i, array in enumerate(inputs)))
            return [results[i] for i in kept]

        return function, [inputs[i] for i in moved]

    def batch(self) -> list[Any]:
        return [self.checks.lift(array[None].repeat(2, 0)) for array in self.case.arrays]


class _TorchProbes(_TransformProbes):
    framework = "torch"

    def way_of(self, function: Callable[..., Any], *arrays: Any) -> Way:
        with (
            self.calls_of("torch_custom", "run_on_host") as calls,
            self.calls_of("torch_host", "from_numpy") as shortcuts,
        ):
            function(*arrays)
        # A kernel in C comes this way for some dtypes, and is still compiled.
        hosted = shortcuts or not all(hasattr(call.kernel.function, "on_host") for call in calls)
        return Way.HOST if hosted else Way.NATIVE

    def vmap(self, claim: Cell) -> Way:
        with self.calls_of("batching", "_member") as members:
            way = self.way_of(self.checks.transforms.vmap(self.call), *self.batch())
        # Inside a composite, that also picks an operand which is not mapped over.
        return Way.LOOP if members and not is_composite(self.subject.op) else way

    def compile(self, claim: Cell) -> Way:
        return self._traced(claim, self.checks.compile)

    def export(self, claim: Cell) -> Way:
        return self._traced(claim, self.checks.export)

    def _traced(self, claim: Cell, trace: Callable[[], None]) -> Way:
        """Tracing is slow, and its own check fails wherever it is refused and shapes are known."""
        if claim.way is Way.NO or self.shapeless:
            with contextlib.suppress(Failure):
                trace()
        return self.values(claim)


class _JaxProbes(_TransformProbes):
    framework = "jax"

    def setting(self) -> contextlib.AbstractContextManager[object]:
        from .on_jax import _x64

        return _x64(True)

    def values(self, claim: Cell) -> Way:
        return super().values(claim) if self.shapeless else self._plain[0]

    def way_of(self, function: Callable[..., Any], *arrays: Any) -> Way:
        if not self.shapeless:
            return self._lowered(function, *arrays)[0]
        with self.calls_of("jax_backend", "call_back") as calls:
            function(*arrays)
        return Way.HOST if calls else Way.NATIVE

    def _lowered(self, function: Callable[..., Any], *arrays: Any) -> tuple[Way, str]:
        """Tracing would not do: the rule for forward mode is only followed in lowering."""
        with self.calls_of("jax_backend", "call_back") as calls:
            program = self.checks.transforms.jit(lambda *xs: function(*xs)).lower(*arrays)
        return Way.HOST if calls else Way.NATIVE, program.as_text()

    def vmap(self, claim: Cell) -> Way:
        jax, batch = self.checks.transforms, self.batch()
        mapped = jax.vmap(self.call)
        way, program = self._lowered(mapped, *batch)
        if is_composite(self.subject.op):  # whose several runs need not be a loop
            return way
        if way is Way.NATIVE:
            return Way.LOOP if _targets(program) and "stablehlo.while" in program else way
        with self.calls_of("jax_host", "run_on_host") as runs:
            jax.block_until_ready(self.checks.stage(mapped)(*batch))
            jax.effects_barrier()
        return Way.LOOP if len(runs) > 1 else way

    def compile(self, claim: Cell) -> Way:
        return self._plain[0]

    def export(self, claim: Cell) -> Way:
        (way, program), jax = self._plain, self.checks.transforms
        allowed = [*map(jax.export.DisabledSafetyCheck.custom_call, _targets(program))]
        try:
            jax.export.export(jax.jit(self.call), disabled_checks=allowed)(*self.checks.inputs())
        except (NotImplementedError, ValueError) as error:
            raise _Refused(explain(error)) from error
        return way

    @functools.cached_property
    def _plain(self) -> tuple[Way, str]:
        return self._lowered(self.call, *self.checks.inputs())


def _targets(program: str) -> set[str]:
    """The kernels in C that a program of XLA calls."""
    return set(re.findall(r'custom_call @"?(opdsl_[\w.]+)', program))


_PROBES: dict[str, type[_Probes]] = {
    "numpy": _NumPyProbes,
    "torch": _TorchProbes,
    "jax": _JaxProbes,
    "dask": _DaskProbes,
}
