"""The text of the page "Arguments and results". A standalone package has no tensors or vars."""

from __future__ import annotations

from ..emit.blocks import Block, Entry, Paragraph, Section, Table, blocks, literal
from ..support import ABILITIES, FRAMEWORKS

_RESULTS = {
    "NumPy arrays, lists and scalars": "A NumPy array, also when it has no dimensions.",
    "Any PyTorch, JAX or Dask array": "An array of that framework.",
}
_OWN_RESULTS = {
    "Any ``Tensor``": "A ``Tensor``, recorded for gradients.",
    "Any ``Var``": "A ``Var`` in the same graph.",
}
_OWN_KINDS = {
    "Tensor": "An array that records the operators applied to it, so that ``grad`` or ``backward`` "
    "can differentiate them. It is in ``opdsl.runtime``, as are ``Var`` and ``Graph``.",
    "Var": "A value in a graph. It has a shape and a dtype, but no data until the graph runs. "
    "MegEngine calls it ``SymbolVar``.",
    "Graph": "A computation that is built first and run later. ``input(name, shape, dtype)`` gives "
    "a ``Var``, and ``compile(outputs)`` gives a function of the inputs. MegEngine calls it "
    "``CompGraph``.",
}
_GRADIENTS = (
    "The *Gradient* section of an operator's page gives the formula for each input, and the values "
    "that are saved for it. In a formula, ``grad`` is the gradient that arrives at the output, and "
    "``result`` is the output."
)
# What each row of an operator's table stands for: on NumPy, PyTorch and JAX.
_TRANSFORMS: dict[str, tuple[str | None, ...]] = {
    "reverse": ("opdsl.runtime.grad", "torch.func.grad", "jax.grad"),
    "forward": ("opdsl.runtime.jvp", "torch.func.jvp", "jax.jvp"),
    "vmap": (None, "torch.func.vmap", "jax.vmap"),
    "compile": ("opdsl.runtime.jit", "torch.compile", "jax.jit"),
    "export": (None, "torch.export", "jax.export"),
}
_CELLS = {
    "native": "It runs on the framework's own arrays, or as a compiled kernel of the framework.",
    "through the host": "A kernel gets NumPy arrays on the CPU, and its result is converted back.",
    "in a loop": "The kernel runs once for each member of the batch, which is much slower.",
    "block by block": "Dask runs NumPy's kernel on each block of the leading dimensions.",
    "in one task": "Dask joins each input into one block, which must fit in memory.",
    "no": "The call raises an error. The cell says why.",
    "—": "The framework has no such thing.",
}


def calling(package: str, *, standalone: bool) -> list[Section]:
    results = _RESULTS if standalone else _RESULTS | _OWN_RESULTS
    error = literal(f"{package if standalone else 'opdsl.runtime'}.OpError")
    arrays = blocks(
        "In a signature, ``Array`` stands for each kind of argument in this table. The arguments "
        "decide the kind of the result.",
        Table(("Arguments", "Result"), tuple(tuple(map(Paragraph, x)) for x in results.items())),
        "NumPy arrays may join any other kind. Two frameworks in one call are an error. A wrong "
        f"call raises {error}, which names the operator and the cause.",
    )
    return [
        Section("Arrays", arrays),
        *(Section(kind, blocks(text)) for kind, text in _OWN_KINDS.items() if not standalone),
        Section("Gradients", blocks(_GRADIENTS)),
        Section("What works where", _legend(standalone)),
    ]


def _legend(standalone: bool) -> tuple[Block, ...]:
    columns = slice(int(standalone), 3)
    rows = (
        (ABILITIES[ability], *(literal(name) if name else "—" for name in names[columns]))
        for ability, names in _TRANSFORMS.items()
    )
    header = ("", *[*FRAMEWORKS.values()][columns])
    return blocks(
        "Each operator's page has a table. *Values* is a plain call, *Complex gradients* is "
        "reverse mode on complex values, and the other rows stand for these:",
        Table(header, tuple(tuple(map(Paragraph, row)) for row in rows)),
        "A cell says how the call runs:",
        *(Entry(term, blocks(meaning)) for term, meaning in _CELLS.items()),
    )
