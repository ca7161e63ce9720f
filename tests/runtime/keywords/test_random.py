"""Random operators on NumPy's arrays, tensors, graphs and Dask."""

import inspect
import itertools

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opdsl import ops
from opdsl import runtime as rt

ONES = np.ones((4, 64), "float32")


def all_differ(arrays):
    return not any(np.array_equal(a, b) for a, b in itertools.combinations(arrays, 2))


@pytest.mark.parametrize("seed", [0, 7, np.int8(7), np.array(7), 2**31, 2**64 - 1, np.array(2**40)])
def test_a_kernel_gets_numpys_generator_for_the_seed(lib, seed):
    expected = np.random.default_rng(int(seed)).random(5, "float32")
    assert_array_equal(lib.uniform(5, rng=seed), expected)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_seed_repeats_and_all_else_draws_afresh(dropout, make):
    generator, again = make(1), make(1)
    for seed in (3, 2**100, np.random.SeedSequence(3)):
        assert_array_equal(dropout(ONES, rng=seed), dropout(ONES, rng=seed))
    drawn = [dropout(ONES, rng=generator) for _ in range(2)]
    assert_array_equal(drawn, [dropout(ONES, rng=again) for _ in range(2)])
    seeded = [dropout(ONES, rng=seed) for seed in (0, 1, 2**32, 2**64)]
    assert all_differ([*drawn, *seeded, dropout(ONES), dropout(ONES)])


@pytest.mark.parametrize("rng", [-1, 0.5, True, "0", [1, 2], np.ones(2), np.arange(3), np.random])
def test_other_values_are_refused(lib, rng):
    for function in (lib.drop, lib.pair):
        with pytest.raises(rt.ParamError, match=f"^{function.__name__}: .*rng must be a seed"):
            function(ONES, rng=rng)


def test_rules_do_not_see_the_seed(lib):
    assert lib.drop(ONES).dtype == "float32"
    assert lib.drop(1.0, p=0).shape == ()
    assert lib.pick(np.zeros(1), [np.ones(1), np.full(1, 2.0)]) in (1, 2)
    assert_array_equal(
        lib.some(np.arange(9), rng=0), np.flatnonzero(np.random.default_rng(0).random(9) < 0.5)
    )
    with pytest.raises(rt.ShapeError, match=r"^pick: xs\[1\] has 2 where n = 1"):
        lib.pick(np.zeros(1), np.zeros(1), np.zeros(2))


def test_the_function_shows_the_keyword(lib):
    assert list(inspect.signature(lib.drop).parameters) == ["x", "p", "rng", "out"]
    assert "JAX key" in lib.pair.__doc__


@pytest.mark.parametrize("name", ["drop", "native_drop"])
def test_variants(lib, name):
    expected, x, out = getattr(lib, name)(ONES, rng=1), ONES.copy(), np.empty_like(ONES)
    assert getattr(lib, name)(x, rng=1, out=out) is out
    assert getattr(lib, f"{name}_")(x, rng=1) is x
    assert_array_equal([x, out], [expected] * 2)
    leaf = rt.Tensor(ONES, requires_grad=True)
    y = getattr(lib, f"{name}_")(leaf * 1)
    assert_array_equal(rt.grad(ops.sum(y), leaf), y.detach())


def test_each_call_in_a_body_has_its_own_stream(lib):
    first, second = lib.three(ONES, rng=0), lib.three(ONES, rng=1)
    assert all_differ([*first, *second])
    assert_array_equal(first, lib.three(ONES, rng=0))
    assert_array_equal(first, lib.three(ONES, rng=np.array(0)))
    assert_array_equal(first[0], lib.drop(ONES, rng=0))
    with pytest.raises(rt.OpError, match="^misuse: .*pass it to a random operator"):
        lib.misuse(ONES, rng=0)
    assert all_differ([lib.drop(ONES), lib.drop(ONES), first[0]])  # the stream has ended


def splitmix64(state, count):
    """The generator's first outputs, in Python's integers."""
    for _ in range(count):
        state = bits = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        yield bits ^ bits >> 31


def test_a_native_kernel_gets_a_seed_for_each_item(lib):
    assert next(splitmix64(0, 1)) == 0xE220A8397B1DCDAF  # its published first output
    expected = np.array([*splitmix64(next(splitmix64(2**40 + 5, 1)), 256)], "uint64")
    assert_array_equal(lib.seeds(ONES, rng=2**40 + 5).ravel(), expected)
    rows = lib.row_seeds(ONES, np.float32(2), shift=1, axis=0, rng=2**40 + 5)
    assert_array_equal(rows, (expected[:64] >> 34) + 3)


def test_native_seeds_depend_on_neither_threads_nor_layout(lib, monkeypatch):
    x = np.zeros((700, 301), "float32")
    monkeypatch.setenv("OPDSL_THREADS", "1")
    expected = lib.seeds(x, rng=1)
    monkeypatch.setenv("OPDSL_THREADS", "3")
    for same in (x, np.asfortranarray(x), np.broadcast_to(x[0], x.shape)):
        assert_array_equal(lib.seeds(same, rng=1), expected)
    assert len(np.union1d(expected, lib.seeds(x, rng=2))) == 2 * x.size


def test_gradients_replay_the_draw(dropout):
    x = rt.Tensor(ONES, requires_grad=True)
    y = dropout(x)
    assert_array_equal(rt.grad(ops.sum(y), x), y.detach())
    assert_array_equal(*rt.jvp(dropout, [ONES], [ONES]))


def test_a_declared_jvp_replays_the_draw(lib):
    assert_array_equal(*rt.jvp(lib.scaled, [ONES], [ONES]))


@pytest.mark.parametrize("compile", [rt.jit, lambda f: rt.trace(f, ONES)], ids=["jit", "trace"])
def test_compiled_functions_neither_merge_nor_fold_draws(lib, dropout, compile):
    def draws(x):
        return dropout(x), dropout(x), dropout(ONES), lib.uniform(8)

    compiled = compile(draws)
    assert all_differ([*compiled(ONES), *compiled(ONES)])
    assert_array_equal(compile(lambda x: dropout(x, rng=4))(ONES), dropout(ONES, rng=4))


def test_a_graph_draws_from_a_generator_at_each_run(dropout):
    traces = []

    @rt.jit
    def step(x, rng):
        traces.append(1)
        return dropout(dropout(x, rng=rng), rng=rng)

    compiled, eager = np.random.default_rng(0), np.random.default_rng(0)
    for _ in range(3):
        assert_array_equal(step(ONES, compiled), dropout(dropout(ONES, rng=eager), rng=eager))
    assert len(traces) == 1
    assert_array_equal(step(ONES, np.random.default_rng(0)), step(ONES, np.random.default_rng(0)))


def test_jit_notices_a_generator_that_the_function_also_draws_from(lib):
    step = rt.jit(lambda x, rng: lib.drop(x, p=0, rng=rng) + rng.random())
    generator = np.random.default_rng(0)
    assert all_differ([step(ONES, generator) for _ in range(3)])


def test_jit_starts_a_generator_anew_if_the_function_does(dropout):
    def step(x):
        rng = np.random.default_rng(1)
        return dropout(dropout(x, rng=rng), rng=rng)

    compiled = rt.jit(step)
    for _ in range(3):
        assert_array_equal(compiled(ONES), step(ONES))


def test_a_seed_can_be_a_graphs_input(lib):
    compiled = rt.trace(lambda x, seed: lib.pair(x, rng=seed), ONES, np.array(0))
    for seed in (1, 2**40):
        assert_array_equal(compiled(ONES, seed), lib.pair(ONES, rng=seed))


def test_a_graphs_gradient_shares_its_draw(dropout):
    graph = rt.Graph()
    x = graph.input("x", (None, 64), "float32")
    y = dropout(x)
    compiled = graph.compile([y, rt.grad(ops.sum(y), x)])
    first, second = compiled(ONES), compiled(ONES)
    assert_array_equal(*first)
    assert all_differ([first[0], second[0]])


def test_a_subgraphs_gradient_shares_its_draw(dropout):
    @rt.subgraph_fn("plain", "float32", None, 1)
    def plain(inputs, f, c):
        return [dropout(inputs[0])], [True]

    @rt.subgraph_fn("custom", "float32", None, 1, custom_grad=True)
    def custom(inputs, f, c):
        y = dropout(inputs[0])
        (gradient,) = yield [y]
        yield [gradient * y + 0 * dropout(gradient)]

    x = rt.Tensor(ONES, requires_grad=True)
    for function in (plain, custom):
        (y,) = function(x)
        assert_array_equal(rt.grad(ops.sum(y), x), y.detach())
        compiled = rt.trace(function, ONES)
        assert all_differ([*function(ONES), *function(ONES), *compiled(ONES), *compiled(ONES)])


def test_dasks_blocks_differ_and_can_be_computed_again(dropout):
    x = da.from_array(ONES, chunks=(2, 32))
    y = dropout(x)
    assert y.chunks == x.chunks
    assert all_differ([block.compute() for block in y.blocks.ravel()])
    assert_array_equal(y.compute(), y.compute())
    assert all_differ(da.compute(y, dropout(x), dropout(x, rng=0), dropout(x, rng=1)))
    assert_array_equal(dropout(x, rng=0), dropout(x, rng=0))
    assert_array_equal(dropout(x.rechunk(-1), rng=0), dropout(ONES, rng=0))


def test_dask_aligns_chunks_that_differ_or_are_unknown(lib):
    x, bias = (
        da.zeros((6, 1, 3), dtype="float32", chunks=2),
        da.zeros((6, 4), dtype="float32", chunks=3),
    )
    rows = lib.row_seeds(x, bias, rng=0)
    assert rows.shape == (6, 4)
    assert len(np.unique(rows.compute())) == 24
    flat = da.ones(256, chunks=64)
    assert all_differ(lib.drop(flat[flat > 0]).compute().reshape(4, 64))


def test_a_registered_kernel_gets_a_generator_too(build_package):
    noise = build_package("decl_opr('Noise', inputs=['x'], random=True, shape='elementwise')").noise
    rt.register_kernel(noise, lambda x, *, rng: x + rng.random())
    assert noise(0.0, rng=3) == np.random.default_rng(3).random()
    with pytest.raises(rt.ParamError, match="^noise: is random"):
        rt.register_kernel(noise, lambda x, *, rng: x, backend="jax")
