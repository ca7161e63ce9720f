"""The installed library against SciPy and PyTorch."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.signal
import signals
import torch

RECOVER = runpy.run_path(str(Path(__file__).parents[1] / "recover.py"))


@pytest.mark.parametrize("order", [1, 2, 6])
def test_lfilter_is_scipys(order):
    b, a = scipy.signal.butter(order, 0.3)
    x = np.random.default_rng(order).normal(size=(3, 500))
    expected = scipy.signal.lfilter(b, 2 * a, x)
    np.testing.assert_allclose(signals.lfilter(b, 2 * a, x), expected, atol=1e-12)


def test_lfilter_has_every_derivative():
    torch.manual_seed(0)
    b, x = torch.randn(2, 1, 4, dtype=torch.float64), torch.randn(3, 6, dtype=torch.float64)
    a = torch.tensor([1.5, -0.6, 0.2], dtype=torch.float64)
    inputs = [each.requires_grad_() for each in (b, a, x)]
    assert torch.autograd.gradcheck(signals.lfilter, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(signals.lfilter, inputs)


def test_lfilter_refuses_a_leading_zero():
    with pytest.raises(signals.OpError, match="lfilter: a needs a first coefficient"):
        signals.lfilter([1.0], [0.0, 1.0], [1.0])


def test_nms_keeps_what_a_plain_search_keeps():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 20, (200, 2))
    boxes, scores = np.hstack([corners, corners + rng.uniform(1, 9, (200, 2))]), rng.random(200)
    low, high = boxes[:, :2], boxes[:, 2:]
    both = (np.minimum(high, high[:, None]) - np.maximum(low, low[:, None])).clip(0).prod(-1)
    ratios = both / (both.diagonal() + both.diagonal()[:, None] - both)
    expected = []
    for i in np.argsort(-scores):
        if (ratios[i, expected] <= 0.3).all():
            expected.append(i)
    assert 10 < len(expected) < 200
    assert signals.nms(boxes, scores, threshold=0.3).tolist() == expected


def test_the_spectrogram_is_torchs():
    x = torch.randn(2, 1000, dtype=torch.float64, generator=torch.manual_seed(0))
    window = torch.hann_window(64, dtype=x.dtype)
    expected = torch.stft(x, 64, 24, window=window, center=False, return_complex=True).abs() ** 2
    torch.testing.assert_close(signals.spectrogram(x, size=64, hop=24), expected.mT)


def test_the_spectrogram_of_integers_is_that_of_their_values():
    x = np.arange(-500, 500, dtype="int16")
    np.testing.assert_array_equal(signals.spectrogram(x), signals.spectrogram(x.astype(float)))


def test_dropout_drops_its_share_and_its_gradient_drops_the_same():
    x = torch.ones(10_000, requires_grad=True)
    y = signals.dropout(x, p=0.2, rng=0)
    y.sum().backward()
    assert (y == 0).float().mean().item() == pytest.approx(0.2, abs=0.02)
    assert torch.equal(x.grad, y)

    def dropped(x):
        return signals.dropout(x, rng=jax.random.key(0))

    ones = jax.numpy.ones(100)
    np.testing.assert_array_equal(jax.grad(lambda x: dropped(x).sum())(ones), dropped(ones))


def test_a_weighting_follows_the_standards_curve():
    def gain(f):
        poles = (f**2 + 20.6**2) * np.hypot(f, 107.7) * np.hypot(f, 737.9) * (f**2 + 12194**2)
        return 20 * np.log10(f**4 / poles)

    hertz = np.geomspace(20, 19_000, 50)
    np.testing.assert_allclose(signals.a_weighting(hertz), gain(hertz) - gain(1000), atol=0.2)


@pytest.mark.parametrize("way", ["with_torch", "with_jax"])
def test_the_coefficients_are_recovered(way):
    b, poles = RECOVER[way]()
    np.testing.assert_allclose([*b, 1, *poles], [*RECOVER["B"], *RECOVER["A"]], atol=0.01)
