"""Operators below a dispatch mode, where PyTorch turns much of itself off."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from opdsl import ops
from opdsl import runtime as rt


@pytest.mark.parametrize("transform", [lambda f: f, torch.vmap])
def test_a_kernel_keeps_its_lazy_conjugate(transform):
    rt.register_with_torch(ops)
    x = torch.tensor([[1 + 2j, 3 - 1j], [2j, 1 + 1j]], requires_grad=True)
    with FlopCounterMode(display=False):
        found = transform(torch.ops.opdsl__ops.vecdot.default)(x, x)
    expected = torch.linalg.vecdot(x, x)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.real.sum(), x) for y in (found, expected)))
