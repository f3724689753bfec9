"""The problems on which searches are compared. Each is to be minimised."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from hpo_benchmarks import HPOBench, HPOLib, NASBench201

Point = dict[str, Any]


@dataclass
class Problem:
    name: str
    # For each parameter, a list of values or the two bounds of a uniform range.
    space: dict[str, Any]
    # The results of a point, one for each seed with which it was trained.
    results: Callable[[Point], Sequence[float]]
    optimum: float

    def measure(self, point: Point, noise: random.Random) -> float:
        return noise.choice(self.results(point))

    def regret(self, point: Point) -> float:
        return fmean(self.results(point)) - self.optimum


def tabular(kind: Any, dataset: str) -> Problem:
    """A table of real trainings. Its public interface gives one random seed and not the mean."""
    bench = kind(dataset)
    [(metric, direction)] = bench.directions.items()
    sign = 1 if direction == "minimize" else -1
    table = {key: [sign * it for it in row[metric]] for key, row in bench._dataset.items()}
    space = kind.search_space

    def results(point: Point) -> list[float]:
        return table["".join(str(values.index(point[key])) for key, values in space.items())]

    return Problem(f"{kind.__name__} {dataset}", space, results, min(map(fmean, table.values())))


def formula(
    name: str, bounds: list[tuple[float, float]], value: Callable[..., float], optimum: float
) -> Problem:
    space: dict[str, Any] = {f"x{index}": pair for index, pair in enumerate(bounds)}
    return Problem(name, space, lambda point: [value(*(point[key] for key in space))], optimum)


def branin(x: float, y: float) -> float:
    valley = y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


def rosenbrock(*xs: float) -> float:
    return sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in zip(xs, xs[1:]))


def styblinski_tang(*xs: float) -> float:
    return sum(x**4 - 16 * x**2 + 5 * x for x in xs) / 2


def problems() -> Iterator[Problem]:
    for dataset in HPOLib.available_dataset_names:
        yield tabular(HPOLib, dataset)
    for dataset in ["car", "phoneme", "vehicle"]:
        yield tabular(HPOBench, dataset)
    for dataset in ["cifar10", "imagenet"]:
        yield tabular(NASBench201, dataset)
    yield formula("Branin, 2 numbers", [(-5, 10), (0, 15)], branin, 0.397887)
    yield formula("Rosenbrock, 4 numbers", [(-5, 10)] * 4, rosenbrock, 0)
    yield formula("Styblinski-Tang, 8 numbers", [(-5, 5)] * 8, styblinski_tang, -39.166166 * 8)
