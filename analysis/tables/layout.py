"""Lays a table's figures out as rows of text, for any format to print."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.columns import RATES, title
from analysis.published import source_note
from analysis.ranking import best_groups
from analysis.summary import Summary
from analysis.tables.notes import caption, has_results, marks_of, notes_on
from analysis.tables.options import Options

METRIC, MISSING = "metric", "–"


class Cell(NamedTuple):
    text: str
    style: str = ""  # "best", "published" or none


Line = tuple[str, list[Cell]]  # a title, and a cell for each group


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[list[str]]
    body: list[list[Cell]]
    label_count: int  # of the leading columns, which name a row
    breaks: set[int]  # the rows that begin a new section
    notes: list[str]


def lay_out(summary: Summary, figures: dict[str, pd.DataFrame], options: Options) -> Table:
    rows, columns = _axes(summary, options)
    is_stacked, marks = METRIC in rows, marks_of(summary)
    counted = summary.count(has_results(summary))
    lines = [line for m, part in figures.items() for line in _lines(summary, m, part, counted)]
    lines += _count_lines(summary, counted, marks, is_stacked)
    row_keys, column_keys = ([key for key in axis if key != METRIC] for axis in (rows, columns))
    row_labels, column_labels = _labels(summary, row_keys), _labels(summary, column_keys)
    group_at = {place: g for g, place in enumerate(zip(row_labels, column_labels, strict=True))}
    tops = _in_order(summary, column_keys, column_labels)

    def cell(row: tuple[str, ...], top: tuple[str, ...], line: Line) -> Cell:
        return line[1][group_at[row, top]] if (row, top) in group_at else Cell(MISSING)

    body, breaks, last = [], set(), None
    for row in _in_order(summary, row_keys, row_labels):
        if last and (is_stacked or (row_keys[0] in summary.exam_keys and row[0] != last[0])):
            breaks.add(len(body))
        last, labels = row, [Cell(text) for text in row]
        if not is_stacked:
            body.append(labels + [cell(row, top, line) for top, line in product(tops, lines)])
        for line in lines if is_stacked else ():
            body.append([*labels, Cell(line[0]), *(cell(row, top, line) for top in tops)])
            labels = [Cell("")] * len(row)

    heads = [", ".join(map(_head, column_keys, top)) for top in tops]
    corner = [*map(title, row_keys), *[""] * is_stacked]
    header = [corner + (heads if is_stacked else [line[0] for line in lines] * len(tops))]
    if column_keys and not is_stacked:
        spans = [head * (line is lines[0]) for head, line in product(heads, lines)]
        header.insert(0, [""] * len(corner) + spans)
    notes = notes_on(summary, marks)
    if options.compare:
        has_any = any(part["published_mean"].notna().any() for part in figures.values())
        notes.append(source_note(options.compare, has_any))
    return Table(caption(summary, options), header, body, len(corner), breaks, notes)


def _axes(summary: Summary, options: Options) -> tuple[list[str], list[str]]:
    """What the user has not placed goes into the rows, so that nothing is pooled."""
    rows, columns = (
        [key if key == METRIC else summary.column_named(key) for key in axis]
        for axis in (options.rows, options.columns)
    )
    if not columns and "epsilon" not in rows and "epsilon" in summary.keys:
        is_wanted = options.layout == "blacksmith" or len(summary.keys) > 1
        columns = ["epsilon"] * (is_wanted and options.layout != "fastat")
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
    yield (
        title(metric),
        [
            Cell(_measured(row, digits, n), "best" * best)
            for row, n, best in zip(rows, counted, is_best, strict=True)
        ],
    )
    if "difference" in part:
        yield f"Δ {title(metric)}", [Cell(_difference(row, digits)) for row in rows]
    if "published_mean" in part and part["published_mean"].notna().any():
        texts = [_plus_minus(row.published_mean, row.published_std, digits) for row in rows]
        yield f"{title(metric)}, published", [Cell(text, "published") for text in texts]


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
    low, high, text = row.difference_low, row.difference_high, f"{row.difference:+.{digits}f}"
    if math.isnan(low):
        return text
    return f"{text} [{low:+.{digits}f}, {high:+.{digits}f}]" + "†" * (low > 0 or high < 0)


def _count_lines(
    summary: Summary, counted: np.ndarray, marks: list[str], is_stacked: bool
) -> list[Line]:
    ended = summary.count((summary.is_counted & summary.records_collapses) | summary.has_collapsed)
    ns = [f"{n}/{asked}" for n, asked in zip(counted, np.bincount(summary.group), strict=True)]
    falls = [
        f"{k}/{n}" if n else MISSING
        for k, n in zip(summary.count(summary.has_collapsed), ended, strict=True)
    ]
    parts = {"n": ns} | ({"collapsed": falls} if summary.records_collapses.any() else {})
    parts |= {"marks": marks} if any(marks) else {}
    if is_stacked:
        parts = {
            ", ".join(parts): [
                ", ".join(filter(None, texts)) for texts in zip(*parts.values(), strict=True)
            ]
        }
    return [(name, [Cell(text) for text in texts]) for name, texts in parts.items()]
