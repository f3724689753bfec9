"""Sends what a listener has heard to the unit's keeper, as lines of JSON on a named pipe."""

from __future__ import annotations

import contextlib
import json
import os
import select
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

PIPE = os.environ.get("MUSTER_METRICS_PIPE", "")
# The variables in which launchers give a process its rank, the most exact first.
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")
# The keeper refuses a name long before this, and a line must fit one write.
NAME_LETTERS = 256

warned_about: set[str] = set()


def send(messages: Iterable[Mapping[str, Any]]) -> None:
    """Writes whole lines, in parts so small that those of two processes cannot mix."""
    parts = [b""]
    for message in messages:
        line = json.dumps(message).encode() + b"\n"
        if len(parts[-1]) + len(line) > select.PIPE_BUF:
            parts.append(b"")
        parts[-1] += line
    # The pipe is opened each time, because a script may close descriptors that it does not know.
    # Without O_NONBLOCK, that would wait for ever if the keeper had gone.
    with contextlib.suppress(OSError):
        pipe = os.open(PIPE, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.set_blocking(pipe, True)
            for part in parts:
                os.write(pipe, part)
        finally:
            os.close(pipe)


@contextlib.contextmanager
def warning_on_failure(tracker: str) -> Iterator[None]:
    """A fault in a listener must never reach the script. It becomes one warning in the receipt."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        if tracker not in warned_about:
            warned_about.add(tracker)
            name = tracker.partition(".")[0]
            cause = f"{type(error).__name__}: {error}"[:200]
            send(
                [
                    {
                        "warning": f"some metrics of {name} were not captured ({cause}); print them as METRIC lines"
                    }
                ]
            )


def rank() -> int:
    """This process's place in a training of several processes. The lowest that reports a metric counts."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and hasattr(distributed, "get_rank") and distributed.is_initialized():
        return int(distributed.get_rank())
    for name in RANK_VARIABLES:
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name])
    return 0


def number(value: Any) -> float | None:
    """The value of a number or of a tensor with one element. Text, images and arrays have none."""
    if isinstance(value, (int, float)):
        return float(value)
    if isinstance(value, (str, bytes)) or not hasattr(value, "__float__"):
        return None
    try:
        # PyTorch warns when float() is given a tensor that needs a gradient.
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        return None


def numbers(data: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """The numbers in a logged dictionary, nested ones under dotted names."""
    found = {}
    for key, value in data.items():
        if isinstance(value, Mapping):
            found.update(numbers(value, f"{prefix}{key}."))
            continue
        scalar = number(value)
        if scalar is not None:
            found[f"{prefix}{key}"[:NAME_LETTERS]] = scalar
    return found


def whole_step(step: Any) -> int | None:
    value = number(step)
    return int(value) if value is not None and 0 <= value < 2**63 else None


def describe(source: str, values: Mapping[str, float], step: Any = None) -> list[dict[str, Any]]:
    shared = {"source": source, "rank": rank(), "step": whole_step(step)}
    # As text, because JSON has no NaN.
    return [{**shared, "name": name, "value": repr(value)} for name, value in values.items()]


def points(source: str, values: Mapping[str, float], step: Any) -> None:
    """Adds a point to the curve of each metric. With no step, the keeper counts the reports."""
    send({"point": point} for point in describe(source, values, step))


def results(source: str, values: Mapping[str, float]) -> None:
    """States the final values of metrics, and adds nothing to their curves."""
    send({"result": result} for result in describe(source, values))
