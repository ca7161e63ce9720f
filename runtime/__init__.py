"""What generated operators run on: tensors, graphs, gradients and the compiler."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import frameworks as _frameworks
from .core.foreign import hooks as _hooks
from .core.operator import register_kernel
from .core.state import no_grad
from .errors import (
    DTypeError,
    GradError,
    NoKernelError,
    OpError,
    ParamError,
    ShapeError,
    UnequalError,
)

if TYPE_CHECKING:
    from .arrays.graph import Var
    from .arrays.tensor import Tensor
    from .autodiff.custom import Function, tape, tape_together
    from .autodiff.grad import grad
    from .autodiff.grad_operation import GradOperation
    from .autodiff.grad_tester import GradTester
    from .autodiff.jvp import jvp
    from .compiler.jit.function import jit
    from .compiler.pipeline import Merge, PipelineDefinition, Reset
    from .compiler.standard import Graph, Not, standard_pipeline
    from .compiler.subgraphs import subgraph, subgraph_fn
    from .compiler.tracing import trace
    from .registration import register_with_jax, register_with_torch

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
    "jvp",
    "no_grad",
    "register_kernel",
    "register_with_jax",
    "register_with_torch",
    "standard_pipeline",
    "subgraph",
    "subgraph_fn",
    "tape",
    "tape_together",
    "trace",
]

# A package that is only called on NumPy arrays should not pay for importing the rest.
_LAZY = {
    ".arrays.graph": ["Var"],
    ".arrays.tensor": ["Tensor"],
    ".autodiff.custom": ["Function", "tape", "tape_together"],
    ".autodiff.grad": ["grad"],
    ".autodiff.grad_operation": ["GradOperation"],
    ".autodiff.grad_tester": ["GradTester"],
    ".autodiff.jvp": ["jvp"],
    ".compiler.jit.function": ["jit"],
    ".compiler.pipeline": ["Merge", "PipelineDefinition", "Reset"],
    ".compiler.standard": ["Graph", "Not", "standard_pipeline"],
    ".compiler.subgraphs": ["subgraph", "subgraph_fn"],
    ".compiler.tracing": ["trace"],
    ".registration": ["register_with_jax", "register_with_torch"],
}


def _trace_types(call: Any) -> Any:
    from .arrays.graph import result_types

    return result_types(call)


def _forward_by_formulas(pullback: Any, fields: Any, on_host: bool) -> Any:
    from .autodiff import tangents, transposition

    if pullback.op.jvp is not None:
        return tangents.declared_forward(pullback, fields)
    return transposition.derived_forward(pullback, fields, on_host)


_hooks.forward_by_formulas = _forward_by_formulas
_hooks.find_backend = _frameworks.find_backend
_hooks.torch_backend = _frameworks.find_torch
_hooks.torch_governs_draws = _frameworks.torch_governs_draws
_hooks.jax_is_tracing = _frameworks.jax_is_tracing
_hooks.numpy_dtype = _frameworks.numpy_dtype
_hooks.call_in_dynamo = _frameworks.call_in_dynamo
_hooks.trace_types = _trace_types

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        (module,) = (module for module, names in _LAZY.items() if name in names)
        globals()[name] = getattr(import_module(module, __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
