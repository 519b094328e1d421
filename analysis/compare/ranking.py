"""Which groups may be ranked against each other, and which of them are the best."""

import numpy as np
import pandas as pd

from blacksmith.analysis.compare import statistics
from blacksmith.analysis.compare.metrics import Summary


def ranked_values(summary: Summary, metric: str) -> pd.Series:
    """Return each run's result, or the worst rate where it does not beat the majority class."""
    worst = {"accuracy": 0.0, "error": 1.0}.get(summary.role(metric))
    values = summary.runs[metric].astype(float)
    return (
        values
        if worst is None
        else values.mask(summary.flags.is_at_majority & values.notna(), worst)
    )


def ranked_means(summary: Summary, metric: str) -> np.ndarray:
    """Return each group's mean of `ranked_values`. A group in which no run has learnt has NaN."""
    has_learnt = summary.count(summary.flags.is_counted & ~summary.flags.is_at_majority) > 0
    return np.where(has_learnt, summary.sample(metric, ranked_values(summary, metric)).mean, np.nan)


def rival_sets(summary: Summary) -> list[np.ndarray]:
    """Return the groups that share their data, ε and model."""
    return list(pd.Series(np.arange(len(summary))).groupby(summary.rivals).indices.values())


def best_groups(summary: Summary, metric: str, confidence: float) -> list[bool]:
    """Return whether each group is the best of its rivals, or cannot be told from the best."""
    is_best = np.zeros(len(summary), bool)
    if not _is_ranked(summary, metric):
        return is_best.tolist()
    values = ranked_values(summary, metric)
    sample = summary.sample(metric, values)
    gains = ranked_means(summary, metric) * (1 if summary.role(metric) == "accuracy" else -1)
    for rivals in rival_sets(summary):
        tested = rivals[sample.n[rivals] > 0]
        if len(tested) < 2 or np.isnan(gains[tested]).all():
            continue
        best = int(tested[np.nanargmax(gains[tested])])
        margins = lead_margins(summary, metric, values, sample, tested, best, confidence)
        is_behind = gains[best] - gains[tested] > margins
        # Without two seeds each and some noise between them, a tie says nothing at all.
        if is_behind.any() or (sample.n[tested].min() > 1 and not np.isnan(margins).all()):
            is_best[tested] = np.isfinite(gains[tested]) & ~is_behind
    return is_best.tolist()


def lead_margins(
    summary: Summary,
    metric: str,
    values: pd.Series,
    sample: statistics.Sample,
    rivals: np.ndarray,
    best: int,
    confidence: float,
) -> np.ndarray:
    """Return the lead that `best` needs over each rival. `sample` summarises `values`."""
    paired = summary.paired(metric, rivals[0], rivals[1], values) if len(rivals) == 2 else None
    if paired is not None:
        return statistics.student_margin(paired, confidence).repeat(2)
    return statistics.margins_from(sample.take(rivals), rivals.tolist().index(best), confidence)


def collapse_chance(collapses: int, runs: int, confidence: float) -> str:
    """Put a count of collapses into words, with the chances that it leaves open."""
    low, high = statistics.chance_interval(collapses, runs, confidence)
    return f"{collapses} of {runs} runs (a chance of {low:.0%} to {high:.0%})"


def pareto_sets(summary: Summary) -> list[np.ndarray]:
    """Return, for each set of rivals, the groups that none beats on both time and robustness."""
    if summary.robust_metric is None or "train_seconds" not in summary.runs:
        return []
    seconds = summary.sample("train_seconds").mean
    robust = ranked_means(summary, summary.robust_metric)
    is_tested = summary.sample(summary.robust_metric).n > 0
    devices = summary.fact("device").where(summary.flags.is_counted)
    device_counts = devices.groupby(summary.rivals[summary.group]).nunique()
    fronts = []
    for rows in rival_sets(summary):
        front = rows[statistics.pareto_front(seconds[rows], robust[rows])]
        is_on_one_device = device_counts[summary.rivals[rows[0]]] < 2
        if is_tested[rows].sum() > 1 and len(front) and is_on_one_device:
            fronts.append(front)
    return fronts


def _is_ranked(summary: Summary, metric: str) -> bool:
    # On a CPU, memory is that of the whole process, most of which is the libraries.
    if summary.stem(metric) == "peak_memory_gb":
        devices = summary.fact("device")[summary.runs[metric].notna()]
        return not devices.astype("str").str.startswith("cpu").any()
    return summary.role(metric) in ("accuracy", "error", "cost") and metric != "guard_share"
