"""The table of checks."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..dsl import model
from ..dsl.settings import SettingsError
from . import (
    differences,
    draws,
    eager,
    extremes,
    framework,
    graphs,
    kinks,
    large,
    native,
    precision,
    references,
    support,
)
from .case import Case, Tier
from .subject import Subject
from .survey import Survey

BACKENDS = ("numpy", "torch", "jax", "dask")


@dataclass(frozen=True)
class Kind:
    """One check. It tries the cases up to the tier `depth`, and further until one passes.

    One that `differentiates` also tries the first complex case, whatever its tier. `grace` is
    the time in seconds that it may need for itself, beyond the limit for one call.
    """

    name: str
    run: Callable[[Subject, Case], None]
    depth: Tier = Tier.REST
    applies: Callable[[model.Operator], object] = lambda op: True
    differentiates: bool = False
    cases: Callable[[Subject, Survey], Iterable[Case]] = lambda subject, survey: survey.working
    grace: float = 0

    @property
    def column(self) -> str:
        """A framework's checks are named like "torch.vmap", and share a column of the report."""
        return self.name.partition(".")[0]


def _has_kernel(op: model.Operator) -> bool:
    return not (op.raw or op.bound or op.dialect)


def _computes(op: model.Operator) -> bool:
    """The utility operators only hand their data on."""
    return bool(op.inputs) and not op.bound


def _has_independent_items(op: model.Operator) -> bool:
    """What a random operator draws for an item depends on the item's place."""
    return isinstance(op.shape, str | model.Signature) and not op.random


def _is_native(op: model.Operator) -> bool:
    kernels = {kernel.backend: kernel.function for kernel in op.kernels}
    return isinstance(kernels.get("numpy", kernels.get("default")), model.NativeFunction)


def _valid(subject: Subject, survey: Survey) -> list[Case]:
    """Also the calls that raise, as that of a kernel which writes to an input does."""
    return survey.valid


RULES = Kind("rules", eager.rules, cases=_valid)
INPUTS = Kind("inputs", eager.inputs, applies=lambda op: op.inputs, cases=_valid)
MEMORY = Kind("memory", native.memory, applies=_is_native, cases=native.memory_cases)
EXAMPLES = Kind(
    "examples", lambda subject, _: eager.examples(subject), applies=lambda op: op.examples
)

_NUMPY = (
    RULES,
    MEMORY,
    Kind("threads", native.threads, applies=_is_native, cases=native.thread_cases),
    Kind("infer", graphs.inference),
    Kind("batch", eager.independence, applies=_has_independent_items),
    Kind("random", draws.check, applies=lambda op: op.random, cases=draws.cases),
    INPUTS,
    Kind("alias", eager.aliasing, applies=_has_kernel),
    Kind("layout", eager.layout),
    Kind("large", large.check, applies=_computes, cases=large.cases),
    Kind("range", extremes.check, applies=_computes, cases=extremes.cases),
    Kind("precision", precision.check, applies=_computes, cases=precision.cases),
    Kind("reference", references.check, applies=lambda op: op.reference, cases=references.cases),
    Kind("grad", differences.first_order),
    Kind("kinks", kinks.check, applies=_computes, cases=kinks.cases),
    Kind("grad2", differences.second_order, Tier.EDGE, differentiates=True),
    Kind("jvp", differences.forward_mode),
    Kind("variants", eager.variants, applies=lambda op: op.variants),
    Kind("compiled", graphs.compiled, Tier.EDGE, grace=5),
    EXAMPLES,
)


def _on(backend: str, name: str, depth: Tier) -> Kind:
    """A framework is imported only when one of its checks runs."""

    def run(subject: Subject, case: Case) -> None:
        importlib.import_module(f".on_{backend}", __package__).CHECKS(subject, case).run(name)

    kind = Kind(f"{backend}.{name}", run, depth, lambda op: op.inputs, name in _DERIVATIVES)
    compiles = backend == "jax" or name in ("compile", "export", "opcheck", "onnx")
    kind = replace(kind, grace=90 if compiles else 5)
    if name == "extremes":
        return replace(kind, applies=_computes, cases=framework.extreme_cases)
    return (
        replace(kind, applies=_computes, cases=framework.half_cases) if name == "bfloat16" else kind
    )


_DERIVATIVES = ("double_backward", "grad", "second_order", "forward_mode")

# JAX compiles anew for each shape and dtype, so it gets fewer cases than PyTorch.
_FRAMEWORKS = {
    "torch": {
        "values": Tier.REST,
        "extremes": Tier.REST,
        "bfloat16": Tier.CHOICE,
        "backward": Tier.REST,
        "double_backward": Tier.CHOICE,
        "grad": Tier.CHOICE,
        "vmap": Tier.CHOICE,
        "forward_mode": Tier.CHOICE,
        "compile": Tier.BASE,
        "export": Tier.BASE,
        "opcheck": Tier.BASE,
    },
    "jax": {
        "values": Tier.EDGE,
        "extremes": Tier.CHOICE,
        "bfloat16": Tier.BASE,
        "without_x64": Tier.BASE,
        "jit": Tier.BASE,
        "grad": Tier.CHOICE,
        "second_order": Tier.BASE,
        "vmap": Tier.BASE,
        "forward_mode": Tier.BASE,
    },
    "dask": {"values": Tier.EDGE, "extremes": Tier.BASE},
}


def kinds(backends: Sequence[str]) -> Iterator[Kind]:
    yield from _NUMPY
    for backend in backends:
        yield from (_on(backend, *check) for check in _FRAMEWORKS.get(backend, {}).items())
        if backend == "torch":  # in a column of its own, which shows what can be deployed
            yield replace(_on("onnx", "onnx", Tier.BASE), name="onnx")
    for backend in backends:
        run = functools.partial(support.check, backend)
        yield Kind(f"table.{backend}", run, Tier.BASE, lambda op: op.inputs, True, grace=60)


def installed(backend: str) -> bool:
    return importlib.util.find_spec(backend) is not None


def choose_backends(wanted: Sequence[str]) -> list[str]:
    """Those wanted, or else all that are installed. NumPy is the reference, so it is always one."""
    for name in wanted:
        if name not in BACKENDS:
            raise SettingsError(f"there is no backend {name!r}; choose from {', '.join(BACKENDS)}")
        if not installed(name):
            raise SettingsError(f"{name} is not installed; pip install 'opdsl[{name}]'")
    return [
        name for name in BACKENDS if (name in (*wanted, "numpy") if wanted else installed(name))
    ]
