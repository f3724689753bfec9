"""Packs calls into the files that their units get as inputs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import importlib.resources
import inspect
import io
import json
import numbers
import os
import re
import sys
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from muster import _nested
from muster._pickling import Pickler
from muster._runner import own_python

RUNNER = "runner.zip"
CALLER = "caller.json"

# What a table has room for. Longer text is still passed to the call.
PARAMETER_LETTERS = 200
MOST_PARAMETERS = 64
PARAMETER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")


@dataclasses.dataclass(frozen=True)
class Call:
    """The arguments of one call, and the parameters under which it stands in the job's results."""

    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    params: Mapping[str, str]

    @classmethod
    def of(cls, function: Callable[..., Any], args: tuple[object, ...], kwargs: Mapping[str, object]) -> Call:
        return cls(args, kwargs, parameters(named_arguments(function, args, kwargs)))


def name_of(function: Callable[..., Any]) -> str:
    """A name for the function's units."""
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return re.sub(r"[^A-Za-z0-9_]", "", name)[:40] or "call"


def named_arguments(
    function: Callable[..., Any], args: tuple[object, ...], kwargs: Mapping[str, object]
) -> dict[str, object]:
    named = dict(function.keywords) if isinstance(function, functools.partial) else {}
    # Some built-in functions have no signature, and wrong arguments are for the call itself to report.
    with contextlib.suppress(TypeError, ValueError):
        named.update(inspect.signature(function).bind(*args, **kwargs).arguments)
    return {**named, **kwargs}


def parameters(arguments: Mapping[str, object]) -> dict[str, str]:
    """The arguments that fit a table's cell, as text. A configuration, such as a dict, gives its own entries."""
    entries: dict[object, object] = {}
    for name, value in arguments.items():
        parts = _nested.entries_of(value, MOST_PARAMETERS)
        if parts is None:
            entries[name] = value
        else:
            entries.update({key: part for key, part in parts.items() if key not in arguments})
    shown: dict[str, str] = {}
    for key, value in _nested.leaves(entries, MOST_PARAMETERS):
        text = as_parameter(value)
        if PARAMETER_NAME.fullmatch(key) and text is not None:
            shown.setdefault(key, text)
    return dict(list(shown.items())[:MOST_PARAMETERS])


def as_parameter(value: object) -> str | None:
    is_huge = isinstance(value, int) and value.bit_length() > PARAMETER_LETTERS
    if is_huge or not (value is None or isinstance(value, (str, numbers.Real, Path))):
        return None
    text = str(value)
    return text if len(text) <= PARAMETER_LETTERS and text.isprintable() else None


@functools.cache
def runner() -> bytes:
    """The zip file that a unit runs. Equal sources give equal bytes, so the pool stores it once."""
    sources = {"__main__.py": importlib.resources.files("muster").joinpath("_runner.py").read_bytes()}
    for package in ("muster", "cloudpickle"):
        for file in importlib.resources.files(package).iterdir():
            if file.name.endswith(".py"):
                sources[f"{package}/{file.name}"] = file.read_bytes()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, source in sorted(sources.items()):
            archive.writestr(zipfile.ZipInfo(name), source)
    return packed.getvalue()


def describe_caller(code: Path | None, is_same_python: bool) -> bytes:
    """Tells the runner this process's version, and its folder and `sys.path` as they lie in the snapshot `code`."""
    path = []
    for entry in sys.path:
        inner = path_in_snapshot(Path(entry), code)
        if inner is not None:
            path.append(inner)
        elif is_same_python:
            path.append(os.path.abspath(entry))
    folder = path_in_snapshot(Path.cwd(), code) or "."
    return json.dumps({"python": own_python(), "path": [*path, folder], "folder": folder}).encode()


def path_in_snapshot(path: Path, code: Path | None) -> str | None:
    """An environment that lies in the project's folder is no part of its code."""
    path = path.resolve()
    if code is None or not path.is_relative_to(code) or "site-packages" in path.parts:
        return None
    installation = Path(sys.base_prefix).resolve()
    if path.is_relative_to(installation) and installation.is_relative_to(code):
        return None
    return str(path.relative_to(code))


class Staging:
    """A folder of files that are about to be uploaded. A value that many calls share is in it once."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def add_bytes(self, content: bytes) -> str:
        path = self.folder / hashlib.sha256(content).hexdigest()
        path.write_bytes(content)
        return str(path)

    def add_pickle(self, value: object) -> str:
        """Goes through a file, so that a large array is not held in memory twice."""
        draft = self.folder / "draft"
        digest = hashlib.sha256()
        with draft.open("w+b") as file:
            Pickler(file).dump(value)
            file.seek(0)
            while block := file.read(1 << 20):
                digest.update(block)
        return str(draft.replace(self.folder / digest.hexdigest()))
