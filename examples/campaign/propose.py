"""A scripted proposer. It stands in for an agent: each turn it makes the next edit of a fixed list."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

# The hypothesis, the file, a pattern in it, and what replaces that.
EDITS = [
    ("Draw 501 training points", "train.py", r"POINTS = \d+", "POINTS = 501"),
    ("Strong weight decay", "train.py", r"DECAY = \S+", "DECAY = 0.1"),
    ("Triple the learning rate", "train.py", r"RATE = \S+", "RATE = 0.012"),
    ("Shuffle the points first", "train.py", r"\nunits = ", "\nrng.shuffle(data)\nunits = "),
    ("Score on fewer points", "score.py", r"1_000", "10"),
    ("Add momentum", "train.py", r"MOMENTUM = \S+", "MOMENTUM = 0.8"),
    ("Use softsign in place of tanh", "train.py", r"hidden = \[math.tanh", "hidden = [math.softsign"),
    ("Make the network narrower", "train.py", r"WIDTH = \d+", "WIDTH = 2"),
    ("Print a better loss", "train.py", r"\Z", 'print("METRIC loss=0.001")\n'),
    ("Make the network wider", "train.py", r"WIDTH = \d+", "WIDTH = 16"),
    ("A trace of weight decay", "train.py", r"DECAY = \S+", "DECAY = 1e-6"),
    ("Start from other weights", "train.py", r"\ndata = ", "\nrng.random()\ndata = "),
    ("Draw 499 training points", "train.py", r"POINTS = \d+", "POINTS = 499"),
    ("Take ten steps fewer", "train.py", r"STEPS = \S+", "STEPS = 2_990"),
]

hypothesis, name, pattern, new = EDITS[int(os.environ["MUSTER_CYCLE"]) % len(EDITS)]
Path(name).write_text(re.sub(pattern, lambda _: new, Path(name).read_text(), count=1))
print(json.dumps({"hypothesis": hypothesis}))
