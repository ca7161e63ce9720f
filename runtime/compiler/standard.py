"""The standard pipeline, the options that change it, and the graph that it compiles."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..arrays.graph import GraphBuilder, Var
from ..core.state import changed
from ..errors import ParamError
from .capture import capture
from .checks import infer, validate
from .function import CompiledFunction, Pack, export
from .fusion import fuse
from .optimiser import opt
from .pipeline import Merge, PipelineDefinition
from .plan import plan
from .program import Program

Config: TypeAlias = Mapping[str, Any] | Callable[[PipelineDefinition], PipelineDefinition] | None

standard_pipeline = PipelineDefinition(
    resources={"operation_whitelist": None, "validate_abstract": None},
    infer=infer,
    validate=validate,
    opt=opt,
    fuse=fuse,
    plan=plan,
    export=export,
)


@dataclass(frozen=True)
class Not:
    """Among the ``steps`` of ``compile``: leave out the step with this name."""

    name: str


class Graph(GraphBuilder):
    """A computation that is described first, then compiled and run."""

    def compile(
        self,
        outputs: Var | Sequence[Var],
        *,
        steps: Sequence[str | Not] = (),
        opts: Sequence[Any] = (),
        config: Config = None,
    ) -> CompiledFunction:
        """A function from this graph's inputs to ``outputs``: one array, or a tuple for a list.

        ``steps`` names the pipeline's steps to run, or with ``Not`` to leave out. ``opts`` are
        further rewrites. ``config`` is a dict for ``configure``, or a function of the definition.
        """
        several = isinstance(outputs, list | tuple)
        listed: list[Any] = list(outputs) if several else [outputs]
        for output in listed:
            if not isinstance(output, Var):
                raise ParamError("compile", f"an output must be a Var, got {type(output).__name__}")
            if output.graph is not self:
                raise ParamError("compile", f"the output {output!r} belongs to a different graph")
        values = [output._value for output in listed]
        program = capture(self, list(self._inputs.values()), values, self._effects or ())
        pack: Pack = tuple if several else operator.itemgetter(0)
        return run_pipeline(customised(steps, opts, config), program, pack)


def customised(
    steps: Sequence[str | Not], opts: Sequence[Any], config: Config
) -> PipelineDefinition:
    """The standard pipeline as `compile`'s keywords change it."""
    if not (config is None or callable(config) or isinstance(config, Mapping)):
        raise ParamError("compile", f"config must be a dict or a function, got {config!r}")
    pipeline = (
        config(standard_pipeline) if callable(config) else standard_pipeline.configure(config)
    )
    if not isinstance(pipeline, PipelineDefinition):
        raise ParamError("compile", f"config must give a PipelineDefinition, got {pipeline!r}")
    if not isinstance(steps, list | tuple) or not all(isinstance(s, str | Not) for s in steps):
        raise ParamError("compile", f"steps must be a list of names and Not(name), got {steps!r}")
    if not isinstance(opts, list | tuple) or not all(map(callable, opts)):
        raise ParamError("compile", f"opts must be a list of functions, got {opts!r}")
    pipeline = pipeline.configure({step.name: False for step in steps if isinstance(step, Not)})
    if names := [step for step in steps if isinstance(step, str)]:
        pipeline = pipeline.select(*names)
    if opts and "opt" not in pipeline.steps:
        raise ParamError("compile", "opts are rewrites for the step opt, which is left out")
    return pipeline.configure({"opt.rewrites": Merge(opts)}) if opts else pipeline


def run_pipeline(pipeline: PipelineDefinition, program: Program, pack: Pack) -> CompiledFunction:
    with _apart():
        state = pipeline.make()(program=program, pack=pack, refine=_refiner(pipeline))
    if "function" not in state:
        raise ParamError("compile", "no step made a function; the step export does that")
    return state["function"]  # type: ignore[no-any-return]


def _refiner(pipeline: PipelineDefinition) -> Callable[[Program], Program] | None:
    """Repeats the steps that gain from known shapes, but none of the user's own."""
    improving = {"infer": infer, "opt": opt, "fuse": fuse, "plan": plan}
    steps = pipeline.steps
    names = [
        name
        for name, standard in improving.items()
        if getattr(steps.get(name), "func", steps.get(name)) is standard
    ]
    if "infer" not in names or len(names) == 1:
        return None
    again = pipeline.select(*names).configure({"opt.rewrites": ()} if "opt" in names else {})

    def refine(program: Program) -> Program:
        with _apart():
            return again.make()(program=program)["program"]  # type: ignore[no-any-return]

    return refine


def _apart() -> AbstractContextManager[None]:
    """Hide the state of any trace or formula that is in progress from the compiler."""
    return changed(tracing=None, origin=None, label=None)
