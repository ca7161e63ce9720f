"""Hand-written gradients: tape, tape_together and Function."""

import weakref

import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt


def leaf(value):
    return rt.Tensor(value, requires_grad=True)


class ProductAndQuotient(rt.Function):
    def execute(self, a, b):
        self.a, self.b = a, b
        return a * b, a / b

    def grad(self, g0, g1):
        return g0 * self.b, g1 * self.a


def loss(a, b):
    c, d = ProductAndQuotient.apply(a, b)
    return c + 3 * d


@pytest.mark.parametrize("transform", [lambda f: f, rt.jit])
def test_a_function_uses_its_own_gradient(transform):
    gradient = transform(rt.GradOperation(loss, ["*"], return_value=True))
    assert gradient(np.array(3.0), np.array(4.0)) == (12 + 2.25, 4, 9)


def test_what_is_not_a_tensor_passes_through():
    class Scale(rt.Function):
        def execute(self, label, x, factor):
            self.factor = factor
            return label, x * factor, x + 1

        def grad(self, of_label, of_scaled, of_unused):
            assert of_label is None and of_unused is None
            return None, of_scaled * self.factor, None

    x = leaf(2.0)
    label, y, _ = Scale.apply("name", x, 5)
    assert (label, float(rt.grad(y, x))) == ("name", 5)
    assert Scale.apply("name", np.array(2.0), 5)[1] == 10


def test_none_does_not_erase_other_uses():
    class Blocked(rt.Function):
        def execute(self, x):
            return x

        def grad(self, g):
            return None

    x = leaf(2.0)
    assert float(rt.grad(x * 3 + Blocked.apply(x) + x * 4, x)) == 7


def test_a_second_derivative_raises():
    a, b = leaf(3.0), leaf(4.0)
    first = rt.grad(loss(a, b), a, create_graph=True)
    with pytest.raises(rt.GradError, match="ProductAndQuotient: .*differentiated again"):
        rt.grad(first * a, b)
    twice = rt.GradOperation(rt.GradOperation(loss), [1])
    with pytest.raises(rt.GradError, match="ProductAndQuotient"):
        rt.jit(twice)(np.array(3.0), np.array(4.0))


def test_a_function_notices_a_write_to_what_it_kept():
    a, b = leaf(3.0), leaf(4.0)
    value = loss(a, b)
    with rt.no_grad():
        a += 1
    with pytest.raises(rt.GradError, match="ProductAndQuotient: .*modified in place"):
        value.backward()


def test_a_function_refuses_arrays_whose_gradient_it_cannot_own():
    with pytest.raises(rt.DTypeError, match="ProductAndQuotient"):
        ProductAndQuotient.apply(torch.ones(()), torch.ones(()))
    with pytest.raises(rt.GradError, match="in a list"):
        ProductAndQuotient.apply([leaf(1.0)], leaf(1.0))


def region(x, callback):
    taped = rt.tape(x)
    outputs = [rt.tape(ops.exp(taped)), rt.tape(taped * 2)]
    rt.tape_together([taped], outputs, callback)
    return outputs


def test_the_callback_runs_once_a_pass_and_may_write_to_its_gradients():
    calls = []

    def callback(first, second):
        calls.append(second)
        first *= 10
        return first

    x = leaf([1.0, 2.0])
    assert np.shares_memory(rt.tape(x).numpy(), x.numpy())
    y, _ = region(x, callback)
    total = ops.sum(y + y + x)
    total.backward()
    total.backward()
    assert (calls, x.grad.numpy().tolist()) == ([None, None], [42, 42])


@pytest.mark.parametrize(
    ("callback", "words"),
    [(lambda a, b: (a, a), "2 values for 1"), (lambda a, b: np.ones((3, 2)), r"shape \(3, 2\)")],
)
def test_a_wrong_count_or_shape_raises(callback, words):
    y, _ = region(leaf([1.0, 2.0]), callback)
    with pytest.raises(rt.GradError, match=f"tape_together: .*{words}"):
        ops.sum(y).backward()


def test_only_direct_results_of_tape_are_taken():
    x = rt.tape(leaf(1.0))
    with pytest.raises(rt.GradError, match="output 0 is not a direct result"):
        rt.tape_together([x], [rt.tape(x) * 2], print)
    with pytest.raises(rt.GradError, match="input 0 is not a direct result"):
        rt.tape_together([leaf(1.0)], [rt.tape(x)], print)


def test_a_callback_that_raises_is_released():
    def callback(first, second):
        raise KeyError("mine")

    x, alive = leaf(1.0), weakref.ref(callback)
    y, _ = region(x, callback)
    del callback
    with pytest.raises(KeyError, match="mine"):
        y.backward()
    assert alive() is None and x.grad is None
    with pytest.raises(rt.GradError, match="released"):
        y.backward()
    assert (x * 2).requires_grad


def test_a_function_looks_inside_lists_and_dicts():
    class Scale(rt.Function):
        def execute(self, x, factors):
            self.kept = {"factors": factors}
            return x * factors["by"][0]

        def grad(self, g):
            return g * self.kept["factors"]["by"][0], None

    x, factor = leaf(1.0), rt.Tensor(2.0)
    with pytest.raises(rt.GradError, match="Scale: .*in a list or dict"):
        Scale.apply(x, {"by": [leaf(2.0)]})
    y = Scale.apply(x, {"by": [factor]})
    assert float(rt.grad(y, x)) == 2
    factor += 1
    with pytest.raises(rt.GradError, match="Scale: self.kept was modified"):
        rt.grad(y, x)


def test_a_region_lets_go_of_what_its_inside_saved():
    start = rt.tape(leaf([1.0, 2.0]))
    inside = ops.exp(start)
    data = weakref.ref(inside.numpy().base)
    end = rt.tape(inside * 2)
    rt.tape_together([start], [end], lambda g: g)
    total = ops.sum(end)
    del inside, end
    assert data() is None and total.requires_grad


@pytest.mark.parametrize("transform", [lambda f: f, rt.jit])
def test_the_result_of_a_function_can_be_written_to(transform):
    class Exp(rt.Function):
        def execute(self, x):
            self.y = ops.exp(x)
            return self.y

        def grad(self, g):
            return g * self.y

    def function(x):
        y = Exp.apply(x)
        y *= 3
        return y

    assert transform(rt.GradOperation(function, return_value=True))(np.array(0.0)) == (3, 3)
