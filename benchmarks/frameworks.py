"""The cost of an eager call on a framework's arrays, beside what its users would write by hand."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from opdsl import ops

from .harness import SHORT_ROUNDS, Contenders, Row, best_times, check_equal, relative
from .libraries import built

_GAIN = """
decl_opr(
    "Gain",
    inputs=["x", "weight"],
    params=[Field("by", float, 2.0)],
    kernel=lambda x, weight, *, by: x * weight * by,
    shape="(..., d), (d) -> (..., d)",
    dtypes="real floating",
    grad={"x": "grad * weight * by", "weight": "grad * x * by"},
)
"""


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "gains.py")
        spec.write_text(_GAIN)
        yield from _torch(built(spec, Path(folder, "out"), "gains").gain)


def _row(work: str, target: float, contenders: Contenders) -> Row:
    """The first contender is the unit."""
    check_equal(contenders)
    unit = next(iter(contenders))
    return Row(work, f"x {unit}", relative(best_times(contenders, **SHORT_ROUNDS), unit), target)


def _by_hand() -> Callable[..., Any]:
    @torch.library.custom_op("by_hand::gain", mutates_args=())
    def gain(x: torch.Tensor, weight: torch.Tensor, by: float) -> torch.Tensor:
        return torch.from_numpy(x.numpy() * weight.numpy() * by)

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.by = inputs[2]

    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        x, weight = ctx.saved_tensors
        return grad * weight * ctx.by, grad * x * ctx.by, None

    gain.register_autograd(backward, setup_context=setup_context)
    return gain


def _torch(gain: Callable[..., Any]) -> Iterator[Row]:
    x, weight, by_hand = torch.linspace(-1, 1, 8), torch.linspace(1, 2, 8), _by_hand()
    yield _row(
        "torch, an opaque kernel, 8 float32",
        0.7,
        {"custom_op": lambda: by_hand(x, weight, 3.0), "opdsl": lambda: gain(x, weight, by=3.0)},
    )
    leaves, grad = (x.clone().requires_grad_(), weight.clone().requires_grad_()), torch.ones(8)
    yield _row(
        "torch, an opaque kernel, forward and backward, 8 float32",
        1,
        {
            "custom_op": lambda: torch.autograd.grad(by_hand(*leaves, 3.0), leaves, grad),
            "opdsl": lambda: torch.autograd.grad(gain(*leaves, by=3.0), leaves, grad),
        },
    )
    yield _row(
        "torch, ops.add, 8 float32",
        3,
        {"torch.add": lambda: torch.add(x, weight), "opdsl": lambda: ops.add(x, weight)},
    )
