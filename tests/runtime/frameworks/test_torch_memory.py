"""A PyTorch kernel may return a tensor that it keeps."""

import numpy as np
import pytest
import torch

from opdsl import runtime as rt

SPEC = """
decl_opr("Through", inputs=["x"], shape="elementwise")
decl_opr("Recorded", inputs=["x"], shape="elementwise", grad={"x": "grad"})
"""


@pytest.fixture(scope="module", params=["through", "recorded"])
def op(request, build_package):
    return getattr(build_package(SPEC), request.param)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("make", "then"),
    [
        (torch.arange, lambda table: table),
        (torch.arange, lambda table: table[:]),
        (torch.arange, lambda table: table.detach()),
        (torch.arange, lambda table: table.data[:]),
        (lambda n: torch.arange(n).untyped_storage(), lambda table: torch.empty(0).set_(table)),
        (lambda n: np.arange(n, dtype="float32"), torch.from_numpy),
        (lambda n: np.arange(n, dtype="float32"), lambda table: table),
    ],
)
def test_a_write_to_a_result_does_not_reach_it(op, make, then, mode):
    table = make(3.0)
    rt.register_kernel(op, lambda x: then(table), backend="torch")
    with mode():
        for _ in range(2):
            result = op(torch.ones(3))
            assert result.tolist() == [0, 1, 2]
            result += 10


def test_nor_a_parameter_that_it_is_a_view_of(op):
    table = torch.arange(3.0, requires_grad=True)
    rt.register_kernel(op, lambda x: table[:], backend="torch")
    op(torch.ones(3)).detach().add_(10)
    assert table.tolist() == [0, 1, 2]


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("compute", [torch.exp, lambda x: (x + 1).view(3)])
def test_new_memory_is_copied_too_and_keeps_its_history(op, compute, requires_grad):
    made = []

    def kernel(x):
        y = compute(x)
        made.append(y.data_ptr())
        return y

    rt.register_kernel(op, kernel, backend="torch")
    x = torch.ones(3, requires_grad=requires_grad)
    result = op(x)
    assert len(made) == 1
    assert result.data_ptr() != made[0]
    assert torch.equal(result, compute(x))
    assert result.requires_grad == requires_grad
