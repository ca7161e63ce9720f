"""Formulas are the plain transpose, and each framework gets its own convention."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opdsl import runtime as rt

SPEC = """
import numpy as np

decl_opr("cube", inputs=["z"], kernel=lambda z: z**3, shape="elementwise",
         grad={"z": "3 * grad * z * z"}, complex_grad=True)
decl_opr("turn", inputs=["x"], kernel=lambda x: np.exp(1j * x), shape="elementwise",
         dtypes="real floating", out_dtype=lambda x: np.result_type(x, 1j),
         grad={"x": "1j * result * grad"}, complex_grad=True)
decl_opr("power", inputs=["z"], kernel=lambda z: abs(z) ** 2, shape="elementwise",
         out_dtype=lambda z: np.finfo(z).dtype,
         grad={"z": "2 * grad * conj(z)"}, complex_grad=True)
decl_opr("unflagged", inputs=["x"], returns=["wave", "square"],
         kernel=lambda x: (np.exp(1j * x), x * x), shape="(...) -> (...), (...)",
         out_dtype=[lambda x: np.result_type(x, 1j), "x"], grad={"x": "2 * x * grad_square"})
"""
Z = np.array([1 + 2j, -0.5 + 0.25j], np.complex64)
DOUT = np.array([0.5 - 1j, 2 + 3j], np.complex64)
CASES = {
    "cube": (Z, DOUT, lambda z, xp: z**3),
    "turn": (Z.real.copy(), DOUT, lambda x, xp: xp.exp(1j * x)),
    "power": (Z, DOUT.real.copy(), lambda z, xp: xp.abs(z) ** 2),
}


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPEC)


def by_torch(function, x, dout):
    return torch.func.vjp(function, torch.tensor(x))[1](torch.tensor(dout))[0].resolve_conj()


def by_tensor(function, x, dout, **options):
    x = rt.Tensor(x, requires_grad=True)
    return rt.grad(function(x), x, dout=dout, **options).detach().numpy()


WAYS = {
    "torch": by_torch,
    "tensor": by_tensor,
    "recorded": lambda *case: by_tensor(*case, create_graph=True),
    "compiled": lambda f, x, dout: rt.jit(rt.GradOperation(f, dout_parameter=True))(x, dout),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CASES)
def test_tensors_and_vars_share_the_convention_of_torch(lib, name, way):
    x, dout, reference = CASES[name]
    expected = by_torch(lambda x: reference(x, torch), x, dout).numpy()
    found = np.asarray(WAYS[way](getattr(lib, name), x, dout))
    np.testing.assert_allclose(found, expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_jax_gets_its_own_convention(lib, name):
    x, dout, reference = CASES[name]
    expected = jax.vjp(lambda x: reference(x, jnp), x)[1](dout)[0]
    found = jax.vjp(getattr(lib, name), jnp.array(x))[1](dout)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-5, strict=True)


def test_without_the_flag_only_a_real_output_has_a_gradient(lib):
    x = rt.Tensor([1.0, 2.0], requires_grad=True)
    wave, square = lib.unflagged(x)
    assert rt.grad(square, x, dout=np.ones(2)).numpy().tolist() == [2, 4]
    with pytest.raises(rt.GradError, match=r"^unflagged: .*complex_grad=True"):
        rt.grad(wave, x, dout=np.ones(2))


def test_a_complex_target_needs_dout(lib):
    z = rt.Tensor(1j, requires_grad=True)
    with pytest.raises(rt.GradError, match="the target is complex"):
        lib.cube(z).backward()
    with pytest.raises(rt.GradError, match="dout is complex, but the target is real"):
        lib.power(z).backward(1j)
