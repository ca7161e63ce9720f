"""How a node is run: NumPy's own function where its rules are proved now, else with checks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from .. import eager, rules
from ..dtypes import DType
from ..eager import NDArray
from ..errors import NoKernelError
from ..node import Node
from ..shapes import ArrayType, is_static, may_equal
from .program import FUSED, PACKED, operands_of, types_of


def builtin_name(node: Node) -> str | None:
    """The name of an operator of `opdsl.ops` that still has its own kernel."""
    op = node.op
    built_in = op.function is not None and op.function.__module__.startswith("opdsl.ops.")
    return op.name if built_in and not op.registered else None


def is_view(node: Node) -> bool:
    """Whether the results may share the first operand's memory."""
    if not (node.op.view and node.inputs and node.inputs[0] is not None):
        return False
    name = builtin_name(node)
    if name is None or not node.types:
        return True
    source, result = node.inputs[0].type, node.types[0]
    sums = name == "_sum_like" and not may_equal(source.shape, result.shape)
    return not (sums or node.fields.get("copy") is True or source.dtype != result.dtype)


def has_plain_fields(node: Node) -> bool:
    """False where a field is an object that might change between now and a run."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, tuple):
            return all(map(is_plain, value))
        return value is None or value is ... or isinstance(value, Number | str | slice | np.dtype)

    return all(map(is_plain, node.fields.values()))


def kernel_of(node: Node) -> Callable[..., Any] | None:
    """The NumPy kernel of a node that does nothing but compute."""
    try:
        return None if node.op.side_effect else node.op.implementation.kernel("numpy").function
    except NoKernelError:  # which is reported when the node runs
        return None


def ufunc_of(node: Node) -> np.ufunc | None:
    """The element-wise ufunc that gives just the node's result, so that nothing needs checking."""
    kernel = kernel_of(node) if node.op.elementwise else None
    if not isinstance(kernel, np.ufunc) or kernel.signature:
        return None
    return kernel if _keeps_dtype(kernel, node) else None


def _is_matrix_product(node: Node) -> bool:
    if kernel_of(node) is not np.matmul or not _keeps_dtype(np.matmul, node):
        return False
    left, right = (value.type.shape for value in operands_of(node))
    fits = len(left) == len(right) == 2 and left[1] == right[0] and is_static(left + right)
    return fits and node.types[0].shape == (left[0], right[1])


def direct(node: Node) -> Callable[..., Any] | None:
    """What NumPy has for the node, where that is known to keep the rules.

    Beside ufuncs, these are the calls that most gradients are made of.
    """
    if node.op is PACKED:
        return node.fields["pack"]  # type: ignore[no-any-return]
    name = builtin_name(node)
    if name == "matrix_transpose":
        return operator.attrgetter("mT")
    if name not in ("sum", "_sum_like"):
        return np.matmul if _is_matrix_product(node) else ufunc_of(node)
    (given, dtype), result = operands_of(node)[0].type, node.types[0]
    if dtype != result.dtype or dtype not in (np.float32, np.float64):
        return None
    if name == "sum":
        axis, keepdims = node.fields["axis"], node.fields["keepdims"]
        return functools.partial(np.add.reduce, axis=axis, keepdims=keepdims)
    shape: Any = result.shape
    if is_view(node) or not is_static(given + shape):
        return None
    padded = (1,) * (len(given) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return lambda x, like: np.add.reduce(x, axes).reshape(shape)


def takes_buffers(node: Node) -> bool:
    """Whether the node can write its results to memory that it is given."""
    return node.op is FUSED or ufunc_of(node) is not None or _is_matrix_product(node)


def _keeps_dtype(ufunc: Any, node: Node) -> bool:
    given = [value.type.dtype for value in node.inputs if value is not None]
    if node.fields or len(given) != len(node.inputs) or len(node.types) != 1:
        return False
    dtypes = loop_dtypes(ufunc, *given)
    return dtypes is not None and dtypes[-1] == node.types[0].dtype


@functools.lru_cache(maxsize=1024)
def loop_dtypes(ufunc: np.ufunc, *given: DType) -> tuple[DType, ...] | None:
    """The dtypes of the operands and the one result in the loop that NumPy would choose."""
    try:
        return ufunc.resolve_dtypes((*given, None)) if ufunc.nout == 1 else None
    except (TypeError, ValueError):
        return None


def checked(node: Node) -> Callable[..., list[NDArray]]:
    """Runs the kernel and holds it to the node's types. Static shapes have passed the rules."""
    op, fields, types, given = node.op, node.fields, node.types, types_of(node)

    def verified(results: list[NDArray]) -> list[NDArray]:
        found = [(result.shape, result.dtype) for result in results]
        if found != types:
            rules.check_results(op, [ArrayType(*type) for type in found], types, given, fields)
        return results

    def with_rules(*operands: NDArray | None) -> list[NDArray]:
        return verified(eager.run(op, operands, fields))

    def without_rules(*operands: NDArray | None) -> list[NDArray]:
        returned = eager.call_kernel(op, operands, fields)
        result = np.asarray(returned) if isinstance(returned, np.generic) else returned
        # The usual case. What is writable shares no memory that the kernel may not view.
        is_own = type(result) is np.ndarray and result.flags.writeable
        if is_own and [(result.shape, result.dtype)] == types:
            return [result]
        return verified(eager.own_results(op, returned, operands))

    static = all(is_static(type.shape) for type in given if type is not None)
    return without_rules if static else with_rules
