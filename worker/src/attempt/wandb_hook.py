"""Turns what a script gives to wandb.log into METRIC lines.

A worker puts this file on a sweep cell's PYTHONPATH as sitecustomize.py. It imports nothing of wandb
itself: it waits until the script does.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

RUN_MODULE = "wandb.sdk.wandb_run"


def numbers(data: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yields the scalars of a logged dictionary, nested ones under dotted names."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from numbers(value, f"{prefix}{key}.")
        elif hasattr(value, "__float__"):
            try:
                yield f"{prefix}{key}", float(value)
            except (TypeError, ValueError, RuntimeError):
                continue  # an array or a tensor of several values


def wrap_log(run_class: Any) -> None:
    original = run_class.log

    @functools.wraps(original)
    def log(self: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, Mapping):
            # No step is given: W&B's early termination counts how often a metric was logged.
            lines = "".join(f'METRIC "{name}"={value!r}\n' for name, value in numbers(data))
            os.write(1, lines.encode())
        return original(self, data, *args, **kwargs)

    run_class.log = log


class RunFinder(importlib.abc.MetaPathFinder):
    """Wraps Run.log as soon as its module has been executed."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(fullname, path) if fullname == RUN_MODULE else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            wrap_log(module.Run)

        loader.exec_module = exec_module
        return spec


def run_hidden_sitecustomize() -> None:
    """This file hides the installation's own sitecustomize, which must still run."""
    here = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, RunFinder())
run_hidden_sitecustomize()
