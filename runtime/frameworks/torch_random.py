"""Seeds for random operators, drawn by PyTorch's own rules.

The draw is a `torch.randint`, so `manual_seed`, vmap, checkpoint and the compiler all know of it.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch.utils.module_tracker import ModuleTracker

from ..core import seeds
from ..core.dtypes import NDArray
from ..errors import GradError, ParamError, blame
from .torch_tensors import device_of, is_wrapped, layers

_TRACKER = ModuleTracker()  # the public way to tell whether a backward pass is running
_ADVICE = "leave rng out, or give a seed"


def draw(name: str, generator: Any, device: torch.device) -> Any:
    if generator is None or generator is torch.default_generator:
        return _randint(name, None, device if generator is None else generator.device).to(device)
    if _is_tracing():
        raise ParamError(name, f"a traced program cannot draw from this generator; {_ADVICE}")
    if _TRACKER.is_bw and torch.is_grad_enabled():
        problem = "checkpoint does not restore a generator, so this would be another draw"
        raise GradError(name, f"{problem} than the forward pass made; {_ADVICE}")
    if isinstance(generator, torch.Generator):
        return _randint(name, generator, generator.device).to(device)
    try:
        differs = _members_differ()
    except RuntimeError as error:
        raise blame(name, error)  # noqa: B904
    seed = seeds.draw(generator=generator)
    return _for_each_member(name, seed, device) if differs else seed


def fixed_seed(name: str, seed: NDArray, peer: torch.Tensor | None) -> Any:
    """A given seed is a constant, unless vmap asks for another draw for each member."""
    # The test for a vmap is a draw, which a recorded graph would keep.
    may_ask = not _is_recording() or (peer is not None and is_wrapped(peer))
    try:
        differs = may_ask and _members_differ()
    except RuntimeError:  # randomness="error", which allows a pure function
        return seed
    if differs and torch.compiler.is_compiling():
        problem = "a compiled vmap cannot make different draws of one seed"
        raise ParamError(name, f"{problem}; leave rng out, or map over a tensor of seeds")
    return _for_each_member(name, seed, device_of([peer])) if differs else seed


def governs_draws() -> bool:
    try:
        return torch.compiler.is_compiling() or _members_differ()
    except RuntimeError:  # randomness="error"
        return True


def _is_tracing() -> bool:
    scripting = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return bool(torch.compiler.is_compiling() or scripting or _has_proxy_mode())


def _is_recording() -> bool:
    """Whether the compiler is recording each operation. Dynamo's own run of a call does not."""
    return torch.compiler.is_compiling() and _has_proxy_mode()


def _has_proxy_mode() -> bool:
    fx = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(fx and fx.get_proxy_mode())


def _members_differ() -> bool:
    """Whether a vmap with randomness="different" is running. An empty draw uses up nothing."""
    return layers(torch.rand(0, device="cpu"))[-1].ndim > 1


def _for_each_member(name: str, seed: NDArray, device: torch.device) -> torch.Tensor:
    # PyTorch's generator reads only 32 bits of its seed.
    generator = torch.Generator().manual_seed(seeds.as_number(seed))
    return (_randint(name, generator, generator.device) ^ int(seed[0])).to(device)


def _randint(name: str, generator: torch.Generator | None, device: torch.device) -> torch.Tensor:
    given: dict[str, Any] = {} if generator is None else {"generator": generator}
    try:
        return torch.randint(*seeds.TORCH_RANGE, dtype=torch.int32, device=device, **given)
    except RuntimeError as error:  # vmap refuses a draw unless it is told what to do with one
        raise blame(name, error)  # noqa: B904
