"""Loops over rows: their gradients are right, and their work is linear."""

import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt
from opdsl.runtime.arrays import passes, recording
from opdsl.runtime.core import dispatch

KEYS = [0, -1, 2, np.s_[1:], np.s_[::-2, 1], np.s_[None, ..., 0], np.s_[3:1], np.s_[2, 1], ...]


@pytest.mark.parametrize("seed", range(10))
def test_overlapping_slices_have_torchs_derivatives(seed):
    rng = np.random.default_rng(seed)
    data, picks = rng.normal(size=(4, 3)), rng.integers(len(KEYS), size=12)

    def loss(x, pick):
        values = [x, x * x, ops.sin(x)[None][0]]
        parts = [pick(values[i % 3], KEYS[k]) for i, k in enumerate(picks)]
        return sum(ops.sum(part**3) for part in [*parts, *x, values[1]])

    flat = np.arange(12).reshape(4, 3)  # PyTorch has no negative steps
    theirs = torch.func.grad(
        lambda x: loss(x, lambda v, key: v.take(torch.tensor(flat[key].copy())))
    )
    ours = rt.GradOperation(lambda x: loss(x, lambda v, key: v[key]))
    again = rt.GradOperation(lambda x: ops.sum(ours(x) ** 2))
    expected = torch.func.grad(lambda x: (theirs(x) ** 2).sum())(torch.tensor(data))
    for run in (lambda f: f, rt.jit):
        np.testing.assert_allclose(run(ours)(data), theirs(torch.tensor(data)))
        np.testing.assert_allclose(run(again)(data), expected)


def test_iteration_gives_views_and_resolves_one_call(monkeypatch):
    data, resolved, resolve = np.arange(12.0).reshape(4, 3), [], dispatch.resolve
    monkeypatch.setattr(dispatch, "resolve", lambda *args: resolved.append(0) or resolve(*args))
    x = rt.Tensor(data)
    rows = list(x)
    assert len(resolved) == 1
    x += 1
    assert [row.numpy().tolist() for row in rows] == (np.arange(1, 13).reshape(4, 3)).tolist()
    assert [item.item() for item in rows[1]] == [4, 5, 6]
    assert list(x[:0]) == []


def test_slices_of_an_unknown_size_have_a_gradient():
    graph = rt.Graph()
    x = graph.input("x", [None], float)
    gradient = graph.compile([rt.grad(ops.sum(x[1:] * x[:-1]) + x[0], x)])
    assert np.ravel(gradient(np.array([1.0, 2.0, 3.0]))).tolist() == [3, 4, 2]


@pytest.mark.parametrize("create_graph", [False, True])
def test_rows_are_joined_once_and_large_slices_do_not_pile_up(monkeypatch, create_graph):
    kind, joined = passes.TensorPass if create_graph else passes.NumPyPass, []
    unslice = kind.unslice

    def counted(self, like, parts, keys):
        joined.append(len(parts))
        return unslice(self, like, parts, keys)

    monkeypatch.setattr(kind, "unslice", counted)
    x = rt.Tensor(np.ones((50, 2)), requires_grad=True)
    rt.grad(sum(ops.sum(row) for row in x), x, create_graph=create_graph)
    rt.grad(sum(ops.sum(x[1:]) for _ in range(6)), x, create_graph=create_graph)
    assert joined == [50, 2, 2, 2]


def test_a_write_to_a_row_does_not_look_at_the_other_rows(monkeypatch):
    x = rt.Tensor(np.zeros((50, 2)))
    rows = list(x)
    seen = []
    monkeypatch.setattr(x._family.members, "values", None)
    monkeypatch.setattr(recording, "_requires_grad", seen.append)
    rows[3] += 1
    assert x.numpy().sum() == 2
    assert {id(each) for each in seen} & set(map(id, rows)) == {id(rows[3])}


def test_a_write_is_refused_for_as_long_as_a_relative_has_a_history():
    x = rt.Tensor(np.zeros((2, 2)))
    assert x[0].shape == (2,)  # so that it has had a view before it gains a history
    x *= rt.Tensor(1.0, requires_grad=True)
    with rt.no_grad():
        row = x[0]
    with pytest.raises(rt.GradError, match="cannot write to a view"):
        row += 1
    del x
    row += 1
    assert row.numpy().tolist() == [1, 1]
