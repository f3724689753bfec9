"""A small training for the examples beside it: a polynomial, fitted to a noisy sine by gradient descent."""

import math
import random

import muster

Point = tuple[float, float]


def draw_points(count: int, generator: random.Random) -> list[Point]:
    inputs = [generator.uniform(-1, 1) for _ in range(count)]
    return [(x, math.sin(3 * x) + generator.gauss(0, 0.1)) for x in inputs]


def predict(weights: list[float], x: float) -> float:
    return sum(weight * x**power for power, weight in enumerate(weights))


def train(lr: float, degree: int = 5, seed: int = 0, epochs: int = 30) -> float:
    """Returns the loss on held-out points."""
    generator = random.Random(seed)
    training, held_out = draw_points(100, generator), draw_points(200, generator)
    weights = [0.0] * (degree + 1)
    loss = math.inf
    for epoch in range(1, epochs + 1):
        for x, y in training:
            error = predict(weights, x) - y
            weights = [weight - lr * error * x**power for power, weight in enumerate(weights)]
        loss = sum((predict(weights, x) - y) ** 2 for x, y in held_out) / len(held_out)
        muster.log(loss=loss, step=epoch)
    return loss
