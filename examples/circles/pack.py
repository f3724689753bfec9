"""Packs circles into the unit square, starting from random points, and writes them to circles.json."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

import numpy as np

CIRCLES = 26
STARTS = 1
FIRST, SECOND = np.triu_indices(CIRCLES, 1)

rng = np.random.default_rng(int(os.environ.get("MUSTER_SEED", "0")))


def legal(circles: np.ndarray) -> np.ndarray:
    """Shrinks the circles, which are rows of x, y and radius, until none overlaps another or a wall."""
    centres = circles[:, :2].clip(1e-9, 1 - 1e-9)
    radii = circles[:, 2].clip(1e-9, np.minimum(centres, 1 - centres).min(axis=1))
    room = np.linalg.norm(centres[FIRST] - centres[SECOND], axis=1) / (radii[FIRST] + radii[SECOND])
    scale = np.ones(CIRCLES)
    np.minimum.at(scale, FIRST, room)
    np.minimum.at(scale, SECOND, room)
    return np.column_stack([centres, radii * scale * (1 - 1e-6)])


def total(circles: np.ndarray) -> float:
    return float(circles[:, 2].sum())


def random_circles() -> np.ndarray:
    return np.column_stack([rng.uniform(0.05, 0.95, (CIRCLES, 2)), np.full(CIRCLES, 0.01)])


def improve(circles: np.ndarray) -> np.ndarray:
    return legal(circles)


def search() -> np.ndarray:
    best = max((improve(random_circles()) for _ in range(STARTS)), key=total)
    return best


began = time.monotonic()
Path("circles.json").write_text(json.dumps(search().tolist()))
print(f"METRIC seconds={time.monotonic() - began:.2f}")
