"""What the frameworks' checks skip or leave alone. Their planted bugs are in test_twins.py."""

import jax
import jax.numpy as jnp
import pytest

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
