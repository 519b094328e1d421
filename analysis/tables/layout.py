"""Lays a table's figures out as rows of text, for any format to print."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..columns import RATES, title
from ..published import source_note
from ..ranking import best_groups
from ..summary import Summary
from .notes import caption, has_results, marks_of, notes_on
from .options import Options

METRIC = "metric"
MISSING = "–"


class TableCell(NamedTuple):
    """The text in one place of a table, and how it is set."""

    text: str
    style: str = ""  # "best", "published" or none


Line = tuple[str, list[TableCell]]  # a title, and a cell for each group


@dataclass(frozen=True)
class Table:
    """A table in rows of text, which each format prints in its own way."""

    caption: str
    header: list[list[str]]
    body: list[list[TableCell]]
    label_count: int  # of the leading columns, which name a row
    breaks: set[int]  # the rows that begin a new section
    notes: list[str]


def lay_out(summary: Summary, figures: dict[str, pd.DataFrame], options: Options) -> Table:
    """Arrange each metric's figures into the rows and columns that the options ask for."""
    rows, columns = _axes(summary, options)
    is_stacked = METRIC in rows
    marks = marks_of(summary)
    counted = summary.count(has_results(summary))
    lines: list[Line] = []
    for metric, part in figures.items():
        lines += _lines(summary, metric, part, counted)
    lines += _count_lines(summary, counted, marks, is_stacked)
    grid = _Grid(
        summary,
        row_keys=[key for key in rows if key != METRIC],
        column_keys=[key for key in columns if key != METRIC],
    )
    header = grid.header(lines, is_stacked)
    body, breaks = grid.body(lines, is_stacked)
    notes = notes_on(summary, marks)
    if options.compare:
        has_any = any(part["published_mean"].notna().any() for part in figures.values())
        notes.append(source_note(options.compare, has_any))
    label_count = len(grid.corner(is_stacked))
    return Table(caption(summary, options), header, body, label_count, breaks, notes)


class _Grid:
    """Each group's place, by the settings of the rows and those of the columns.

    A group's lines stand side by side, or one under the other if the table `is_stacked`.
    """

    def __init__(self, summary: Summary, row_keys: list[str], column_keys: list[str]) -> None:
        self._row_keys = row_keys
        self._column_keys = column_keys
        row_labels = _labels(summary, row_keys)
        column_labels = _labels(summary, column_keys)
        places = zip(row_labels, column_labels, strict=True)
        self._group_at = {place: group for group, place in enumerate(places)}
        self._rows = _in_order(summary, row_keys, row_labels)
        self._columns = _in_order(summary, column_keys, column_labels)
        self._has_sections = bool(row_keys) and row_keys[0] in summary.problem_keys

    def corner(self, is_stacked: bool) -> list[str]:
        titles = [title(key) for key in self._row_keys]
        return [*titles, ""] if is_stacked else titles

    def header(self, lines: list[Line], is_stacked: bool) -> list[list[str]]:
        corner = self.corner(is_stacked)
        heads = [", ".join(map(_head, self._column_keys, column)) for column in self._columns]
        if is_stacked:
            return [corner + heads]
        titles = corner + [name for name, _ in lines] * len(heads)
        if not self._column_keys:
            return [titles]
        spans = [""] * len(corner)
        for head in heads:
            spans += [head, *[""] * (len(lines) - 1)]
        return [spans, titles]

    def body(self, lines: list[Line], is_stacked: bool) -> tuple[list[list[TableCell]], set[int]]:
        """The rows, and the numbers of those that begin a new section."""
        body: list[list[TableCell]] = []
        breaks = set()
        previous = None
        for row in self._rows:
            if previous and (is_stacked or (self._has_sections and row[0] != previous[0])):
                breaks.add(len(body))
            previous = row
            labels = [TableCell(text) for text in row]
            if is_stacked:
                for line in lines:
                    cells = [self._cell(row, column, line) for column in self._columns]
                    body.append([*labels, TableCell(line[0]), *cells])
                    labels = [TableCell("")] * len(row)
            else:
                places = product(self._columns, lines)
                body.append(labels + [self._cell(row, column, line) for column, line in places])
        return body, breaks

    def _cell(self, row: tuple[str, ...], column: tuple[str, ...], line: Line) -> TableCell:
        group = self._group_at.get((row, column))
        return TableCell(MISSING) if group is None else line[1][group]


def _axes(summary: Summary, options: Options) -> tuple[list[str], list[str]]:
    """What the user has not placed goes into the rows, so that nothing is pooled."""

    def named(keys: Sequence[str]) -> list[str]:
        return [key if key == METRIC else summary.column_named(key) for key in keys]

    rows = named(options.rows)
    columns = named(options.columns)
    if not columns and "epsilon" not in rows and "epsilon" in summary.keys:
        is_wanted = options.layout == "blacksmith" or len(summary.keys) > 1
        if is_wanted and options.layout != "fastat":
            columns = ["epsilon"]
    rows += [key for key in summary.keys if key not in rows + columns]
    if METRIC not in rows + columns:
        (rows if columns else columns).append(METRIC)
    return rows, columns


def _labels(summary: Summary, keys: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*map(summary.labels, keys), strict=True)) or [()] * len(summary)


def _in_order(
    summary: Summary, keys: list[str], labels: list[tuple[str, ...]]
) -> list[tuple[str, ...]]:
    """Numbers rise, and words keep the order in which they first came."""
    columns = [summary.first_runs[key] for key in reversed(keys)]
    ranks = [pd.factorize(c, sort=pd.api.types.is_numeric_dtype(c))[0] for c in columns]
    return list(dict.fromkeys(labels[group] for group in (np.lexsort(ranks) if keys else [0])))


def _head(key: str, text: str) -> str:
    return text if key in ("dataset", "model", "method") else f"{title(key)} = {text or 'none'}"


def _lines(
    summary: Summary, metric: str, part: pd.DataFrame, counted: np.ndarray
) -> Iterator[Line]:
    digits = 2 if summary.role(metric) in RATES or not part["mean"].max() >= 100 else 0
    is_best = best_groups(summary, metric, digits)
    rows: list[Any] = list(part.itertuples(index=False))
    cells = []
    for row, n, best in zip(rows, counted, is_best, strict=True):
        cells.append(TableCell(_measured(row, digits, n), "best" if best else ""))
    yield title(metric), cells
    if "difference" in part:
        yield f"Δ {title(metric)}", [TableCell(_difference(row, digits)) for row in rows]
    if "published_mean" in part and part["published_mean"].notna().any():
        texts = [_plus_minus(row.published_mean, row.published_std, digits) for row in rows]
        yield f"{title(metric)}, published", [TableCell(text, "published") for text in texts]


def _plus_minus(mean: float, std: float, digits: int) -> str:
    if math.isnan(mean):
        return MISSING
    return f"{mean:.{digits}f}" + ("" if math.isnan(std) else f" ± {std:.{digits}f}")


def _measured(row: Any, digits: int, counted: int) -> str:
    text = _plus_minus(row.mean, row.std, digits)
    if row.n > 1 and hasattr(row, "ci_low"):
        text += f" [{row.ci_low:.{digits}f}, {row.ci_high:.{digits}f}]"
    return text + (f" (n={row.n})" if 0 < row.n != counted else "")


def _difference(row: Any, digits: int) -> str:
    if math.isnan(row.difference):
        return MISSING
    low = row.difference_low
    high = row.difference_high
    text = f"{row.difference:+.{digits}f}"
    if math.isnan(low):
        return text
    return f"{text} [{low:+.{digits}f}, {high:+.{digits}f}]" + ("†" if low > 0 or high < 0 else "")


def _count_lines(
    summary: Summary, counted: np.ndarray, marks: list[str], is_stacked: bool
) -> list[Line]:
    ended = summary.count((summary.is_counted & summary.records_collapses) | summary.has_collapsed)
    ns = [f"{n}/{asked}" for n, asked in zip(counted, np.bincount(summary.group), strict=True)]
    falls = [
        f"{k}/{n}" if n else MISSING
        for k, n in zip(summary.count(summary.has_collapsed), ended, strict=True)
    ]
    parts = {"n": ns}
    if summary.records_collapses.any():
        parts["collapsed"] = falls
    if any(marks):
        parts["marks"] = marks
    if is_stacked:
        by_group = zip(*parts.values(), strict=True)
        parts = {", ".join(parts): [", ".join(filter(None, texts)) for texts in by_group]}
    return [(name, [TableCell(text) for text in texts]) for name, texts in parts.items()]
