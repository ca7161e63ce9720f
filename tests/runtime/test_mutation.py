"""In-place and out= variants, views and version counters."""

import numpy as np
import pytest

from opdsl import ops
from opdsl import runtime as rt

SPEC = """
import numpy as np
decl_opr("Both", inputs=["x"], returns=["low", "high"], shape="elementwise", variants=["out"],
         kernel=lambda x: (x - 1, x + 1))
decl_opr("Cube", inputs=["x"], kernel=lambda x, *, xp: x * x * x, variants=["inplace"])
"""


@pytest.fixture(scope="module")
def lib(build_package):
    return build_package(SPEC)


@pytest.fixture(params=[np.array, rt.Tensor])
def kind(request):
    return request.param


def values(array):
    return (array.numpy() if isinstance(array, rt.Tensor) else array).tolist()


def leaf(*data):
    return rt.Tensor(np.array(data, float), requires_grad=True)


def test_variants_return_the_destination_even_where_it_overlaps(kind):
    x = kind([1.0, 2.0, 3.0])
    assert ops.add_(x, x[::-1]) is x
    assert values(x) == [4, 4, 4]
    y = kind([1.0, 2.0, 3.0])
    tail = y[1:]
    assert ops.multiply(y[:2], 10, out=tail) is tail
    assert values(y) == [1, 10, 20]


def test_casting_is_same_kind(kind):
    narrow = kind(np.zeros(1, np.float32))
    assert ops.add(np.ones(1), 0.5, out=narrow).dtype == np.float32
    whole = kind([1])
    with pytest.raises(rt.DTypeError, match="add: cannot cast the float64 result"):
        ops.add_(whole, 0.5)
    assert (values(narrow), values(whole)) == ([1.5], [1])


def test_the_shape_must_match_exactly(kind):
    out = kind(np.zeros((2, 2)))
    with pytest.raises(rt.ShapeError, match=r"add: the result has shape \(2,\)"):
        ops.add(np.ones(2), 1.0, out=out)
    with pytest.raises(rt.ShapeError, match="add"):
        ops.add_(kind([1.0]), np.ones(2))
    assert values(out) == [[0, 0], [0, 0]]


def test_only_an_empty_tensor_is_resized():
    assert values(ops.add(np.ones(2), 1, out=rt.Tensor([]))) == [2, 2]
    with pytest.raises(rt.ShapeError):
        ops.add(np.ones(2), 1, out=np.array([]))


def test_several_destinations_are_all_written_or_none(lib, kind):
    low, high = kind([0.0]), kind([0.0])
    for wrong in (kind([0.0, 0.0]), kind([0]), low, [0.0], np.broadcast_to(0.0, (1,))):
        with pytest.raises(rt.OpError, match="both"):
            lib.both(np.array([5.0]), out=(low, wrong))
    with pytest.raises(rt.ParamError, match="needs 2 destinations"):
        lib.both(np.array([5.0]), out=low)
    assert values(low) == [0]
    assert lib.both(low, out=(low, high)).high is high
    assert (values(low), values(high)) == ([-1], [1])


@pytest.mark.parametrize("alias", [lambda y: y, rt.Tensor.detach, lambda y: y[:1], rt.tape])
def test_a_saved_value_that_was_changed_raises(alias):
    x = leaf(1, 2)
    y = ops.exp(x)
    with rt.no_grad():
        ops.add_(alias(y), 1)
    with pytest.raises(rt.GradError, match="exp: .*modified in place"):
        ops.sum(y).backward()


def test_a_changed_value_that_is_not_needed_does_no_harm():
    a, b = leaf(2), leaf(3)
    product = ops.sum(a * b)
    with rt.no_grad():
        a += 1
    assert values(rt.grad(product, a)) == [3]


@pytest.mark.parametrize("size", [2, 10_000])
def test_a_saved_numpy_operand_is_copied(size):
    for _ in range(3):
        x, factor = rt.Tensor(np.ones(size), requires_grad=True), np.full(size, 2.0)
        y = ops.sum(x * factor)
        factor[:] = 0
        assert values(rt.grad(y, x)) == [2] * size


def test_in_place_keeps_the_old_value_for_the_gradient(lib):
    x, w = leaf(1, 2), leaf(3, 4)
    y = x * 1
    ops.multiply_(y, w)
    assert list(map(values, rt.grad(ops.sum(y), [x, w]))) == [[3, 4], [1, 2]]
    y = x * 1
    y *= y
    assert values(rt.grad(ops.sum(lib.cube_(y)), x)) == [6, 6 * 2**5]


def test_writes_that_would_corrupt_a_gradient_are_refused():
    x = leaf(1, 2)
    base, plain = x * 1, rt.Tensor([0.0, 0.0])
    view, plain_view = base[:1], plain[:1]
    for write, words in [
        (lambda: ops.add(x, 1, out=rt.Tensor([0.0, 0.0])), "out="),
        (lambda: ops.add(1, np.ones(2), out=x * 1), "out="),
        (lambda: ops.add_(x, 1), "leaf"),
        (lambda: ops.add_(view, 1), "a view"),
        (lambda: ops.add_((x * 1)[:1], 1), "a view"),
        (lambda: ops.add_(base, 1), "live views"),
        (lambda: ops.add_(plain, x), "live views"),
        (lambda: ops.add_(plain_view, x[0]), "a view"),
        (lambda: ops.add_(np.zeros(2), x), "NumPy array"),
    ]:
        with pytest.raises(rt.GradError, match=f"^add: .*{words}"):
            write()
    assert (values(base), values(plain), values(x)) == ([1, 2], [0, 0], [1, 2])


def test_a_base_is_writable_again_once_its_views_are_gone():
    x = leaf(1, 2)
    y = x * 1
    first = y[0] * 10
    y *= 3
    y[1] = 0
    assert values(rt.grad(first + ops.sum(y), x)) == [13, 0]


def test_tracing_records_a_write_as_the_plain_operator():
    def function(x):
        y = x * 2
        before = y + 0
        y += 1
        ops.multiply(y, y, out=y)
        return before, y

    compiled = rt.trace(function, np.ones(2), steps=[rt.Not("fuse")])
    assert list(map(values, compiled(np.array([1.0, 2.0])))) == [[2, 4], [9, 25]]
    assert set(compiled.op_names) == {"add", "multiply"}


def test_tracing_writes_to_a_view_whose_base_is_gone():
    def function(x):
        y = ops.reshape(x * 2, (2, 1))
        y += 1
        return y

    assert values(rt.jit(function)(np.array([1.0, 2.0]))) == [[3], [5]]


def test_tracing_refuses_a_write_that_something_would_miss():
    x = rt.Graph().input("x", (2,), "float64")
    y = x * 2
    view = y[:1]
    orphan = (y * 2)[None]
    for destination in (x, x[:1], y, view, orphan[0], np.zeros(2)):
        with pytest.raises(rt.OpError, match="^add: "):
            ops.add_(destination, x[0])
