"""Prints the loss of model.json on the points that a seed draws. No candidate may change this file."""

from __future__ import annotations

import json
import math
import random
import sys
from pathlib import Path


def rings(count: int, rng: random.Random) -> list[tuple[float, float, int]]:
    """Points on a disc and on a ring around it, which overlap a little."""
    polar = [
        (rng.gauss(0.5 + number % 2, 0.22), rng.uniform(0, math.tau), number % 2) for number in range(count)
    ]
    return [(radius * math.cos(angle), radius * math.sin(angle), label) for radius, angle, label in polar]


def main() -> None:
    units = json.loads(Path("model.json").read_text())
    points = rings(1_000, random.Random(int(Path(sys.argv[1]).read_text())))
    total = 0.0
    for x, y, label in points:
        logit = sum(out * math.tanh(a * x + b * y + bias) for a, b, bias, out in units)
        total += math.log1p(math.exp(-logit if label else logit))
    print(f"METRIC loss={total / len(points):.5f}")


if __name__ == "__main__":
    main()
