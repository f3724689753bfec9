"""The exceptions of this package."""

from __future__ import annotations


class MusterError(Exception):
    """The pool or the `muster` command refused something. `code` is one of the codes in docs/commands.md."""

    def __init__(self, message: str, remedy: str = "", code: str = "bad_input") -> None:
        super().__init__(message, remedy, code)
        self.message = message
        self.remedy = remedy
        self.code = code

    def __str__(self) -> str:
        return f"{self.message}\n  {self.remedy}" if self.remedy else self.message


class UnitFailed(MusterError):
    """A call ended with neither a value nor an exception, as when it was killed or ran out of time."""

    #: The last value of each metric that the call had reported.
    metrics: dict[str, float]


class StoppedEarly(UnitFailed):
    """`stop_early` ended a call that had fallen behind the others."""


class RemoteError(Exception):
    """Stands for an exception of a call that could not be rebuilt in this process."""


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a call raised. Its text is the traceback on the worker."""
