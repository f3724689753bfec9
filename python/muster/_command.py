"""Finds the `muster` command and runs it. It alone knows how to reach a pool, so this package opens no socket."""

from __future__ import annotations

import contextlib
import datetime
import functools
import importlib.metadata
import json
import logging
import os
import shutil
import subprocess
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from muster._errors import MusterError

DISTRIBUTION = "muster-pool"

logger = logging.getLogger("muster")


def binary() -> str:
    """The path of the command: `MUSTER_BINARY`, or else the one that came with this package, or else on PATH."""
    wanted = os.environ.get("MUSTER_BINARY") or installed_binary() or "muster"
    found = shutil.which(wanted)
    if found is None:
        raise MusterError(
            f"cannot find the command {wanted}",
            f"install the wheel {DISTRIBUTION}, or set MUSTER_BINARY to the path of `muster`",
            "not_found",
        )
    return os.path.abspath(found)


@functools.cache
def installed_binary() -> str | None:
    """The installer's record knows the place also when the environment is not activated."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files(DISTRIBUTION) or []:
            if file.parts[-2:] == ("bin", "muster") and os.path.isfile(file.locate()):
                return str(file.locate())
    return None


def to_json(document: object) -> str:
    """Writes a plan, in which Python's own types may stand for lists, paths and durations."""
    return json.dumps(document, default=as_plain_value, ensure_ascii=False)


def as_plain_value(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, datetime.timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a plan cannot hold {value!r}: use text, numbers, lists and dicts")


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        logger.warning("muster: %s", note)


def unwrap(answer: Any) -> Any:
    """Raises the refusal that an answer holds, if it is one."""
    if isinstance(answer, dict) and "error" in answer:
        refusal = answer["error"]
        raise MusterError(refusal["message"], refusal["remedy"], refusal["code"])
    return answer


def run(*arguments: str, stdin: str = "", with_notes: bool = True) -> Any:
    """Runs one command with `--json`, and returns what it prints."""
    # In a session of its own, Ctrl-C reaches only Python, which then ends the command.
    ended = subprocess.run(
        [binary(), "--json", *arguments],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        check=False,
    )
    try:
        answer = unwrap(json.loads(ended.stdout))
    except json.JSONDecodeError:
        message = f"`muster {arguments[0]}` ended with code {ended.returncode} and no answer"
        raise MusterError(message, ended.stderr.strip(), "unavailable") from None
    if with_notes:
        show_notes(line.removeprefix("note: ") for line in ended.stderr.splitlines())
    return answer


class Bridge:
    """One `muster __bridge` process, which answers many requests. Its other side is cli/src/commands/bridge.

    The process holds nothing but its connection. So it is simply ended when a request is interrupted, and the
    next request starts another.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: str, **fields: object) -> Any:
        line = json.dumps({request: fields}).encode() + b"\n"
        with self._lock:
            try:
                answer = self._exchange(line)
            except BaseException:
                self._stop()
                raise
        return unwrap(answer)["ok"]

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _exchange(self, line: bytes) -> Any:
        if self._process is None:
            self._process = subprocess.Popen(
                [binary(), "--json", "__bridge"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        assert self._process.stdin is not None and self._process.stdout is not None
        # A process that could not reach the pool has ended, and left the reason on its output.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(line)
            self._process.stdin.flush()
        printed = self._process.stdout.readline()
        if not printed.endswith(b"\n"):
            raise MusterError(f"{binary()} ended without an answer", "try again", "unavailable")
        answer = json.loads(printed)
        if "ok" not in answer and not answer.get("goes_on"):
            self._stop()
        return answer

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            # Leaving the block closes the pipes and reaps the process.
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
