"""Train a small network to tell three spiral arms apart, first eagerly and then compiled."""

import numpy as np

from opdsl import ops
from opdsl import runtime as rt

ARMS, POINTS, HIDDEN = 3, 100, 32
STEPS, RATE = 400, 0.5


def spirals(rng):
    """Noisy points in the plane, and the arm that each lies on."""
    labels = np.repeat(np.arange(ARMS), POINTS)
    radius = rng.uniform(0.1, 1, labels.size)
    angle = 2 * np.pi * labels / ARMS + 4 * radius + rng.normal(0, 0.15, labels.size)
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points.astype(np.float32), labels


def initial_weights(rng):
    shapes = [(2, HIDDEN), (HIDDEN,), (HIDDEN, ARMS), (ARMS,)]
    return [rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes]


def network(points, w1, b1, w2, b2):
    return ops.gelu_tanh(ops.layer_norm(points @ w1 + b1)) @ w2 + b2


def loss(points, labels, w1, b1, w2, b2):
    return ops.cross_entropy(network(points, w1, b1, w2, b2), labels)


def train_eagerly(points, labels, weights):
    """Tensors record each call, and `backward` walks the record."""
    weights = [rt.Tensor(weight, requires_grad=True) for weight in weights]
    for _ in range(STEPS):
        loss(points, labels, *weights).backward()
        with rt.no_grad():
            for weight in weights:
                weight -= RATE * weight.grad
                weight.grad = None
    return [weight.numpy() for weight in weights]


def train_compiled(points, labels, weights):
    """The whole step, from the loss to the update, is traced once and compiled."""
    gradients = rt.GradOperation(loss, wrt=["w1", "b1", "w2", "b2"])

    @rt.jit
    def step(points, labels, *weights):
        slopes = gradients(points, labels, *weights)
        return [weight - RATE * slope for weight, slope in zip(weights, slopes, strict=True)]

    for _ in range(STEPS):
        weights = step(points, labels, *weights)
    return weights


def main():
    rng = np.random.default_rng(0)
    training, (points, labels), start = spirals(rng), spirals(rng), initial_weights(rng)
    for name, weights in {
        "untrained": start,
        "eager": train_eagerly(*training, start),
        "compiled": train_compiled(*training, start),
    }.items():
        accuracy = ops.mean(ops.argmax(network(points, *weights), axis=1) == labels)
        print(f"{name:>9}: test loss {loss(points, labels, *weights):.3f}, accuracy {accuracy:.0%}")


if __name__ == "__main__":
    main()
