"""Seeded programs give the same bits compiled as they do eagerly."""

import os
import random

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt

UNARY = [
    ops.negative,
    ops.abs,
    ops.sin,
    ops.exp,
    ops.tanh,
    ops.square,
    ops.sigmoid,
    ops.relu,
    ops.floor,
    ops.identity,
    ops.zeros_like,
    ops.require_input_dynamic_storage,
    lambda x: ops.sqrt(ops.abs(x)),
    lambda x: ops.clip(x, -1, 0.5),
    lambda x: x**2,
    lambda x: x * 1,
    lambda x: x * 0,
    lambda x: x + 0.0,
    lambda x: x + -0.0,
    lambda x: 0 - x,
    lambda x: x - x,
    lambda x: ops.negative(-x),
    lambda x: x.T.T,
    lambda x: x.T if x.ndim == 2 else x,
    lambda x: x[::-1] if x.ndim else x,
    lambda x: x[..., None][..., 0],
    lambda x: ops.sum(x, axis=-1, keepdims=True) if x.ndim else x,
    lambda x: ops.sum(x, axis=0) if x.ndim else x,
    lambda x: ops.astype(ops.astype(x, "float32"), x.dtype),
    lambda x: ops.astype(x, x.dtype),
    lambda x: x * ops.astype(x > 0, "int32"),
    lambda x: x + ops.exp(ops.ones_like(x)),
]
BINARY = [
    ops.add,
    ops.subtract,
    ops.multiply,
    ops.divide,
    ops.maximum,
    lambda a, b: ops.where((a < b) | (a == 0), a, b * 2),
    lambda a, b: ops.virtual_dep([a, b]),
    lambda a, b: a @ b if a.ndim == b.ndim == 2 and 1 not in (*a.shape, *b.shape) else a + b,
]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1.0]
STEPS = ["infer", "validate", "opt", "fuse", "plan"]


def random_program(rng):
    recipe = [
        (rng.choice(UNARY), [rng.random()])
        if rng.random() < 0.5
        else (rng.choice(BINARY), [rng.random(), rng.random()])
        for _ in range(rng.randint(1, 25))
    ]
    picks = [rng.random() for _ in range(3)]

    def program(*inputs):
        values = list(inputs)
        for function, sources in recipe:
            values.append(function(*[values[int(len(values) * s**0.5)] for s in sources]))
        return [values[-1], *(values[int(len(values) * pick)] for pick in picks)]

    return program


def random_arrays(seed, n):
    rng = np.random.default_rng(seed)
    shapes = [(n, n), (n, n), (n, 1), (n,), ()]
    arrays = [rng.normal(size=shapes[i]) for i in [0, *rng.integers(5, size=2)]]
    for array in arrays if seed % 3 == 0 else ():
        np.copyto(array, rng.choice(SPECIAL, array.shape), where=rng.random(array.shape) < 0.2)
    layouts = [np.asarray, np.asarray, np.transpose, np.flip]
    return [np.asarray(layouts[rng.integers(4)](a)) if a.shape == (n, n) else a for a in arrays]


def with_gradients(program, inputs):
    outputs = program(*inputs)
    return outputs + rt.grad(ops.sum(outputs[0]) + ops.sum(inputs[0]), inputs)


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPDSL_TEST_PROGRAMS", 60))))
def test_values_and_gradients_match_eager(seed, monkeypatch):
    rng = random.Random(seed)
    program, n = random_program(rng), rng.choice([0, 2, 3, 3, 9, 9, 20, 200])
    monkeypatch.setenv("OPDSL_C", str(int(seed % 4 > 0)))
    arrays = random_arrays(seed, n)
    originals = [array.copy() for array in arrays]
    graph = rt.Graph()
    hidden = [[None if size == n and seed % 2 else size for size in a.shape] for a in arrays]
    inputs = [graph.input(f"x{i}", shape, "float64") for i, shape in enumerate(hidden)]
    outputs = with_gradients(program, inputs)
    with np.errstate(all="ignore"):
        values = program(*arrays)
        tensors = with_gradients(program, [rt.Tensor(a, requires_grad=True) for a in arrays])
        unchanged = graph.compile(outputs, steps=["export"])(*arrays)
        for got, tensor in zip(unchanged[4:], tensors[4:], strict=True):
            np.testing.assert_allclose(got, tensor.numpy(), rtol=1e-6, atol=1e-9)
        for steps in [[], *([rt.Not(name)] for name in STEPS), ["fuse", "export"]]:
            function = graph.compile(outputs, steps=steps)
            calls = [function(*arrays) for _ in range(1 if steps else 4)]
            for results in calls:
                for got, want in zip(results, [*values, *unchanged[4:]], strict=True):
                    np.testing.assert_array_equal(got, want, strict=True)
                    assert np.array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))
            everything = [result for results in calls for result in results]
            for index, result in enumerate(everything):
                assert type(result) is np.ndarray and result.flags.writeable
                assert not any(np.shares_memory(result, o) for o in arrays + everything[:index])
    for array, original in zip(arrays, originals, strict=True):
        np.testing.assert_array_equal(array, original)
