"""Futures, and the thread that follows a job's events to resolve them.

The pool has authority over a unit, and a future only mirrors it. For the base class a future stays pending
until its unit has ended, which is why one that is running can still be cancelled.
"""

from __future__ import annotations

import concurrent.futures
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from muster import _command, _outcome
from muster._errors import MusterError, StoppedEarly, UnitFailed

T = TypeVar("T")

LOG_LINES = 10


class Future(concurrent.futures.Future[T]):
    """The outcome of one call. `unit` is the name of its unit in the job, for commands such as `muster logs`."""

    def __init__(self, watcher: Watcher, unit: str) -> None:
        super().__init__()
        self.unit = unit
        self._watcher = watcher
        self._has_worker = False

    def __repr__(self) -> str:
        state = "running" if self.running() else "pending"
        if self.done():
            state = "cancelled" if self.cancelled() else "failed" if self.exception() is not None else "done"
        return f"<muster.Future {self._watcher.job} {self.unit}: {state}>"

    def running(self) -> bool:
        """Whether a worker has the call just now."""
        return self._has_worker and not self.done()

    def cancel(self) -> bool:
        """Cancels the call's unit, also if it is running. Returns False if the call has already ended."""
        self._watcher.cancel([self])
        return self.cancelled()

    def _set_cancelled(self) -> None:
        super().cancel()
        # Only this wakes `wait` and `as_completed`.
        self.set_running_or_notify_cancel()


class Watcher:
    """Resolves the futures of one job. Its thread runs for as long as one of them is open.

    Whoever takes a future out of `_open` resolves it, so that happens once.
    """

    def __init__(self) -> None:
        self.job = ""
        #: For requests from the user's threads. The thread has a bridge of its own, on which it waits.
        self.requests = _command.Bridge()
        self._events = _command.Bridge()
        self._lock = threading.Lock()
        self._open: dict[str, Future[Any]] = {}
        self._thread: threading.Thread | None = None
        self._last_event = 0
        self._is_closing = False
        self._shown_notes: set[str] = set()

    def connect(self) -> bool:
        """Finds the pool while it is known to be there, and returns whether it is the local one."""
        self._events.ask("connect")
        return bool(self.requests.ask("connect")["local"])

    def expect(self, units: Iterable[str]) -> list[Future[Any]]:
        """Makes futures. Call it before their units are submitted, so that no event of theirs is missed."""
        futures: list[Future[Any]] = [Future(self, unit) for unit in units]
        with self._lock:
            self._open.update({future.unit: future for future in futures})
        return futures

    def forget(self, futures: Iterable[Future[Any]]) -> None:
        for future in futures:
            self._take(future.unit)

    def open_futures(self) -> list[Future[Any]]:
        with self._lock:
            return list(self._open.values())

    def start(self, job: str) -> None:
        with self._lock:
            self.job = job
            if self._thread is None:
                self._thread = threading.Thread(target=self._follow, name=f"muster {job}", daemon=True)
                self._thread.start()

    def cancel(self, futures: list[Future[Any]]) -> None:
        units = [future.unit for future in futures if not future.done()]
        if not units:
            return
        self.requests.ask("cancel", job=self.job, units=units)
        for unit in units:
            future = self._take(unit)
            if future is not None:
                future._set_cancelled()
        # The thread may have taken a future first, on hearing of the same cancel.
        if threading.current_thread() is not self._thread:
            concurrent.futures.wait(futures)
        if self._is_closing:
            self.requests.close()

    def close_when_idle(self) -> None:
        """Ends the bridges, now or when the last future has been resolved."""
        with self._lock:
            self._is_closing = True
            is_idle = self._thread is None
        if is_idle:
            self._close()

    def join(self) -> None:
        """Waits until every future has been resolved, and its callbacks have run."""
        thread = self._thread
        if thread is not None and thread is not threading.current_thread():
            thread.join()

    def show_new_notes(self, notes: Iterable[str]) -> None:
        new = [note for note in notes if note not in self._shown_notes]
        self._shown_notes.update(new)
        _command.show_notes(new)

    def _close(self) -> None:
        self.requests.close()
        self._events.close()

    def _take(self, unit: str) -> Future[Any] | None:
        with self._lock:
            return self._open.pop(unit, None)

    def _follow(self) -> None:
        while self._has_work():
            try:
                changes = self._events.ask("watch", job=self.job, after=self._last_event)
            except Exception as error:  # noqa: BLE001
                self._give_up(error)
                continue
            self.show_new_notes(changes["notes"])
            for row in changes["units"]:
                self._update(row)
            self._last_event = changes["reached"]

    def _has_work(self) -> bool:
        with self._lock:
            if self._open:
                return True
            if self._is_closing:
                self._close()
            self._thread = None
            return False

    def _give_up(self, cause: Exception) -> None:
        with self._lock:
            futures, self._open = self._open, {}
        for future in futures.values():
            remedy = f'its calls are not cancelled, and muster.job("{self.job}").futures() follows them again'
            future.set_exception(MusterError(f"lost touch with {self.job}: {cause}", remedy, "unavailable"))

    def _update(self, row: dict[str, Any]) -> None:
        future = self._open.get(row["id"])
        if future is None:
            return
        if row["state"] in ("pending", "running"):
            future._has_worker = row["state"] == "running"
        elif self._take(row["id"]) is None:
            return
        elif row["state"] == "cancelled":
            future._set_cancelled()
        else:
            try:
                value = self._fetch_value(row)
            except BaseException as error:  # noqa: BLE001
                future.set_exception(error)
            else:
                future.set_result(value)

    def _fetch_value(self, row: dict[str, Any]) -> object:
        """Returns what an ended call returned, or raises what it raised."""
        if row["state"] not in ("done", "failed") or row["receipt"] is None:
            raise self._failure(row)
        with tempfile.TemporaryDirectory(prefix="muster-") as temporary:
            self._events.ask("fetch", job=self.job, unit=row["id"], folder=_outcome.FOLDER, to=temporary)
            folder = Path(temporary)
            if row["state"] == "done" and (folder / _outcome.VALUE).exists():
                return _outcome.load(folder / _outcome.VALUE)
            raised = _outcome.read_exception(folder, f"{self.job} {row['id']}, on {row['worker']}")
        raise self._failure(row) if raised is None else raised

    def _failure(self, row: dict[str, Any]) -> UnitFailed:
        unit = row["id"]
        message = f"{self.job} {unit}: {row['reason'] or 'it ended without returning a value'}"
        if row["state"] != "skipped":
            tail = self._events.ask("log_tail", job=self.job, unit=unit, lines=LOG_LINES)
            message += "".join(f"\n    {line}" for line in tail)
        kind = StoppedEarly if row["state"] == "skipped" else UnitFailed
        failure = kind(message, f"`muster why {self.job} {unit}` and `muster logs` say more", row["state"])
        failure.metrics = {name: float(value) for name, value in row["metrics"].items()}
        return failure
