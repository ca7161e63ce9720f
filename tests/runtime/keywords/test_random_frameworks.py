"""Random operators follow the rules of PyTorch and of JAX."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from opdsl import runtime as rt

ONES = np.ones((4, 64), "float32")
KEY = jax.random.key(5)


def ones(**options):
    return torch.ones(4, 64, **options)


def count_distinct(arrays):
    return len({np.asarray(each).tobytes() for each in arrays})


def generators():
    return np.random.default_rng(0), torch.Generator().manual_seed(0)


def test_a_seed_gives_the_same_in_every_framework(lib, dropout):
    expected = dropout(ONES, rng=5)
    for x in (ONES, ones(), jnp.asarray(ONES)):
        for rng in (5, KEY, jax.random.PRNGKey(5)):
            assert type(found := dropout(x, rng=rng)) is type(x)
            assert_array_equal(found, expected)
        for first, second in zip(generators(), generators(), strict=True):
            assert type(found := dropout(x, rng=first)) is type(x)
            assert_array_equal(found, dropout(ONES, rng=second))
            assert count_distinct([found, dropout(x, rng=first)]) == 2


def test_opdsls_jit_draws_from_a_torch_generator(lib):
    compiled, eager = generators()[1], generators()[1]
    step = rt.jit(lambda x: lib.drop(x, rng=compiled))
    for _ in range(3):
        assert_array_equal(step(ONES), lib.drop(ONES, rng=eager))


def test_without_inputs_rng_picks_the_kind_of_array(lib):
    assert isinstance(lib.uniform(3, rng=KEY), jax.Array)
    assert isinstance(lib.uniform(3, rng=torch.default_generator), torch.Tensor)
    compiled = torch.compile(lambda: lib.uniform(8), backend="aot_eager", fullgraph=True)
    assert count_distinct([compiled(), compiled()]) == 2
    seeded = torch.compile(lambda n: lib.uniform(8, rng=n), backend="aot_eager", dynamic=True)
    assert_array_equal(seeded(5), lib.uniform(8, rng=5))


def test_torch_vmap_governs_a_call_without_tensors_too(lib):
    def noise(x):
        return x + torch.as_tensor(lib.uniform(64))

    assert count_distinct(torch.vmap(noise, randomness="different")(ones())) == 4
    assert count_distinct(torch.vmap(noise, randomness="same")(ones())) == 1
    with pytest.raises(rt.OpError, match="^uniform: .*randomness"):
        torch.vmap(noise)(ones())


def test_torch_vmap_varies_a_seed_even_if_no_input_is_mapped(lib):
    draws = [
        lambda x: x + lib.uniform(64, rng=5),
        lambda x: x * lib.drop(np.ones(64), rng=5),
        lambda x: x * lib.drop(torch.ones(64), rng=5),
    ]
    for draw in draws:
        mapped = torch.vmap(draw, randomness="different")
        assert count_distinct(mapped(ones())) == 4
        with pytest.raises(Exception, match="a compiled vmap cannot make different draws"):
            torch.compile(mapped, backend="aot_eager", fullgraph=True)(ones())
    pure = torch.vmap(lambda x: x * torch.as_tensor(lib.uniform(64, rng=5)))
    assert_array_equal(pure(ones())[3], lib.uniform(64, rng=5))


def test_torch_draws_from_its_default_generator(dropout):
    def run():
        torch.manual_seed(1)
        return [dropout(ones()) for _ in range(3)]

    assert count_distinct(run()) == 3
    assert_array_equal(run(), run())
    before = torch.get_rng_state()
    dropout(ones(), rng=1), dropout(ones(), rng=np.random.default_rng()), dropout(ONES)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_replays_the_draw_or_raises(dropout, reentrant):
    for rng in (None, 3, torch.default_generator):
        x = ones(requires_grad=True)
        y = checkpoint(lambda x, rng=rng: dropout(x, rng=rng), x, use_reentrant=reentrant)
        y.sum().backward()
        assert_array_equal(x.grad, y.detach())
    for rng in generators():
        y = checkpoint(lambda x, rng=rng: dropout(x, rng=rng), x, use_reentrant=reentrant)
        with pytest.raises(rt.GradError, match="drop: .*checkpoint does not restore"):
            y.sum().backward()


def test_torch_vmap_follows_its_flag(dropout):
    def mapped(rng, randomness):
        def value_and_gradient(x):
            y, back = torch.func.vjp(lambda x: dropout(x, rng=rng), x)
            return y, back(torch.ones(64))[0]

        y, gradient = torch.vmap(value_and_gradient, randomness=randomness)(ones())
        assert_array_equal(y, gradient)
        return y

    for rng in (None, *generators(), 3):
        assert count_distinct(mapped(rng, "same")) == 1
        assert count_distinct(mapped(rng, "different")) == 4
    for rng in (None, *generators()):
        with pytest.raises(rt.OpError, match="drop: .*randomness"):
            mapped(rng, "error")
    assert_array_equal(mapped(3, "error")[2], dropout(ONES[0], rng=3))
    assert_array_equal(mapped(3, "different"), mapped(3, "different"))
    by_seed = torch.vmap(lambda x, seed: dropout(x, rng=seed))(ones(), torch.arange(4))
    assert_array_equal(by_seed, [dropout(ONES[0], rng=seed) for seed in range(4)])


def test_torch_jacobians_see_one_draw(dropout):
    x, expected = torch.ones(16), np.diag(dropout(np.ones(16), rng=2))
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert_array_equal(jacobian(lambda x: dropout(x, rng=2))(x), expected)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_torch_compile_neither_merges_nor_freezes_draws(lib, backend):
    @torch.compile(backend=backend, fullgraph=True)
    def step(x):
        again = checkpoint(lib.raw_drop, x, use_reentrant=False)
        return lib.drop(x), lib.drop(x), lib.native_drop(x), again

    torch.manual_seed(0)
    x = ones(requires_grad=True)
    first, second = torch.stack(step(x)), torch.stack(step(x))
    first.sum().backward()
    assert_array_equal(x.grad, first.detach().sum(0))
    assert count_distinct([*first.detach(), *second.detach()]) == 8
    torch.manual_seed(0)
    assert torch.equal(torch.stack(step(x)), first)


def test_torch_compile_takes_seeds_and_generators(dropout):
    torch.compiler.reset()
    whole = torch.compile(lambda x, rng: dropout(x, rng=rng), backend="aot_eager", fullgraph=True)
    for seed in (*range(12), 2**40):  # more than it would compile separately
        assert_array_equal(whole(ones(), seed), dropout(ONES, rng=seed))
    broken = torch.compile(lambda x, rng: dropout(x, rng=rng) + 0, backend="aot_eager")
    for first, second in zip(generators(), generators(), strict=True):
        for _ in range(2):
            assert_array_equal(broken(ones(), first), dropout(ONES, rng=second))


def test_an_exported_program_draws_at_each_run(dropout):
    class Model(torch.nn.Module):
        rng = None

        def forward(self, x):
            return dropout(x, rng=self.rng), dropout(x, rng=1)

    torch.export.save(torch.export.export(Model(), (ones(),)), file := io.BytesIO())
    loaded = torch.export.load(file).module()
    (first, seeded), (second, _) = loaded(ones()), loaded(ones())
    assert count_distinct([first, second]) == 2
    assert_array_equal(seeded, dropout(ONES, rng=1))
    Model.rng = np.random.default_rng(0)
    with pytest.raises(rt.ParamError, match="drop: .*cannot draw from this generator"):
        torch.export.export(Model(), (ones(),))
    with pytest.raises(rt.ParamError, match="drop: .*cannot draw from this generator"):
        make_fx(Model())(ones())


def test_jax_asks_for_a_key(lib, dropout):
    x = jnp.asarray(ONES)
    refused = [
        lambda: dropout(x),
        lambda: jax.jit(lambda: dropout(ONES))(),
        lambda: jax.jit(lambda: lib.uniform(3))(),
        lambda: jax.jit(lambda x: dropout(x, rng=np.random.default_rng()))(x),
        lambda: jax.vmap(lambda _: dropout(x, rng=torch.Generator()))(x),
    ]
    for call in refused:
        with pytest.raises(rt.ParamError, match="JAX needs a key"):
            call()
    with pytest.raises(rt.ParamError, match="one key"):
        dropout(x, rng=jax.random.split(KEY))


def test_jax_transforms_see_a_function_of_the_key(dropout):
    def drop(x, key):
        return dropout(x, rng=key)

    x, keys = jnp.asarray(ONES), jax.random.split(KEY, 4)
    looped = [drop(ONES[0], key) for key in keys]
    assert count_distinct(looped) == 4
    assert_array_equal(jax.jit(jax.vmap(drop))(x, keys), looped)
    assert_array_equal(jax.vmap(drop, (None, 0))(x[0], keys), looped)
    assert_array_equal(jax.vmap(drop, (0, None))(x, keys[0]), [looped[0]] * 4)
    gradient = jax.grad(lambda x, key: jax.checkpoint(drop)(x, key).sum())
    assert_array_equal(jax.jit(jax.vmap(gradient))(x, keys), looped)
    assert_array_equal(jax.jacfwd(drop)(x[0], keys[1]), np.diag(looped[1]))
    assert_array_equal(jax.jit(drop)(x, 9), drop(ONES, 9))


def test_other_kinds_of_key_and_several_streams(lib):
    pair = jax.jit(lambda key: lib.pair(ONES, rng=key))
    assert_array_equal(pair(KEY), lib.pair(ONES, rng=5))
    assert count_distinct([y for n in (0, 1) for y in pair(jax.random.key(n, impl="rbg"))]) == 4


def test_a_native_kernel_stays_native(lib):
    def rows(x, key):
        return lib.row_seeds(x, shift=2, axis=0, rng=key)

    assert "ffi_call" in str(jax.make_jaxpr(rows)(ONES, KEY))
    assert_array_equal(jax.jit(rows)(ONES, KEY), rows(ONES, 5))
    assert_array_equal(rows(ones(), 5), rows(ONES, 5))
    direct = getattr(torch.ops, lib.__name__).row_seeds
    with pytest.raises(rt.OpError, match="row_seeds: its seed must have one dimension"):
        direct(torch.zeros(4, 2, dtype=torch.int32), ones())
