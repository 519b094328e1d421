"""The two figures of a paper, at the width of a column: curves, and a metric against a setting."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from blacksmith.analysis.choices.options import Options
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.statistics import Sample, deviation, image_variance, student_margin
from blacksmith.analysis.plots.canvas import (
    MOST_LINES,
    STYLE,
    Plot,
    line_style,
    set_side_by_side,
    whole_numbers,
    wrapped,
)
from blacksmith.analysis.reading.columns import RATES
from blacksmith.common.errors import InputError, unknown

_STYLE: dict[Any, Any] = STYLE | {
    "font.size": 8,
    "legend.fontsize": 7.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
}
_STOP: dict[str, Any] = {
    "marker": "x",
    "markersize": 6,
    "linestyle": "",
    "clip_on": False,
    "zorder": 3,
}
_LETTERS_AN_INCH = 16  # of the legend's text
_KEY_LETTERS = 9  # the room that the sample of a line takes in the legend
_GAP = 2.5  # points, between the bars at one value
_MOST_TICKS = 7
_REPORT_WIDTH = 7.0  # inches


class _Line(NamedTuple):
    name: str
    metric: str
    groups: np.ndarray  # in the order of the x axis


@rc_context(_STYLE)
def curves(summary: Summary, options: Options) -> Plot:
    """Draw each recipe's mean over its seeds in each epoch, within a band of their spread."""
    epochs = summary.results.epochs
    columns = options.y or ["val_pgd"]
    if epochs.empty or "run_id" not in summary.runs:
        raise InputError("these results have no epochs. Name a setting with --x")
    for column in set(columns) - set(numeric := epochs.select_dtypes("number").columns):
        raise unknown("curve", column, numeric)
    lines = _lines(summary, summary.names(), [np.array([g]) for g in range(len(summary))], columns)
    figure, axes = _chart(options.width, summary.naming.title("epoch"))
    runs = summary.runs.assign(group=summary.group, stopped=summary.flags.is_cut_short)[
        summary.flags.is_counted
    ]
    for number, line in enumerate(lines):
        own = runs[runs["group"] == line.groups[0]].set_index("run_id")
        by_seed = epochs[epochs["run_id"].isin(own.index)].pivot(
            index="epoch", columns="run_id", values=line.metric
        )
        scale = 100 if line.metric.startswith("val_") else 1
        images = epochs["probe_size"].min() if scale == 100 and "probe_size" in epochs else np.nan
        by_seed = scale * by_seed.astype(float)
        _draw_seeds(axes, by_seed, own["stopped"], images, line_style(number), options)
    whole_numbers(axes)
    axes.set_ylabel(_axis_title(summary, columns, all(c.startswith("val_") for c in columns)))
    caption = f"Lines are means over seeds, and bands give {_spread_text(options)}."
    handles = _handles(lines)
    if runs["stopped"].any():
        handles.append(Line2D([], [], color="black", label="stopped", **_STOP))
        caption += (
            " A cross marks a run that was stopped. From there on, each other seed of its recipe "
            "has a thin line of its own."
        )
    _add_legend(figure, handles)
    return Plot("curves", caption, figure)


def overlaid_curves(summary: Summary) -> Iterator[Plot]:
    """Draw the report's curves, where a few recipes share their data, ε and model."""
    is_contest = 1 < len(summary) <= MOST_LINES and len(set(summary.rivals)) == 1
    if is_contest and "val_pgd" in summary.results.epochs:
        made = curves(summary, Options(width=_REPORT_WIDTH))
        yield Plot(made.name, f"Validation PGD accuracy. {made.caption}", made.figure)


def _draw_seeds(
    axes: Axes,
    by_seed: pd.DataFrame,
    stopped: pd.Series,
    images: float,
    style: dict[str, Any],
    options: Options,
) -> None:
    # A mean over the seeds that are left would rise whenever a weak one is stopped.
    together = by_seed.dropna()
    mean = together.mean(axis=1).to_numpy()
    sample = Sample(
        mean,
        together.var(axis=1).to_numpy(),
        together.count(axis=1).to_numpy(),
        image_variance(mean, images),
    )
    spread = _spread(sample, options)
    axes.plot(together.index, mean, markevery=max(1, len(by_seed) // 7), **style)
    axes.fill_between(
        together.index, mean - spread, mean + spread, color=style["color"], alpha=0.18, linewidth=0
    )
    for run_id, values in by_seed.items():
        curve = values.dropna()
        alone = curve[curve.index >= max(together.index, default=0)]
        if len(alone) > 1:
            axes.plot(alone.index, alone, **_unmarked(style), linewidth=0.6)
        if stopped[run_id]:
            axes.plot(curve.index[-1:], curve.iloc[-1:], color=style["color"], **_STOP)


@rc_context(_STYLE)
def against_setting(summary: Summary, options: Options) -> Plot:
    """Draw a line with error bars for each recipe. One without the setting is a level line."""
    x = summary.column_named(options.x)
    values = summary.first_runs[x].reset_index(drop=True)
    if x not in summary.settings or values.nunique() < 2:
        raise InputError(f"--x {options.x}: expected a setting in which the runs differ")
    metrics = summary.metrics if options.y else list(filter(None, [summary.robust_metric]))
    if not metrics:
        raise InputError("the runs have no result under an attack. Name a metric with --y")
    lines = _lines(summary, *_recipes_along(summary, x), metrics)
    figure, axes = _chart(options.width, summary.naming.title(x))
    places = _set_x_axis(axes, summary, x, options.scale)
    is_number = pd.api.types.is_any_real_numeric_dtype(values)
    handles = _handles(lines)
    for number, line in enumerate(lines):
        sample = summary.sample(line.metric).take(line.groups)
        spread = _spread(sample, options)
        style = line_style(number)
        if values[line.groups].isna().all():
            axes.axhline(sample.mean[0], **_unmarked(style))
            handles[number].set_marker("")
            if np.isfinite(spread[0]):
                low, high = sample.mean[0] - spread[0], sample.mean[0] + spread[0]
                axes.axhspan(low, high, color=style["color"], alpha=0.15, linewidth=0)
            continue
        if not is_number:
            style["linestyle"] = ""
            handles[number].set_linestyle("")
        axes.errorbar(places[line.groups], sample.mean, spread, capsize=2, elinewidth=0.7, **style)
    set_side_by_side(figure, axes, _GAP)
    axes.set_ylabel(_axis_title(summary, metrics, all(summary.role(m) in RATES for m in metrics)))
    if len(lines) > 1:
        _add_legend(figure, handles)
    caption = f"Points are means over seeds, and bars give {_spread_text(options)}."
    return Plot("against-setting", caption, figure)


def _recipes_along(summary: Summary, x: str) -> tuple[list[str], list[np.ndarray]]:
    """Return the groups that differ in nothing but `x`. Those that lack it stand alone."""
    values = summary.first_runs[x]
    others = [key for key in summary.keys if key != x]
    # An axis of variants that sets `x` follows it, and must not cut the lines into single points.
    axes = summary.facts.axes
    plain = [key for key in others if key not in axes]
    if summary.codes([*plain, x]).max() + 1 == len(summary):
        others = [
            key
            for key in others
            if key in plain or summary.codes([key, x]).max() > summary.codes([key]).max()
        ]
    codes = summary.codes(others)[summary.first_runs.index]
    order = np.argsort(summary.ranks(x), kind="stable")
    keys = list(zip(codes, values.isna(), strict=True))
    lines = [
        np.array([group for group in order if keys[group] == key]) for key in dict.fromkeys(keys)
    ]
    names = summary.names(without=[key for key in summary.keys if key not in others])
    return [names[groups[0]] for groups in lines], lines


def _set_x_axis(axes: Axes, summary: Summary, x: str, scale: str | None) -> np.ndarray:
    """Give the chart its x axis, and return each group's place on it."""
    values = summary.first_runs[x]
    is_number = pd.api.types.is_any_real_numeric_dtype(values)
    ranks = pd.Series(summary.ranks(x)).where(values.notna().to_numpy()).rank(method="dense")
    places = values.to_numpy(float, na_value=np.nan) if is_number else ranks.to_numpy()
    if is_number and scale == "log" and values.min() <= 0:
        raise InputError(f"scale = log: {x} is not above 0 in every run")
    if is_number and (scale == "log" or (scale is None and 0 < 30 * values.min() < values.max())):
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    ticks = {place: text for place, text in zip(places, summary.shown(x), strict=True) if text}
    if len(ticks) <= _MOST_TICKS or not is_number:
        is_crowded = (
            sum(map(len, ticks.values()))
            > 0.7 * _LETTERS_AN_INCH * axes.figure.bbox.width / axes.figure.dpi
        )
        slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_crowded else {}
        axes.set_xticks(list(ticks), list(ticks.values()), **slant)
    axes.margins(x=0.07 if is_number else 0.15)
    return places


def _lines(
    summary: Summary, names: list[str], groups: list[np.ndarray], metrics: list[str]
) -> list[_Line]:
    lines = []
    for name, own in zip(names, groups, strict=True):
        for metric in metrics:
            words = [name] if len(names) > 1 or len(metrics) == 1 else []
            words += [summary.naming.title(metric)] if len(metrics) > 1 else []
            lines.append(_Line(", ".join(words), metric, own))
    if len(lines) > MOST_LINES:
        raise InputError(
            f"this figure would have {len(lines)} lines, and only {MOST_LINES} can be told apart "
            "in grey. Choose some, as in --only method=n_fgsm,pgd2"
        )
    return lines


def _unmarked(style: dict[str, Any]) -> dict[str, Any]:
    return {**style, "marker": ""}


def _chart(width: float, x_title: str) -> tuple[Figure, Axes]:
    figure = Figure((width, min(0.66 * width, 3.4)), layout="constrained")
    axes = figure.add_subplot()
    axes.set_xlabel(x_title)
    return figure, axes


def _axis_title(summary: Summary, metrics: list[str], is_percent: bool) -> str:
    if len(metrics) > 1 and is_percent:
        return "Accuracy (%)"
    return ", ".join(map(summary.naming.title, metrics)) + (" (%)" if is_percent else "")


def _handles(lines: list[_Line]) -> list[Line2D]:
    return [
        Line2D([], [], label=wrapped(line.name, 40), **line_style(number))
        for number, line in enumerate(lines)
    ]


def _add_legend(figure: Figure, handles: list[Line2D]) -> None:
    """Put the legend above the chart, in as many columns as fit. The figure grows by its rows."""
    labels = [str(handle.get_label()) for handle in handles]
    width, height = figure.get_size_inches()
    longest = max(len(part) for label in labels for part in label.split("\n"))
    across = max(1, min(len(labels), int(_LETTERS_AN_INCH * width / (longest + _KEY_LETTERS))))
    figure.legend(handles, labels, loc="outside upper center", ncols=across, columnspacing=1.2)
    figure.set_size_inches(width, height + 0.16 * np.ceil(len(labels) / across))


def _spread(sample: Sample, options: Options) -> np.ndarray:
    return (
        student_margin(sample, options.confidence)
        if options.ci
        else deviation(sample, options.ddof)
    )


def _spread_text(options: Options) -> str:
    if options.ci:
        return f"the mean's {100 * options.confidence:g}% interval (Student's t)"
    return f"the {'sample' if options.ddof else 'population'} standard deviation"
