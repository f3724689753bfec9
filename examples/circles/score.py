"""Checks the packing in circles.json and prints its sum of radii. No candidate can change this file."""

from __future__ import annotations

import itertools
import json
import math
import sys
from pathlib import Path

CIRCLES = 26

circles = [tuple(map(float, circle)) for circle in json.loads(Path("circles.json").read_text())]
if len(circles) != CIRCLES:
    sys.exit(f"there are {len(circles)} circles, and not {CIRCLES}")
# There is no tolerance, since an optimiser would learn to use it.
for number, (x, y, radius) in enumerate(circles):
    if not (0 <= radius <= x <= 1 - radius and radius <= y <= 1 - radius):
        sys.exit(f"circle {number} is not inside the square")
for (first, one), (second, other) in itertools.combinations(enumerate(circles), 2):
    if math.dist(one[:2], other[:2]) < one[2] + other[2]:
        sys.exit(f"circles {first} and {second} overlap")
print(f"METRIC sum_radii={math.fsum(radius for _, _, radius in circles)}")
