"""Memory that a kernel or a `Function` shares with others, and kernels that want to own theirs."""

import ctypes
import functools
import types
import weakref
from collections import namedtuple

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt

SPEC = """
for name, more in [
    ("one", dict(shape="elementwise")),
    ("viewing", dict(shape="elementwise", view=True)),
    ("effect", dict(shape="elementwise", side_effect=True)),
    ("two", dict(shape=lambda x: (x, x), returns=["a", "b"])),
]:
    decl_opr(name, pyname=name, inputs=["x"], **more)
decl_opr("Given", inputs=["x"], params=[Field("w", object)], kernel=lambda x, *, w: w)
"""
X = np.array([1.0, 2.0, 3.0])
WAYS = {
    "numpy": lambda f: lambda: f(X),
    "tensor": lambda f: lambda: f(rt.Tensor(X)),
    "compiled": lambda f: functools.partial(rt.jit(f), X),
}


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPEC)


def weakly_cached():
    cache = weakref.WeakValueDictionary()
    return lambda: cache.setdefault(0, np.arange(3.0))


def keeping_a_view():
    views = []

    def table():
        if views:
            return views[0].copy()
        new = np.arange(3.0)
        views.append(new[:])
        return new

    return table


def of(table, then):
    return lambda: functools.partial(then, table())


HOLDERS = {
    "cache": lambda: functools.cache(lambda: np.arange(3.0)),
    "slice": of(lambda: np.arange(5.0), lambda table: table[:3]),
    "strided": of(lambda: np.arange(3.0), np.lib.stride_tricks.as_strided),
    "buffer": of(lambda: bytearray(np.arange(3.0).tobytes()), np.frombuffer),
    "subclass": of(lambda: np.arange(3.0), lambda table: table.view(np.recarray)),
    "weak": weakly_cached,
    "view": keeping_a_view,
}


def assert_writes_do_not_last(call):
    kept = []
    for _ in range(4):  # the later calls take the fast path
        result = call()
        for each in result if isinstance(result, tuple) else [result]:
            assert np.asarray(each).tolist() == [0, 1, 2]
            each += 10
        kept.append(result)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("name", ["one", "viewing"])
def test_a_write_to_a_result_does_not_reach_what_the_kernel_keeps(lib, name, holder, way):
    table = HOLDERS[holder]()
    rt.register_kernel(getattr(lib, name), lambda x: table())
    assert_writes_do_not_last(WAYS[way](getattr(lib, name)))


def test_nor_a_field_or_a_kept_tuple(lib):
    table, pair = np.arange(3.0), (np.arange(3.0), np.arange(3.0))
    assert_writes_do_not_last(lambda: lib.given(X, w=table))
    rt.register_kernel(lib.two, lambda x: pair)
    assert_writes_do_not_last(lambda: lib.two(X))


def test_a_reused_buffer_does_not_change_an_earlier_result(lib):
    buffer = np.empty(3)
    rt.register_kernel(lib.one, lambda x: np.negative(x, out=buffer))
    assert [y.tolist() for y in [lib.one(X), lib.one(-X), lib.one(X * 0)]][:2] == [
        [-1, -2, -3],
        [1, 2, 3],
    ]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("view", [lambda y: y, lambda y: y[::-1].reshape(3)])
@pytest.mark.parametrize("name", ["one", "two"])
def test_new_memory_is_not_copied(lib, name, view, way):
    made = []

    def new(x):
        y = view(x + 1)
        made.append(y.ctypes.data)
        return y

    kernel = (lambda x: (x * 2, new(x))) if name == "two" else new
    rt.register_kernel(getattr(lib, name), kernel)
    call = WAYS[way](getattr(lib, name))
    for _ in range(3):
        result = call()
        assert np.asarray(result[1] if name == "two" else result).ctypes.data == made[-1]


@pytest.mark.parametrize("then", [lambda t: t, lambda t: t[:], lambda t: t.detach()])
@pytest.mark.parametrize("traced", [False, True])
def test_a_portable_kernel_may_keep_a_tensor_or_a_var(lib, then, traced):
    table = functools.cache(lambda xp: xp.arange(3.0))
    rt.register_kernel(lib.one, lambda x, xp: then(table(xp)))

    def twice(x):
        first = lib.one(x)
        first += 10
        return lib.one(x)

    assert np.asarray(rt.jit(twice)(X) if traced else twice(rt.Tensor(X))).tolist() == [0, 1, 2]


def through_ctypes(x):
    return np.array(np.ctypeslib.as_ctypes(x)) * 2


def through_a_buffer(x):
    return np.array((ctypes.c_double * x.size).from_buffer(x)) * 2


def like_numba(x):
    if not x.flags.writeable:
        raise TypeError(
            "No matching definition for argument type(s) readonly array(float64, 1d, C)"
        )
    return x * 2


def like_cython(x):
    if not x.flags.writeable:
        raise ValueError("buffer source array is read-only")
    return x * 2


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kernel", [through_ctypes, through_a_buffer, like_numba, like_cython])
def test_a_kernel_that_takes_only_writable_arrays_gets_copies(lib, kernel, way):
    writable = []
    rt.register_kernel(lib.one, lambda x: writable.append(x.flags.writeable) or kernel(x))
    call = WAYS[way](lib.one)
    assert [np.asarray(call()).tolist() for _ in range(3)] == [[2, 4, 6]] * 3
    assert writable == [False, True, True, True]


def test_such_a_kernel_still_may_not_write(lib):
    def kernel(x):
        np.ctypeslib.as_ctypes(x)[0] = 0
        return x

    rt.register_kernel(lib.one, kernel)
    x = np.array([0.0, np.nan])
    np.testing.assert_array_equal(lib.one(x), x)
    x[0] = -0.0
    with pytest.raises(ValueError, match="^one: its kernel writes to an input"):
        lib.one(x)
    assert np.signbit(x[0])


def test_other_failures_and_side_effects_are_not_repeated(lib):
    runs = []
    rt.register_kernel(lib.one, lambda x: runs.append(1) or np.negative(x, out=x))
    rt.register_kernel(lib.effect, lambda x: runs.append(2) or like_numba(x))
    with pytest.raises(ValueError, match="^one: output array is read-only"):
        lib.one(X)
    with pytest.raises(TypeError, match=r"^effect: No matching .* x\.copy\(\)"):
        lib.effect(X)
    assert runs == [1, 2]


def scaling(keep, read):
    class Scale(rt.Function):
        def execute(self, x, given):
            w = given["w"] if isinstance(given, dict) else given
            self.kept = keep(w)
            return x * w

        def grad(self, dy):
            return dy * read(self.kept), None

    return Scale.apply


@pytest.mark.parametrize("wrap", [lambda w: w, lambda w: {"w": w}])
@pytest.mark.parametrize(
    ("keep", "read"),
    [
        (lambda w: w, lambda kept: kept),
        (lambda w: w[::-1], lambda kept: kept[::-1]),
        (lambda w: [1, {"w": (w,)}], lambda kept: kept[1]["w"][0]),
        (namedtuple("Saved", "w"), lambda kept: kept.w),
    ],
)
def test_a_function_keeps_the_values_of_a_numpy_operand(wrap, keep, read):
    x, w = rt.Tensor(np.ones(3), requires_grad=True), X.copy()
    y = scaling(keep, read)(x, wrap(w))
    w[:] = 0
    assert rt.grad(ops.sum(y), x).numpy().tolist() == [1, 2, 3]
    assert not w.any()


@pytest.mark.parametrize(
    ("keep", "read"),
    [
        (lambda w: lambda: w, lambda kept: kept()),
        (lambda w: types.SimpleNamespace(w=w), lambda kept: kept.w),
    ],
)
def test_an_overwritten_operand_that_cannot_be_put_back_is_refused(keep, read):
    x, w = rt.Tensor(np.ones(3), requires_grad=True), X.copy()
    first, second = (ops.sum(scaling(keep, read)(x, w)) for _ in range(2))
    assert rt.grad(first, x).numpy().tolist() == [1, 2, 3]
    w[:] = 0
    with pytest.raises(rt.GradError, match="^Scale: a NumPy array .* was overwritten"):
        rt.grad(second, x)


def test_a_function_may_write_to_a_numpy_operand_and_return_what_it_keeps():
    class Logged(rt.Function):
        def execute(self, x, log):
            log[0], self.log, self.w = 1, log, X.copy()
            return x * self.w, self.w

        def grad(self, dy, _):
            self.log[1] = 2
            return dy * self.w, None

    x, log = rt.Tensor(np.ones(3), requires_grad=True), np.zeros(2)
    y, w = Logged.apply(x, log)
    w[:] = 0
    assert rt.grad(ops.sum(y), x).numpy().tolist() == [1, 2, 3]
    assert log.tolist() == [1, 2]
