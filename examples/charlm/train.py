"""Trains a softmax model that predicts each character from the three before it, by plain SGD."""

from __future__ import annotations

import argparse
import json
import math
import os
import random
from collections import defaultdict
from pathlib import Path

ALPHABET = " ,.abcdefghijklmnopqrstuvwxyz"
CONTEXT = 3
EPOCHS = 4
STEPS_PER_EPOCH = 10_000

# One row of logits for each ending of a context: "", "e", "he" and "the" all speak for "the".
Weights = defaultdict[str, list[float]]


def features(text: str, position: int) -> list[str]:
    return [text[position - length : position] for length in range(CONTEXT + 1)]


def predict(rows: list[list[float]]) -> list[float]:
    logits = [sum(column) for column in zip(*rows)]
    highest = max(logits)
    odds = [math.exp(logit - highest) for logit in logits]
    total = sum(odds)
    return [odd / total for odd in odds]


def step(weights: Weights, text: str, position: int, lr: float) -> None:
    rows = [weights[feature] for feature in features(text, position)]
    gradient = predict(rows)
    gradient[ALPHABET.index(text[position])] -= 1
    for row in rows:
        row[:] = [weight - lr * slope for weight, slope in zip(row, gradient)]


def bits_per_character(weights: Weights, text: str, positions: list[int]) -> float:
    total = 0.0
    for position in positions:
        chances = predict([weights[feature] for feature in features(text, position)])
        total -= math.log2(max(chances[ALPHABET.index(text[position])], 1e-300))
    return total / len(positions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--seed", type=int, required=True)
    args = parser.parse_args()

    text = args.corpus.read_text()
    # Every tenth stretch of 100 characters is held out.
    positions = range(CONTEXT, len(text))
    held_out = [position for position in positions if position // 100 % 10 == 0]
    training = [position for position in positions if position // 100 % 10 != 0]

    chance = random.Random(args.seed)
    weights: Weights = defaultdict(lambda: [0.0] * len(ALPHABET))
    for epoch in range(1, EPOCHS + 1):
        for position in chance.choices(training, k=STEPS_PER_EPOCH):
            step(weights, text, position, args.lr)
        print(f"METRIC bits_per_char={bits_per_character(weights, text, held_out):.4f} step={epoch}")

    model = {context: [round(weight, 3) for weight in row] for context, row in weights.items()}
    Path(os.environ.get("MUSTER_OUT", "."), "model.json").write_text(json.dumps(model))


if __name__ == "__main__":
    main()
