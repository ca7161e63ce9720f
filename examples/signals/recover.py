"""Recovers a filter's coefficients from spectrograms: `python recover.py torch`, or `jax`."""

import sys
from typing import Any

import numpy as np
from signals import lfilter, spectrogram

B, A = np.float32([0.8, 0.4]), np.float32([1.0, -0.6, 0.5])
NOISE = np.random.default_rng(0).normal(size=2048).astype(np.float32)
# The numerator, and the denominator after its leading 1.
START = np.float32([1, 0]), np.float32([0, 0])
STEPS, RATE, MOMENTUM = 150, 0.01, 0.8


def loss(xp: Any, b: Any, poles: Any) -> Any:
    """The same in each framework, whose namespace `xp` is."""

    def levels(b: Any, a: Any) -> Any:
        return xp.log(spectrogram(lfilter(b, a, NOISE), size=64, hop=32) + 0.1)

    a = xp.concatenate([xp.ones(1), poles])
    return xp.mean((levels(b, a) - levels(xp.asarray(B), xp.asarray(A))) ** 2)


def with_torch() -> list[Any]:
    import torch

    guess = [torch.tensor(each, requires_grad=True) for each in START]
    optimiser = torch.optim.SGD(guess, lr=RATE, momentum=MOMENTUM)
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss(torch, *guess).backward()
        optimiser.step()
    return [each.detach().numpy() for each in guess]


def with_jax() -> list[Any]:
    import jax
    import jax.numpy as jnp

    @jax.jit
    def step(guess: Any, speed: Any) -> Any:
        slope = jax.grad(lambda guess: loss(jnp, *guess))(guess)
        speed = jax.tree.map(lambda speed, slope: MOMENTUM * speed + slope, speed, slope)
        return jax.tree.map(lambda value, speed: value - RATE * speed, guess, speed), speed

    guess, speed = START, jax.tree.map(jnp.zeros_like, START)
    for _ in range(STEPS):
        guess, speed = step(guess, speed)
    return list(map(np.asarray, guess))


if __name__ == "__main__":
    ways = {"torch": with_torch, "jax": with_jax}
    if len(sys.argv) != 2 or sys.argv[1] not in ways:
        sys.exit(__doc__)
    b, poles = ways[sys.argv[1]]()
    print("found:", b.round(3), np.insert(poles, 0, 1).round(3))
    print("true: ", B, A)
