"""Seeded programs with broadcasting, reuse, dead branches and writes, against torch."""

import operator
import random

import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

SHAPES = [(), (1,), (3,), (2, 1), (2, 3), (1, 3)]
STEPS = {
    "add": lambda xp, a, b: a + b,
    "subtract": lambda xp, a, b: a - b * 0.5,
    "multiply": lambda xp, a, b: a * b,
    "divide": lambda xp, a, b: a / (b * b + 1),
    "tanh": lambda xp, a, b: xp.tanh(a),
    "exp": lambda xp, a, b: xp.exp(xp.sin(a)),
    "where": lambda xp, a, b: xp.where(a > 0.1, a * a, b),
    "sum": lambda xp, a, b: xp.sum(a) * 0.3,
    "detach": lambda xp, a, b: a.detach() * b,
    "view": lambda xp, a, b: a[...],
    "add_": lambda xp, a, b: operator.iadd(a, b),
    "multiply_": lambda xp, a, b: operator.imul(a, b),
}


def program(seed):
    rng = random.Random(seed)
    inputs = [np.random.default_rng([seed, i]).normal(size=rng.choice(SHAPES)) for i in range(3)]
    steps = [(rng.choice(list(STEPS)), rng.randrange(n), rng.randrange(n)) for n in range(3, 13)]
    return inputs, steps, rng.sample(range(13), 3)


def run(xp, grad, xs, steps, used):
    """The value, its gradients, and the gradients of their squared norm."""
    pool = [x * 1 for x in xs]
    for name, i, j in steps:
        a, b = pool[i], pool[j]
        if name.endswith("_") and not fits(a, b):
            name = name[:-1]
        pool.append(STEPS[name](xp, a, b))
    value = sum(xp.sum(pool[i] * pool[i]) for i in used) + sum(xp.sum(x * x * x) for x in xs)
    first = grad(value, xs)
    return [value, *first, *grad(sum(xp.sum(g * g) for g in first), xs)]


def fits(a, b):
    return np.broadcast_shapes(a.shape, b.shape) == tuple(a.shape)


def by_torch(inputs, steps, used):
    def grad(target, xs):
        return torch.autograd.grad(target, xs, create_graph=True)

    xs = [torch.tensor(x, requires_grad=True) for x in inputs]
    # This keeps a copy of any saved value that is written to, so every program has an answer.
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        return [t.detach().numpy() for t in run(torch, grad, xs, steps, used)]


def our_grad(target, xs):
    return rt.grad(target, xs, create_graph=True)


def eagerly(inputs, steps, used):
    xs = [rt.Tensor(x, requires_grad=True) for x in inputs]
    return [t.numpy() for t in run(ops, our_grad, xs, steps, used)]


def traced(inputs, steps, used):
    return rt.jit(lambda *xs: run(ops, our_grad, list(xs), steps, used))(*inputs)


@pytest.mark.parametrize("ours", [eagerly, traced])
def test_random_programs_agree_with_torch_or_are_refused(ours):
    answered = written = 0
    for seed in range(200):
        inputs, steps, used = program(seed)
        try:
            found = ours(inputs, steps, used)
        except rt.OpError as error:
            assert "view" in str(error) or "modified in place" in str(error), seed
            continue
        for got, want in zip(found, by_torch(inputs, steps, used), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-10, err_msg=f"seed {seed}")
        answered += 1
        written += any(name.endswith("_") for name, _, _ in steps)
    assert answered > 100 and written > 50
