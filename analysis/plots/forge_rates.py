"""Robustness against Blacksmith's forge rate."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.statistics import student_margin
from blacksmith.analysis.plots.canvas import Plot, Series, cut_note, named_lines, set_side_by_side

_RATE = "method.forge_rate.start"
_SCHEDULE = "method.forge_rate.schedule"
_FEWEST_RATES = 3
_GAP = 5  # points, between the bars at one λ


def accuracy_against_forge_rate(summary: Summary) -> Iterator[Plot]:
    """Draw accuracy against a constant λ, with a line for each recipe and set of weights."""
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
        margins = student_margin(sample, summary.confidence)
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
        for axes in figure.axes:
            set_side_by_side(figure, axes, _GAP)
        caption = (
            "Accuracy against a constant λ. Bars give each mean's "
            f"{100 * summary.confidence:g}% interval (Student's t)."
        )
        yield Plot("accuracy-against-forge-rate", caption + cut_note(len(lines)), figure)


def _with_weights(metric: str, summary: Summary) -> str:
    """Add to a plain attack's name which weights it tests, where all runs agree on that."""
    selected = summary.fact("select").dropna().unique()
    if " (" in metric or len(selected) != 1:
        return metric
    return f"{metric} ({selected[0]} weights)"
