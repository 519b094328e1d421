"""Which groups may be ranked against each other, and which of them are the best."""

import numpy as np
import pandas as pd

from .statistics import pareto_front
from .summary import Summary


def ranked_means(summary: Summary, metric: str) -> np.ndarray:
    """Each group's mean, with no credit for runs that do not beat the majority class.

    Such a run counts at the worst rate, and a group of nothing else is not ranked: NaN.
    """
    worst = {"accuracy": 0.0, "error": 1.0}.get(summary.role(metric))
    values = summary.runs[metric].astype(float)
    if worst is not None:
        values = values.mask(summary.is_at_majority & values.notna(), worst)
    has_learnt = summary.count(summary.is_counted & ~summary.is_at_majority) > 0
    return np.where(has_learnt, summary.sample(metric, values).mean, np.nan)


def best_groups(summary: Summary, metric: str, digits: int) -> list[bool]:
    """Whether each group is the best of several rivals, at the digits shown."""
    role = summary.role(metric)
    if role not in ("accuracy", "error", "cost") or metric == "guard_share":
        return [False] * len(summary)
    means = pd.Series(ranked_means(summary, metric)).round(digits)
    best = means.groupby(summary.rivals).transform("max" if role == "accuracy" else "min")
    measured = pd.Series(summary.sample(metric).mean).groupby(summary.rivals).transform("count")
    return ((means == best) & (measured > 1)).tolist()


def pareto_sets(summary: Summary) -> list[np.ndarray]:
    """Among each set of rivals, the groups that no other beats on both time and robustness."""
    if summary.robust_metric is None or "train_seconds" not in summary.runs:
        return []
    seconds = summary.sample("train_seconds").mean
    robust = ranked_means(summary, summary.robust_metric)
    is_tested = summary.sample(summary.robust_metric).n > 0
    fronts = []
    for rows in pd.Series(np.arange(len(summary))).groupby(summary.rivals).indices.values():
        front = rows[pareto_front(seconds[rows], robust[rows])]
        if is_tested[rows].sum() > 1 and len(front):
            fronts.append(front)
    return fronts
