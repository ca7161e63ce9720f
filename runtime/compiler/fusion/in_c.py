"""The C engine: `driver.c` runs generated loops for arithmetic, and NumPy's own for the rest."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ...core.dtypes import DType, NDArray
from ...core.ndarrays import loop_dtypes
from ...core.shapes import Shape
from ...dataflow.node import Node
from ..program import Program, operands_of
from . import loops
from .elementwise import primitive_of
from .recipe import Recipe
from .settings import Settings
from .toolchain import Unavailable, load, source_of

LONG_ROW = 256
_FAILED = 16
_LONGEST_LOOP = 48  # nodes: bounds the compiler's time, and the arguments of a step


class InC:
    """`generate_all` writes C wherever it can, which repays compiling only for many elements.

    With `by_rows` no block spans two rows, so that a column is a scalar to the loops.
    """

    def __init__(
        self, program: Program, settings: Settings, *, generate_all: bool, by_rows: bool
    ) -> None:
        nodes = program.calls
        for type in (*(v.type for v in program.inputs), *(n.types[0] for n in program.nodes)):
            if type.dtype not in loops.C_TYPES:
                raise Unavailable(f"there is no C for {type.dtype}")
        self._driver = load(source_of("driver.c"), settings).run
        self._driver.argtypes = ctypes.c_char_p, ctypes.py_object

        in_c = set(filter(loops.only_expression_of, nodes))
        if generate_all:
            in_c |= set(filter(loops.expression_of, nodes)) - _sign_sources(nodes)
        borrowed = {node: _numpy_loop(node) for node in nodes if node not in in_c}
        self._capsules = {capsule for capsule, _ in borrowed.values()}
        recipe = Recipe(program, list(_batches(nodes, in_c)))
        self._constants = recipe.constants
        scalars = {value for value in recipe.sources if _is_scalar(value.type.shape, by_rows)}
        bodies = [loops.body_of(s, scalars) if s.nodes[0] in in_c else None for s in recipe.steps]
        # Wide vectors pay where arithmetic is the limit. Where memory is, they are slower, since
        # NumPy aligns arrays to 16 bytes, and so each load spans two cache lines.
        vector_bits = 512 if any(primitive_of(node) is np.tanh for node in in_c) else 256
        generated = _built(dict.fromkeys(filter(None, bodies)), settings, vector_bits)
        self.generated_loops = len(generated)

        # The words of `Recipe` and each `Step` in driver.c.
        arrays = [*recipe.sources, *program.outputs]
        words = [len(arrays), len(recipe.scratch), len(recipe.steps), len(nodes), settings.threads]
        words += [by_rows, *[value in scalars for value in arrays]]
        for step, body in zip(recipe.steps, bodies, strict=True):
            arguments = [*(step.operands if body else operands_of(step.nodes[0])), *step.results]
            words += (generated[body], 0, 0) if body else borrowed[step.nodes[0]][1]
            words += [len(arguments), *[recipe.blocks[value] for value in arguments]]
            words += [0 if value in scalars else value.type.dtype.itemsize for value in arguments]
        self._recipe = np.array(words, np.uintp).tobytes()

    def run(self, operands: Sequence[NDArray], outputs: Sequence[NDArray]) -> int:
        """Fill the outputs, and give NumPy's flags for the floating-point errors on the way."""
        status: int = self._driver(self._recipe, (*operands, *self._constants, *outputs))
        if status & _FAILED:
            raise MemoryError
        return status


def _sign_sources(nodes: Sequence[Node]) -> set[Node]:
    """The nodes that may make a NaN whose sign is read. C's compiler does not keep that sign."""
    found: set[Node] = set()
    for node in reversed(nodes):
        if node in found and node.types[0].dtype.kind == "f":
            found.update(value.node for value in operands_of(node))
        elif primitive_of(node) in (np.copysign, np.signbit):
            found.add(operands_of(node)[-1].node)
    return found


def _is_scalar(shape: Shape, by_rows: bool) -> bool:
    return all(size == 1 for size in (shape[-1:] if by_rows else shape))


def _built(bodies: Collection[str], settings: Settings, vector_bits: int) -> dict[str, Any]:
    """The address of the function for each body."""
    if not bodies:
        return {}
    library = load(loops.library_of(bodies), settings, vector_bits)
    return {
        body: ctypes.cast(library[f"loop{index}"], ctypes.c_void_p).value
        for index, body in enumerate(bodies)
    }


def _batches(nodes: Sequence[Node], in_c: set[Node]) -> Iterator[list[Node]]:
    def shares_a_loop(node: Node) -> bool:
        # Among other work, the long chain of dependencies in tanh would stall the processor.
        return node in in_c and primitive_of(node) is not np.tanh

    for shared, group in itertools.groupby(nodes, shares_a_loop):
        run, length = list(group), _LONGEST_LOOP if shared else 1
        yield from (run[start : start + length] for start in range(0, len(run), length))


def _numpy_loop(node: Node) -> tuple[object, tuple[int, ...]]:
    dtypes = (*[value.type.dtype for value in operands_of(node)], node.types[0].dtype)
    return _look_up_loop(primitive_of(node), dtypes)


class _CallInfo(ctypes.Structure):
    """What NumPy documents for the capsule that `_look_up_loop` asks for by name."""

    _fields_ = (
        ("loop", ctypes.c_size_t),
        ("context", ctypes.c_size_t),
        ("aux", ctypes.c_size_t),
        ("needs_python", ctypes.c_bool),
    )


@functools.cache
def _look_up_loop(ufunc: Any, dtypes: tuple[DType, ...]) -> tuple[object, tuple[int, ...]]:
    """The capsule that must stay alive, and the function, context and data that it holds."""
    problem = Unavailable(f"NumPy lends no loop for {ufunc.__name__} on {dtypes[0]}")
    # Another library's ufunc might call back into Python.
    if ufunc not in vars(np).values() or loop_dtypes(ufunc, *dtypes[:-1]) != dtypes:
        raise problem
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(_CallInfo), ctypes.py_object, ctypes.c_char_p)
    open_capsule = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    try:
        _, capsule = ufunc._resolve_dtypes_and_context(dtypes)
        ufunc._get_strided_loop(capsule)
        info = open_capsule(capsule, b"numpy_1.24_ufunc_call_info").contents
    except (AttributeError, TypeError, ValueError):
        raise problem from None
    if info.needs_python:
        raise problem
    return capsule, (info.loop, info.context, info.aux)
