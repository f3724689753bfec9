"""`Executor`, which makes each call a unit of one job."""

from __future__ import annotations

import atexit
import collections
import concurrent.futures
import itertools
import os
import shlex
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from muster import _calls, _command, _outcome
from muster._calls import Call
from muster._errors import MusterError
from muster._futures import Future, Watcher
from muster._job import Job

if TYPE_CHECKING:
    from typing_extensions import ParamSpec, Self

    P = ParamSpec("P")

T = TypeVar("T")

PLAN_FIELDS = ("name", "setup", "max_parallel", "max_gpus", "notify", "attention", "max_follow_ups")
# The calls themselves decide these.
OWN_FIELDS = ("id", "run", "matrix", "each", "needs", "when", "search", "units", "defaults")
# The calls that are submitted in one request. The first can start while the rest are uploaded.
BATCH = 500


class Executor(concurrent.futures.Executor):
    """Runs calls on the pool, each as a unit of one job, in a snapshot of the current folder.

    Any field of a unit or a plan is an argument, such as `gpus=1`, `vram="auto"`, `retries=2` or `name="lr"`.
    `max_workers` is `max_parallel`. `code` is the folder of the snapshot, or None for no snapshot. `python` is
    the command that starts Python on a worker.

    The job begins, and the snapshot is taken, with the first call. The job goes on if this process ends.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        code: str | os.PathLike[str] | None = ".",
        python: str | os.PathLike[str] | Sequence[str] | None = None,
        **fields: object,
    ) -> None:
        for name in OWN_FIELDS:
            if name in fields:
                raise TypeError(f"an Executor takes no `{name}`: use a plan and muster.submit for that")
        fields = {name: value for name, value in fields.items() if value is not None}
        if max_workers is not None:
            fields["max_parallel"] = max_workers
        self._plan = {name: fields.pop(name) for name in PLAN_FIELDS if name in fields}
        self._unit_fields = fields
        self._code = None if code is None or code == "none" else Path(code).resolve()
        self._python = [os.fspath(python)] if isinstance(python, (str, os.PathLike)) else python
        self._watcher = Watcher()
        #: Held while calls are submitted. It guards the fields below.
        self._lock = threading.RLock()
        self._snapshot: dict[str, Any] | None = None
        self._cell_counts: collections.Counter[str] | None = None
        self._is_shut_down = False
        is_local = self._watcher.connect()
        weakref.finalize(self, self._watcher.close_when_idle).atexit = False
        if self._python is None:
            self._python = [sys.executable if is_local and "setup" not in self._plan else "python3"]
        self._is_same_python = is_local and list(self._python) == [sys.executable]
        watchers.add(self._watcher)

    @property
    def job(self) -> Job:
        """The job that has this executor's calls."""
        if not self._watcher.job:
            raise MusterError("this executor has no job yet", "its first call starts one", "wrong_state")
        return Job(self._watcher.job)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Submits one call, and returns when the pool has stored it."""
        return self._submit_calls(fn, [Call.of(fn, args, kwargs)])[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Submits a call for each item, and yields their values in order. `chunksize` has no effect.

        With `buffersize`, only that many calls are submitted ahead of the value that is awaited. If a call
        raises, the timeout passes or the iterator is dropped, the calls that have not started are cancelled.
        """
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls = (Call.of(fn, args, {}) for args in zip(*iterables))
        futures = collections.deque(self._submit_calls(fn, list(itertools.islice(calls, buffersize))))

        def values() -> Iterator[T]:
            try:
                while futures:
                    value = futures[0].result(None if deadline is None else deadline - time.monotonic())
                    futures.popleft()
                    following = next(calls, None)
                    if following is not None and not self._is_shut_down:
                        futures.extend(self._submit_calls(fn, [following]))
                    yield value
            except (Exception, GeneratorExit):
                # After Ctrl-C the job goes on, as it does after `muster run`.
                if self._watcher in watchers:
                    self._cancel_waiting(futures)
                raise

        return values()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. `cancel_futures` cancels those that have not started."""
        with self._lock:
            self._is_shut_down = True
        if cancel_futures:
            self._cancel_waiting(self._watcher.open_futures())
        self._watcher.close_when_idle()
        if wait:
            concurrent.futures.wait(self._watcher.open_futures())
            self._watcher.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        is_interrupted = isinstance(error, KeyboardInterrupt)
        self.shutdown(wait=not is_interrupted)
        if is_interrupted:
            say_that_job_goes_on(self._watcher)

    def _cancel_waiting(self, futures: Iterable[Future[Any]]) -> None:
        self._watcher.cancel([future for future in futures if not future.running()])

    def _submit_calls(
        self, function: Callable[..., T], calls: Sequence[Call], name: str | None = None
    ) -> list[Future[T]]:
        """Pickles all of the calls before it submits any, so that one which cannot be pickled starts nothing."""
        name = name or _calls.name_of(function)
        with self._lock, tempfile.TemporaryDirectory(prefix="muster-") as folder:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            staging = _calls.Staging(folder)
            shared = {
                _calls.RUNNER: staging.add_bytes(_calls.runner()),
                _calls.CALLER: staging.add_bytes(_calls.describe_caller(self._code, self._is_same_python)),
                _outcome.FUNCTION: staging.add_pickle(function),
            }
            inputs = [
                {**shared, _outcome.ARGUMENTS: staging.add_pickle((call.args, call.kwargs))} for call in calls
            ]
            futures = []
            for start in range(0, len(calls), BATCH):
                futures += self._send(name, calls[start : start + BATCH], inputs[start : start + BATCH])
            return futures

    def _send(self, name: str, calls: Sequence[Call], inputs: Sequence[dict[str, str]]) -> list[Future[Any]]:
        watcher = self._watcher
        if self._snapshot is None and self._code is not None:
            self._snapshot = watcher.requests.ask("snapshot", folder=str(self._code))
            watcher.show_new_notes(self._snapshot.pop("notes"))
        cell_counts = self._count_cells()
        first = cell_counts[name]
        batch = {"plan": self._plan_of(name, calls), "matrix": name, "first_cell": first, "inputs": inputs}
        futures = watcher.expect(f"{name}.{cell}" for cell in range(first, first + len(calls)))
        try:
            added = watcher.requests.ask("add", job=watcher.job or None, code=self._snapshot, **batch)
        except BaseException:
            watcher.forget(futures)
            # The pool may have taken a batch that was interrupted.
            self._cell_counts = None
            raise
        cell_counts[name] += len(calls)
        watcher.start(added["job"])
        watcher.show_new_notes(added["notes"])
        return futures

    def _count_cells(self) -> collections.Counter[str]:
        """How many cells each of the job's matrices has."""
        if self._cell_counts is None:
            job = self._watcher.job
            rows = self._watcher.requests.ask("units", job=job) if job else []
            self._cell_counts = collections.Counter(row["id"].partition(".")[0] for row in rows)
        return self._cell_counts

    def _plan_of(self, name: str, calls: Sequence[Call]) -> str:
        run = f'exec {shlex.join(self._python or [])} "$MUSTER_IN/call/{_calls.RUNNER}"'
        # `include` takes values as they are, where a matrix would read `range(3)` as three.
        units = [
            {"id": f"{name}-{number}" if number else name, "matrix": {"include": [call.params]}}
            for number, call in enumerate(calls)
        ]
        defaults = {**self._unit_fields, "run": run}
        return _command.to_json({"name": name, **self._plan, "defaults": defaults, "units": units})


def say_that_job_goes_on(watcher: Watcher) -> None:
    if watcher.open_futures():
        job = watcher.job
        watcher.show_new_notes(
            [f'{job} goes on. muster.job("{job}") finds it, and `muster cancel {job}` ends it']
        )


#: The watchers of this process's executors, until the process begins to exit.
watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()


@atexit.register
def detach() -> None:
    """Keeps the iterators of `map` that are dropped at the exit from cancelling their calls."""
    for watcher in list(watchers):
        say_that_job_goes_on(watcher)
    watchers.clear()
