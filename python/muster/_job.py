"""`Job`, and the functions that make or find one."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muster import _calls, _command
from muster._errors import MusterError
from muster._futures import Future, Watcher

if TYPE_CHECKING:
    import pandas


def submit(
    plan: str | os.PathLike[str] | Mapping[str, object],
    *,
    name: str | None = None,
    code: str | os.PathLike[str] | None = None,
    count: int | None = None,
) -> Job:
    """Submits a plan or a W&B sweep, as a file or as a dict, and returns at once.

    The snapshot is of `code`, or else of the file's folder, or for a dict of the current folder.
    `count` is how many cells to draw, at random or in a search.
    """
    flags = as_flags(name=name, code=code, count=count)
    try:
        if isinstance(plan, Mapping):
            return Job(_command.run("submit", *flags, "-", stdin=_command.to_json(plan))["job"])
        path = os.fspath(plan)
        return Job(_command.run("submit", *flags, f"./{path}" if path.startswith("-") else path)["job"])
    except MusterError as refusal:
        # The caller has written no standard input and no flags.
        message = re.sub(r"^-(:\d+)?: ", "in the plan: ", refusal.message)
        remedy = re.sub(r"pass --count ?(\d*)", r"pass count=\1", refusal.remedy)
        raise MusterError(message, remedy, refusal.code) from None


def job(name: str | int = "last") -> Job:
    """Finds a job, by anything that names one on the command line, such as "j3" or "last"."""
    return Job(_command.run("status", "--", str(name))["job"])


@dataclasses.dataclass(frozen=True)
class Job:
    """A job of the pool. Where a method takes a `unit`, a matrix's id stands for all its cells."""

    id: str

    def status(self) -> dict[str, Any]:
        """As `muster status JOB --json`: its `state`, the `counts` of its units, and more."""
        return dict(self._run("status"))

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Waits until the job stops moving, and returns its status, also if it has failed.

        Raises TimeoutError after `timeout` seconds. The job then goes on, as it does after Ctrl-C.
        """
        limit = None if timeout is None else f"{max(math.ceil(timeout * 1000), 1)}ms"
        try:
            return dict(self._run("wait", timeout=limit))
        except MusterError as error:
            if error.code == "timed_out":
                raise TimeoutError(error.message) from None
            raise

    def units(self, unit: str | None = None, *, state: str | None = None) -> list[dict[str, Any]]:
        """As `muster units JOB --json`."""
        return list(self._run("units", unit, state=state))

    def results(self, unit: str | None = None, **options: object) -> list[dict[str, Any]]:
        """As `muster results JOB --json`. Its flags are arguments, as in `results(by=["lr"], sort="loss")`."""
        return list(self._run("results", unit, **options))

    def dataframe(self, unit: str | None = None) -> pandas.DataFrame:
        """The results, with the units as the index, and a column for each parameter and metric, and `state`."""
        from muster import _frames

        with contextlib.closing(_command.Bridge()) as bridge:
            return _frames.of_results(bridge.ask("units", job=self.id, unit=unit))

    def curves(self, unit: str | None = None, *, points: int = 1000) -> pandas.DataFrame:
        """A row for each unit and step, with a column for each parameter and metric. Running units are in it too.

        A longer curve is thinned to about `points` points.
        """
        from muster import _frames

        with contextlib.closing(_command.Bridge()) as bridge:
            rows = bridge.ask("units", job=self.id, unit=unit)
            started = [row for row in rows if row["attempts"] > 0 or row["receipt"] is not None]
            series = [bridge.ask("series", job=self.id, unit=row["id"], points=points) for row in started]
        return _frames.of_curves(started, series)

    def logs(self, unit: str | None = None, *, attempt: int | None = None) -> str:
        """What a unit has printed so far. A job of one unit needs no `unit`.

        For a matrix it is the log of each cell that has had that attempt, under a line such as `==> train.0 <==`.
        """
        rows = [] if unit is None else self.units(unit)
        if all(row["id"] == unit for row in rows):
            return self._log(unit, attempt)
        cells = [row["id"] for row in rows if attempt is None or row["attempts"] >= attempt]
        return "\n".join(f"==> {cell} <==\n{self._log(cell, attempt)}" for cell in cells)

    def _log(self, unit: str | None, attempt: int | None) -> str:
        return str(self._run("logs", unit, attempt=attempt)["log"])

    def get(self, unit: str | None = None, *, to: str | os.PathLike[str] | None = None) -> list[Path]:
        """Downloads the units' files into `to`/UNIT/, and returns their paths. `to` defaults to the job's id."""
        return [Path(path) for path in self._run("get", unit, output=to)["files"]]

    def cancel(self, unit: str | None = None) -> int:
        """Cancels the job or some of its units, and returns how many units that were."""
        return int(self._run("cancel", unit)["units"])

    def retry(self, unit: str | None = None, **options: object) -> int:
        """Runs failed units again, and returns how many. The flags of `muster retry` are arguments."""
        return int(self._run("retry", unit, **options)["units"])

    def futures(self) -> list[Future[Any]]:
        """For the job of an `Executor`: a new future for each call, in the order of submission.

        Their values are unpickled, which runs code. So use this only on jobs of people whom you trust.
        """
        watcher = Watcher()
        try:
            units = [row["id"] for row in watcher.requests.ask("units", job=self.id)]
            if not units or _calls.RUNNER not in watcher.requests.ask("command", job=self.id, unit=units[0]):
                message = f"{self.id} was not made by an Executor, so its units return no values"
                raise MusterError(message, "use wait(), and then results() or dataframe()", "bad_input")
            futures = watcher.expect(units)
            watcher.start(self.id)
        finally:
            watcher.close_when_idle()
        return futures

    def values(self) -> list[Any]:
        """For the job of an `Executor`: waits for what each call returns, and raises the first exception."""
        return [future.result() for future in self.futures()]

    def _run(self, command: str, unit: str | None = None, **options: object) -> Any:
        selection = [self.id] if unit is None else [self.id, unit]
        return _command.run(command, *as_flags(**options), "--", *selection)


def as_flags(**options: object) -> list[str]:
    """Writes `by=["lr", "width"], desc=True` as `--by=lr --by=width --desc`."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif isinstance(value, Iterable) and not isinstance(value, str):
            flags += [f"{flag}={item}" for item in value]
        elif value is not None and value is not False:
            flags.append(f"{flag}={value}")
    return flags
