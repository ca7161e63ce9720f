import os
import subprocess
import sys
from pathlib import Path

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

SPEC = """
from typing import Literal

import numpy as np

SEEN = []


def noted(result, *seen):
    SEEN.append(seen)
    return result


decl_opr("bump", inputs=["x"], kernel=lambda x, *, xp: noted(x * xp.tanh(x), x, xp))
decl_opr(
    "hinge",
    inputs=["x"],
    params=[Field("at", float, 0.5)],
    kernel=lambda x, *, at, xp: x - xp.clip(x, -at, at),
    shape="elementwise",
    dtypes="real floating",
    grad={"x": "where(abs(x) > at, grad, 0)"},
    variants=["inplace", "out"],
)
decl_opr(
    "snap",
    inputs=["x"],
    kernel=lambda x, *, xp: xp.round(x),
    shape="elementwise",
    grad={"x": "grad"},
)
decl_opr(
    "decayed",
    inputs=["x"],
    kernel=lambda x, *, xp: x * 1,
    shape="elementwise",
    grad={"x": "grad + 0.1 * x"},
)
decl_opr(
    "cube",
    inputs=["x"],
    kernel=lambda x: noted(x * x * x * 1.0, x),
    shape="elementwise",
    grad={"x": "3 * x * x * grad"},
    variants=["inplace", "out"],
)
decl_opr(
    "times",
    inputs=["a", "b"],
    kernel=lambda a, b: noted(a * b, a, b),
    shape="elementwise",
    dtypes="real floating",
    grad={"a": "times(grad, b)", "b": "times(grad, a)"},
    variants=["inplace", "out"],
)


def weigh(x, weight):
    assert weight.ndim == 1
    return noted((x * weight, np.sum(x * x, -1)), x, weight)


decl_opr(
    "weigh",
    inputs=["x", "weight"],
    returns=["y", "energy"],
    kernel=weigh,
    shape="(..., d), (d) -> (..., d), (...)",
    dtypes="real floating",
    grad={"x, weight": "_weigh_backward(x, weight, grad_y, grad_energy)"},
    variants=["out"],
)
decl_opr(
    "_weigh_backward",
    inputs=["x", "weight", "dy", "de"],
    returns=["dx", "dweight"],
    kernel=lambda x, weight, dy, de: (dy * weight + 2 * x * de[..., None], dy * x),
    shape="(..., d), (d), (..., d), (...) -> (..., d), (..., d)",
)
decl_raw_opr(
    "hinge_and_weigh",
    inputs=["x", "weight"],
    params=[Field("at", float, 0.5)],
    returns=["y", "energy"],
    body=["output = weigh(sin(hinge(x, at=at)), weight)"],
)
decl_opr(
    "affine",
    inputs=["x", "scale", Doc("bias", "Added.", default="None")],
    kernel=lambda x, scale, bias: x * scale + (0 if bias is None else bias),
    shape="elementwise",
    dtypes="real floating",
    grad={"x": "grad * scale", "bias": "grad"},
)
decl_opr(
    "gate",
    inputs=["x", "mask"],
    kernel=lambda x, mask, *, xp: x * mask,
    shape="elementwise",
    grad={"x": "grad * mask", "mask": None},
)
decl_opr(
    "doubles",
    inputs=["*xs"],
    returns=["*ys"],
    kernel=lambda *xs: [2 * x for x in xs],
    shape=lambda *xs: list(xs),
    dtypes="real floating",
    grad={"xs": "[2 * g for g in grads]"},
)
decl_opr(
    "peak",
    inputs=["x"],
    returns=["value", "place", "size"],
    kernel=lambda x: (x.max(-1), x.argmax(-1), np.abs(x).sum(-1)),
    shape="(..., n) -> (...), (...), (...)",
    out_dtype=["x", "int64", "x"],
    output_differentiability=[True, False, False],
    grad={"x": "where(x == value[..., None], grad[..., None], 0)"},
)
decl_opr(
    "square_pair",
    inputs=["x"],
    returns=["live", "frozen"],
    kernel=lambda x, *, xp: (x * x, x * x),
    output_differentiability=[True, False],
)
decl_opr(
    "spread",
    inputs=["x"],
    params=[Field("shape", tuple[int, ...], positional=True)],
    kernel=lambda x, *, shape: np.broadcast_to(x, shape),
    shape=lambda x, *, shape: shape,
    grad={"x": "grad"},
)
decl_opr("gradless", inputs=["x"], kernel=lambda x: x + 1, shape="elementwise")
decl_opr("replaceable", inputs=["x"], kernel=lambda x: x, shape="elementwise")
decl_opr("shapeless", inputs=["x"], kernel=lambda x: np.unique(x))
decl_opr("positives", inputs=["x"], kernel=lambda x: x[x > 0], shape=lambda x: (None,))
decl_opr(
    "backwards",
    inputs=["x"],
    kernel=lambda x: x[::-1],
    shape=lambda x: x,
    grad={"x": "backwards(grad)"},
)
decl_opr("total", inputs=["x"], kernel=lambda x: np.sum(x), shape="(n) -> ()")
decl_opr("same", inputs=["x"], kernel=lambda x: x, shape="elementwise", grad={"x": "grad"})
decl_opr("same_portable", inputs=["x"], kernel=lambda x, *, xp: x[...], shape="elementwise")
decl_opr(
    "flat",
    inputs=["x"],
    kernel=lambda x, *, xp: xp.reshape(x, (-1,)),
    view=True,
    grad={"x": "reshape(grad, x.shape)"},
)


def scribble(x):
    x[...] = 0
    return x


decl_opr("scribble", inputs=["x"], kernel=scribble, shape="elementwise")
decl_opr("scribble_portable", inputs=["x"], kernel=lambda x, *, xp: scribble(x[1:]))
decl_opr("too_short", inputs=["x"], kernel=lambda x: x[1:], shape="elementwise")
decl_opr("too_short_portable", inputs=["x"], kernel=lambda x, *, xp: x[1:], shape="elementwise")
decl_opr("not_float", inputs=["x"], kernel=lambda x, *, xp: x > 0, shape="elementwise")
decl_opr(
    "convert",
    inputs=["x"],
    params=[Field("dtype", np.dtype)],
    kernel=lambda x, *, dtype, xp: noted(xp.astype(x, dtype), dtype),
    shape="elementwise",
    out_dtype=lambda x, *, dtype: dtype,
)
decl_opr(
    "tell",
    inputs=["x"],
    params=[
        Field("value", float, float("nan")),
        Field("sizes", tuple[int, ...], (1, 2)),
        Field("mode", Literal["a'b", "<c>"] | None, None),
        Field("extra", object, None),
    ],
    kernel=lambda x, **fields: noted(x + np.copysign(1, fields["value"], dtype=x.dtype), fields),
    shape="elementwise",
)
decl_opr(
    "which",
    inputs=["x"],
    kernel={
        "numpy": lambda x: x * 0,
        "torch": lambda x: x.new_ones(x.shape),
        "jax": lambda x: x.at[...].set(2),
        "dask": lambda x: x.map_blocks(np.full_like, 3, dtype=x.dtype),
    },
    shape="elementwise",
)
decl_opr(
    "log_call",
    inputs=["x"],
    kernel=lambda x, *, xp: noted(x + 1, x),
    shape="elementwise",
    grad={"x": "grad"},
    side_effect=True,
)
decl_opr("seen", inputs=[], params=[Field("into", object)], kernel=lambda *, into: share(into))


def share(into):
    global SEEN
    SEEN = into
    return np.zeros(())
"""


@pytest.fixture(scope="session")
def lib(build_package):
    return build_package(SPEC, package="framework_library")


@pytest.fixture
def seen(lib):
    """What the kernels have been given during this test."""
    calls = []
    lib.seen(into=calls)
    return calls


class Torch:
    name, kind = "torch", torch.Tensor
    array = staticmethod(torch.tensor)

    def grad(self, function, position=0):
        return torch.func.grad(function, position)

    vmap = staticmethod(torch.func.vmap)

    def compile(self, function):
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, backend="aot_eager")


class Jax:
    name, kind = "jax", jax.Array
    array = staticmethod(jnp.array)
    grad = staticmethod(jax.grad)
    vmap = staticmethod(jax.vmap)
    compile = staticmethod(jax.jit)


class Dask:
    name, kind = "dask", da.Array

    def array(self, data):
        return da.from_array(data, chunks=2)


@pytest.fixture(params=[Torch(), Jax(), Dask()], ids=lambda framework: framework.name)
def framework(request):
    return request.param


@pytest.fixture(params=[Torch(), Jax()], ids=lambda framework: framework.name)
def autodiff(request):
    """A framework that has transforms."""
    return request.param


@pytest.fixture
def random():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


@pytest.fixture(scope="session")
def library_folder(lib):
    return str(Path(lib.__file__).parents[1])


@pytest.fixture
def fresh_process(library_folder, tmp_path):
    """Runs a script in a new interpreter that can import the library."""

    def run(script):
        path = tmp_path / "script.py"
        path.write_text(script)
        folders = filter(None, [library_folder, os.environ.get("PYTHONPATH")])
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
        done = subprocess.run([sys.executable, path], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
