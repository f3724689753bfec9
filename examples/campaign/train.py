"""Trains a network with one hidden layer to tell a disc from its ring, and writes it to model.json."""

from __future__ import annotations

import json
import math
import os
import random
from pathlib import Path

from score import rings

# Blank lines keep two changes from being neighbours, which git would call a conflict.
WIDTH = 6

RATE = 0.004

MOMENTUM = 0.0

DECAY = 0.0

POINTS = 500

STEPS = 3_000

rng = random.Random(int(os.environ.get("MUSTER_SEED", "0")))
data = rings(POINTS, rng)
units = [[rng.gauss(0, 1), rng.gauss(0, 1), rng.gauss(0, 1), 0.0] for _ in range(WIDTH)]
speeds = [[0.0] * 4 for _ in units]
for _ in range(STEPS):
    x, y, label = rng.choice(data)
    hidden = [math.tanh(a * x + b * y + bias) for a, b, bias, _ in units]
    error = 0.5 + 0.5 * math.tanh(sum(value * unit[3] for value, unit in zip(hidden, units)) / 2) - label
    for unit, speed, value in zip(units, speeds, hidden):
        back = error * unit[3] * (1 - value * value)
        for at, slope in enumerate((back * x, back * y, back, error * value)):
            speed[at] = MOMENTUM * speed[at] + slope + DECAY * unit[at]
            unit[at] -= RATE * speed[at]
Path("model.json").write_text(json.dumps(units))
