"""Trains a small network on two spirals, with and without momentum, and reports both test losses."""

from __future__ import annotations

import argparse
import json
import math
import os
import random
from pathlib import Path

HIDDEN = 12
STEPS = {"pilot": 3_000, "main": 5_000}
RATE = 0.01
# Plain SGD takes the best of these on the validation points.
PLAIN_RATES = [RATE]

Point = tuple[float, float, int]
# For each hidden unit: two weights, a bias, and its weight in the output.
Network = list[list[float]]


def spirals(count: int, rng: random.Random) -> list[Point]:
    points = []
    for number in range(count):
        label, radius = number % 2, rng.uniform(0.3, 2.0)
        angle = 2.2 * radius + math.pi * label + rng.gauss(0, 0.25)
        points.append((radius * math.cos(angle), radius * math.sin(angle), label))
    return points


def forward(network: Network, x: float, y: float) -> tuple[list[float], float]:
    hidden = [math.tanh(a * x + b * y + bias) for a, b, bias, _ in network]
    logit = sum(value * unit[3] for value, unit in zip(hidden, network))
    return hidden, 0.5 + 0.5 * math.tanh(logit / 2)


def loss(network: Network, points: list[Point]) -> float:
    chances = [abs(1 - label - forward(network, x, y)[1]) for x, y, label in points]
    return -sum(math.log(max(chance, 1e-9)) for chance in chances) / len(points)


def train(points: list[Point], steps: int, rate: float, momentum: float, seed: int) -> Network:
    rng = random.Random(seed)
    network = [[rng.gauss(0, 1) for _ in range(3)] + [0.0] for _ in range(HIDDEN)]
    speeds = [[0.0] * 4 for _ in range(HIDDEN)]
    for _ in range(steps):
        x, y, label = rng.choice(points)
        hidden, chance = forward(network, x, y)
        for unit, speed, value in zip(network, speeds, hidden):
            inner = (chance - label) * unit[3] * (1 - value * value)
            for at, slope in enumerate((inner * x, inner * y, inner, (chance - label) * value)):
                speed[at] = momentum * speed[at] + slope
                unit[at] -= rate * speed[at]
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stage", choices=STEPS, required=True)
    parser.add_argument("--seed", type=int, required=True)
    args = parser.parse_args()
    rng, steps = random.Random(args.seed), STEPS[args.stage]
    training, validation, test = (spirals(400, rng) for _ in range(3))
    tried = [train(training, steps, rate, 0.0, args.seed) for rate in PLAIN_RATES]
    plain = loss(min(tried, key=lambda network: loss(network, validation)), test)
    network = train(training, steps, RATE, 0.9, args.seed)
    with_momentum = loss(network, test)
    print(f"METRIC plain_loss={plain:.4f} momentum_loss={with_momentum:.4f} gain={plain - with_momentum:.4f}")
    Path(os.environ["MUSTER_OUT"], "weights.json").write_text(json.dumps(network))


if __name__ == "__main__":
    main()
