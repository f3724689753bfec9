"""Gives the entries of nested configurations and results dotted names, such as `opt.wd`."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import types
from collections.abc import Iterator, Mapping
from typing import Any

# A value may contain itself, so the walk needs an end.
MOST_GROUPS = 256


def entries_of(value: object, most: int) -> Mapping[Any, object] | None:
    """The named parts of a value, if it has any. A dict with more than `most` is data, and not a group."""
    if isinstance(value, dict):
        return value if len(value) <= most else None
    if isinstance(value, (argparse.Namespace, types.SimpleNamespace)):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value))
    return None


def leaves(entries: Mapping[Any, object], most: int) -> Iterator[tuple[str, object]]:
    """The values that have no parts, each with its dotted name. The outer ones come first."""
    groups = collections.deque([("", entries)])
    group_count = 1
    while groups:
        prefix, group = groups.popleft()
        for key, value in group.items():
            if not isinstance(key, str):
                continue
            inner = entries_of(value, most)
            if inner is None:
                yield prefix + key, value
            elif group_count < MOST_GROUPS:
                groups.append((f"{prefix}{key}.", inner))
                group_count += 1
