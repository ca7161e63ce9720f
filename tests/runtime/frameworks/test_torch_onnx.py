"""Models exported to ONNX give, in onnxruntime, what the operators give on NumPy."""

import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SPEC = """
import numpy as np

REAL = dict(inputs=["x"], shape="elementwise", dtypes="real floating")
decl_opr("beside", kernel={"numpy": np.sin, "default": lambda x, xp: xp.sin(x)},
         grad={"x": "grad * cos(x)"}, **REAL)
decl_opr("own", kernel={"numpy": np.cos, "torch": lambda x: x.cos()}, **REAL)
"""


def module(function):
    return type("Module", (torch.nn.Module,), {"forward": lambda _, x: function(x)})().eval()


def converted(model, *examples, **options):
    program = torch.onnx.export(model, examples, dynamo=True, verbose=False, **options)
    return lambda x: [y.numpy() for y in program(torch.tensor(x))]


def expect_same(found, expected):
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-6, strict=True)


@pytest.fixture(scope="module")
def model(lib, build_package):
    more = build_package(SPEC, package="onnx_library")
    return lambda x: (
        ops.softmax(ops.tanh(x)),
        lib.hinge(lib.snap(3 * x), at=0.25),
        lib.bump(x),
        lib.hinge_(x * 2),
        ops.mean(ops.reshape(x, (-1, 2)), axis=0),
        more.beside(x),
        more.own(x),
    )


def test_portable_kernels_export_with_a_dynamic_batch(model, random):
    run = converted(module(model), torch.ones(3, 4), dynamic_shapes=[{0: "batch"}])
    for x in random(1, 4), random(7, 4):
        expect_same(run(x), model(x))


def test_a_program_that_was_exported_earlier_converts_and_keeps_its_gradients(model, random):
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(module(model), (torch.ones(3, 4),), dynamic_shapes=shapes)
    x = random(7, 4)
    expect_same(converted(program)(x), model(x))
    tensor = torch.tensor(x, requires_grad=True)
    program.module()(tensor)[1].sum().backward()
    expect_same([tensor.grad.numpy()], [3 * (np.round(3 * x) != 0).astype(np.float32)])


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cube", "cube: cannot be exported to ONNX.*a portable kernel beside it would do"),
        ("log_call", "log_call: cannot be exported to ONNX, which has no side effects"),
        ("nextafter", "nextafter: cannot be exported to ONNX"),
    ],
)
def test_an_operator_that_cannot_be_exported_says_so(lib, name, message, earlier):
    function = getattr(lib, name, lambda x: ops.nextafter(x, 9.0))
    model, x = module(function), torch.ones(2)
    with pytest.raises(torch.onnx.OnnxExporterError, match=message):
        converted(torch.export.export(model, (x,)) if earlier else model, x)
    assert function(x).shape == (2,)


def test_the_refusal_is_a_public_error(lib):
    with pytest.raises(torch.onnx.OnnxExporterError, match="weigh: cannot be exp") as caught:
        converted(module(lambda x: lib.hinge_and_weigh(x, x)), torch.ones(2))
    assert isinstance(caught.value.__cause__, rt.NoKernelError)


EDGES = [0, -0.0, 1e-10, -1e-10, 0.1, -0.5, 1, -1, 100, -100, 1e30, np.inf, -np.inf, np.nan]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_elementwise_substitutes_are_right_at_the_edges():
    unary = ["log1p", "expm1", "signbit"]
    binary = ["hypot", "copysign", "logaddexp", "atan2", "remainder", "floor_divide"]

    def call(library, x):
        results = [getattr(library, name)(x) for name in unary]
        return results + [getattr(library, name)(x[:, None], x) for name in binary]

    x = np.array(EDGES, np.float32)
    found = converted(module(lambda x: call(ops, x)), torch.tensor(x))(x)
    for name, got, wanted in zip(unary + binary, found, call(np, x), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-37, err_msg=name, strict=True)


def test_sorting_keeps_ties_in_order_and_nan_last():
    def call(x):
        return (
            ops.sort(x),
            ops.argsort(x),
            ops.argsort(x, descending=True),
            ops.argsort(x > 0),
            *ops.top_k(x, 5),
            *ops.unique_all(x),
            ops.searchsorted(ops.sort(x), x),
            ops.searchsorted(ops.sort(x), x, side="right"),
            ops.isin(x, x[:3]),
            ops.repeat(x, ops.astype(x > 0, "int64") * 2),
        )

    run = converted(module(call), torch.ones(9), dynamic_shapes=[{0: "size"}])
    x = np.random.default_rng(0).choice(np.array(EDGES, np.float32), 60)
    expect_same(run(x), call(x))


def test_a_running_product_is_right_along_each_axis(random):
    def call(x):
        return [ops.cumulative_prod(x, axis=i, include_initial=i == 1) for i in range(3)]

    x = random(5, 8, 1)
    expect_same(converted(module(call), torch.tensor(x))(x), call(x))
