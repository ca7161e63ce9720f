from functools import partial

import dask.array as da
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opdsl import ops
from opdsl import runtime as rt

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ACTIVATIONS = {
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
    "softplus": partial(F.softplus, threshold=100),
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}
ALONG_AN_AXIS = ["softmax", "log_softmax", "logsumexp"]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def pair(name, axis):
    return partial(getattr(ops, name), axis=axis), partial(getattr(torch, name), dim=axis)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("x", [[-1e4, -30, -2, -0.1, 0, 0.1, 2, 30, 1e4], 0.5, np.zeros((2, 0))])
def test_activations_match_torch(name, x, matches_torch):
    matches_torch(getattr(ops, name), ACTIVATIONS[name], x)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_activations_take_the_largest_floats(name, dtype):
    largest = np.finfo(dtype).max
    x = rt.Tensor(np.array([-largest, largest], dtype), requires_grad=True)
    y = getattr(ops, name)(x)
    slope = rt.grad(y, x, dout=np.ones(2, dtype))
    value, steepness = (1, 0) if name == "sigmoid" else (largest, 1)
    assert (y.numpy().tolist(), slope.numpy().tolist()) == ([0, value], [0, steepness])


def test_tails_keep_their_relative_accuracy():
    np.testing.assert_allclose([ops.sigmoid(-700.0), ops.softplus(-700.0)], np.exp(-700.0))


def test_a_near_certain_class_keeps_its_small_loss():
    x = np.float32([0, -30])
    small = [-ops.log_softmax(x)[0], ops.logsumexp(x), ops.cross_entropy(x, 0)]
    np.testing.assert_allclose(small, np.exp(-30), rtol=1e-6)


def test_relu_stops_an_infinite_gradient():
    x = rt.Tensor([-1.0, 0.0], requires_grad=True)
    assert rt.grad(ops.relu(x), x, dout=[np.inf, np.inf]).numpy().tolist() == [0, 0]


@pytest.mark.parametrize("name", ALONG_AN_AXIS)
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("x", [normal(3, 4), normal(3, 4) * 1000, normal(2, 0)])
def test_softmax_and_its_relatives_match_torch(name, axis, x, matches_torch):
    matches_torch(*pair(name, axis), x)


@pytest.mark.parametrize("name", ALONG_AN_AXIS)
def test_masked_scores_match_torch(name, matches_torch):
    matches_torch(*pair(name, -1), [[0.5, -np.inf, 2.0]])


def test_softmax_over_several_axes(matches_torch):
    flat = lambda x: torch.softmax(x.flatten(1), 1).reshape(x.shape)  # noqa: E731
    matches_torch(partial(ops.softmax, axis=(1, 2)), flat, normal(2, 3, 2))


def test_logsumexp_of_infinities():
    x = np.array([[-np.inf, -np.inf], [np.inf, 0.0], [np.inf, -np.inf], [np.nan, 0.0]])
    np.testing.assert_array_equal(ops.logsumexp(x, axis=1), [-np.inf, np.inf, np.inf, np.nan])


def test_gradient_of_logsumexp_sums_to_one_for_huge_scores():
    x = rt.Tensor([1e30, 1e30], requires_grad=True)
    assert rt.grad(ops.logsumexp(x), x).numpy().tolist() == [0.5, 0.5]


@pytest.mark.parametrize("given", [[], ["weight"], ["bias"], ["weight", "bias"]])
@pytest.mark.parametrize("features", [(4,), (3, 4)])
def test_layer_norm_matches_torch(given, features, matches_torch):
    def named(function):
        return lambda x, *affine: function(x, **dict(zip(given, affine, strict=True)))

    ours = partial(ops.layer_norm, axis=tuple(range(-len(features), 0)))
    theirs = partial(F.layer_norm, normalized_shape=features)
    affine = [normal(*features) + offset for offset in range(len(given))]
    matches_torch(named(ours), named(theirs), normal(2, 3, 4), *affine)


def test_layer_norm_of_constant_and_distant_features(matches_torch):
    x = np.array([[3.0, 3.0, 3.0], [1e6, 1e6 + 1, 1e6 + 3]])
    matches_torch(ops.layer_norm, lambda x: F.layer_norm(x, (3,)), x, order=1, rtol=1e-6)


def test_layer_norm_in_half_precision_does_not_overflow():
    x = rt.Tensor(np.float16([-1000, 0, 3000]), requires_grad=True)
    exact = torch.tensor([-1000.0, 0.0, 3000.0], requires_grad=True)
    y, expected = ops.layer_norm(x), F.layer_norm(exact, (3,))
    (y[0] * 100).backward(), (expected[0] * 100).backward()
    np.testing.assert_allclose(y.numpy(), expected.detach(), rtol=1e-3)
    np.testing.assert_allclose(x.grad.numpy(), exact.grad, rtol=1e-2)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("logits", "labels", "axis"),
    [
        (normal(4, 3), [2, 0, 1, 1], -1),
        (normal(4, 3) * 1000, [2, 0, 1, 1], -1),
        (normal(3), 1, 0),
        (normal(2, 3, 2), [[0, 2], [1, 1]], 1),
        ([[0.5, -np.inf, 2.0]], [0], -1),
    ],
)
def test_cross_entropy_matches_torch(logits, labels, axis, reduction, matches_torch):
    ours = partial(ops.cross_entropy, axis=axis, reduction=reduction)
    matches_torch(ours, partial(F.cross_entropy, reduction=reduction), logits, labels)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_that_is_no_class_is_never_a_plausible_loss(label):
    logits, labels = normal(2, 3), np.array([0, label])
    for convert in (np.asarray, torch.tensor, jnp.asarray, da.from_array):
        with pytest.raises(rt.OpError, match=f"cross_entropy.* {label} "):
            np.asarray(ops.cross_entropy(convert(logits), convert(labels)))


def test_mismatched_shapes_are_refused():
    with pytest.raises(rt.ShapeError, match=r"cross_entropy.*labels has shape \(1,\)"):
        ops.cross_entropy(normal(2, 3), [0])
    with pytest.raises(rt.ShapeError, match=r"layer_norm.*weight has shape \(2, 3\)"):
        ops.layer_norm(normal(3), normal(2, 3))


def test_layer_norm_rounds_its_bfloat16_gradient_once():
    x, dy = (torch.tensor(normal(*shape)).bfloat16() for shape in [(4, 32), (1, 4, 32)])
    wide = x.double().requires_grad_()
    (expected,) = torch.autograd.grad(F.layer_norm(wide, [32]), wide, dy[0].double())
    assert torch.equal(ops._layer_norm_backward(dy[0], x), expected.bfloat16())
