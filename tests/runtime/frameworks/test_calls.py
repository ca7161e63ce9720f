"""What holds for a plain call on every framework."""

import math
import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from opdsl import ops
from opdsl import runtime as rt
from opdsl.runtime import frameworks


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3, 5)])
@pytest.mark.parametrize("name", ["bump", "hinge", "cube"])
def test_own_arrays_go_in_and_come_out(lib, framework, random, name, shape):
    x, function = random(*shape), getattr(lib, name)
    result = function(framework.array(x))
    assert isinstance(result, framework.kind)
    assert_allclose(np.asarray(result), function(x), rtol=1e-5, strict=True)


def test_portable_kernel_sees_the_frameworks_arrays(lib, framework, seen, random):
    lib.bump(framework.array(random(3)))
    ((x, xp),) = seen
    assert isinstance(x, framework.kind)
    assert framework.name in xp.__name__


def test_opaque_kernel_sees_read_only_numpy_arrays(lib, framework, seen, random):
    np.asarray(lib.cube(framework.array(random(2))))
    ((x,),) = seen
    assert type(x) is np.ndarray
    assert not x.flags.writeable


def test_kernel_of_one_backend_takes_precedence(lib, framework, random):
    expected = {"torch": 1, "jax": 2, "dask": 3}[framework.name]
    assert_array_equal(np.asarray(lib.which(framework.array(random(3)))), expected)


def test_scalars_are_weak_and_numpy_operands_join(lib, framework, random):
    x = random(3)
    for other in (2.0, 2, x, x.astype(np.float16), np.float32(3)):
        result = lib.times(other, framework.array(x))
        assert isinstance(result, framework.kind)
        assert_allclose(np.asarray(result), other * x, strict=True)


def test_optional_and_variadic_inputs_and_outputs(lib, framework, random):
    x, y = random(3), random(2, 3)
    assert_allclose(np.asarray(lib.affine(framework.array(x), 2)), 2 * x)
    assert_allclose(np.asarray(lib.affine(framework.array(x), 2, y)), 2 * x + y)
    first, second = lib.doubles([framework.array(x), y])
    assert_array_equal(np.asarray(first), 2 * x)
    assert_array_equal(np.asarray(second), 2 * y)
    (alone,) = lib.doubles(framework.array(x))
    assert_array_equal(np.asarray(alone), 2 * x)


def test_raw_operator_gives_a_named_tuple(lib, framework, random):
    x, weight = random(4, 3), random(3)
    result = lib.hinge_and_weigh(framework.array(x), weight, at=0.25)
    expected = lib.hinge_and_weigh(x, weight, at=0.25)
    assert_allclose(np.asarray(result.energy), expected.energy, rtol=1e-5)


def test_kernel_may_return_numpy_scalars_and_negative_strides(lib, framework, random):
    x = random(3)
    assert_allclose(np.asarray(lib.total(framework.array(x))), x.sum())
    assert_array_equal(np.asarray(lib.backwards(framework.array(x))), x[::-1])
    assert_array_equal(np.asarray(lib.times(framework.array(x), x[::-1])), x * x[::-1])


def test_size_that_depends_on_the_data(lib, framework):
    x = np.array([1, -2, 3, 4, -5], np.float32)
    assert_array_equal(np.asarray(lib.positives(framework.array(x))), [1, 3, 4])


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan, -0.0, 0.0, 1 / 3])
def test_fields_reach_the_kernel_exactly(lib, framework, seen, value):
    fields = {"value": value, "sizes": (3, -1), "mode": "a'b", "extra": [1, 1.0, True]}
    x = framework.array(np.zeros(2, np.float32))
    np.asarray(lib.tell(x, **fields))
    np.asarray(lib.tell(x, mode="<c>", extra=len))
    others = {"value": math.nan, "sizes": (1, 2), "mode": "<c>", "extra": len}
    assert repr(seen) == repr([(fields,), (others,)])


def test_equal_lists_in_a_field_are_not_confused(lib, autodiff, seen):
    x, first, second = autodiff.array(np.zeros(2, np.float32)), [1], [1]
    np.asarray(autodiff.vmap(lambda x: lib.tell(x, extra=first))(x))
    first.append(2)
    np.asarray(autodiff.vmap(lambda x: lib.tell(x, extra=second))(x))
    assert seen[-1][0]["extra"] is second


def test_dtype_field_is_the_frameworks_on_both_sides(lib, framework, seen, random):
    x = framework.array(random(3))
    half = framework.array(np.zeros(1, np.float16)).dtype
    for dtype in ("float16", np.float16, half):
        assert lib.convert(x, dtype=dtype).dtype == half
    assert [type(dtype) for (dtype,) in seen] == [type(half)] * 3


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("too_short", rt.ShapeError),
        ("too_short_portable", rt.ShapeError),
        ("not_float", rt.DTypeError),
        ("scribble", ValueError),
    ],
)
def test_kernel_is_held_to_its_declaration(lib, framework, random, name, error):
    data = random(2)
    x = framework.array(data)
    with pytest.raises(error, match=f"^{name}: "):
        np.asarray(getattr(lib, name)(x))
    assert_array_equal(np.asarray(x), data)


def test_bad_operands_name_the_operator(lib, framework, random):
    with pytest.raises(rt.ShapeError, match="^weigh: "):
        lib.weigh(framework.array(random(2, 3)), random(4))
    with pytest.raises(rt.DTypeError, match="^hinge: "):
        lib.hinge(framework.array(np.arange(3, dtype=np.int32)))


def test_two_frameworks_do_not_mix(lib):
    with pytest.raises(rt.DTypeError, match="times: cannot mix"):
        lib.times(torch.ones(2), jnp.ones(2))


def test_numpy_destination_is_refused(lib, framework, random):
    out = np.zeros(3, np.float32)
    with pytest.raises(rt.ParamError, match="^hinge: "):
        lib.hinge(framework.array(random(3)), out=out)
    assert not out.any()


ADD = 'decl_opr("shift", inputs=["x"], kernel=lambda x: x + {}, shape="elementwise")'


def test_two_packages_may_use_one_name(build_package, framework):
    one, two = build_package(ADD.format(1)), build_package(ADD.format(2))
    x = framework.array(np.zeros(2, np.float32))
    assert_array_equal(np.asarray(one.shift(x) * 10 + two.shift(x)), 12)


def test_register_kernel_after_first_use(build_package, framework):
    shift, x = build_package(ADD.format(1)).shift, framework.array(np.zeros(2, np.float32))
    first = shift(x)
    rt.register_kernel(shift, lambda x: x + 2)
    second = shift(x)
    rt.register_kernel(shift, lambda x: x + 3, backend=framework.name)
    assert_array_equal(np.asarray(first * 100 + second * 10 + shift(x)), 123)


def test_operator_without_a_kernel(build_package, framework, random):
    nothing = build_package('decl_opr("nothing", inputs=["x"])').nothing
    with pytest.raises(rt.NoKernelError, match="^nothing: "):
        nothing(framework.array(random(2)))


def test_builtins_run(framework, random):
    def function(x):
        return ops.sum(ops.matmul(ops.exp(x), ops.matrix_transpose(ops.softmax(x))), axis=0)

    x = random(4, 3)
    assert_allclose(np.asarray(function(framework.array(x))), function(x), rtol=1e-5)


def test_only_public_names_of_the_frameworks_are_used():
    private = re.compile(r"\b(torch|jax|jnp|dask|da)(\.\w+)*\._[a-zA-Z]|\._(version|base)\b")
    sources = list(Path(frameworks.__file__).parent.glob("*.py"))
    assert sources
    assert [path.name for path in sources if private.search(path.read_text())] == []


def test_no_framework_is_imported_before_the_caller_has(fresh_process):
    fresh_process("""
import sys
import numpy as np
from framework_library import hinge_and_weigh

def loaded(*names):
    return [name for name in names if name in sys.modules]

hinge_and_weigh([[1.0, 2.0]], np.ones(2))
assert not loaded("torch", "jax", "dask")
import torch
hinge_and_weigh(torch.ones(1, 2), np.ones(2))
assert not loaded("jax", "dask")
""")
