"""Pickles functions with their source lines, which cloudpickle drops, so that a remote traceback can show them."""

from __future__ import annotations

import dis
import linecache
import os
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        build, arguments = self.dispatch_table[CodeType](value)
        first = value.co_firstlineno
        last = max((line for _, line in dis.findlinestarts(value) if line), default=first)
        lines = linecache.getlines(value.co_filename)[first - 1 : last]
        # The folder of a notebook's cell differs in each session, which would defeat `reuse`.
        return code_with_source, (build, arguments, os.path.basename(value.co_filename), lines)


def code_with_source(
    build: Callable[..., CodeType], arguments: tuple[object, ...], filename: str, lines: list[str]
) -> CodeType:
    code = build(*arguments).replace(co_filename=filename)
    start = code.co_firstlineno - 1
    known = list(linecache.getlines(filename))
    known += ["\n"] * (start + len(lines) - len(known))
    known[start : start + len(lines)] = lines
    # An entry with no time of change is never checked against a file.
    linecache.cache[filename] = (0, None, known, filename)
    return code
