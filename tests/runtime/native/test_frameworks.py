"""One library of native kernels, on each framework."""

import ctypes
import io
import pickle
import re
import shutil
import subprocess
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from opdsl import ops
from opdsl import runtime as rt
from opdsl.runtime.core import native as loading
from opdsl.runtime.frameworks import torch_native

X = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
A = np.array([0.5, -0.25, 0.75], np.float32)


def filtered(x, a):
    return np.array([lfilter([1], [1, -pole], row) for row, pole in zip(x, a, strict=True)])


def exported(function, *tensors):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, *xs: function(*xs)})()
    return torch.export.export(module, tensors)


def on_torch(stage):
    def run(function, *arrays):
        tensors = list(map(torch.tensor, arrays))
        return stage(function, tensors)(*tensors)

    return run


def repeated(function):
    """The third call takes the fast path."""
    return lambda *arrays: [function(*arrays) for _ in range(3)][-1]


WAYS = {
    "numpy": lambda f, *arrays: repeated(f)(*arrays),
    "tensor": lambda f, *arrays: repeated(f)(*map(rt.Tensor, arrays)),
    "graph": lambda f, *arrays: rt.jit(f)(*arrays),
    "dask": lambda f, *arrays: da.compute(f(*(da.from_array(a, 2) for a in arrays)))[0],
    "torch": on_torch(lambda f, _: repeated(f)),
    "torch.compile": on_torch(lambda f, _: torch.compile(f, backend="aot_eager", fullgraph=True)),
    "torch.export": on_torch(lambda f, tensors: exported(f, *tensors).module()),
    "jax": lambda f, *arrays: f(*map(jnp.asarray, arrays)),
    "jax.jit": lambda f, *arrays: jax.block_until_ready(jax.jit(f)(*arrays)),
}


@pytest.fixture(params=WAYS)
def way(request):
    torch.compiler.reset()
    return request.param


@pytest.fixture
def python_runs(monkeypatch):
    """Counts the kernel runs that go through Python's entry, rather than a framework's own."""
    runs, make = [], loading._new_function

    def counting(*arguments):
        function = make(*arguments)
        return lambda *given: runs.append(1) or function(*given)

    monkeypatch.setattr(loading, "_new_function", counting)
    return runs


def test_a_filter_equals_scipys(native, way):
    leaky = native.leaky
    assert_allclose(np.asarray(WAYS[way](lambda x, a: leaky(x, a), X, A)), filtered(X, A), 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("bias", [None, [], [1, 2]])
def test_fields_optional_inputs_and_mixed_dtypes_arrive(native, way, dtype, bias):
    x, mix = (X + 1j * X[::-1] if dtype is np.complex64 else X), native.mix
    arrays = [x] if bias is None else [x, np.array(bias, dtype)]

    def function(x, *bias):
        return tuple(mix(x, 3, *bias, gain=0.25, shift=-7, flip=True, mode="länger"))

    y, code = WAYS[way](function, *arrays)
    assert_allclose(np.asarray(y), -0.75 * x + sum(bias or ()), atol=1e-6)
    assert np.asarray(y).dtype == dtype
    assert_array_equal(np.asarray(code), np.full(X.shape, 63 + (bias is not None)))


@pytest.fixture(scope="module")
def retyping(build_package):
    spec = """
common = dict(kernel=Native("third", "k.cpp"), shape="elementwise")
decl_opr("ByFlag", inputs=["x"], params=[Field("wide", bool, False)], dtypes="float16",
         out_dtype=lambda x, *, wide: "float32" if wide else x, **common)
decl_opr("ByNumber", inputs=["x"], params=[Field("bits", int, 16)], dtypes="float16",
         out_dtype=lambda x, *, bits: f"float{bits}", **common)
decl_opr("ByAbsence", inputs=["x", Doc("b", "Unused.", default="None")],
         dtypes={"x": "float16", "b": "float32"}, **common)
"""
    source = """
template <class B> const char *third(float x, B, float *y) { return *y = x / 3, nullptr; }
"""
    return build_package({"spec.py": spec, "k.cpp": source})


def test_a_field_or_an_absent_input_may_choose_the_dtype(retyping, way):
    by_flag, by_absence, x = retyping.by_flag, retyping.by_absence, X.astype(np.float16)

    def function(x, b):
        return by_flag(x), by_flag(x, wide=True), by_absence(x), by_absence(x, b)

    for found, dtype in zip(WAYS[way](function, x, X), [np.float16, np.float32] * 2, strict=True):
        wanted = (x.astype(np.float32) / 3).astype(dtype)
        assert_array_equal(np.asarray(found), wanted, strict=True)


@pytest.mark.parametrize("lift", [np.asarray, torch.tensor])
def test_a_dtype_that_was_not_compiled_is_refused(retyping, lift):
    with pytest.raises(rt.OpError, match="by_number: its native kernel was not compiled for"):
        retyping.by_number(lift(np.float16([1])), bits=32)


@pytest.mark.parametrize(("pole", "words"), [(2, "grow for ever"), (-2, "swing for ever")])
def test_a_message_or_an_exception_names_the_operator(native, way, pole, words):
    leaky = native.leaky
    with pytest.raises(Exception, match=f"leaky: it would {words}") as caught:
        WAYS[way](lambda x, a: leaky(x, a), X, A * 0 + pole)
    if way != "jax.jit":  # where XLA raises its own kind
        assert isinstance(caught.value, rt.OpError) and isinstance(caught.value, ValueError)


def test_a_size_may_depend_on_the_data(native, way):
    above, x = native.above, np.array([1, -1, 0, 3], np.float32)
    if way == "jax.jit":
        with pytest.raises(rt.ShapeError, match="above: .*depends on the data"):
            WAYS[way](above, x)
        return
    values, table = WAYS[way](lambda x: tuple(above(x)), x)
    assert (np.asarray(values).tolist(), np.asarray(table).tolist()) == ([1, 3], [[0, 3], [0, -3]])


@pytest.mark.parametrize(("claim", "words"), [(3, "gave 3 for k"), (-1, "did not set k")])
def test_a_bounded_size_is_checked(native, claim, words):
    with pytest.raises(rt.ShapeError, match=f"above: its kernel {words}, which is at most 2"):
        native.above(np.ones(2, np.float32), claim=claim)


def test_a_negative_bound_is_zero(build_package):
    spec = """decl_opr("Inner", inputs=["x"], kernel=Native("inner", "k.c"), dtypes="float64",
                       shape="(n) -> (k <= n - 2)")"""
    source = """#include <stdint.h>
const char *inner(int64_t n, const double *x, double *y, int64_t *k) {
    for (*k = 0; *k < n - 2; ++*k) y[*k] = x[*k + 1];
    return 0;
}"""
    inner = build_package({"spec.py": spec, "k.c": source}).inner
    for x in map(np.arange, (0.0, 1.0, 2.0, 4.0)):
        assert_array_equal(inner(x), x[1:-1], strict=True)


def test_a_bounded_size_holds_a_python_kernel_too(build_package):
    lib = build_package(
        'decl_opr("Cut", inputs=["x"], params=[Field("a", int), Field("b", int)], '
        'returns=["p", "q"], kernel=lambda x, *, a, b: (x[:a], x[:b]), '
        'shape="(n) -> (k <= n - 1), (k)")'
    )
    assert [y.shape for y in lib.cut(np.ones(3), a=2, b=2)] == [(2,), (2,)]
    assert lib.cut(np.ones(0), a=0, b=0).p.shape == (0,)
    with pytest.raises(
        rt.ShapeError, match="cut: its kernel gave 3 for k, which must be at most 2"
    ):
        lib.cut(np.ones(3), a=3, b=3)
    with pytest.raises(rt.ShapeError, match="cut: its kernel gave 1 for k, which must be 2"):
        lib.cut(np.ones(3), a=2, b=1)


def test_subnormals_survive(native, way):
    halve, x = native.halve, np.array([2e-40, -4e-44], np.float32)
    assert_array_equal(np.asarray(WAYS[way](lambda x: halve(x), x)), x / 2, strict=True)


def test_the_native_kernel_wins_on_the_cpu_and_the_portable_one_elsewhere(native, way):
    either = native.either
    assert_array_equal(np.asarray(WAYS[way](lambda x: either(x), X)), X / 2)
    with pytest.raises(rt.OpError, match="either: too many indices"):
        either(torch.zeros((), device="meta"))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_onnx_gets_the_portable_kernel_beside_a_native_one(native):
    x = torch.tensor(X)
    (y,) = torch.onnx.export(exported(native.either, x), verbose=False)(x)
    assert_array_equal(y.numpy(), X * 7)
    with pytest.raises(torch.onnx.OnnxExporterError, match="halve: .* a portable kernel beside"):
        torch.onnx.export(exported(native.halve, x), verbose=False)


def test_gradients_equal_those_of_a_plain_loop(native):
    def loop(x, a):
        ys = [x[:, 0]]
        for column in x.T[1:]:
            ys.append(column + a * ys[-1])
        return torch.stack(ys, 1)

    def loss(function):
        return lambda x, a: (function(x, a) ** 2).sum()

    tensors = [torch.tensor(array, requires_grad=True) for array in (X, A)]
    wanted = torch.autograd.grad(loss(loop)(*tensors), tensors)
    program = exported(loss(native.leaky), *tensors).module()
    for found in [
        rt.GradOperation(lambda x, a: ops.sum(native.leaky(x, a) ** 2), [0, 1])(X, A),
        jax.jit(jax.grad(loss(native.leaky), (0, 1)))(X, A),
        torch.autograd.grad(repeated(loss(native.leaky))(*tensors), tensors),
        torch.autograd.grad(torch.compile(loss(native.leaky))(*tensors), tensors),
        torch.autograd.grad(program(*tensors), tensors),
        torch.func.grad(loss(native.leaky), (0, 1))(*map(torch.tensor, (X, A))),
    ]:
        for ours, theirs in zip(found, wanted, strict=True):
            assert_allclose(np.asarray(ours), theirs, rtol=1e-4)


def test_a_warm_call_drops_no_derivative_inside_a_transform(native):
    x, a = torch.tensor(X[0]), torch.tensor(0.5)
    repeated(native.leaky)(x, a)
    batched = torch.func.grad(lambda x: torch.vmap(lambda row: native.leaky(row, a))(x).sum())
    assert batched(torch.tensor(X))[0].tolist() == [1.9375, 1.875, 1.75, 1.5, 1]
    with torch.autograd.forward_ad.dual_level(), pytest.raises(rt.GradError, match="leaky"):
        native.leaky(torch.autograd.forward_ad.make_dual(x, x), a)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_lines_up_operands_of_different_ranks(native, axes):
    x = np.stack([X, 2 * X]) if axes[0] == 0 else X
    a = A[:2] if axes[1] == 0 else A[0]
    pairs = zip(np.broadcast_to(x, (2, 3, 5)), np.broadcast_to(a, 2), strict=True)
    wanted = [filtered(rows, [pole] * 3) for rows, pole in pairs]
    assert_allclose(jax.jit(jax.vmap(native.leaky, axes))(x, a), wanted, rtol=1e-4)
    assert_allclose(torch.vmap(native.leaky, axes)(*map(torch.tensor, (x, a))), wanted, rtol=1e-4)


def test_a_large_strided_batch_is_shared_between_threads(native, way):
    x, a = (
        np.random.default_rng(1).normal(size=(4000, 96)).astype(np.float32).T,
        np.full(96, 0.5, np.float32),
    )
    if way != "dask":  # which the other tests cut into tiny blocks
        leaky = native.leaky
        found = WAYS[way](lambda x, a: leaky(x[:, ::2], a), x, a)
        assert_allclose(np.asarray(found), filtered(x[:, ::2], a), atol=1e-4)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_16_bit_floats_are_computed_in_float32(native, name):
    x = jnp.asarray(X, name)
    wanted = native.leaky(np.asarray(x, np.float32), 0.5).astype(x.dtype)
    on_torch = native.leaky(torch.tensor(X).to(getattr(torch, name)), 0.5)
    assert_array_equal(on_torch.float(), wanted.astype(np.float32))
    assert_array_equal(np.asarray(jax.jit(native.leaky)(x, 0.5)), wanted, strict=True)


def test_a_result_that_jax_would_narrow_must_fit(native):
    with pytest.raises(Exception, match="mix: its result does not fit 32 bits"):
        jax.block_until_ready(jax.jit(lambda x: native.mix(x, 1))(X))
    with jax.enable_x64():
        assert jax.jit(lambda x: native.mix(x, 1))(X).code[0, 0] == 2**40 + 50


def test_the_frameworks_call_the_library_themselves(build_package, sources, python_runs):
    lib = build_package(sources)
    for way in ("torch", "torch.compile", "torch.export", "jax.jit"):
        WAYS[way](lambda x, a: lib.leaky(x, a), X, A)
    assert python_runs == []
    lib.leaky(X, A)
    assert python_runs == [1]
    program = exported(lib.leaky, torch.tensor(X), torch.tensor(A))
    assert f"torch.ops.{lib.__name__}.leaky.default(" in program.graph_module.code


@pytest.mark.parametrize("way", ["torch", "jax.jit"])
def test_a_refused_library_runs_through_a_callback(
    build_package, sources, python_runs, monkeypatch, way
):
    lib = build_package({**sources, "plain.c": sources["plain.c"] + f"/* {way} */"})
    library = lib.leaky._operator.implementation.kernel("numpy").function.library
    ctypes.c_int.in_dll(library, "od_xla_minor_version").value = 9999
    monkeypatch.setattr(torch_native, "_interface", lambda: ctypes.CDLL(None))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = WAYS[way](lambda x, a: lib.halve(lib.leaky(x, a)), X, A)
    assert_allclose(np.asarray(y), filtered(X, A) / 2, rtol=1e-5)
    (warning,) = (str(each.message) for each in caught if "refuses" in str(each.message))
    assert warning.startswith("leaky: ") and python_runs


def test_saved_programs_run_in_another_process(native, tmp_path):
    checks = map(jax.export.DisabledSafetyCheck.custom_call, rt.register_with_jax(native))
    on_jax = jax.export.export(jax.jit(native.leaky), disabled_checks=list(checks))
    rows = jax.export.symbolic_shape("rows, n")
    shapes = [jax.ShapeDtypeStruct(shape, X.dtype) for shape in (rows, rows[:1])]
    saved = io.BytesIO()
    torch.export.save(exported(native.leaky, torch.ones(1, 2), torch.ones(1)), saved)
    (tmp_path / "both").write_bytes(pickle.dumps((on_jax(*shapes).serialize(), saved)))
    script = f"""
import pickle, sys, jax, torch
sys.path.insert(0, {str(Path(native.__file__).parents[1])!r})
import {native.__name__} as lib
from opdsl import runtime as rt
rt.register_with_jax(lib), rt.register_with_torch(lib)
on_jax, on_torch = pickle.load(open("both", "rb"))
x, a = torch.ones(1, 2), torch.tensor([0.5])
print(jax.export.deserialize(on_jax).call(x.numpy(), a.numpy()).tolist())
print(torch.export.load(on_torch).module()(x, a).tolist())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split("\n") == ["[[1.0, 1.5]]", "[[1.0, 1.5]]", ""], done.stderr


@pytest.mark.parametrize("lift", [np.asarray, torch.tensor])
def test_the_gil_is_released(native, lift):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(native.meet, [lift(np.float32(1))] * 2)) == [1, 1]


def test_a_write_may_overlap_its_input(native):
    x = X.copy()
    assert_allclose(native.leaky_(x, A), filtered(X, A), rtol=1e-5)
    x = X.copy()
    native.leaky(x, A, out=x[:, ::-1])
    assert_allclose(x[:, ::-1], filtered(X, A), rtol=1e-5)


def test_a_call_copies_no_whole_operand(native):
    x = np.ones((1000, 1000), np.float32).T
    native.leaky(x, 0.5)
    tracemalloc.start()
    native.leaky(x, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes <= peak < 1.01 * x.nbytes


def test_the_library_links_to_no_framework_and_no_python(native):
    path = native.leaky._operator.implementation.kernel("numpy").function.library._name
    needed = subprocess.run(["ldd", "-r", path], capture_output=True, text=True).stdout
    assert "libc." in needed and not re.search("undefined|libpython|libtorch|libc10|libjax", needed)


def test_a_library_that_was_cut_short_is_built_again(native, tmp_path):
    shutil.copytree(Path(native.__file__).parent, tmp_path / "moved")
    (binary,) = tmp_path.glob("moved/_native/*.so")
    binary.write_bytes(binary.read_bytes()[:5000])
    command = [sys.executable, "-c", "import moved; print(moved.leaky([1.0, 1.0], 0.5))"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[1.  1.5]\n", done.stderr


def test_jax_on_two_devices(native):
    script = f"""
import sys
sys.path.insert(0, {str(Path(native.__file__).parents[1])!r})
import jax, numpy as np
from {native.__name__} import leaky
jax.config.update("jax_num_cpu_devices", 2)

x, a = np.arange(12, dtype="f4").reshape(4, 3), np.float32(0.5)
second = jax.devices()[1]
for function in leaky, jax.jit(leaky):
    assert function(jax.numpy.array(x), jax.device_put(a, second)).device == second
gradient = jax.grad(lambda x, a: (leaky(x, a) * x).sum(), (0, 1))
wanted = gradient(x, a)
with jax.set_mesh(jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))):
    for function in gradient, jax.jit(gradient):
        for pair in zip(function(jax.device_put(x, jax.P("batch")), a), wanted):
            np.testing.assert_allclose(*pair, rtol=1e-5)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


GUARDED = {
    "spec.py": """
from typing import Literal
decl_opr("Ones", inputs=["x"], kernel=Native("ones", "ones.c"), dtypes="float32",
         shape="() -> ((k * k) % 3 + n)",
         params=[Field("n", int, 1, min=1), Field("k", int, 0), Field("v", float, 1.0, max=2.5),
                 Field("mode", Literal['a"', "b"], "b")])
""",
    "ones.c": """
#include <stdint.h>
const char *ones(float x, int64_t n, int64_t k, double v, const char *mode, float *y) {
    for (int64_t i = 0; i < (k % 3 != 0) + n; i++) y[i] = x * v + (*mode == 'a');
    return 0;
}
""",
}


@pytest.fixture(scope="module")
def guarded(build_package):
    package = build_package(GUARDED)
    rt.register_with_torch(package)
    return package


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"n": 0}, "n must be at least 1"),
        ({"v": 2.6}, "v must be at most 2.5"),
        ({"v": float("nan")}, "v must be at most 2.5"),
        ({"mode": "c"}, "mode must be one of"),
    ],
)
def test_fields_are_checked_with_no_python_before_the_kernel(guarded, fields, message):
    ones = getattr(torch.ops, guarded.__name__).ones
    with torch.inference_mode():
        assert ones(torch.ones(()), n=2, v=2.5, mode='a"').tolist() == [3.5, 3.5]
        with pytest.raises(RuntimeError, match=f"ones: {message}"):
            ones(torch.ones(()), **fields)


@pytest.mark.parametrize("array", [np.float32, torch.tensor])
def test_a_size_that_overflows_on_its_way_is_refused(guarded, array):
    assert guarded.ones(array(1.0), k=2**31).shape == (2,)
    with pytest.raises(rt.OpError, match="ones: .* does not fit 64 bits"):
        guarded.ones(array(1.0), k=2**32)
