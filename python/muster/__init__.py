"""Runs Python functions and plans on a muster pool, and reads their results.

    with muster.Executor(gpus=1, vram="auto") as pool:
        losses = list(pool.map(train, [1e-3, 3e-4]))

    job = muster.submit("plan.yaml")
    job.wait()
    job.dataframe()

    muster.log(loss=0.31, step=200)

docs/python.md is the manual.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from muster._errors import MusterError, RemoteError, RemoteTraceback, StoppedEarly, UnitFailed
from muster._log import log

__all__ = [
    "Executor",
    "Future",
    "Job",
    "MusterError",
    "RemoteError",
    "RemoteTraceback",
    "StoppedEarly",
    "UnitFailed",
    "job",
    "log",
    "submit",
]

if TYPE_CHECKING:
    from muster._executor import Executor
    from muster._futures import Future
    from muster._job import Job, job, submit
else:
    # Every unit that logs a metric imports this package, so what only a client needs is loaded on first use.
    _MODULES = {"Executor": "_executor", "Future": "_futures", "Job": "_job", "job": "_job", "submit": "_job"}

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'muster' has no attribute {name!r}")
        return getattr(importlib.import_module(f"muster.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
