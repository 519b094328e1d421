"""Robustness against ε."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from blacksmith.analysis.choices.palette import BLUE
from blacksmith.analysis.compare.axes import largest_safe_epsilons
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.statistics import deviation
from blacksmith.analysis.plots import canvas
from blacksmith.analysis.reading.columns import label
from blacksmith.common.settings.blocks import to_number


def accuracy_against_epsilon(summary: Summary) -> Iterator[canvas.Plot]:
    """Draw accuracy against ε, where each ε has runs of its own."""
    if (groups := _by_radius(summary)) is None:
        return
    for metric in dict.fromkeys([summary.robust_metric, "clean"]):
        if metric in summary.metrics:
            sample = summary.sample(str(metric))
            points = groups.assign(mean=sample.mean, std=deviation(sample, 1))
            caption = f"Accuracy ({metric}) of runs that were trained and tested at each ε."
            name = "clean" if metric == "clean" else "accuracy"
            yield _against_radius(f"{name}-against-epsilon", caption, points, str(metric))


def attack_radius_curve(summary: Summary) -> Iterator[canvas.Plot]:
    """Draw accuracy against ε, where the same weights were attacked at several."""
    curves: dict[str, list[pd.DataFrame]] = {}
    for metric in summary.metrics:
        attack, _, radius = metric.partition("@")
        if re.fullmatch(r"[\d.e-]+(/255)?", radius):
            curves.setdefault(attack, []).append(_points(summary, metric, to_number(radius)))
    for attack, parts in curves.items():
        if attack in summary.metrics and "epsilon" in summary.runs:
            parts.append(_points(summary, attack, summary.first_runs["epsilon"].to_numpy()))
        caption = f"Accuracy of the same weights under {attack} at each ε."
        yield _against_radius(f"{attack}-against-epsilon", caption, pd.concat(parts), attack)


def largest_safe_epsilon(summary: Summary) -> Iterator[canvas.Plot]:
    """Draw, for each recipe, the largest ε up to which none of its runs was lost."""
    groups = _by_radius(summary)
    if groups is None or (largest := largest_safe_epsilons(summary)) is None:
        return
    largest = largest.head(canvas.MOST_PANELS)
    figure, axes = canvas.single(height=1.0 + 0.3 * len(largest))
    bars = axes.barh(range(len(largest)), largest, color=BLUE, height=0.6)
    axes.bar_label(bars, [label("epsilon", r) if r else "none" for r in largest], padding=3)
    axes.set_yticks(range(len(largest)), [canvas.wrapped(name, 45) for name in largest.index])
    ticks = _ticks(groups)
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(xlabel="largest safe ε", xlim=(0, 1.12 * max(ticks)))
    axes.invert_yaxis()
    caption = (
        "The largest ε tried up to which every seed became robust, and none collapsed, diverged "
        "or needed a rescue. Natural training has none."
    )
    yield canvas.Plot(
        "largest-epsilon", caption + canvas.cut_note(groups["name"].nunique()), figure
    )


def _by_radius(summary: Summary) -> pd.DataFrame | None:
    if "epsilon" not in summary.keys or summary.runs["epsilon"].nunique() < 2:
        return None
    radii = summary.first_runs["epsilon"].to_numpy()
    return pd.DataFrame({"name": summary.names(without=["epsilon"]), "epsilon": radii})


def _points(summary: Summary, metric: str, radius: float | np.ndarray) -> pd.DataFrame:
    sample = summary.sample(metric)
    return pd.DataFrame(
        {
            "name": summary.names(),
            "epsilon": radius,
            "mean": sample.mean,
            "std": deviation(sample, 1),
        }
    )


def _ticks(points: pd.DataFrame) -> dict[float, str]:
    return {
        radius: label("epsilon", radius)
        for radius in sorted(points["epsilon"].dropna().unique().tolist())
    }


def _against_radius(name: str, caption: str, points: pd.DataFrame, metric: str) -> canvas.Plot:
    ordered = points.dropna(subset="mean").sort_values("epsilon", kind="stable")
    lines = {
        group: canvas.Series(line["epsilon"].tolist(), line["mean"].tolist(), line["std"].tolist())
        for group, line in ordered.groupby("name", sort=False)
    }
    figure = canvas.named_lines(lines, "ε", f"{metric} accuracy (%)", _ticks(points))
    return canvas.Plot(
        name, f"{caption} Bars are sample standard deviations.{canvas.cut_note(len(lines))}", figure
    )
