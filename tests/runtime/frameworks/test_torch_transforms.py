import pytest
import torch
from torch.autograd.functional import hessian, jacobian
from torch.testing import assert_close

from opdsl import ops

WEIGHT = torch.linspace(-1, 2, 6).reshape(3, 2)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.relu, torch.relu),
        (ops.tanh, torch.tanh),
        (ops.softmax, lambda x: torch.softmax(x, -1)),
        (lambda x: ops.matmul(x, WEIGHT), lambda x: x @ WEIGHT),
        (ops.sum, torch.sum),
        (lambda x: ops.mean(x, axis=0), lambda x: x.mean(0)),
        (lambda x: ops.max(x, axis=1), lambda x: x.amax(1)),
        (lambda x: ops.multiply(x, x[0]), lambda x: x * x[0]),
        (lambda x: ops.concat([x, x]), lambda x: torch.cat([x, x])),
        (lambda x: ops.cumulative_sum(x, axis=1), lambda x: x.cumsum(1)),
        (lambda x: ops.sort(x), lambda x: x.sort().values),
        (lambda x: ops.var(x), lambda x: x.var(correction=0)),
    ],
)
def test_vectorized_derivatives(ours, theirs):
    x = torch.tensor([[0.5, -1.0, 2.0], [1.5, 0.25, -3.0]])
    assert_close(jacobian(ours, x, vectorize=True), jacobian(theirs, x))
    found = hessian(lambda x: ours(x).sin().sum(), x, vectorize=True)
    assert_close(found, hessian(lambda x: theirs(x).sin().sum(), x))


def test_vectorized_jacobian_through_a_formula_with_an_opaque_kernel(lib):
    x = torch.tensor([1.0, 2.0, 3.0])
    assert_close(jacobian(lambda x: lib.times(x, x), x, vectorize=True), torch.diag(2 * x))
    assert_close(jacobian(lib.backwards, x, vectorize=True), torch.eye(3).flip(0))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda y: ops.where(y > 2, y, 0.0), lambda y: torch.where(y > 2, y, 0.0)),
        (ops.relu, torch.relu),
        (lambda y: ops.multiply(y, ops.sum(y)), lambda y: y * y.sum()),
        (lambda y: ops.maximum(y[:, None], y), lambda y: torch.maximum(y[:, None], y)),
        (ops.mean, torch.mean),
    ],
)
def test_formulas_broadcast_over_a_size_that_depends_on_the_data(ours, theirs):
    torch.compiler.reset()
    function = torch.compile(
        lambda x: ours(ops.unique_values(x)).sum(), fullgraph=True, backend="aot_eager"
    )
    x = torch.tensor([3.0, -1.0, 4.0], requires_grad=True)
    found, expected = function(x), theirs(x.sort().values).sum()
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y, x) for y in (found, expected)))
