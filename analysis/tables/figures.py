"""The numbers of a table, a row per group and metric. Every format prints these."""

import numpy as np
import pandas as pd

from blacksmith.analysis.choices.options import Options
from blacksmith.analysis.compare.groups import IDENTITY
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.published import published_figures
from blacksmith.analysis.compare.statistics import deviation, jointly, student_margin, welch_margin
from blacksmith.common.errors import InputError, unknown
from blacksmith.common.rivals import PROBLEM_COLUMNS


def figures_of(summary: Summary, options: Options) -> dict[str, pd.DataFrame]:
    """Return a frame for each metric, with a row for each group."""
    baselines = _baselines(summary, options.baseline) if options.baseline else None
    published = published_figures(summary, options.compare) if options.compare else None
    collapsed = pd.Series(summary.count(summary.flags.has_collapsed), dtype="Int64")
    figures = {}
    for metric in summary.metrics:
        sample = summary.sample(metric)
        columns = {
            "mean": sample.mean,
            "std": deviation(sample, options.ddof),
            "n": sample.n,
            "collapsed": collapsed.where(summary.count(summary.flags.records_collapses) > 0),
        }
        if options.ci:
            margin = student_margin(sample, options.confidence)
            columns |= {"ci_low": sample.mean - margin, "ci_high": sample.mean + margin}
        if baselines is not None:
            base = sample.take(baselines)
            is_other = (baselines >= 0) & (baselines != np.arange(len(summary)))
            gap = np.where(is_other, sample.mean - base.mean, np.nan)
            each = jointly(options.confidence, int(np.isfinite(gap).sum()))
            margin = welch_margin(sample, base, each)
            for group in np.flatnonzero(is_other).tolist():
                if (paired := summary.paired(metric, group, baselines[group])) is not None:
                    margin[group] = student_margin(paired, each)[0]
            columns |= {
                "difference": gap,
                "difference_low": gap - margin,
                "difference_high": gap + margin,
            }
        if published is not None:
            pairs = [found.get(summary.stem(metric), (np.nan, np.nan)) for found in published]
            columns |= dict(
                zip(("published_mean", "published_std"), np.array(pairs).T, strict=True)
            )
        figures[metric] = pd.DataFrame(columns)
    return figures


def long_form(summary: Summary, figures: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the figures as one frame, with a row per group and metric."""
    keys = [key for key in IDENTITY if key in summary.settings and summary.runs[key].notna().any()]
    keys += [] if summary.is_all_linf else ["norm"]
    groups = summary.first_runs[list(dict.fromkeys(keys + summary.keys))].reset_index(drop=True)
    if not (figures and len(summary)):
        return groups.reindex(columns=[*groups.columns, "metric", "mean", "std", "n", "collapsed"])
    parts = [
        pd.concat([groups.assign(metric=name), part], axis=1) for name, part in figures.items()
    ]
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


def _baselines(summary: Summary, wanted: str) -> np.ndarray:
    """Return the baseline group that is most like each group, or −1."""
    labels = {key: summary.labels(key) for key in summary.keys}
    named = {}
    for key in reversed(labels):
        for value in dict.fromkeys(labels[key]):
            for text in (value, f"{key}={value}", f"{key.removeprefix('method.')}={value}"):
                named[text.casefold()] = (key, value)
    if wanted.casefold() not in named:
        raise unknown("baseline", wanted, [value for key in labels for value in labels[key]])
    key, value = named[wanted.casefold()]
    problem = [labels[other] for other in labels if other in PROBLEM_COLUMNS and other != key]
    others = [labels[other] for other in labels if other != key]
    by_problem: dict[tuple[str, ...], list[int]] = {}
    twins = {}
    for group in (group for group, own in enumerate(labels[key]) if own == value):
        by_problem.setdefault(tuple(column[group] for column in problem), []).append(group)
        twins[tuple(column[group] for column in others)] = group

    def baseline_of(group: int) -> int:
        if (twin := twins.get(tuple(column[group] for column in others))) is not None:
            return twin
        rivals = by_problem.get(tuple(column[group] for column in problem), [-1])
        likeness = [sum(column[group] == column[rival] for column in others) for rival in rivals]
        if likeness.count(max(likeness)) > 1:
            raise InputError(
                f"baseline '{wanted}' fits several rows, such as {summary.names()[rivals[0]]}"
            )
        return rivals[int(np.argmax(likeness))]

    return np.array([baseline_of(group) for group in range(len(summary))])
