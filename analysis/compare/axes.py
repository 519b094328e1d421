"""A sweep's numeric axes: the trend along each, and the largest ε that each recipe bears."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.statistics import jointly, slope_within

_FEWEST_FOR_A_TREND = 3  # values; two are a pair, which `--baseline` compares
_LOG_FROM = 30  # an axis whose ends differ by this factor is taken on a log scale


class Axis(NamedTuple):
    """A setting that takes several numbers while all other settings stay the same."""

    key: str
    values: np.ndarray  # of each group. NaN where it has no number, as a control has none
    lines: np.ndarray  # for each group, a number that it shares with those along this axis


class Trend(NamedTuple):
    """How much a straight line through all runs rises from one end of an axis to the other."""

    key: str
    where: str  # the data set, if there are several
    low: float
    high: float
    runs: int
    change: float  # points
    margin: float


def numeric_axes(summary: Summary) -> list[Axis]:
    """Return the numeric axes, with ε first."""
    axes = []
    for key in sorted(summary.keys, key=lambda key: key != "epsilon"):
        values = pd.to_numeric(summary.first_runs[key].astype("str"), errors="coerce")
        others = summary.codes([other for other in summary.keys if other != key])
        lines = pd.Series(others).groupby(summary.group).first().to_numpy()
        is_on_a_line = values.groupby(lines).transform("nunique") > 1
        if is_on_a_line.any():
            axes.append(Axis(key, values.where(is_on_a_line).to_numpy(float), lines))
    return axes


def trends(summary: Summary, confidence: float) -> list[Trend]:
    """Fit one slope for each axis and data set. Their intervals all hold together."""
    if (metric := summary.robust_metric) is None:
        return []
    runs = pd.DataFrame({"y": summary.values(metric), "images": summary.images_of(metric)})
    runs["where"] = summary.fact("dataset").astype("str").fillna("")
    runs["norm"] = summary.fact("norm").astype("str").fillna("")
    fitted = []
    for axis in numeric_axes(summary):
        placed = runs.assign(x=axis.values[summary.group], line=axis.lines[summary.group])
        parts = placed.dropna(subset=["x", "y"]).groupby(["where", "norm"], sort=False)
        for (where, _), own in parts:
            if own["x"].nunique() >= _FEWEST_FOR_A_TREND:
                fitted.append((axis.key, str(where) if len(parts) > 1 else "", own))
    found = []
    for key, where, own in fitted:
        low, high = own["x"].min(), own["x"].max()
        x = np.log(own["x"]) if 0 < _LOG_FROM * low <= high else own["x"]
        x = (x - x.min()) / (x.max() - x.min())
        each = jointly(confidence, len(fitted))
        change, margin = slope_within(x, own["y"], own["line"], own["images"].min(), each)
        if np.isfinite(margin):
            found.append(Trend(key, where, low, high, len(own), change, margin))
    return found


def largest_safe_epsilons(summary: Summary) -> pd.Series | None:
    """Return, by recipe, the largest ε up to which none of its runs was lost, or else 0."""
    flags, outcome = summary.flags, summary.fact("outcome")
    if "epsilon" not in summary.keys or summary.runs["epsilon"].nunique() < 2:
        return None
    if not flags.records_collapses.any():
        return None
    # A run that never was robust has nothing to lose, so no collapse does not make it safe.
    method = summary.fact("method.name").astype("str").fillna(summary.fact("method").astype("str"))
    is_lost = (method.str.lower() == "natural") | summary.fact("aims_for_robustness").isin([False])
    is_lost |= flags.has_collapsed | flags.was_rescued | (outcome == "diverged")
    is_lost |= flags.was_never_robust | flags.is_at_majority
    groups = pd.DataFrame(
        {
            "name": summary.names(without=["epsilon"]),
            "epsilon": summary.first_runs["epsilon"].to_numpy(),
            "safe": (summary.count(is_lost) == 0) & (summary.count(outcome == "finished") > 0),
        }
    ).sort_values("epsilon", kind="stable")
    safe = groups["epsilon"].where(groups.groupby("name")["safe"].cummin())
    return safe.groupby(groups["name"], sort=False).max().fillna(0)
