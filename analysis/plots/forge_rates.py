"""Robustness against Blacksmith's forge rate."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from ..statistics import student_margin
from ..summary import Summary
from .canvas import Plot, Series, cut_note, named_lines

_RATE = "method.forge_rate.start"
_SCHEDULE = "method.forge_rate.schedule"
_FEWEST_RATES = 3
_CONFIDENCE = 0.95
_GAP = 5  # points, between the bars at one λ


def accuracy_against_forge_rate(summary: Summary) -> Iterator[Plot]:
    """Where runs differ in a constant λ: a line for each recipe and each set of tested weights."""
    if summary.robust_metric is None or not {_RATE, _SCHEDULE} <= set(summary.settings):
        return
    rates = summary.first_runs[_RATE].to_numpy(float)
    is_constant = (summary.first_runs[_SCHEDULE] == "constant").to_numpy(bool)
    rate_keys = [key for key in summary.keys if key.startswith("method.forge_rate")]
    recipes = np.array(summary.names(without=rate_keys))
    attack = summary.robust_metric
    metrics = [metric for metric in summary.metrics if metric.partition(" (")[0] == attack]
    lines = {}
    for metric in metrics or [attack]:
        sample = summary.sample(metric)
        margins = student_margin(sample, _CONFIDENCE)
        points = pd.DataFrame({"rate": rates, "mean": sample.mean, "margin": margins})
        points = points.assign(recipe=recipes)[is_constant].dropna(subset="mean")
        for recipe, own in points.sort_values("rate").groupby("recipe"):
            if len(own) >= _FEWEST_RATES and own["rate"].is_unique:
                name = _with_weights(metric, summary)
                if points["recipe"].nunique() > 1:
                    name = f"{recipe}: {name}"
                lines[name] = Series(own["rate"], own["mean"], own["margin"])
    if lines:
        ticks = {step / 5: f"{step / 5:g}" for step in range(6)}
        figure = named_lines(lines, "constant forge rate λ", "accuracy (%)", ticks)
        _set_side_by_side(figure)
        caption = "Accuracy against a constant λ. Bars give each mean's 95% interval (Student's t)."
        yield Plot("accuracy-against-forge-rate", caption + cut_note(len(lines)), figure)


def _set_side_by_side(figure: Figure) -> None:
    """Shift the lines of a chart a little on the page, so that no bar hides another."""
    for axes in figure.axes:
        middle = (len(axes.containers) - 1) / 2
        for number, line in enumerate(axes.containers):
            shift = offset_copy(axes.transData, figure, _GAP * (number - middle), units="points")
            for part in line.get_children():
                part.set_transform(shift)


def _with_weights(metric: str, summary: Summary) -> str:
    """The plain attack tests the selected weights. Say which, where all runs agree."""
    selected = summary.fact("select").dropna().unique()
    if " (" in metric or len(selected) != 1:
        return metric
    return f"{metric} ({selected[0]} weights)"
