"""A bug that shows on one framework, or under one of its transforms, fails that check."""

import jax
import jax.numpy as jnp
import pytest

KERNELS = """
import jax
import torch

def own(backend, kernel, **more):
    decl_opr("Probe", inputs=["x"], kernel={"default": lambda x, xp: xp.sin(x), backend: kernel},
             shape="elementwise", dtypes="float64", **more)

def off_if(condition, x):
    return torch.sin(x) * (1.01 if condition else 1)

def constant_slope(x):
    return torch.sin(x).detach() + torch.cos(x).detach() * (x - x.detach())

def constant_slope_jax(x):
    fixed = jax.lax.stop_gradient(x)
    return jax.numpy.sin(fixed) + jax.numpy.cos(fixed) * (x - fixed)

class WrongTangent(torch.autograd.Function):
    forward = staticmethod(lambda x: torch.sin(x))
    setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
    backward = staticmethod(lambda ctx, grad: grad * torch.cos(*ctx.saved_tensors))
    jvp = staticmethod(lambda ctx, tangent: tangent * 0)

def computed(x):
    import dask.array
    return dask.array.asarray(np.sin(x.compute()))

def misdeclared(x):
    y = x.map_blocks(np.sin)
    return type(y)(y.dask, y.name, tuple(sizes[::-1] for sizes in y.chunks), meta=y._meta)
"""

BUGS = [
    ("torch.values", "lambda x: off_if(True, x)"),
    ("torch.values", "lambda x: off_if(not x.is_contiguous(), x)"),
    ("torch.backward", "lambda x: torch.sin(x.detach())"),
    ("torch.double_backward", "constant_slope"),
    ("torch.grad", "lambda x: torch.sin(x) + 0.01 * (x - x.detach())"),
    ("torch.vmap", "lambda x: torch.sin(x) + 0 * bool((x > 9).any())"),
    ("torch.forward_mode", "lambda x: WrongTangent.apply(x)"),
    ("torch.compile", "lambda x: off_if(torch.compiler.is_compiling(), x)"),
    ("torch.export", "lambda x: off_if(torch.compiler.is_exporting(), x)"),
    ("jax.values", "lambda x: jax.numpy.sin(x) * 1.01"),
    ("jax.without_x64", "lambda x: jax.numpy.sin(x) + (x.dtype == np.float32)"),
    ("jax.jit", "lambda x: jax.numpy.asarray(np.sin(x))"),
    ("jax.grad", "lambda x: jax.numpy.sin(jax.lax.stop_gradient(x))"),
    ("jax.second_order", "constant_slope_jax"),
    ("jax.vmap", "lambda x: jax.pure_callback(np.sin, jax.typeof(x), x)"),
    ("dask.values", "lambda x: x.map_blocks(np.cos)"),
    ("dask.values", "computed"),
    ("dask.values", "misdeclared"),
    ("dask.values", "lambda x: x.rechunk(-1).map_blocks(np.sin)"),
]


@pytest.mark.parametrize(("check", "kernel"), BUGS)
def test_a_planted_bug_fails_its_check(examine, check, kernel):
    backend = check.partition(".")[0]
    spec = f"{KERNELS}\nown({backend!r}, {kernel})"
    if check == "jax.without_x64":
        spec = spec.replace('"float64"', '"real floating"')
    assert check in examine(spec, backend, only=check).failed


OPAQUE = """
decl_opr("Probe", inputs=["x", "w"], kernel=lambda x, w: np.round(x) * w, dtypes="float64",
         shape="(..., d), (d) -> (..., d)",
         grad={"x": Doc("grad * w", "Straight-through."), "w": "grad * round(x)"})
"""


@pytest.mark.parametrize("backend", ["torch", "jax", "dask"])
def test_an_opaque_kernel_with_a_surrogate_gradient_passes_every_transform(examine, backend):
    verdicts = examine(OPAQUE, backend, only=backend)
    needs_narrow_floats = {"jax.without_x64", f"{backend}.bfloat16"}
    assert (verdicts.failed, set(verdicts.skipped) - needs_narrow_floats) == ({}, set())


def test_a_kernel_with_no_shape_is_skipped_where_one_is_needed(examine):
    verdicts = examine('decl_opr("Probe", inputs=["x"], kernel=np.sin)', "dask")
    assert "runs only eagerly" in verdicts.skipped["dask.values"]


def test_the_precision_of_jax_is_left_as_it_was(examine):
    before = jax.config.jax_enable_x64, jnp.ones(1).dtype
    assert examine(OPAQUE, "jax", only="jax.jit").passed
    assert (jax.config.jax_enable_x64, jnp.ones(1).dtype) == before
