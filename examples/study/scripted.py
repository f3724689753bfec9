"""Plays every role of the example by fixed rules. It stands in for agents, and asks no model.

Like an agent, it is told its task in MUSTER_TASK, works on the files in its folder, and prints its answer.
Its judges do read the code and the measured results.
"""

from __future__ import annotations

import ast
import json
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

Answer = dict[str, object]
CODE = Path("code/main.py")
UNTUNED, TUNED = "PLAIN_RATES = [RATE]", "PLAIN_RATES = [RATE, 3 * RATE, 10 * RATE]"
STAGE = os.environ["MUSTER_STAGE"]
IS_STRICT = os.environ.get("MUSTER_MODEL") == "scripted-strict"


def gains() -> list[float]:
    return [cell["metrics"]["gain"] for cell in json.loads(Path("results/metrics.json").read_text())]


def is_fair() -> bool:
    return TUNED in CODE.read_text()


def plan(prompt: str) -> Answer:
    baseline = "the best of three rates" if "Tune the learning rate" in prompt else "the same rate"
    Path("plan.md").write_text(
        "---\nhypothesis: Momentum lowers the test loss on two spirals.\n"
        'success_criteria:\n  - {metric: gain, op: ">=", threshold: 0.05}\n---\n\n'
        f"The {STAGE} experiment trains one network with momentum 0.9, and one by plain SGD with {baseline}.\n"
        "`gain` is the plain network's test loss less the other's.\n"
    )
    with Path(os.environ["MUSTER_MEMORY"], "notes.md").open("a") as notes:
        notes.write(f"- planned the {STAGE} stage, with {baseline}\n")
    return {}


def implement(_: str) -> Answer:
    source = Path("spirals.py").read_text()
    CODE.parent.mkdir(exist_ok=True)
    CODE.write_text(
        source.replace(UNTUNED, TUNED) if "three rates" in Path("plan.md").read_text() else source
    )
    return {}


def gate(_: str) -> Answer:
    return {"decision": "approve", "reasons": ["the scripted gate approves whatever is well formed"]}


def review(_: str) -> Answer:
    nodes = list(ast.walk(ast.parse(CODE.read_text())))
    imported = [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    imported += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    checks = {
        "Uses only Python's standard library": all(name in sys.stdlib_module_names for name in imported),
        "The test points are never trained on": "train(test" not in CODE.read_text(),
    }
    constraints = [
        {"text": text, "status": "satisfied" if holds else "violated"} for text, holds in checks.items()
    ]
    return {"blockers": [], "warnings": [], "constraints": constraints}


def analyse(_: str) -> Answer:
    finding = f"The gain is {statistics.mean(gains()):.3f}, and its spread over seeds {statistics.stdev(gains()):.3f}"
    if STAGE == "pilot":
        return {"decision": "continue", "key_findings": [finding], "self_rating": 6}
    return {
        "decision": "stop",
        "key_findings": [finding],
        "stop_reason": "The question is answered",
        "self_rating": 8,
    }


def critique(_: str) -> Answer:
    if IS_STRICT and STAGE == "main" and not is_fair():
        focus = "Tune the learning rate of plain SGD, since momentum also makes the steps longer"
        return {"verdict": "needs_revision", "required_next_focus": [focus]}
    return {"verdict": "finish_ok", "required_next_focus": []}


def rate(_: str) -> Answer:
    rating = (3 if IS_STRICT else 4) + 2 * is_fair() + (len(gains()) >= 4)
    return {"rating": rating, "weaknesses": ["It has one toy data set", f"It has only {len(gains())} seeds"]}


PLAYERS: dict[str, Callable[[str], Answer]] = {
    **dict.fromkeys(["draft", "revise", "scale_up"], plan),
    **dict.fromkeys(["implement", "fix", "debug"], implement),
    **dict.fromkeys(["plan_gate", "code_gate", "run_gate"], gate),
    "code_review": review,
    "analyse": analyse,
    "critique": critique,
    "blind_review": rate,
}

if __name__ == "__main__":
    print(json.dumps(PLAYERS[os.environ["MUSTER_TASK"]](sys.stdin.read())))
