"""Robustness and collapses over two numeric axes, such as ε and the forge rate."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from blacksmith.analysis.compare.axes import largest_safe_epsilons, numeric_axes
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.statistics import chance_interval, student_margin
from blacksmith.analysis.plots import canvas
from blacksmith.analysis.reading.columns import label

_MOST_COLUMNS = 8  # in one map
_MOST_ROWS = 16
_MOST_MAPS = 6


def two_axis_maps(summary: Summary) -> Iterator[canvas.Plot]:
    """Draw a row for each value of the first axis, and a column for each recipe or control."""
    axes = numeric_axes(summary)
    if len(axes) < 2 or (metric := summary.robust_metric) is None:
        return
    key = axes[0].key
    cells = _cells(summary, key, metric).dropna(subset="row")
    if cells["row"].nunique() > _MOST_ROWS:
        return
    safe = largest_safe_epsilons(summary) if key == "epsilon" else None
    names = list(cells["column"].unique())
    starts = range(0, len(names), _MOST_COLUMNS)
    caption = (
        f"Above, the mean accuracy under {metric}. Below, the runs that collapsed. Brackets give "
        f"each cell's own {100 * summary.confidence:g}% interval in percent. N counts the runs "
        "that never became robust, and the shade is of both kinds of loss."
    )
    if len(starts) > _MOST_MAPS:
        caption += f" The first {_MOST_MAPS * _MOST_COLUMNS} of {len(names)} recipes are shown."
    for number, start in enumerate(starts[:_MOST_MAPS], 1):
        shown = cells[cells["column"].isin(names[start : start + _MOST_COLUMNS])]
        name = f"map-{number}" if len(starts) > 1 else "map"
        yield canvas.Plot(name, caption, _map(shown, key, metric, safe))


def _cells(summary: Summary, key: str, metric: str) -> pd.DataFrame:
    sample, flags = summary.sample(metric), summary.flags
    margins = student_margin(sample, summary.confidence)
    counts = (flags.has_collapsed, flags.is_known_if_collapsed, flags.was_never_robust)
    collapses, known, never = map(summary.count, counts)
    return pd.DataFrame(
        {
            "row": pd.to_numeric(summary.first_runs[key], errors="coerce").to_numpy(float),
            "column": summary.names(without=[key]),
            "accuracy": sample.mean,
            "accuracy_text": list(map(_accuracy_text, sample.mean, margins)),
            "share": 100 * (collapses + never) / np.where(known, known, np.nan),
            "share_text": list(
                map(partial(_share_text, summary.confidence), collapses, known, never)
            ),
        }
    )


def _accuracy_text(mean: float, margin: float) -> str:
    if np.isnan(margin):
        return f"{mean:.1f}"
    return f"{mean:.1f}\n[{max(0, mean - margin):.0f}, {min(100, mean + margin):.0f}]"


def _share_text(confidence: float, collapses: int, known: int, never: int) -> str:
    low, high = chance_interval(collapses, known, confidence) if known else (0, 1)
    return (
        f"{collapses}/{known}{f'  {never}N' if never else ''}\n[{100 * low:.0f}, {100 * high:.0f}]"
    )


def _map(cells: pd.DataFrame, key: str, metric: str, safe: pd.Series | None) -> Figure:
    rows, columns = sorted(cells["row"].unique()), list(cells["column"].unique())
    size = (max(6.5, 1.5 + 1.1 * len(columns)), 2.0 + 0.9 * len(rows))
    figure = Figure(size, layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    cells = cells.assign(x=cells["column"].map(columns.index), y=cells["row"].map(rows.index))
    _paint(above, cells, "accuracy", "Blues", max(1.0, cells["accuracy"].max()))
    _paint(below, cells, "share", "Oranges", 100)
    for axes, title in (
        (above, f"{metric} accuracy (%)"),
        (below, "collapses, and runs that never became robust (N)"),
    ):
        axes.set_yticks(range(len(rows)), [label(key, float(row)) for row in rows])
        axes.set(title=title, ylabel="ε" if key == "epsilon" else key.removeprefix("method."))
    names = [canvas.wrapped(name, 16) for name in columns]
    if safe is not None:
        radii = [label("epsilon", safe[name]) if safe[name] else "none" for name in columns]
        names = [f"safe ε: {radius}\n{name}" for radius, name in zip(radii, names, strict=True)]
    below.set_xticks(range(len(columns)), names)
    return figure


def _paint(axes: Axes, cells: pd.DataFrame, column: str, colours: str, top: float) -> None:
    grid = np.full((cells["y"].max() + 1, cells["x"].max() + 1), np.nan)
    grid[cells["y"], cells["x"]] = cells[column]
    axes.imshow(grid, colours, vmin=0, vmax=top, aspect="auto", origin="lower")
    axes.grid(False)
    for x, y, value, text in cells[["x", "y", column, f"{column}_text"]].dropna().to_numpy():
        colour = "white" if value > 0.6 * top else "black"
        axes.text(x, y, text, color=colour, ha="center", va="center", fontsize=8)
