"""Compares muster's search with Optuna's default sampler and with random search.

The method and the results are in docs/benchmarks.md. The sampler is the program that
`cargo bench --bench search --no-run` builds.
"""

import argparse
import heapq
import json
import random
import subprocess
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any, Protocol

import optuna
from problems import Point, Problem, problems

BUDGETS = [50, 100]
AT_ONCE = [1, 8]
# For each problem and number of cells at once, each seed's regret at each budget.
Regrets = dict[str, dict[str, list[list[float]]]]


class Searcher(Protocol):
    def ask(self) -> Point: ...
    def tell(self, cell: int, loss: float) -> None: ...


class Random:
    def __init__(self, problem: Problem, seed: int) -> None:
        self.space = problem.space
        self.random = random.Random(f"draws {seed}")

    def ask(self) -> Point:
        return {
            key: self.random.choice(it) if isinstance(it, list) else self.random.uniform(*it)
            for key, it in self.space.items()
        }

    def tell(self, cell: int, loss: float) -> None:
        pass


class Optuna:
    """Lists of numbers are given as ranges of positions, so that Optuna knows their order too."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.space = problem.space
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))

    def ask(self) -> Point:
        trial = self.study.ask()
        point: Point = {}
        for key, values in self.space.items():
            if isinstance(values, tuple):
                point[key] = trial.suggest_float(key, *values)
            elif isinstance(values[0], str):
                point[key] = trial.suggest_categorical(key, values)
            else:
                point[key] = values[trial.suggest_int(key, 0, len(values) - 1)]
        return point

    def tell(self, cell: int, loss: float) -> None:
        self.study.tell(cell, loss)


class Muster:
    def __init__(self, sampler: "subprocess.Popen[str]", problem: Problem, seed: int) -> None:
        self.sampler = sampler
        self.space = problem.space
        matrix = {
            key: it if isinstance(it, list) else f"uniform({it[0]},{it[1]})" for key, it in self.space.items()
        }
        search = {"metric": "loss", "goal": "minimize", "count": max(BUDGETS), "seed": seed}
        unit = {"id": "train", "run": "true", "matrix": matrix, "search": search}
        self.send(f"plan {json.dumps({'units': [unit]})}")

    def send(self, line: str) -> None:
        print(line, file=self.sampler.stdin, flush=True)

    def ask(self) -> Point:
        self.send("ask")
        assert self.sampler.stdout
        texts = json.loads(self.sampler.stdout.readline())
        return {
            key: texts[key] if isinstance(values[0], str) else float(texts[key])
            for key, values in self.space.items()
        }

    def tell(self, cell: int, loss: float) -> None:
        self.send(f"tell {cell} {loss}")


def run(problem: Problem, searcher: Searcher, at_once: int, seed: int) -> list[float]:
    """Returns, for each budget, the regret of the cell that looked best among the first so many."""
    noise = random.Random(f"noise {seed}")
    durations = random.Random(f"durations {seed}")
    cells: list[tuple[float, Point]] = []
    running: list[tuple[float, int]] = []
    now = 0.0
    for cell in range(max(BUDGETS)):
        if len(running) == at_once:
            now, ended = heapq.heappop(running)
            searcher.tell(ended, cells[ended][0])
        point = searcher.ask()
        cells.append((problem.measure(point, noise), point))
        heapq.heappush(running, (now + durations.lognormvariate(0, 0.5), cell))
    return [problem.regret(min(cells[:budget], key=lambda it: it[0])[1]) for budget in BUDGETS]


def measure(start: Callable[[Problem, int], Searcher], seeds: range) -> Regrets:
    return {
        problem.name: {
            str(at_once): [run(problem, start(problem, seed), at_once, seed) for seed in seeds]
            for at_once in AT_ONCE
        }
        for problem in problems()
    }


def cached(file: Path, compute: Callable[[], Regrets]) -> Any:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(compute()))
    return json.loads(file.read_text())


def print_tables(muster: Regrets, *others: Regrets) -> None:
    """Prints median regrets, then muster's against Optuna's and against random search's."""
    settings = [(str(at_once), step) for at_once in AT_ONCE for step in range(len(BUDGETS))]
    heads = [f"{at_once} at once, {BUDGETS[step]} cells" for at_once, step in settings]
    print("| |", " | ".join(heads), "|\n" + "|---" * (len(heads) + 1) + "|")

    def medians(side: Regrets, name: str) -> list[float]:
        return [median(seed[step] for seed in side[name][at_once]) for at_once, step in settings]

    for name in muster:
        columns = zip(*(medians(side, name) for side in (muster, *others)), strict=True)
        print(f"| {name} |", " | ".join(" / ".join(f"{it:.3g}" for it in c) for c in columns), "|")
    # A median can be 0, so a hundredth of random search's is added to both sides of a ratio.
    floors = {name: [it / 100 for it in medians(others[-1], name)] for name in muster}
    for label, other in zip(["Optuna", "random search"], others, strict=True):
        ratios = []
        wins = []
        for column, (at_once, step) in enumerate(settings):
            ratios.append(
                geometric_mean(
                    (medians(muster, name)[column] + floors[name][column])
                    / (medians(other, name)[column] + floors[name][column])
                    for name in muster
                )
            )
            wins.append(
                fmean(
                    (ours[step] < theirs[step]) + (ours[step] == theirs[step]) / 2
                    for name in muster
                    for ours in muster[name][at_once]
                    for theirs in other[name][at_once]
                )
            )
        print(f"| Regret against {label} |", " | ".join(f"{it:.2f}" for it in ratios), "|")
        print(f"| Runs won against {label} |", " | ".join(f"{it:.0%}" for it in wins), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sampler", help="the path of the sampler's program")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--cache", type=Path, default=Path("target/search-bench"))
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    name = f"optuna-{optuna.__version__}-seeds-{seeds.start}-{seeds.stop}.json"
    theirs = cached(args.cache / name, lambda: measure(Optuna, seeds))
    pipe = subprocess.PIPE
    with subprocess.Popen([args.sampler], stdin=pipe, stdout=pipe, text=True) as sampler:
        ours = measure(lambda problem, seed: Muster(sampler, problem, seed), seeds)
    print_tables(ours, theirs, measure(Random, seeds))


if __name__ == "__main__":
    main()
