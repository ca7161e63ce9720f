import pickle

import cloudpickle
import numpy as np
import pytest
import torch

from opdsl import ops
from opdsl import runtime as rt

A, B, C, D = np.array([[1.5, -0.5, 0], [2, 3, 0], [4, 5, 6], [7, 8, 9]])
OPTIONS = [{}, {"gopt_level": 1}, {"gopt_level": 2}, {"jit_fusion": True}]


def make(body, count=1, **options):
    return rt.subgraph_fn("small", "float64", None, count, **options)(body)


@pytest.mark.parametrize(
    ("op", "args", "expected"),
    [
        ("-", [A], -A),
        ("abs", [A], abs(A)),
        ("exp", [A], np.exp(A)),
        ("log1p", [A], np.log1p(A)),
        ("relu", [A], [1.5, 0, 0]),
        ("+", [A, C], A + C),
        ("-", [A, C], A - C),
        ("*", [A, C], A * C),
        ("/", [A, C], A / C),
        ("//", [A, C], A // C),
        ("**", [A, C], A**C),
        ("max", [A, B], B),
        ("min", [A, B], A),
        ("switch_gt0", [A, C], [4, 0, 0]),
        ("abs_grad", [A, C], [4, -5, -6]),
        ("fma3", [A, B, C], A * B + C),
        ("cond_leq_mov", [B, A, C], [0, 0, 6]),
        ("fma4", [A, B, C, D], A * B + C * D),
        (ops.sum, [A], 1),
    ],
)
def test_what_f_applies(op, args, expected):
    (result,) = make(lambda inputs, f, c: ([f(op, *inputs)], [True]), len(args))(*args)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("options", OPTIONS)
def test_values_and_two_derivatives_on_every_kind_of_array(options):
    traces = []

    def body(inputs, f, c):
        traces.append(0)
        x, w = inputs
        return [f("*", f("exp", f("*", x, w)), c(2)), f("*", x, x)], [True, False]

    def derivatives(function, grad, x, w):
        value = ops.sum(ops.add(*function(x, w)))
        dx, dw = grad(value, [x, w], create_graph=True)
        return [value, dx, dw, *grad(ops.sum(dx * dx), [x, w])]

    def reference(x, w):
        return torch.exp(x * w) * 2, (x * x).detach()

    function, data = make(body, 2, **options), [A, np.array([0.5])]
    on_torch = [torch.tensor(array, requires_grad=True) for array in data]
    expected = [t.detach() for t in derivatives(reference, torch.autograd.grad, *on_torch)]
    tensors = derivatives(function, rt.grad, *[rt.Tensor(a, requires_grad=True) for a in data])
    jitted = rt.jit(lambda *inputs: derivatives(function, rt.grad, *inputs))(*data)
    assert len(traces) == 1
    graph = rt.Graph()
    inputs = [graph.input(name, (None,), "float64") for name in "xw"]
    unknown = graph.compile(derivatives(function, rt.grad, *inputs))(*data)
    for found in [t.numpy() for t in tensors], jitted, unknown:
        for got, want in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-12)
    assert graph.compile(function(*inputs)).op_names == ["small"]


@pytest.mark.parametrize("options", OPTIONS)
def test_a_custom_gradient_replaces_the_real_one(options):
    @rt.subgraph("custom", "float64", "cpu", 2, custom_grad=True, **options)
    def factory(inputs, f, c):
        product = f("*", *inputs)
        used, unused = yield [product, f("exp", product)]
        yield [f("fma3", used, product, unused), None]

    x, w = (rt.Tensor(array, requires_grad=True) for array in (A, C))
    dx, dw = rt.grad(ops.sum(factory()(x, w)[0] * 3 + w), [x, w])
    np.testing.assert_array_equal([dx.numpy(), dw.numpy()], [3 * A * C, [1, 1, 1]])


@pytest.mark.parametrize(("level", "calls"), [(None, 2), (0, 2), (1, 2), (2, 1)])
def test_only_level_two_merges_calls(lib, level, calls):
    seen = []
    see = seen.append
    function = make(
        lambda x, f, c: ([f(lib.spy, x[0], see=see) for _ in range(2)], [True] * 2),
        gopt_level=level,
    )
    function(A)
    assert len(seen) == calls


def test_the_backward_pass_repeats_no_side_effect(lib):
    log, x = [], rt.Tensor(A, requires_grad=True)
    watched = make(lambda x, f, c: ([f("exp", f(ops.callback_injector, x[0], log.append))], [True]))
    np.testing.assert_array_equal(rt.grad(ops.sum(watched(x)[0]), x).numpy(), np.exp(A))
    assert len(log) == 1
    (noisy,) = make(lambda x, f, c: ([f(lib.noise, x[0])], [True]))(x)
    with pytest.raises(rt.GradError, match="repeat the side effect of noise"):
        rt.grad(ops.sum(noisy), x)


def same(inputs, f, c):
    return inputs, [True]


def too_few_gradients(inputs, f, c):
    yield inputs
    yield []


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: make(same, gopt_level=0, jit_fusion=True), "not both"),
        (lambda: make(same, gopt_level=3), "at most 2"),
        (lambda: rt.subgraph_fn("small", "float64", "gpu0", 1), "device"),
        (lambda: make(same)(A, B), "takes 1 inputs, got 2"),
        (lambda: make(same)(torch.ones(1)), "works on NumPy arrays"),
        (lambda: make(same, 2)(A, B), "2 outputs but 1"),
        (lambda: make(same, custom_grad=True)(A), "generator"),
        (lambda: make(too_few_gradients, custom_grad=True)(A), "must yield 1 gradients, got 0"),
        (lambda: make(lambda x, f, c: x[0])(A), "two lists"),
        (lambda: make(lambda x, f, c: f("+", x[0]))(A), "no operator '\\+' of 1"),
        (lambda: make(lambda x, f, c: f("-", x[0], nr_out=2))(A), "nr_out is 2"),
    ],
)
def test_misuse_names_the_subgraph(misuse, message):
    with pytest.raises(rt.OpError, match=f"^small: .*{message}"):
        misuse()


def test_a_timestamp_inside_counts_from_the_first_of_the_outer_run():
    times = np.full(3, -1.0)

    @rt.subgraph_fn("timed", "float64", None, 1)
    def timed(inputs, f, c):
        return [f(ops.timestamp, inputs[0], times, 1)], [True]

    rt.jit(lambda x: ops.timestamp(timed(ops.timestamp(x, times, 0))[0], times, 2))(np.ones(2))
    assert 0 == times[0] < times[1] < times[2]


def doubling(inputs, f, c):
    return [inputs[0] * c(2)], [True]


@rt.subgraph_fn("doubled", "float32", None, 1, jit_fusion=True)
def doubled(inputs, f, c):
    return doubling(inputs, f, c)


@rt.subgraph("doubler", "float32", None, 1)
def doubler(inputs, f, c):
    return doubling(inputs, f, c)


def test_subgraphs_pickle():
    for named in (doubled, doubler):
        assert pickle.loads(pickle.dumps(named)) is named
    for function in (doubler(), rt.subgraph_fn("double", "float32", None, 1)(doubling)):
        for _ in range(2):  # before and after it is traced
            assert repr(pickle.loads(pickle.dumps(function))(1.5)) == "(array(3., dtype=float32),)"
            function(1.5)


def test_a_local_subgraph_can_be_sent_to_a_dask_worker():
    local = rt.subgraph("double", "float32", None, 1)(lambda *given: doubling(*given))
    assert local()(1.5) == pickle.loads(cloudpickle.dumps(local))()(1.5) == (3,)
