"""Makes a call inside its unit, and carries its value or its exception back as the unit's artifacts."""

from __future__ import annotations

import contextlib
import json
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any

import cloudpickle

from muster import _nested
from muster._errors import RemoteError, RemoteTraceback
from muster._log import as_number

# The inputs of a call.
FUNCTION = "function.pickle"
ARGUMENTS = "arguments.pickle"
# The folder of `$MUSTER_OUT` that has the outcome, and the files in it.
FOLDER = "muster-call"
VALUE = "value.pickle"
EXCEPTION = "exception.pickle"
TRACEBACK = "traceback.json"

# A larger dict is data, and not a handful of metrics.
MOST_RETURNED_METRICS = 100
HINT_ON_IMPORTS = (
    "The worker could not import what the call refers to. Put the module in the snapshot (see `code` and\n"
    ".musterignore), or install it with `setup`.\n"
)


def make_call(inputs: str, out: str) -> int:
    """Returns the unit's exit code, so that a call which raises is a failed unit, with its `retries`."""
    folder = Path(out, FOLDER)
    is_loaded = False
    try:
        function = load(Path(inputs, FUNCTION))
        args, kwargs = load(Path(inputs, ARGUMENTS))
        is_loaded = True
        value = function(*args, **kwargs)
        save_value(value, folder)
    except BaseException as error:  # noqa: BLE001
        hint = HINT_ON_IMPORTS if isinstance(error, ImportError) and not is_loaded else ""
        save_exception(error, hint, folder)
        return 1
    save_metrics(value, Path(out, "metrics.json"))
    return 0


def load(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def save_value(value: object, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with (folder / VALUE).open("wb") as file:
            cloudpickle.dump(value, file)
    except (pickle.PicklingError, TypeError) as error:
        (folder / VALUE).unlink()
        raise pickle.PicklingError(f"the call's return value cannot be sent back: {error}") from error


def save_metrics(value: object, path: Path) -> None:
    """Puts a returned number, or the numbers of a returned dict at any depth, into the job's results."""
    if path.exists():
        return
    named = _nested.entries_of(value, MOST_RETURNED_METRICS)
    metrics: dict[str, float] = {}
    for name, leaf in _nested.leaves({"result": value} if named is None else named, MOST_RETURNED_METRICS):
        # The call has succeeded, whatever one of its values does when it is read as a number.
        with contextlib.suppress(Exception):
            number = as_number(leaf)
            if number is not None and len(metrics) < MOST_RETURNED_METRICS:
                metrics.setdefault(name, number)
    if metrics:
        path.write_text(json.dumps(metrics), encoding="utf-8")


def save_exception(error: BaseException, hint: str, folder: Path) -> None:
    # The first frame is that of `make_call`.
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)) + hint
    # The worker reads the log to see whether the unit ran out of GPU memory.
    sys.stderr.write(text)
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / TRACEBACK).write_text(json.dumps({"summary": summary, "text": text}), encoding="utf-8")
    for candidate in (error, BareException(error)):
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(candidate)
            if candidate is not error or str(pickle.loads(pickled)) == str(error):
                (folder / EXCEPTION).write_bytes(pickled)
                return


class BareException:
    """Pickles as an exception that is rebuilt without its constructor, and without what cannot be pickled.

    Pickle calls the constructor with the exception's `args`, which is wrong for most classes that define one.
    """

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        args = tuple(arg if survives_pickling(arg) else repr(arg) for arg in self.error.args)
        state = {name: value for name, value in vars(self.error).items() if survives_pickling(value)}
        return rebuild_exception, (type(self.error), args, state)


def survives_pickling(value: object) -> bool:
    try:
        pickle.loads(cloudpickle.dumps(value))
    except Exception:  # noqa: BLE001
        return False
    return True


def rebuild_exception(
    kind: type[BaseException], args: tuple[object, ...], state: dict[str, object]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(state)
    return error


def read_exception(folder: Path, where: str) -> BaseException | None:
    """The exception that a call raised, with its traceback as the cause. `where` names the unit and its worker."""
    if not (folder / TRACEBACK).exists():
        return None
    remote = json.loads((folder / TRACEBACK).read_text(encoding="utf-8"))
    error: BaseException
    try:
        error = load(folder / EXCEPTION)
    except Exception:  # noqa: BLE001
        error = RemoteError(remote["summary"])
    error.__cause__ = RemoteTraceback(f"in {where}\n{remote['text'].rstrip()}")
    return error
