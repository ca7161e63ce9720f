import inspect

import array_api_compat
import array_api_strict
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

STANDARD = [
    name
    for name in array_api_strict.__all__
    if inspect.isfunction(getattr(array_api_strict, name)) and "_array_api_" not in name
]
STANDARD.remove("__array_namespace_info__")
HELPERS = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}


@pytest.fixture(params=["tensor", "var"])
def x(request):
    if request.param == "tensor":
        return rt.Tensor(np.ones((2, 3), np.float32))
    return rt.Graph().input("x", (None, 3), "float32")


def parameters(function):
    """Each parameter's name, whether it must be given by keyword, and its default."""
    undefined = inspect.signature(array_api_strict.astype).parameters["device"].default
    return [
        (p.name, p.kind is p.KEYWORD_ONLY, None if p.default is undefined else p.default)
        for p in inspect.signature(function).parameters.values()
        if p.name != "out"
    ]


def test_it_has_all_the_functions_of_the_standard(x):
    assert len(STANDARD) == 135
    assert set(STANDARD) <= set(dir(x.__array_namespace__()))
    assert set(STANDARD) - set(ops.__all__) == HELPERS


@pytest.mark.parametrize("name", STANDARD)
def test_each_function_has_the_standard_parameters(x, name):
    function = getattr(x.__array_namespace__(), name)
    assert parameters(function) == parameters(getattr(array_api_strict, name))


def test_it_has_the_dtypes_and_constants(x):
    xp = array_api_compat.array_namespace(x)
    for name in array_api_strict.__array_namespace_info__().dtypes():
        assert xp.zeros(1, dtype=getattr(xp, name)).dtype == name
    assert (xp.e, xp.pi, xp.inf, xp.newaxis) == (np.e, np.pi, np.inf, None)
    assert np.isnan(xp.nan)
    assert xp.__array_api_version__ == array_api_strict.__array_api_version__
    assert xp.__array_namespace_info__().default_device() == x.device


def test_the_helpers_take_arrays_for_dtypes(x):
    xp = x.__array_namespace__()
    assert xp.finfo(x).eps == 2.0**-23
    assert xp.iinfo(xp.astype(x, xp.int8)).max == 127
    assert xp.result_type(x, 1.0) == xp.float32
    assert xp.result_type(x, xp.float64, 1j) == xp.complex128
    assert xp.can_cast(x, xp.float64)
    assert not xp.can_cast(x, xp.int64)
    assert xp.isdtype(x.dtype, ("bool", "real floating"))
    assert xp.broadcast_shapes(x.shape, (4, 1, 1)) == (4, *x.shape)


def test_creation_gives_the_kind_of_array_that_the_namespace_came_from(x):
    xp = x.__array_namespace__()
    made = [
        *(xp.zeros(2, device=x.device), xp.ones(2), xp.empty(2), xp.full(2, 1), xp.eye(2)),
        *(xp.arange(2), xp.linspace(0, 1, 2), xp.asarray([1, 2]), xp.asarray(x, copy=False)),
        *(xp.from_dlpack(np.ones(2)), xp.from_dlpack(torch.ones(2)), xp.zeros_like(x)),
    ]
    assert {type(array) for array in made} == {type(x)}
    with pytest.raises(ValueError, match="asarray: .* must copy"):
        xp.asarray(np.ones(2), copy=False)


def test_an_unknown_name_or_version_is_refused(x):
    assert not hasattr(x.__array_namespace__(api_version="2023.12"), "_getitem")
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="2020.10")


def test_limits_are_python_numbers_in_a_portable_kernel(build_package):
    lib = build_package("""
def nudge(x, n, *, xp):
    info = xp.finfo(x)
    assert {type(v) for v in (info.eps, info.max, info.min, info.smallest_normal)} == {float}
    assert (info.bits, info.dtype, xp.iinfo(n).max) == (32, x.dtype, 127)
    return x * (1 + xp.finfo(xp.float64).eps) + info.eps

decl_opr("Nudge", inputs=["x", "n"], kernel=nudge)
""")
    x, n = np.ones(2, "float32"), np.ones(2, "int8")
    for found in lib.nudge(x, n), lib.nudge(rt.Tensor(x, True), n).numpy(), rt.jit(lib.nudge)(x, n):
        np.testing.assert_array_equal(found, x + 2.0**-23, strict=True)


def test_dlpack_takes_the_standards_arguments():
    x = rt.Tensor(np.ones(2))
    names = list(inspect.signature(x.__dlpack__).parameters)
    assert names == ["stream", "max_version", "dl_device", "copy"]
    for options in ({}, {"stream": None}, {"max_version": (0, 8), "copy": True}):
        assert torch.from_dlpack(x.__dlpack__(**options)).tolist() == [1, 1]
    with pytest.raises(rt.ParamError, match="no streams"):
        x.__dlpack__(stream=1)
    with pytest.raises(BufferError, match="max_version"):
        x.__dlpack__(copy=False)


def test_the_limits_and_devices_have_the_standards_types(x):
    xp = x.__array_namespace__()
    assert xp.__array_namespace_info__().devices() == (x.device,)
    for name in ("float32", "float64", "complex64", "complex128"):
        found = xp.finfo(getattr(xp, name))
        expected = array_api_strict.finfo(getattr(array_api_strict, name))
        for limit in ("bits", "eps", "max", "min", "smallest_normal"):
            got, wanted = getattr(found, limit), getattr(expected, limit)
            assert (got, type(got)) == (wanted, type(wanted))


def test_asarray_stacks_nested_arrays_and_keeps_their_gradient():
    a = rt.Tensor(2.0, requires_grad=True)
    xp = a.__array_namespace__()
    y = xp.asarray([[a, 1], (np.float32(3), a * a)])
    assert y.numpy().tolist() == [[2, 1], [3, 4]]
    assert rt.grad(ops.sum(y * np.array([[1, 10], [100, 1000]])), [a])[0].item() == 4001
    assert xp.asarray([xp.asarray(1.5), 2], dtype=xp.int8).numpy().tolist() == [1, 2]
    assert rt.jit(lambda v: ops.asarray([v, 2 * v]))(np.ones(1)).tolist() == [[1], [2]]
    t = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(ops.asarray([t, 3 * t]).sum(), t)[0] == 4
    with pytest.raises(ValueError, match="needs a copy"):
        xp.asarray([a], copy=False)
    with pytest.raises(rt.ShapeError):
        xp.asarray([a, [a, a]])
