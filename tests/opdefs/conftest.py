import numpy as np
import pytest
import torch

from opdsl import runtime as rt


def derivatives(function, inputs, lift, grad, order):
    """The value, then the gradients of each order along seeded random directions."""
    rng = np.random.default_rng(0)
    wrt = [x for x in inputs if "float" in str(x.dtype)]
    found = last = [function(*inputs)]
    for level in range(order):
        pieces = [grad(y, wrt, lift(rng, y, (level, i))) for i, y in enumerate(last)]
        last = [sum(each[1:], each[0]) for each in zip(*pieces, strict=True)]
        found = found + last
    return found


def torch_grad(y, wrt, dout):
    if not y.requires_grad:
        return [torch.zeros_like(x) for x in wrt]
    options = {"create_graph": True, "allow_unused": True, "materialize_grads": True}
    return torch.autograd.grad(y, wrt, dout, **options)


@pytest.fixture(scope="session")
def matches_torch():
    """Checks a value and its gradients, on tensors and in a graph that knows no sizes.

    Where torch's gradient is NaN, any answer passes.
    """

    def check(function, reference, *arrays, order=2, rtol=1e-9, atol=1e-11):
        arrays = [np.asarray(array) for array in arrays]
        douts = {}

        def draw(rng, y, key):
            douts[key] = rng.normal(size=tuple(y.shape))
            return torch.tensor(douts[key])

        def run(inputs):
            def grad(y, wrt, dout):
                return rt.grad(y, wrt, dout=dout, create_graph=True)

            return derivatives(function, inputs, lambda rng, y, key: douts[key], grad, order)

        tensors = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
        expected = [
            t.numpy(force=True) for t in derivatives(reference, tensors, draw, torch_grad, order)
        ]

        eager = run([rt.Tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays])
        graph = rt.Graph()
        inputs = [graph.input(f"x{i}", [None] * a.ndim, a.dtype) for i, a in enumerate(arrays)]
        compiled = graph.compile(run(inputs), steps=[rt.Not("fuse")])(*arrays)

        for found in ([tensor.numpy() for tensor in eager], compiled):
            for index, (got, wanted) in enumerate(zip(found, expected, strict=True)):
                assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
                judged = ~np.isnan(wanted) | (index == 0)
                np.testing.assert_allclose(got[judged], wanted[judged], rtol, atol, err_msg=index)

    return check
