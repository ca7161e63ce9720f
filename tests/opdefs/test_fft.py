"""The fft extension, against NumPy's values and PyTorch's gradients."""

import inspect
from functools import partial

import array_api_strict
import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

ONE = [
    {},
    {"axis": 1, "norm": "ortho"},
    {"n": 1},
    {"n": 3, "axis": 1, "norm": "forward"},
    {"n": 4},
    {"n": 11, "axis": -3, "norm": "ortho"},
    {"n": 12},
]
SEVERAL = [
    {},
    {"axes": (2, 1), "norm": "ortho"},
    {"s": (3,), "axes": (0,)},
    {"s": (7, 3), "axes": (0, -1), "norm": "forward"},
    {"s": (-1, 12), "axes": (2, 1)},
]
CALLS = [
    (name, fields) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for fields in ONE
]
CALLS += [(name, fields) for name in ("fftn", "ifftn", "rfftn", "irfftn") for fields in SEVERAL]
CALLS += [(name, fields) for name in ("fftshift", "ifftshift") for fields in ({}, {"axes": 2})]
each_call = pytest.mark.parametrize(("name", "fields"), CALLS, ids=str)

LIFTS = {
    "numpy": np.asarray,
    "tensor": rt.Tensor,
    "torch": torch.tensor,
    "jax": jnp.asarray,
    "dask": partial(da.from_array, chunks=2),
}


def random(shape, *, real):
    rng = np.random.default_rng(0)
    return rng.normal(size=shape) if real else rng.normal(size=shape) + 1j * rng.normal(size=shape)


def input_of(name):
    return random((3, 4, 5), real=name in ("rfft", "ihfft", "rfftn"))


def values(array):
    return array.numpy() if isinstance(array, rt.Tensor | torch.Tensor) else np.asarray(array)


def in_torch(name, fields):
    renamed = {{"axis": "dim", "axes": "dim"}.get(key, key): v for key, v in fields.items()}
    return partial(getattr(torch.fft, name), **renamed)


@pytest.mark.parametrize("name", array_api_strict.fft.__all__)
def test_each_function_has_the_standard_parameters(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind is p.KEYWORD_ONLY, p.default) for p in found]

    assert parameters(rt.Tensor(1.0).__array_namespace__().fft) == parameters(array_api_strict.fft)


@each_call
def test_single_precision_values_are_numpys_on_every_backend(name, fields):
    x = input_of(name)
    x = x.astype("complex64" if np.iscomplexobj(x) else "float32")
    expected = getattr(np.fft, name)(x, **fields)
    for backend, lift in LIFTS.items():
        found = getattr(ops.fft, name)(lift(x), **fields)
        assert type(found) is type(lift(x)) and found.shape == expected.shape
        np.testing.assert_allclose(
            values(found), expected, 1e-5, 1e-5, err_msg=backend, strict=True
        )


@each_call
def test_gradients_are_pytorchs(name, fields):
    function, x = partial(getattr(ops.fft, name), **fields), input_of(name)
    leaf = torch.tensor(x, requires_grad=True)
    y = in_torch(name, fields)(leaf)
    dout = random(tuple(y.shape), real=not y.is_complex())
    (expected,) = torch.autograd.grad(y, leaf, torch.tensor(dout))

    tensor, graph = rt.Tensor(x, requires_grad=True), rt.Graph()
    var = graph.input("x", (None,) * 3, x.dtype)
    with jax.enable_x64():
        on_jax = np.conj(jax.vjp(function, jnp.asarray(x))[1](jnp.asarray(dout.conj()))[0])
    for found in (
        rt.grad(function(tensor), [tensor], dout=dout)[0].numpy(),
        graph.compile(rt.grad(function(var), [var], dout=dout), steps=[rt.Not("fuse")])(x)[0],
        torch.autograd.grad(function(leaf), leaf, torch.tensor(dout))[0].numpy(force=True),
        on_jax,
    ):
        np.testing.assert_allclose(found, expected.numpy(force=True), atol=1e-12, strict=True)


@pytest.mark.parametrize("lift", LIFTS.values(), ids=LIFTS)
def test_corners_on_which_the_libraries_differ(lift):
    def check(function, x, expected, **fields):
        found = values(function(lift(x), **fields))
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5, strict=True)

    x = random((2, 3, 2, 3), real=True).astype("float32")
    check(ops.fft.fftn, x, np.fft.fftn(x))
    check(ops.fft.irfftn, x, np.fft.irfftn(x), s=[-1] * 4)
    check(ops.fft.rfftn, x, np.fft.rfftn(x, (4, 3), (2, 3)), s=(4, -1))
    check(ops.fft.fftn, x, x.astype("complex64"), axes=())
    check(ops.fft.rfft, x.astype("float16"), np.fft.rfft(x.astype("float16").astype("float32")))
    check(ops.fft.rfft, x[:0], np.zeros((0, 3, 2, 2), "complex64"))
    check(ops.fft.irfft, x[..., :0], np.zeros((2, 3, 2, 4), "float32"), n=4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.fft.rfft(np.ones(2, complex)), "fft.rfft: .*complex128"),
        (lambda: ops.fft.fft(np.ones(0)), "fft.fft: the signal needs a point"),
        (lambda: ops.fft.irfft(np.ones(1)), "fft.irfft: the signal needs a point"),
        (lambda: ops.fft.fftn(np.ones(2), s=(0,)), "fft.fftn: the signal needs a point"),
        (lambda: ops.fft.fftn(np.ones(2), axes=(0, -1)), "fft.fftn: repeated axis"),
        (lambda: ops.fft.fftn(np.ones(2), s=(2, 2), axes=(0,)), "fft.fftn: s and axes"),
        (lambda: ops.fft.rfftn(np.ones(())), "fft.rfftn: needs an axis"),
        (lambda: ops.fft.fftfreq(2, dtype="int32"), "fft.fftfreq: dtype must be real"),
        (lambda: ops.fft.rfftfreq(2, d=0), "fft.rfftfreq: the spacing"),
    ],
)
def test_a_bad_call_names_the_operator(call, message):
    with pytest.raises(rt.OpError, match=message):
        call()


def test_dask_keeps_the_chunks_of_the_other_axes():
    assert ops.fft.rfft(da.ones((6, 8), chunks=2)).chunks == ((2, 2, 2), (5,))


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies_are_of_the_kind_that_the_namespace_came_from(name):
    found = getattr(rt.Tensor(1.0).__array_namespace__().fft, name)(5, d=0.1)
    np.testing.assert_array_equal(found.numpy(), getattr(np.fft, name)(5, 0.1), strict=True)
    var = rt.Graph().input("x", (), "float32")
    assert type(getattr(var.__array_namespace__().fft, name)(5)) is type(var)


def test_a_portable_kernel_may_use_the_extension(build_package):
    lib = build_package("""
def low_pass(x, *, xp):
    n = x.shape[-1]
    kept = xp.astype(xp.fft.rfftfreq(n) < 0.3, x.dtype)
    return xp.fft.irfft(xp.fft.rfft(x) * kept, n=n)

decl_opr("LowPass", inputs=["x"], kernel=low_pass)
""")
    x = random((2, 7), real=True).astype("float32")
    expected = np.fft.irfft(np.fft.rfft(x)[:, :3], 7)
    for found in [*(lib.low_pass(lift(x)) for lift in LIFTS.values()), rt.jit(lib.low_pass)(x)]:
        np.testing.assert_allclose(values(found), expected, atol=1e-6, strict=True)


def test_a_spectrogram_trains_alike_on_tensors_torch_and_jax():
    signal = random(64, real=True).astype("float32")
    frames = np.lib.stride_tricks.sliding_window_view(signal, 15)[::4].copy()
    target = abs(np.fft.rfft(frames * np.hanning(15).astype("float32"), 16))

    def loss(window):
        spectrum = ops.fft.rfft(ops.multiply(frames, window), n=16)
        return ops.mean(ops.square(ops.subtract(ops.abs(spectrum), target)))

    def reference(window):
        spectrum = torch.fft.rfft(torch.tensor(frames) * window, n=16)
        return (spectrum.abs() - torch.tensor(target)).square().mean()

    def on_tensor(window):
        tensor = rt.Tensor(window, requires_grad=True)
        return rt.grad(loss(tensor), [tensor])[0]

    def train(gradient, lift):
        window = np.ones(15, "float32")
        for _ in range(40):
            window = window - 0.5 * values(gradient(lift(window)))
        return window

    expected = train(torch.func.grad(reference), torch.tensor)
    assert loss(expected) < loss(np.ones(15, "float32")) / 100
    for found in (
        train(on_tensor, np.asarray),
        train(torch.func.grad(loss), torch.tensor),
        train(jax.jit(jax.grad(loss)), jnp.asarray),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_lazy_conjugate_in_a_kernel_holds_in_a_compiled_graph():
    x = random(4, real=False)

    def hfft(x):
        return torch.ops.opdsl.call([x], "opdsl.ops.fft.hfft(x, n=None, axis=-1, norm='backward')")

    ops.fft.hfft(torch.tensor(x))  # which defines the custom operator
    (found,) = torch.compile(hfft, backend="aot_eager")(torch.tensor(x))
    np.testing.assert_allclose(found, np.fft.hfft(x))
