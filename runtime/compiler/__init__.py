"""From a graph to a function.

`capture` turns a graph into a `Program`. The steps in `standard` pass it on, each making a new
one, until `export` generates the Python that runs it.
"""

from .function import CompiledFunction
from .pipeline import Merge, PipelineDefinition, Reset
from .standard import Not, compile_graph, standard_pipeline
from .subgraphs import subgraph, subgraph_fn
from .tracing import jit, trace

__all__ = [
    "CompiledFunction",
    "Merge",
    "Not",
    "PipelineDefinition",
    "Reset",
    "compile_graph",
    "jit",
    "standard_pipeline",
    "subgraph",
    "subgraph_fn",
    "trace",
]
