"""What generated operators run on: tensors, graphs, gradients and the compiler."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import eager as _eager  # noqa: F401 (every call needs the NumPy backend)
from .errors import (
    DTypeError,
    GradError,
    NoKernelError,
    OpError,
    ParamError,
    ShapeError,
    UnequalError,
)
from .operator import register_kernel
from .state import no_grad

if TYPE_CHECKING:
    from .autodiff import grad
    from .compiler import (
        Merge,
        Not,
        PipelineDefinition,
        Reset,
        jit,
        standard_pipeline,
        subgraph,
        subgraph_fn,
        trace,
    )
    from .grad_operation import GradOperation
    from .grad_tester import GradTester
    from .graph import Graph, Var
    from .regions import Function, tape, tape_together
    from .tensor import Tensor

__all__ = [
    "DTypeError",
    "Function",
    "GradError",
    "GradOperation",
    "GradTester",
    "Graph",
    "Merge",
    "NoKernelError",
    "Not",
    "OpError",
    "ParamError",
    "PipelineDefinition",
    "Reset",
    "ShapeError",
    "Tensor",
    "UnequalError",
    "Var",
    "grad",
    "jit",
    "no_grad",
    "register_kernel",
    "standard_pipeline",
    "subgraph",
    "subgraph_fn",
    "tape",
    "tape_together",
    "trace",
]

# A package that is only called on NumPy arrays should not pay for importing the rest.
_MODULES = {
    "Function": "regions",
    "GradOperation": "grad_operation",
    "GradTester": "grad_tester",
    "Graph": "graph",
    "Tensor": "tensor",
    "Var": "graph",
    "grad": "autodiff",
    "tape": "regions",
    "tape_together": "regions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f".{_MODULES.get(name, 'compiler')}", __name__)
        globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
