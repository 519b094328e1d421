"""Methods side by side, on one model and one data set at one ε."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from blacksmith.analysis.choices.palette import BLUE, GREY
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.ranking import pareto_sets, ranked_means
from blacksmith.analysis.plots.canvas import MOST_PANELS, Plot, cut_note, panels, single, wrapped
from blacksmith.analysis.reading.columns import title

_MOST_PROBLEMS = 6
_ON_THE_FRONT = {"marker": "D", "color": BLUE}
_BEHIND_IT = {"marker": "o", "color": GREY, "mfc": "white"}
_SHORT_TITLES = {
    "train_seconds": "speed",
    "peak_memory_gb": "memory",
    "autoattack": "AA",
    "worst_case": "worst",
}


def pareto_fronts(summary: Summary) -> Iterator[Plot]:
    """Draw training time against robustness, for each set of rivals."""
    fronts = pareto_sets(summary)[:_MOST_PROBLEMS]
    for number, front in enumerate(fronts):
        seconds, robust = (
            summary.sample(m).mean for m in ("train_seconds", str(summary.robust_metric))
        )
        peers = np.flatnonzero(
            (summary.rivals == summary.rivals[front[0]]) & ~np.isnan(seconds + robust)
        )
        if len(peers) < 2:
            continue
        ranked = sorted(peers, key=lambda group: (group not in front, -robust[group]))[:MOST_PANELS]
        figure, axes = single(9, max(4, 0.6 + 0.2 * len(ranked)))
        axes.step(seconds[front], robust[front], where="post", color=BLUE, linewidth=1)
        styles = [_ON_THE_FRONT if group in front else _BEHIND_IT for group in ranked]
        for group, style in zip(ranked, styles, strict=True):
            axes.plot(seconds[group], robust[group], ls="", markersize=5, **style)  # type: ignore[arg-type]
        axes.set(xlabel="training time (s)", ylabel=f"{summary.robust_metric} accuracy (%)")
        if seconds[ranked].max() > 3 * seconds[ranked].min() > 0:
            _log_scale(axes)
        axes.margins(0.08)
        _number_points(axes, seconds[ranked], robust[ranked])
        names = summary.names(without=summary.rival_keys)
        labels = [wrapped(f"{place}  {names[group]}", 36) for place, group in enumerate(ranked, 1)]
        handles = [Line2D([], [], ls="", markersize=5, **style) for style in styles]  # type: ignore[arg-type]
        figure.legend(handles, labels, loc="outside right upper", handlelength=1)
        axes.set_title(summary.rival_names()[front[0]])
        caption = (
            "Time against robustness. Filled diamonds are the Pareto set. Runs that were "
            "cut short have no time."
        )
        yield Plot(_numbered("pareto", number, len(fronts)), caption + cut_note(len(peers)), figure)


def radar_charts(summary: Summary) -> Iterator[Plot]:
    """Draw every metric of each group, as a share of its rivals' best."""
    metrics = [metric for metric in summary.metrics if "@" not in metric]
    means = pd.DataFrame({metric: ranked_means(summary, metric) for metric in metrics})
    means = means.dropna(how="all")
    problems = (
        [rows for _, rows in means.groupby(summary.rivals[means.index]) if len(rows) > 1][
            :_MOST_PROBLEMS
        ]
        if len(metrics) > 2
        else []
    )
    names = summary.names(without=summary.rival_keys)
    angles = np.linspace(0, 2 * np.pi, len(metrics) + 1)
    for number, rows in enumerate(problems):
        # As a share of the best, so that a small gap looks small.
        shares = rows / rows.max()
        lowest = [metric for metric in metrics if summary.role(metric) in ("cost", "error")]
        shares[lowest] = rows[lowest].min() / rows[lowest]
        figure, axes = panels([names[group] for group in rows.index[:MOST_PANELS]], polar=True)
        for panel, share in zip(axes, shares.to_numpy(), strict=False):
            closed = np.append(share, share[0])
            panel.plot(angles, closed, color=BLUE, marker="o", markersize=3, clip_on=False)
            if not np.isnan(closed).any():
                panel.fill(angles, closed, color=BLUE, alpha=0.15)
            panel.set_xticks(angles[:-1], [_SHORT_TITLES.get(m, title(m)) for m in metrics], size=8)
            panel.tick_params(axis="x", pad=9)
            panel.set(
                ylim=(0, 1),
                yticks=[0.25, 0.5, 0.75],
                yticklabels=[],
                theta_offset=np.pi / 2,
                theta_direction=-1,
            )
        figure.suptitle(summary.rival_names()[rows.index[0]])
        caption = (
            "Each axis runs from 0 to the best row's value. For speed and memory, it is "
            "the lowest cost over this one."
        )
        yield Plot(_numbered("radar", number, len(problems)), caption + cut_note(len(rows)), figure)


def _numbered(name: str, number: int, count: int) -> str:
    return f"{name}-{number + 1}" if count > 1 else name


def _log_scale(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())


def _number_points(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Put each number at the nearest place that is clear of the points and of earlier numbers."""
    axes.autoscale_view()
    points = axes.transData.transform(np.column_stack([x, y])) * 72 / axes.figure.dpi
    turns = np.arange(12) * np.pi / 6 + np.pi / 6
    offsets = np.concatenate(
        [r * np.column_stack([np.cos(turns), np.sin(turns)]) for r in (10, 20, 30)]
    )
    taken = points
    for place, point in enumerate(points):
        room = np.linalg.norm((point + offsets)[:, None] - taken, axis=2).min(axis=1)
        offset = offsets[np.argmax(np.minimum(room, 9.9))]
        taken = np.vstack([taken, point + offset])
        leader = (
            {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0}
            if np.hypot(*offset) > 11
            else None
        )
        axes.annotate(
            str(place + 1),
            (x[place], y[place]),
            tuple(offset),
            textcoords="offset points",
            ha="center",
            va="center",
            size=8,
            arrowprops=leader,
        )
