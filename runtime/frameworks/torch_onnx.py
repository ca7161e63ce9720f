"""Operators under ``torch.onnx.export``, which is shown the kernel in place of the operator.

PyTorch's exporter then translates the kernel's own operations, so no table is kept here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..core.call import Call
from ..errors import NotExportableError, OpError
from .framework import stays_in_framework
from .torch_tensors import run_in_torch


def is_exporting() -> bool:
    """The first test is the cheap one, and spares an eager call the import of `torch.onnx`."""
    return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()


def trace(call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
    """The results of the kernel that ONNX can hold. An ONNX model has no gradients to keep."""
    op = call.op
    if op.side_effect:
        raise NotExportableError(op.name, "cannot be exported to ONNX, which has no side effects")
    if stays_in_framework(call):
        return run_in_torch(call, operands)
    if op.implementation.portable is None:
        raise NotExportableError(
            op.name,
            "cannot be exported to ONNX, since its kernel is opaque or native; a portable kernel "
            'beside it would do, as in kernel={"numpy": this_one, "default": portable}',
        )
    # A native kernel was given for "torch". The resolved call is shared, so it must not change.
    portable = Call(op, call.backend, call.operand_types, call.fields, call.result_types)
    portable.kernel = op.implementation.kernel("default")
    return run_in_torch(portable, operands)


def convert(call: Call, operands: Sequence[Any]) -> list[torch.Tensor]:
    """`trace`, for a custom operator in a program that was exported earlier."""
    try:
        return trace(call, operands)
    except OpError as error:
        # PyTorch appends the graph's node to the first argument, which would split the message.
        error.args = (str(error),)
        raise
