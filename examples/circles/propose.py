"""A scripted proposer. It stands in for an agent: it tries the next idea of a list, and repairs one that crashes.

It keeps the ideas that it has tried in its memory, and finds the cause of a crash in its brief.
"""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path

# The import is missing on purpose, so that the example shows a repair.
SOLVER = '''def improve(circles: np.ndarray, reach: float = 2.0) -> np.ndarray:
    """Moves and grows the circles to a local optimum. It is faster if only those within `reach` may collide."""
    start = legal(circles)
    is_near = np.linalg.norm(start[FIRST, :2] - start[SECOND, :2], axis=1) < reach
    first, second = FIRST[is_near], SECOND[is_near]
    pairs = np.arange(len(first))
    unit = np.eye(3 * CIRCLES)
    x, y, radius = unit[0::3], unit[1::3], unit[2::3]
    walls = np.vstack([x - radius, y - radius, -x - radius, -y - radius])
    offsets = np.repeat([0, 0, 1, 1], CIRCLES)
    is_at_wall = walls @ start.ravel() + offsets < 0.6 * reach
    walls, offsets = walls[is_at_wall], offsets[is_at_wall]

    def gaps(flat: np.ndarray) -> np.ndarray:
        rows = flat.reshape(-1, 3)
        distances = np.linalg.norm(rows[first, :2] - rows[second, :2], axis=1)
        return np.concatenate([distances - rows[first, 2] - rows[second, 2], walls @ flat + offsets])

    def slopes(flat: np.ndarray) -> np.ndarray:
        rows = flat.reshape(-1, 3)
        apart = rows[first, :2] - rows[second, :2]
        apart /= np.linalg.norm(apart, axis=1, keepdims=True) + 1e-12
        matrix = np.zeros((len(pairs), CIRCLES, 3))
        matrix[pairs, first] = np.column_stack([apart, -np.ones(len(pairs))])
        matrix[pairs, second] = np.column_stack([-apart, -np.ones(len(pairs))])
        return np.vstack([matrix.reshape(len(pairs), -1), walls])

    gradient = -radius.sum(axis=0)
    found = minimize(
        lambda flat: gradient @ flat,
        start.ravel(),
        jac=lambda _: gradient,
        constraints={"type": "ineq", "fun": gaps, "jac": slopes},
        method="SLSQP",
        options={"maxiter": 60, "ftol": 1e-6},
    )
    return legal(found.x.reshape(-1, 3))
'''

HOPS = """    current = best
    for _ in range(HOPS):
        moved = current.copy()
        if rng.random() < 0.4:
            moved[:, :2] += rng.normal(0, 0.05, (CIRCLES, 2))
        else:
            spots = rng.uniform(0.03, 0.97, (30, 2))
            room = (np.linalg.norm(spots[:, None] - moved[:, :2], axis=2) - moved[:, 2]).min(axis=1)
            moved[rng.integers(CIRCLES)] = [*spots[room.argmax()], 0.02]
        moved[:, :2] = moved[:, :2].clip(0.02, 0.98)
        moved = improve(moved, reach=0.38)
        if total(moved) > total(current) - 0.008:
            current = moved
        best = max(best, current, key=total)
    return best
"""

# Each idea has its hypothesis, and the patterns in pack.py with what replaces them.
IDEAS = [
    ("Start with smaller circles", [(r"CIRCLES, 0\.01\)", "CIRCLES, 0.005)")]),
    ("Move and grow the circles with SLSQP", [(r"def improve.*\n.*\n", SOLVER)]),
    ("Stop the solver after five steps, to save time", [(r'"maxiter": \d+', '"maxiter": 5')]),
    (
        "Hop between local optima: shake all circles, or move one into a gap, and solve again",
        [(r"STARTS = \d+\n", "STARTS = 10\nHOPS = 500\n"), (r"    return best\n", HOPS)],
    ),
    ("Stop after 3 hops, to save time", [(r"HOPS = \d+", "HOPS = 3")]),
    ("Let the circles overlap a little", [(r"\(1 - 1e-6\)", "(1 + 1e-3)")]),
]


def edit(replacements: list[tuple[str, str]]) -> None:
    code = Path("pack.py").read_text()
    for pattern, new in replacements:
        code = re.sub(pattern, new, code, count=1)
    Path("pack.py").write_text(code)


def repair(brief: str) -> dict[str, str]:
    task = brief.split("## Your task")[1].split("\n## ")[0]
    if "name 'minimize' is not defined" not in task:
        return {"lesson": "The scorer allows no overlap at all, so this idea cannot work."}
    edit([(r"import numpy as np\n", "import numpy as np\nfrom scipy.optimize import minimize\n")])
    return {"hypothesis": "import minimize"}


def try_next_idea() -> dict[str, str]:
    notes = Path(os.environ.get("MUSTER_MEMORY", ".muster-memory")) / "tried.txt"
    tried = notes.read_text().splitlines() if notes.exists() else []
    hypothesis, replacements = IDEAS[len(tried) % len(IDEAS)]
    edit(replacements)
    notes.parent.mkdir(exist_ok=True)
    notes.write_text("".join(f"{line}\n" for line in [*tried, hypothesis]))
    return {"hypothesis": hypothesis}


print(json.dumps(repair(sys.stdin.read()) if os.environ["MUSTER_STAGE"] == "repair" else try_next_idea()))
