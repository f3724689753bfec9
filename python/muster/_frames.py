"""Turns a job's results and curves into pandas data frames."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

try:
    import pandas
except ImportError as error:
    raise ImportError("dataframe() and curves() need pandas: install it, or use results()") from error

Row = Mapping[str, Any]

# `007` is a label, and would not be written the same way again.
NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
TRUTHS = {"true": True, "True": True, "false": False, "False": False}
# Both kinds of frame keep all of these free, so that a parameter has one heading in both.
OWN_COLUMNS = ("unit", "state", "step")


def of_results(rows: Sequence[Row]) -> pandas.DataFrame:
    parameters = parameter_columns(rows, OWN_COLUMNS)
    columns = dict(parameters)
    for name in dict.fromkeys(name for row in rows for name in row["metrics"]):
        values = [float(row["metrics"].get(name, "nan")) for row in rows]
        columns[heading("metric", name, [*OWN_COLUMNS, *parameters])] = pandas.Series(values, dtype=float)
    columns["state"] = pandas.Series([row["state"] for row in rows], dtype=str)
    return pandas.DataFrame(columns).set_axis(pandas.Index([row["id"] for row in rows], name="unit"))


def of_curves(rows: Sequence[Row], series: Sequence[Row]) -> pandas.DataFrame:
    parameters = parameter_columns(rows, OWN_COLUMNS)
    records = []
    for row, curves in zip(rows, series):
        by_step: dict[int, dict[str, float]] = {}
        for name, points in curves.items():
            column = heading("metric", name, [*OWN_COLUMNS, *parameters])
            for step, value in points:
                by_step.setdefault(step, {})[column] = float(value)
        records += [{"unit": row["id"], "step": step, **by_step[step]} for step in sorted(by_step)]
    if not records:
        return pandas.DataFrame(columns=["unit", *parameters, "step"])
    cells = pandas.DataFrame({"unit": [row["id"] for row in rows], **parameters})
    return cells.merge(pandas.DataFrame(records), on="unit")


def heading(kind: str, name: str, taken: Sequence[str]) -> str:
    return f"{kind}:{name}" if name in taken else name


def parameter_columns(rows: Sequence[Row], taken: Sequence[str]) -> dict[str, pandas.Series[Any]]:
    names = dict.fromkeys(name for row in rows for name in row["params"])
    return {heading("param", name, taken): typed([row["params"].get(name) for row in rows]) for name in names}


def typed(texts: Sequence[str | None]) -> pandas.Series[Any]:
    """The pool keeps parameters as text. A column becomes numbers or truth values if all of it reads as such."""
    given = {text for text in texts if text is not None}
    if given <= TRUTHS.keys():
        return pandas.Series([None if text is None else TRUTHS[text] for text in texts])
    if all(NUMBER.fullmatch(text) for text in given):
        numbers = {text: as_number(text) for text in given}
        # Versions such as 3.1 and 3.10 are different values.
        if len(set(numbers.values())) == len(given):
            return pandas.Series([None if text is None else numbers[text] for text in texts])
    return pandas.Series(texts)


def as_number(text: str) -> float:
    with contextlib.suppress(ValueError):
        return int(text)
    return float(text)
