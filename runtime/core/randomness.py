"""The keyword ``rng``: from what a caller gives to a seed. Only this step may have an effect."""

from __future__ import annotations

import functools
import itertools
import reprlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..errors import ParamError
from . import dispatch, foreign, seeds
from .backends import backend_of, choose, is_array, type_of
from .kernels import loaded
from .primitive import Primitive
from .seeds import SEED
from .state import refuse_trace_of_opdsl, state

_KINDS = "a seed from 0 up, a NumPy or PyTorch generator, or a JAX key"


class Stream:
    """What `rng` is in the body of a raw operator. Each call that uses it gets another seed."""

    def __init__(self, owner: str, source: Any) -> None:
        self.source = _checked(owner, source)
        self.uses = itertools.count()

    def __getattr__(self, name: str) -> NoReturn:
        advice = "pass it to a random operator, whose kernel gets a generator"
        raise AttributeError(f"rng has no attribute {name!r} in a body: {advice}")


def stream_for(owner: str, rng: Any) -> Stream:
    """A raw operator that another one calls goes on with its caller's stream."""
    rng = state.stream if rng is None else rng
    return rng if isinstance(rng, Stream) else Stream(owner, rng)


def seed_for(name: str, rng: Any, inputs: Sequence[Any]) -> Any:
    """The seed for one call on these flat inputs."""
    stream = stream_for(name, rng)
    source, use = stream.source, next(stream.uses)
    backend, peer = choose(name, inputs)
    if isinstance(source, int):
        if peer is None and foreign.hooks.torch_governs_draws():
            backend = foreign.hooks.torch_backend()
        return backend.fixed_seed(name, seeds.moved(seeds.as_seed(source), "use", use), peer)
    if foreign.symbolic_type(source):
        if foreign.is_instance(source, "torch", "SymInt"):
            backend = foreign.hooks.torch_backend()
        return _of_array(name, backend.cast(source, backend.canonical(np.dtype("int64"))), use)
    # The inputs decide what kind of array the result is. Where there is none, `rng` does.
    alone = peer is None and not any(map(is_array, inputs))
    if owner := backend_of(source):
        on_host = owner is not backend and not alone
        return _of_array(name, owner.key_data(name, source, on_host=on_host), use)
    if graph := peer.graph if getattr(peer, "_symbolic", False) else state.tracing:
        return graph._draw(name, source)
    if (source is None and backend.key == "jax") or foreign.hooks.jax_is_tracing():
        problem = "JAX needs a key, as in rng=jax.random.key(0)"
        if source is not None:
            problem += ": a transform would draw from this generator only once"
        raise ParamError(name, problem)
    refuse_trace_of_opdsl(name)
    in_torch = alone and foreign.is_instance(source, "torch", "Generator")
    # A seed from NumPy would be drawn once for all runs of a graph, or all members of a batch.
    if in_torch or (peer is None and foreign.hooks.torch_governs_draws()):
        backend = foreign.hooks.torch_backend()
    return backend.draw(name, source, peer)


def _checked(owner: str, rng: Any) -> Any:
    """None, a generator, a number of 64 bits, or an array or traced number that may hold one."""
    if isinstance(rng, int | np.integer) and not isinstance(rng, bool) and rng >= 0:
        if rng < 2**64:
            return int(rng)
        rng = np.random.SeedSequence(int(rng))
    if rng is None or is_array(rng) or (foreign.symbolic_type(rng) is int and rng >= 0):
        return rng
    if isinstance(rng, np.random.SeedSequence):
        return int(rng.generate_state(1, np.uint64)[0])
    if seeds.is_generator(rng):
        return rng
    raise ParamError(owner, f"rng must be {_KINDS}, got {reprlib.repr(rng)}")


def _of_array(name: str, array: Any, use: int) -> Any:
    """A seed as it is, which is how a formula replays its call's draw, or else one made of it."""
    found = type_of(array)
    if found == SEED and not use:
        return array
    is_pair = found.shape == SEED.shape and found.dtype.itemsize == SEED.dtype.itemsize
    if found.dtype.kind not in "iu" or not (is_pair or found.shape == ()):
        raise ParamError(name, f"rng must be {_KINDS}, got an array of type {found}")
    by = seeds.moved(seeds.as_seed(0), "use", use).tolist()
    return dispatch.apply(_TO_SEED, [array], {"by": tuple(by)})[0]


def _to_seed(array: Any, *, by: tuple[int, int], xp: Any) -> Any:
    if array.ndim:
        words = [array[0, ...], array[1, ...]]
    elif xp.iinfo(array.dtype).bits == 64:
        words = [xp.astype(array, xp.int64) >> 32, array]
    else:
        words = [xp.zeros_like(array), array]
    pairs = zip(words, by, strict=True)
    return xp.concat([xp.astype(xp.reshape(word, (1,)), xp.int32) + n for word, n in pairs])


_GIVES_SEED: dict[str, Any] = {
    "shape": loaded(lambda *shapes, **fields: SEED.shape),
    "out_dtype": (SEED.dtype.name,),
    "formulas": (),
}
_TO_SEED = Primitive("seed", ["rng"], kernels={"default": loaded(_to_seed)}, **_GIVES_SEED)


@functools.cache
def drawing(name: str) -> Primitive:
    """The operator by which a graph draws a seed for the operator `name`, at each run."""
    kernels = {"default": loaded(seeds.draw)}
    return Primitive(f"{name}'s draw", kernels=kernels, side_effect=True, **_GIVES_SEED)
