"""`muster.log`, which reports metrics from inside a unit.

A worker also offers this file as the module `muster` to a Python that lacks the package. So it imports
nothing else of the package, and runs on Python 3.7.
"""

from __future__ import annotations

import json
import os
import select
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# The variables in which launchers give a process its rank, the most exact first.
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK")
# The worker refuses a name long before this, and a report must fit one write.
NAME_LETTERS = 256


def log(metrics: Mapping[str, object] | None = None, step: object = None, **more: object) -> None:
    """Adds a point to the curve of each metric. Outside a unit it reports nothing.

    `log(loss=0.31, step=200)` and `log({"val/loss": 0.4})` both work. A value is a number or a tensor with one
    element, and a nested mapping gives dotted names. Other values are left out. With no `step`, the reports
    of each metric are counted from 1.
    """
    # This comes first, so that a mistake shows on the laptop and not only on the pool.
    if metrics is not None and not hasattr(metrics, "keys"):
        raise TypeError(
            f"muster.log takes metrics by name, but its first argument is of type {type(metrics).__name__}: "
            'write muster.log(loss=0.31) or muster.log({"loss": 0.31})'
        )
    if "MUSTER_UNIT" not in os.environ:
        return
    given = more if metrics is None else {**metrics, **more}
    named_step = given.pop("step", None)
    position = as_number(named_step if step is None else step)
    whole_step = int(position) if position is not None and 0 <= position < 2**63 else None
    values = dict(numbers_in(given))
    pipe = os.environ.get("MUSTER_METRICS_PIPE")
    try:
        if pipe:
            write_to_pipe(pipe, values, whole_step)
        elif rank() == 0:
            print_lines(values, whole_step)
    except OSError:
        # Nobody listens any more, which must not end a training.
        pass


def as_number(value: Any) -> float | None:
    if isinstance(value, (str, bytes)) or not hasattr(value, "__float__"):
        return None
    try:
        # PyTorch warns when float() is given a tensor that needs a gradient.
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None


def numbers_in(values: Mapping[Any, object], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from numbers_in(value, f"{prefix}{key}.")
            continue
        number = as_number(value)
        if number is not None:
            yield f"{prefix}{key}"[:NAME_LETTERS], number


def rank() -> int:
    """This process's place in a training of several processes. The lowest that reports a metric counts."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and hasattr(distributed, "get_rank") and distributed.is_initialized():
        return int(distributed.get_rank())
    ranks = (os.environ.get(name, "") for name in RANK_VARIABLES)
    return next((int(text) for text in ranks if text.isdecimal()), 0)


def write_to_pipe(path: str, values: Mapping[str, float], step: int | None) -> None:
    """Reports on the pipe that the worker's listeners use, which keeps the unit's log clean."""
    shared = {"source": "line", "rank": rank(), "step": step}
    # As text, because JSON has no NaN.
    points = ({**shared, "name": name, "value": repr(value)} for name, value in values.items())
    # The pipe is opened each time, because a script may close descriptors that it does not know.
    # Without O_NONBLOCK, that would wait for ever if the reader had gone.
    pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    try:
        os.set_blocking(pipe, True)
        write_whole_lines(pipe, (json.dumps({"point": point}) for point in points))
    finally:
        os.close(pipe)


def print_lines(values: Mapping[str, float], step: int | None) -> None:
    """Reports with METRIC lines, for a unit that has no pipe because of `capture: false`."""
    ending = "" if step is None else f" step={step}"
    write_whole_lines(1, (f'METRIC "{name}"={value!r}{ending}' for name, value in values.items()))


def write_whole_lines(descriptor: int, lines: Iterable[str]) -> None:
    """Writes in parts so small that those of two processes cannot mix."""
    part = b""
    for line in lines:
        encoded = line.encode(errors="replace") + b"\n"
        if len(part) + len(encoded) > select.PIPE_BUF:
            os.write(descriptor, part)
            part = b""
        part += encoded
    os.write(descriptor, part)
