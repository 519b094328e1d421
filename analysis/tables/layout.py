"""Lays a table's figures out as rows of text, for any format to print."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from blacksmith.analysis.choices.options import Options
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.published import source_note
from blacksmith.analysis.compare.ranking import best_groups
from blacksmith.analysis.reading.columns import RATES
from blacksmith.analysis.tables.grid import MISSING, Grid, Line, TableCell
from blacksmith.analysis.tables.notes import (
    caption,
    counts_in_words,
    has_results,
    marks_of,
    notes_on,
)

METRIC = "metric"
_EXTRAS = ("n", "collapsed", "marks", "notes")  # what `hide` may name beside settings


@dataclass(frozen=True)
class Table:
    """A table in rows of text, which each format prints in its own way."""

    caption: str
    header: list[list[str]]
    body: list[list[TableCell]]
    label_count: int  # of the leading columns, which name a row
    breaks: set[int]  # the rows that begin a new section
    notes: list[str]
    hidden_notes: list[str] = field(default_factory=list)  # LaTeX keeps them as comments
    label: str | None = None
    latex: Mapping[str, str] = field(default_factory=dict)  # as in Options


def lay_out(summary: Summary, figures: dict[str, pd.DataFrame], options: Options) -> Table:
    """Arrange each metric's figures into the rows and columns that the options ask for."""
    rows, columns = _axes(summary, options)
    is_stacked = METRIC in rows
    marks = marks_of(summary)
    counted = summary.count(has_results(summary))
    lines: list[Line] = []
    for metric, part in figures.items():
        lines += _lines(summary, metric, part, counted, options)
    said = counts_in_words(summary)
    lines += _count_lines(summary, counted, marks, is_stacked, [*options.hide, *said])
    grid = Grid(
        summary,
        row_keys=[key for key in rows if key != METRIC],
        column_keys=[key for key in columns if key != METRIC],
        hidden=_hidden_keys(summary, rows, options),
    )
    header = grid.header(lines, is_stacked)
    body, breaks = grid.body(lines, is_stacked)
    notes = notes_on(summary, marks)
    if options.compare:
        has_any = any(part["published_mean"].notna().any() for part in figures.values())
        notes.append(source_note(options.compare, has_any))
    usual_caption = caption(summary, options, said)
    if options.caption or "caption" in options.latex:
        notes.insert(0, usual_caption)
    hides_notes = "notes" in options.hide
    return Table(
        options.caption or usual_caption,
        header,
        body,
        len(grid.corner(is_stacked)),
        breaks,
        notes=[] if hides_notes else notes,
        hidden_notes=notes if hides_notes else [],
        label=options.label
        or "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", summary.facts.name).strip("-"),
        latex=options.latex,
    )


def _axes(summary: Summary, options: Options) -> tuple[list[str], list[str]]:
    """Return the keys of the rows and of the columns. Any that is not placed joins the rows."""

    def named(keys: Sequence[str]) -> list[str]:
        return [key if key == METRIC else summary.column_named(key) for key in keys]

    rows = named(options.rows)
    columns = named(options.columns)
    if not columns and "epsilon" not in rows and "epsilon" in summary.keys:
        is_wanted = options.layout == "blacksmith" or len(summary.keys) > 1
        if is_wanted and options.layout != "fastat":
            columns = ["epsilon"]
    # Rivals stand together, so what tells one set of them from another comes first.
    unplaced = [key for key in summary.keys if key not in rows + columns]
    rows += sorted(unplaced, key=lambda key: key == "epsilon" or key not in summary.rival_keys)
    if METRIC not in rows + columns:
        (rows if columns else columns).append(METRIC)
    return rows, columns


def _hidden_keys(summary: Summary, rows: list[str], options: Options) -> list[str]:
    """Return the keys that the user hides, and any axis that only repeats the methods' names."""
    hidden = [summary.column_named(name) for name in options.hide if name not in _EXTRAS]
    if summary.naming.as_in_papers and "method" in rows and "method" not in hidden:
        axes = set(summary.facts.axes) - {"method"}
        hidden += [
            key for key in rows if key in axes and summary.shown(key) == summary.shown("method")
        ]
    return hidden


def digits_of_accuracies(summary: Summary, options: Options) -> int:
    """Return the digits of the attack that ranks the rows, for the figures beside the table."""
    if isinstance(options.digits, dict) and len(summary) and summary.robust_metric:
        return _digits(summary, summary.robust_metric, pd.Series([0.0]), options)
    return options.digits if isinstance(options.digits, int) else 2


def _digits(summary: Summary, metric: str, means: pd.Series, options: Options) -> int:
    is_rate = summary.role(metric) in RATES
    if isinstance(options.digits, dict):
        by_column = {summary.column_named(name): count for name, count in options.digits.items()}
        if summary.stem(metric) in by_column:
            return by_column[summary.stem(metric)]
    if not is_rate and means.max() >= 100:
        return 0
    return options.digits if isinstance(options.digits, int) else 2


def _lines(
    summary: Summary, metric: str, part: pd.DataFrame, counted: np.ndarray, options: Options
) -> Iterator[Line]:
    digits = _digits(summary, metric, part["mean"], options)
    title = summary.naming.title(metric)
    is_best = best_groups(summary, metric, options.confidence)
    rows: list[Any] = list(part.itertuples(index=False))
    cells = []
    for row, n, best in zip(rows, counted, is_best, strict=True):
        cells.append(TableCell(_measured(row, digits, n), "best" if best else ""))
    yield title, cells
    if "difference" in part:
        yield f"Δ {title}", [TableCell(_difference(row, digits)) for row in rows]
    if "published_mean" in part and part["published_mean"].notna().any():
        texts = [_plus_minus(row.published_mean, row.published_std, digits) for row in rows]
        yield f"{title}, published", [TableCell(text, "published") for text in texts]


def _plus_minus(mean: float, std: float, digits: int) -> str:
    if math.isnan(mean):
        return MISSING
    return f"{mean:.{digits}f}" + ("" if math.isnan(std) else f" ± {std:.{digits}f}")


def _measured(row: Any, digits: int, counted: int) -> str:
    text = _plus_minus(row.mean, row.std, digits)
    if not math.isnan(getattr(row, "ci_low", math.nan)):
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
    summary: Summary, counted: np.ndarray, marks: list[str], is_stacked: bool, hidden: list[str]
) -> list[Line]:
    ended = summary.count(summary.flags.is_known_if_collapsed)
    ns = [f"{n}/{asked}" for n, asked in zip(counted, np.bincount(summary.group), strict=True)]
    falls = [
        f"{k}/{n}" if n else MISSING
        for k, n in zip(summary.count(summary.flags.has_collapsed), ended, strict=True)
    ]
    parts = {"n": ns}
    if summary.flags.records_collapses.any():
        parts["collapsed"] = falls
    if any(marks):
        parts["marks"] = marks
    parts = {
        summary.naming.title(name): texts for name, texts in parts.items() if name not in hidden
    }
    if is_stacked and parts:
        by_group = zip(*parts.values(), strict=True)
        parts = {", ".join(parts): [", ".join(filter(None, texts)) for texts in by_group]}
    return [(name, [TableCell(text) for text in texts]) for name, texts in parts.items()]
