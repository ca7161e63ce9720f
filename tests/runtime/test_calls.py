"""Calling an operator: operands, fields, rules and kernels."""

import inspect
import pickle
import traceback

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt

SPEC = """
from typing import Literal
import numpy as np

seen = lambda *arrays, **fields: np.array(repr(([str(a.dtype) for a in arrays], fields)))
decl_opr("Together", inputs=["a", "b"], kernel=seen, dtypes="real floating")
decl_opr("Apart", inputs=["a", "b"], kernel=seen, dtypes={"a": "real floating", "b": "integral"})
decl_opr("Static", inputs=[], kernel=seen, params=[
    Field("count", int, 1, min=0, max=9), Field("rate", float, 0.5, min=0),
    Field("flag", bool, False), Field("mode", Literal["a", "b", 1], "a"),
    Field("axes", int | tuple[int, ...] | None, None), Field("number", float | int, 0),
    Field("dtype", np.dtype | None, None)])
decl_opr("Bias", inputs=["x", Doc("bias", "", default="None")], shape="(..., n), (n) -> (..., n)",
         dtypes="real floating", kernel=lambda x, bias: x + (0 if bias is None else bias))
decl_opr("Total", inputs=["*xs"], shape="elementwise", kernel=lambda *xs: sum(xs))
decl_opr("Halves", inputs=["x"], returns=["left", "right"], kernel=lambda x: (x[:1], x[1:]))
decl_opr("Pieces", inputs=["x"], returns=["*parts"], kernel=lambda x: list(x))
decl_opr("Windows", inputs=["x"], params=[Field("size", int)],
         shape="(..., n) -> (..., n - size + 1, size)",
         kernel=lambda x, *, size: np.lib.stride_tricks.sliding_window_view(x, size, -1))
decl_opr("Same", inputs=["x"], shape="elementwise", kernel=lambda x: x)
decl_opr("Twins", inputs=["x"], returns=["a", "b"], shape="elementwise",
         kernel=lambda x: (x * 2,) * 2)
decl_opr("Reverse", inputs=["x"], shape="(n) -> (n)", view=True, kernel=lambda x: x[::-1])
decl_opr("Vandal", inputs=["x"], shape="elementwise", kernel=lambda x: np.negative(x, out=x))
def portable_vandal(x, *, xp):
    x += 1
    return x
decl_opr("PortableVandal", inputs=["x"], kernel=portable_vandal)
decl_opr("PortableSame", inputs=["x"], kernel=lambda x, *, xp: x)
decl_opr("WrongShape", inputs=["x"], shape="elementwise", kernel=lambda x: x[:1])
decl_opr("WrongDtype", inputs=["x"], shape="elementwise", kernel=lambda x: x > 0)
decl_opr("Forgetful", inputs=["x"], kernel=lambda x: None)
decl_opr("Crash", inputs=["x"], kernel=lambda x: 1 // 0)
decl_opr("Shapeless", inputs=["x"], kernel=lambda x: x[x > 0])
decl_opr("Unwritten", inputs=["x"])
decl_opr("Replaceable", inputs=["x"], shape="elementwise", kernel=lambda x, *, xp: x + 1)
decl_opr("Old", inputs=["x"], kernel=lambda x: x + 1, deprecated="use new")
decl_opr("RowMean", inputs=["x"], kernel=lambda x, *, xp: xp.sum(x, axis=-1) / x.shape[-1])
decl_opr("Compare", inputs=["a", "b"], kernel=lambda a, b, *, xp: a if a.shape == b.shape else b)
decl_raw_opr("outer_call", inputs=["x"], body=["output = bias(x, np_ones(x))"])
decl_raw_opr("plus", inputs=["a", "b"], body=["output = a + b"])
decl_raw_opr("around", inputs=["x"], returns=["low", "high"], body=["output = x - 1, x + 1"])
decl_raw_opr("joined", inputs=["parts"], body=["output = concat(parts)"])
decl_opr("NpOnes", inputs=["x"], kernel=lambda x: np.ones(99))
"""


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPEC)


@pytest.fixture(params=["first call", "fast path"])
def twice(request):
    """Runs a call once, or after the same call has made the operator specialise itself."""

    def run(function, *args, **kwargs):
        vars(function._operator).pop("call", None)
        if request.param == "fast path":
            for _ in range(2):
                try:
                    function(*args, **kwargs)
                except rt.OpError:
                    continue
        return function(*args, **kwargs)

    return run


def f32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (f32(1), 2.0, "float32"),
        (f32(1), 2, "float32"),
        (f32(1), np.float64(2), "float64"),
        (f32(1), [1.0], "float64"),
        (1, 2, "float64"),
        (np.ones(1, ">f4"), f32(1), "float32"),
    ],
)
def test_inputs_that_share_dtypes_are_promoted_with_weak_scalars(lib, a, b, expected):
    arrays, _ = eval(str(lib.together._operator.call_generally(a, b)))
    assert arrays == [expected, expected]


def test_inputs_with_their_own_dtypes_are_not_cast(lib):
    assert eval(str(lib.apart(f32(1), np.ones(1, np.int8))))[0] == ["float32", "int8"]


@pytest.mark.parametrize("scalar", [True, 3, 2.5, 1j, np.float32(2), np.int64(2)])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "float16", "float32", "complex64"])
def test_scalars_promote_as_in_numpy(twice, dtype, scalar):
    x = np.ones(2, dtype)
    result = twice(ops.multiply, x, scalar)
    np.testing.assert_array_equal(result, x * scalar, strict=True)


@pytest.mark.parametrize(
    ("operand", "error", "words"),
    [
        (np.ones(2, int), rt.DTypeError, "x has dtype int64, but must be real floating"),
        (np.ma.ones(2), rt.DTypeError, "mask"),
        ([np.ma.ones(2)], rt.DTypeError, "mask"),
        (None, rt.DTypeError, "NoneType"),
        ("12", rt.DTypeError, "str"),
        ([[1.0], [1.0, 2.0]], rt.ShapeError, "inhomogeneous"),
        ([rt.Tensor(1.0, requires_grad=True)], rt.DTypeError, "stack"),
        (np.float64(1), rt.ShapeError, "at least 1 dimension"),
    ],
)
def test_a_wrong_operand_names_the_operator_and_the_rule(lib, twice, operand, error, words):
    with pytest.raises(error, match=f"^bias: .*{words}"):
        twice(lib.bias, operand)


def test_a_scalar_that_does_not_fit_is_refused(twice):
    with pytest.raises(rt.DTypeError, match="add: x2 is 300"):
        twice(ops.add, np.ones(2, np.int8), 300)


def test_shapes_that_break_the_rule_are_refused(lib, twice):
    with pytest.raises(rt.ShapeError, match=r"bias: bias has 2 where n = 3.*\(\.\.\., n\)"):
        twice(lib.bias, np.ones((2, 3)), np.ones(2))
    with pytest.raises(rt.ShapeError, match=r"add: shapes \(2,\) and \(3,\) do not broadcast"):
        twice(ops.add, np.ones(2), np.ones(3))
    with pytest.raises(rt.ShapeError, match="windows: .*size=9"):
        twice(lib.windows, np.ones(3), size=9)


@pytest.mark.parametrize(
    ("name", "given", "converted"),
    [
        ("count", np.int8(3), 3),
        ("rate", np.float64(0.3), 0.3),
        ("rate", 2, 2.0),
        ("flag", np.True_, True),
        ("mode", np.str_("b"), "b"),
        ("axes", [1, np.int64(2)], (1, 2)),
        ("axes", np.array([1, 2]), (1, 2)),
        ("number", 1, 1),
        ("number", -0.0, -0.0),
        ("dtype", "float32", np.dtype("float32")),
    ],
)
def test_fields_are_converted_for_the_kernel(lib, name, given, converted):
    assert f"{name!r}: {converted!r}" in str(lib.static(**{name: given}))


@pytest.mark.parametrize(
    ("name", "given"),
    [
        *[("count", value) for value in (1.5, 2.0, True, "1", None, -1, 10)],
        *[("rate", value) for value in (float("nan"), -1e-9, "0.5", 1j, np.ones(2))],
        ("flag", 1),
        *[("mode", value) for value in ("c", True, 1.0, ["a"])],
        *[("axes", value) for value in ([1.5], "12", [True], {1})],
        ("dtype", "floot"),
    ],
)
def test_a_wrong_field_is_refused(lib, name, given):
    with pytest.raises(rt.ParamError, match=f"^static: {name} must be"):
        lib.static(**{name: given})


def test_the_fast_path_follows_fields_that_change_the_shape(lib):
    for size in (2, 2, 3, np.int64(4), 2):
        assert lib.windows(np.arange(5), size=size).shape == (6 - size, size)
    with pytest.raises(rt.ParamError):
        lib.windows(np.arange(5), size=True)


def test_results_are_arrays_named_tuples_or_plain_tuples(lib, twice):
    assert type(twice(ops.add, 1.0, 2.0)) is np.ndarray
    assert type(twice(ops.sum, np.ones(3))) is np.ndarray
    assert twice(lib.halves, np.arange(3)).right.tolist() == [1, 2]
    assert type(lib.pieces(np.ones((1, 2)))) is tuple
    assert lib.total(1, 2, 3) == lib.total([1, 2, 3]) == 6


@pytest.mark.parametrize("kind", [np.array, rt.Tensor])
def test_results_share_memory_only_as_a_declared_view(lib, twice, kind):
    def data(value):
        return value.numpy() if kind is rt.Tensor else value

    x = kind([1.0, 2.0])
    assert not np.shares_memory(data(twice(lib.same, x)), data(x))
    assert not np.shares_memory(data(twice(lib.portable_same, x)), data(x))
    assert not np.shares_memory(*map(data, twice(lib.twins, x)))
    ops.add_(twice(lib.reverse, x), [10.0, 20.0])
    assert data(x).tolist() == [21, 12]


@pytest.mark.parametrize("kind", [np.array, rt.Tensor])
@pytest.mark.parametrize("name", ["vandal", "portable_vandal"])
def test_a_kernel_cannot_write_to_its_input(lib, twice, kind, name):
    x = kind([1.0])
    with pytest.raises(rt.OpError, match=name):
        twice(getattr(lib, name), x)
    assert float(x[0]) == 1


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("wrong_shape", rt.ShapeError),
        ("wrong_dtype", rt.DTypeError),
        ("forgetful", rt.OpError),
        ("unwritten", rt.NoKernelError),
    ],
)
def test_a_kernel_that_breaks_its_declaration_raises(lib, twice, name, error):
    with pytest.raises(error, match=f"^{name}: "):
        twice(getattr(lib, name), np.ones(2))


def test_an_error_in_a_kernel_keeps_its_type_and_names_the_spec(lib, twice):
    with pytest.raises(ZeroDivisionError, match="^crash: ") as caught:
        twice(lib.crash, np.ones(2))
    line = next(n for n, text in enumerate(SPEC.split("\n"), 1) if '"Crash"' in text)
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.filename.endswith("spec.py"), last.lineno) == (True, line)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, rt.OpError) and isinstance(copy, ZeroDivisionError)


def test_an_error_inside_a_raw_operator_names_it_first(lib):
    with pytest.raises(rt.ShapeError, match="^outer_call: bias: "):
        lib.outer_call(np.ones(2))


def test_a_registered_kernel_replaces_the_old_one_except_where_compiled(lib):
    x = np.ones(2)
    compiled = rt.trace(lib.replaceable, x)
    assert [lib.replaceable(x)[0] for _ in range(3)] == [2] * 3
    rt.register_kernel(lib.replaceable, lambda x: x + 5)
    assert lib.replaceable(x)[0] == lib.replaceable(rt.Tensor(x)).numpy()[0] == 6
    assert compiled(x)[0] == 2
    with pytest.raises(rt.ParamError, match="outer_call"):
        rt.register_kernel(lib.outer_call, abs)
    with pytest.raises(rt.ParamError, match="backend"):
        rt.register_kernel(lib.replaceable, abs, backend="cuda")


def test_a_deprecated_operator_warns_at_the_callers_line(lib):
    for _ in range(3):
        with pytest.warns(DeprecationWarning, match="old is deprecated: use new") as caught:
            line = (lib.old(np.ones(1)), inspect.currentframe().f_lineno)[1]
        assert (caught[0].filename, caught[0].lineno) == (__file__, line)


def test_a_graph_infers_shapes_and_dtypes(lib):
    x = rt.Graph().input("x", (None, 5), "float32")
    assert (lib.windows(x, size=2).shape, lib.row_mean(x).shape) == ((None, 4, 2), (None,))
    assert (np.ones((3, 1), np.float32) + x * 2).shape == (3, 5)
    assert (x * 2.0).dtype == np.float32
    with pytest.raises(rt.ShapeError, match="shapeless: declares no shape"):
        lib.shapeless(x)


def test_a_kernel_cannot_use_an_unknown_size(lib):
    graph = rt.Graph()
    a, b = graph.input("a", (None,), "float32"), graph.input("b", (None,), "float32")
    with pytest.raises(rt.ShapeError, match="^row_mean: .*not known"):
        lib.row_mean(a)
    with pytest.raises(rt.ShapeError, match="^compare: .*not known"):
        lib.compare(a, b)


def test_kinds_of_array_do_not_mix():
    var = rt.Graph().input("x", (2,), "float64")
    with pytest.raises(rt.DTypeError, match="add: cannot mix"):
        var + rt.Tensor([1.0, 2.0])
    with pytest.raises(rt.OpError, match="add: .*two different graphs"):
        var + rt.Graph().input("x", (2,), "float64")
    with pytest.raises(rt.OpError, match="no data"):
        bool(var > 0)


def test_numpy_hands_its_operators_to_tensors_and_vars():
    assert isinstance(np.ones((2, 2)) @ rt.Tensor([1.0, 2.0]), rt.Tensor)
    assert isinstance(np.float64(2) * rt.Tensor([1.0]), rt.Tensor)
    assert isinstance(np.ones(2) + rt.Graph().input("x", (2,), "float64"), rt.Var)
    with pytest.raises(rt.GradError, match="drop"):
        np.asarray(rt.Tensor([1.0], requires_grad=True))


def test_a_tensor_copies_its_data_and_shows_it_read_only():
    data = np.ones(2)
    tensor = rt.Tensor(data)
    data[0] = 5
    assert tensor.numpy().tolist() == [1, 1]
    assert not tensor.numpy().flags.writeable
    assert repr(pickle.loads(pickle.dumps(tensor))) == "Tensor([1., 1.])"


def test_a_raw_body_gets_arrays_for_lists_and_gives_arrays(lib):
    assert lib.plus([1, 2], [3, 4]).tolist() == lib.plus(b=[3, 4], a=[1, 2]).tolist() == [4, 6]
    assert lib.plus(np.ones(1, np.float32), 2.0).dtype == np.float32
    for result in (lib.plus(1.0, 2.0), *lib.around(np.array(1.0))):
        assert type(result) is np.ndarray
    assert lib.joined([np.ones(1), np.zeros(2)]).tolist() == [1, 0, 0]


def test_numpys_own_error_in_a_raw_body_names_the_operator(lib):
    with pytest.raises(ValueError, match="^plus: operands could not be broadcast") as caught:
        lib.plus(np.ones(2), np.ones(3))
    assert isinstance(caught.value, rt.OpError)
