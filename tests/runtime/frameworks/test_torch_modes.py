"""Operators below a dispatch mode, where PyTorch turns much of itself off."""

from contextlib import nullcontext

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from opdsl import ops
from opdsl import runtime as rt
from opdsl.runtime.frameworks import torch_backend


@pytest.mark.parametrize("transform", [lambda f: f, torch.vmap])
def test_a_kernel_keeps_its_lazy_conjugate(transform):
    rt.register_with_torch(ops)
    x = torch.tensor([[1 + 2j, 3 - 1j], [2j, 1 + 1j]], requires_grad=True)
    with FlopCounterMode(display=False):
        found = transform(torch.ops.opdsl__ops.vecdot.default)(x, x)
    expected = torch.linalg.vecdot(x, x)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.real.sum(), x) for y in (found, expected)))


OPAQUE = """
import numpy as np
decl_opr("Cut", inputs=["x", Doc("w", "", default="None")], returns=["y", "total"],
         params=[Field("n", int, 1), Field("by", tuple[float, ...] | None, None),
                 Field("to", np.dtype, "float32"), Field("big", int, 0)],
         kernel=lambda x, w, *, n, by, to, big: (
             x[:n] * (1 if w is None else w) * sum(by or (1,)), np.asarray(big % 7, to)),
         shape=lambda x, w, *, n, **_: [(n,), ()],
         out_dtype=["x", lambda *_, to, **__: to])
"""


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("fields", "is_quick"),
    [
        ({"n": 2, "by": (2.0, 1.0)}, True),
        ({"n": 1, "to": "int8", "big": 9}, True),
        ({"n": 3, "big": 2**70}, False),
    ],
)
def test_a_repeated_opaque_call_takes_a_shortcut(
    build_package, monkeypatch, dtype, fields, is_quick
):
    cut = build_package(OPAQUE).cut
    x = torch.tensor([1.0, 2.0, 3.0], dtype=dtype)
    expected = x[: fields["n"]] * sum(fields.get("by", [1]))
    for _ in range(3):
        y, total = cut(x, **fields)
        assert_close(y, expected)
        assert total.dtype == getattr(torch, fields.get("to", "float32"))
        assert total.item() == fields.get("big", 0) % 7
    with monkeypatch.context() as patch:
        patch.setattr(torch_backend.TORCH, "run_call", None)
        with nullcontext() if is_quick else pytest.raises(TypeError):
            cut(x, **fields)


def test_a_recorded_shortcut_works_in_a_transform_that_wraps_no_operand(lib):
    x = torch.tensor([2.0], requires_grad=True)
    for _ in range(3):
        y = torch.vmap(lambda scale: scale * lib.cube(x))(torch.ones(2))
        assert torch.autograd.grad(y.sum() + lib.cube(x), x)[0].tolist() == [36]


@pytest.mark.parametrize("kernel", ["lambda x: x * x", "Native('f', 'k.c')"])
@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}])
def test_a_graph_of_a_repeated_call_has_its_gradient(build_package, kernel, options):
    spec = f"""decl_opr("Sq", inputs=["x"], kernel={kernel}, shape="elementwise", dtypes="float32",
                        grad={{"x": "2 * grad * x"}})"""
    source = "const char *f(float x, float *y) { *y = x * x; return 0; }"
    sq, x = build_package({"spec.py": spec, "k.c": source}).sq, torch.tensor([3.0])
    for _ in range(3):
        sq(x)
    graph = make_fx(lambda x: sq(x) + x, **options)(x)
    assert torch.autograd.grad(graph(x.requires_grad_()), x)[0].tolist() == [7]
