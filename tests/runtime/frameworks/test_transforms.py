"""Gradients, vmap and compiling, which must agree between PyTorch and JAX."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opdsl import ops
from opdsl import runtime as rt


def close(actual, expected):
    assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-4, atol=1e-5)


def weigh(x, weight):
    """The oracle, in the framework's own operators."""
    return x * weight, (x * x).sum(-1)


def loss_of(function):
    def loss(x, weight):
        y, energy = function(x, weight)
        return (y * y).sum() + (energy * energy).sum()

    return loss


def test_formula_decides_at_a_kink(lib, autodiff):
    x = autodiff.array(np.array([-1, -0.5, 0, 0.5, 1], np.float32))
    gradient = autodiff.grad(lambda x: lib.hinge(x).sum())
    assert_array_equal(gradient(x), [1, 0, 0, 0, 1])
    assert_array_equal(autodiff.compile(gradient)(x), [1, 0, 0, 0, 1])


def test_straight_through_gradient_at_two_orders(lib, autodiff):
    x = autodiff.array(np.float32(1.75))
    first = autodiff.grad(lambda x: lib.snap(x) ** 3)
    assert (first(x), autodiff.grad(first)(x)) == (12, 12)


def test_formula_that_is_not_linear_runs_as_written(lib, autodiff, random):
    x = random(3)
    close(autodiff.grad(lambda x: (2 * lib.decayed(x)).sum())(autodiff.array(x)), 2 + 0.1 * x)


def test_portable_kernel_without_formula_is_differentiated_through(lib, autodiff, random):
    x = random(3)
    expected = np.tanh(x) + x / np.cosh(x) ** 2
    close(autodiff.grad(lambda x: lib.bump(x).sum())(autodiff.array(x)), expected)


def test_higher_orders_of_an_opaque_kernel(lib, autodiff):
    function, found = lambda x: lib.times(lib.cube(x), x), []
    for _ in range(4):
        function = autodiff.grad(function)
        found.append(float(function(autodiff.array(np.float32(2)))))
    assert found == [32, 48, 48, 24]


def test_gradient_has_its_inputs_shape_and_dtype(lib, autodiff, random):
    a, b = autodiff.array(random(4, 2)), autodiff.array(np.ones(1, np.float16))
    gradient = autodiff.grad(lambda a, b: lib.times(a, b).sum(), 1)(a, b)
    assert (gradient.shape, gradient.dtype) == (b.shape, b.dtype)
    assert_allclose(gradient, a.sum(), rtol=1e-2)


def test_unused_output_has_zeros_for_a_gradient(lib, autodiff, random):
    x = autodiff.array(random(2, 3))
    close(autodiff.grad(lambda x: lib.weigh(x, x[0]).energy.sum())(x), 2 * x)


def test_optional_and_variadic_gradients(lib, autodiff, random):
    x = autodiff.array(random(3))
    close(autodiff.grad(lambda x: lib.affine(x, 2).sum())(x), [2] * 3)
    close(autodiff.grad(lambda x: lib.affine(x, 2, x[:1]).sum())(x), [5, 2, 2])
    close(autodiff.grad(lambda x: lib.doubles(x, 1.0, x[:1])[2].sum())(x), [2, 0, 0])


def test_what_is_declared_not_differentiable_gives_zero(lib, autodiff):
    x = autodiff.array(np.array([[1, 3, 2]], np.float32))

    def peaks(x):
        value, _, size = lib.peak(x)
        return (value * size).sum()

    close(autodiff.grad(peaks)(x), [[0, 6, 0]])
    close(autodiff.vmap(autodiff.grad(peaks))(x), [[0, 6, 0]])
    close(autodiff.grad(lambda x: autodiff.vmap(peaks)(x).sum())(x), [[0, 6, 0]])
    close(autodiff.grad(lambda x: lib.gate(x, x).sum())(x), x)
    close(autodiff.grad(lambda x: sum(lib.square_pair(x)).sum())(x), 2 * x)


def test_missing_formula_raises_only_where_it_is_needed(lib, autodiff, random):
    x = autodiff.array(random(3))

    def loss(x, scale):
        return lib.affine(x, scale).sum()

    close(autodiff.grad(loss)(x, x + 1), x + 1)
    with pytest.raises(rt.GradError, match="affine: has no gradient formula for scale"):
        autodiff.grad(loss, 1)(x, x)


def test_opaque_kernel_without_formula_raises_at_any_order(lib, autodiff, random):
    x = autodiff.array(random(3))
    with pytest.raises(rt.GradError, match="^gradless: "):
        autodiff.grad(lambda x: lib.gradless(x).sum())(x)
    first = autodiff.grad(lambda x: lib.weigh(x, x).y.sum())
    with pytest.raises(rt.GradError, match="^_weigh_backward: "):
        autodiff.grad(lambda x: first(x).sum())(x)


def test_dead_branch_needs_no_gradient(lib, autodiff, random):
    x = autodiff.array(random(3))
    close(autodiff.grad(lambda x: (lib.gradless(x), x.sum())[1])(x), [1] * 3)


def test_complex_gradients_are_refused_without_the_flag(lib, autodiff, random):
    with pytest.raises(rt.GradError, match=r"^cube: .*complex_grad=True"):
        autodiff.grad(lambda x: lib.cube(x * 1j).imag.sum())(autodiff.array(random(3)))


def test_a_complex_gradient_passes_through_a_portable_kernel(lib, autodiff, random):
    x = random(3) / 2  # bump(ix) is -x tan(x)
    found = autodiff.grad(lambda x: lib.bump(x * 1j).real.sum())(autodiff.array(x))
    close(found, -np.tan(x) - x / np.cos(x) ** 2)


# The batch is as long as the rows are many, so that a wrong axis would still fit.
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0), (1, 1), (2, None)])
def test_vmap_and_its_compositions(lib, autodiff, random, axes):
    x = autodiff.array(random(*[3] * (2 + (axes[0] is not None))))
    weight = autodiff.array(random(*[3] * (1 + (axes[1] is not None))))
    grad, vmap = autodiff.grad, autodiff.vmap

    def results(function):
        loss = loss_of(function)
        per_member = vmap(grad(loss, (0, 1)), axes)
        return [
            *vmap(function, axes)(x, weight),
            *per_member(x, weight),
            *grad(lambda x, w: vmap(loss, axes)(x, w).sum(), (0, 1))(x, weight),
            *autodiff.compile(per_member)(x, weight),
        ]

    for actual, expected in zip(results(lib.weigh), results(weigh), strict=True):
        close(actual, expected)


def test_vmap_is_one_call_where_the_signature_allows(lib, autodiff, seen, random):
    x, weights, vmap = autodiff.array(random(5, 4, 3)), autodiff.array(random(5, 3)), autodiff.vmap
    np.asarray(vmap(vmap(lib.weigh, (0, None)), (0, None))(x, weights[0]).y)
    np.asarray(vmap(lib.times)(x, weights))
    assert len(seen) == 2
    np.asarray(vmap(lib.weigh)(x, weights).y)
    assert len(seen) == 2 + 5


def test_vmap_over_an_operand_that_one_result_ignores(lib, autodiff, random):
    x, de = autodiff.array(random(2, 3)), autodiff.array(random(4, 2))
    close(autodiff.vmap(lambda de: lib._weigh_backward(x, x[0], x, de)[1])(de), [x * x] * 4)


def test_nested_vmap_over_different_operands(lib, autodiff, random):
    x, weights, vmap = autodiff.array(random(3, 3, 3)), autodiff.array(random(3, 3)), autodiff.vmap
    for outer, inner in [((0, None), (None, 0)), ((None, 0), (0, None))]:
        for ours, oracle in [(lambda *a: lib.weigh(*a).y, weigh), (lib.times, weigh)]:
            expected = vmap(vmap(oracle, inner), outer)(x, weights)[0]
            close(vmap(vmap(ours, inner), outer)(x, weights), expected)


def test_vmap_loops_for_a_shape_function(lib, autodiff, random):
    x = random(3, 3)
    assert_array_equal(autodiff.vmap(lib.backwards)(autodiff.array(x)), x[:, ::-1])
    close(autodiff.vmap(lib.total)(autodiff.array(x)), x.sum(1))
    assert autodiff.vmap(lib.backwards)(autodiff.array(x[:0])).shape == (0, 3)


def test_vmap_does_not_lend_a_dimension_to_the_kernel(lib, autodiff, random):
    with pytest.raises(rt.ShapeError, match="^peak: "):
        autodiff.vmap(lib.peak)(autodiff.array(random(3)))


def test_vmap_refuses_sizes_that_depend_on_the_data(lib, autodiff):
    with pytest.raises(rt.ShapeError, match="^positives: "):
        autodiff.vmap(lib.positives)(autodiff.array(np.array([[1, 1], [1, -1]], np.float32)))


def test_compiled_calls_that_differ_in_a_field_stay_apart(lib, autodiff):
    both = autodiff.compile(lambda x: lib.tell(x, value=0.0) - lib.tell(x, value=-0.0))
    assert_array_equal(both(autodiff.array(np.zeros(2, np.float32))), 2)


def test_compiled_side_effects_are_neither_dropped_nor_merged(lib, autodiff, seen):
    def function(x):
        lib.log_call(x)
        lib.log_call(x)
        return lib.log_call(x + 1)

    compiled = autodiff.compile(function)
    for _ in range(2):
        assert compiled(autodiff.array(np.float32(0))) == 2
    assert [float(x) for (x,) in seen] == [0, 0, 1] * 2


def test_what_is_compiled_keeps_the_old_kernel(build_package, autodiff):
    spec = 'decl_opr("shift", inputs=["x"], kernel=lambda x: x + 1, shape="elementwise")'
    shift, x = build_package(spec).shift, autodiff.array(np.float32(0))
    old = autodiff.compile(lambda x: shift(x))
    assert old(x) == 1
    rt.register_kernel(shift, lambda x: x + 2)
    assert (shift(x), old(x), autodiff.compile(lambda x: shift(x))(x)) == (2, 1, 2)


def test_builtins_agree_with_our_tensors_at_ties(autodiff):
    def loss(x):
        return ops.add(ops.max(x), ops.sum(ops.maximum(ops.abs(x), 2.0)))

    data = np.array([0, 2, 2, -2, -3], np.float32)
    tensor = rt.Tensor(data, requires_grad=True)
    expected = rt.grad(loss(tensor), tensor).numpy()
    assert_array_equal(autodiff.grad(loss)(autodiff.array(data)), expected)
