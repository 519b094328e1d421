"""What a sweep found, in sentences: its best recipe, its collapses, and what was flagged."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from blacksmith.analysis.compare.axes import largest_safe_epsilons, trends
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.ranking import (
    best_groups,
    collapse_chance,
    lead_margins,
    ranked_means,
    rival_sets,
)
from blacksmith.analysis.reading.columns import label
from blacksmith.common.words import first_few

_MOST_CONTESTS = 12


def findings(summary: Summary, digits: int = 2) -> list[str]:
    """Return the sentences with which the report opens."""
    if not len(summary):
        return []
    if summary.facts.searches and summary.fact("tuning").notna().all():
        return list(_flags(summary))  # the searches' answers have their gains and their collapses
    return [
        *_trends(summary, digits),
        *_safe_radii(summary),
        *_contests(summary, digits),
        *_collapses(summary),
        *_flags(summary),
    ]


def _interval(summary: Summary, middle: float, margin: float, digits: int) -> str:
    ends = f"{middle - margin:+.{digits}f} to {middle + margin:+.{digits}f}"
    return f"{100 * summary.confidence:g}% interval from {ends}"


def _trends(summary: Summary, digits: int) -> Iterator[str]:
    for trend in trends(summary, summary.confidence):
        name = summary.naming.title(trend.key)
        ends = " to ".join(label(trend.key, float(end)) for end in (trend.low, trend.high))
        verdict = f"No trend over {name} exceeds seed noise"
        if abs(trend.change) > trend.margin:
            verdict = f"Robustness {'rises' if trend.change > 0 else 'falls'} with {name}"
        yield (
            f"{verdict}{f' on {trend.where}' if trend.where else ''}. From {ends}, a line through "
            f"{trend.runs} runs changes by {trend.change:+.{digits}f} points "
            f"({_interval(summary, trend.change, trend.margin, digits)})."
        )


def _safe_radii(summary: Summary) -> Iterator[str]:
    largest = largest_safe_epsilons(summary)
    if largest is not None and len(largest) < len(summary):  # some recipe has several radii
        radii = (f"{label('epsilon', r) if r else 'none'} for {n}" for n, r in largest.items())
        yield f"The largest ε tried up to which no run was lost is {first_few(radii)}."


def _contests(summary: Summary, digits: int) -> Iterator[str]:
    metric = summary.robust_metric
    if metric is None:
        return
    # A search's answer has judged its own rows, by a stricter test.
    is_answered = summary.count(summary.fact("tuning").notna()).astype(bool)
    contests = [
        groups
        for groups in rival_sets(summary)
        if not (summary.facts.searches and is_answered[groups].all())
    ]
    if len(set(summary.rivals)) > len(set(summary.problem)):
        yield "The recipes use different models, so each model is judged by itself."
    places = summary.rival_names()
    for groups in contests[:_MOST_CONTESTS]:
        where = f"On {places[groups[0]]}: " if places[groups[0]] else ""
        yield where + _contest(summary, metric, groups, digits)
    if len(contests) > _MOST_CONTESTS:
        yield f"The table has {len(contests) - _MOST_CONTESTS} more such comparisons."


def _contest(summary: Summary, metric: str, groups: np.ndarray, digits: int) -> str:
    names = summary.names(without=summary.rival_keys)
    sample = summary.sample(metric)
    scores = ranked_means(summary, metric)
    ranked = sorted((g for g in groups if np.isfinite(scores[g])), key=lambda g: -scores[g])
    if not ranked:
        return "No recipe has a tested run that beats always naming the majority class."
    best = ranked[0]
    attack = "its strongest attack" if metric == "lowest" else summary.naming.title(metric)
    figure = f"{sample.mean[best]:.{digits}f}% under {attack}"
    if metric != "lowest" and metric not in map(summary.stem, summary.metrics):
        figure += ", which the table leaves out"
    if len(ranked) == 1:
        return f"{names[best]} reaches {figure}. No other recipe can be ranked against it."
    second = ranked[1]
    found = f"{names[best]} is the best of {len(ranked)} recipes, with {figure}."
    if summary.count(summary.flags.is_at_majority)[[best, second]].any():
        return f"{found} Runs that did not learn count as 0 here, so its lead is not tested."
    lead = sample.mean[best] - sample.mean[second]
    if round(lead, digits) == 0:
        return f"{names[best]} and {names[second]} are level at the top, with {figure}."
    if min(sample.n[[best, second]]) < 2:
        return (
            f"{found} It leads {names[second]} by {lead:.{digits}f} points, but one seed cannot "
            "tell a lead from seed noise."
        )
    verdict = _verdict(summary, metric, np.array(ranked), names[second], digits)
    return f"{found} {verdict} {_chances(summary, {names[g]: g for g in (best, second)})}"


def _verdict(summary: Summary, metric: str, ranked: np.ndarray, rival: str, digits: int) -> str:
    """Test the lead among runs that did not collapse, since Student's t fails on the others."""
    values = summary.runs[metric].astype(float).mask(summary.flags.has_collapsed)
    sample = summary.sample(metric, values)
    best, second = ranked[:2]
    if min(sample.n[[best, second]]) < 2:
        return f"Too few runs did not collapse to test its lead over {rival}."
    healthy = ranked[sample.n[ranked] > 0]
    margin = lead_margins(summary, metric, values, sample, healthy, best, summary.confidence)[1]
    lead = sample.mean[best] - sample.mean[second]
    verb = "leads" if lead >= 0 else "trails"
    found = f"Among runs that did not collapse, it {verb} {rival} by {abs(lead):.{digits}f} points"
    if np.isnan(margin):
        return f"{found}, but the test is too coarse to show any seed noise."
    verdict = "exceeds" if abs(lead) > margin else "does not exceed"
    interval = _interval(summary, lead, margin, digits)
    found = f"{found}, which {verdict} seed noise ({interval})."
    if lead > margin and best_groups(summary, metric, summary.confidence)[second]:
        return f"{found} The table counts the collapsed runs too, and cannot tell the two apart."
    return found


def _chances(summary: Summary, groups: dict[str, int]) -> str:
    known = summary.count(summary.flags.is_known_if_collapsed)
    if not known[list(groups.values())].all():
        runs = int(summary.count(summary.flags.is_counted)[list(groups.values())].min())
        return (
            "The source does not say which runs collapsed. Even if none did, that is "
            f"{collapse_chance(0, runs, summary.confidence)}."
        )
    collapses = summary.count(summary.flags.has_collapsed)
    parts = [
        f"{name} in {collapse_chance(collapses[group], known[group], summary.confidence)}"
        for name, group in groups.items()
    ]
    return f"Collapses: {', and '.join(parts)}."


def _collapses(summary: Summary) -> Iterator[str]:
    recorded = int(summary.flags.is_known_if_collapsed.sum())
    collapsed = summary.flags.has_collapsed
    if collapsed.any():
        epochs = summary.fact("collapse_epoch")[collapsed]
        when = ["" if pd.isna(epoch) else f" in epoch {epoch:.0f}" for epoch in epochs]
        runs = [
            name + text for name, text in zip(_run_names(summary, collapsed), when, strict=True)
        ]
        yield f"{len(runs)} of {recorded} runs collapsed: {first_few(runs)}. Epochs count from 0."
    elif recorded:
        yield "No run collapsed."


def _flags(summary: Summary) -> Iterator[str]:
    outcome = summary.fact("outcome")
    signs = summary.flags.masking
    flagged = {
        "Rescued from a collapse": summary.flags.was_rescued,
        "Never became robust": summary.flags.was_never_robust,
        "Diverged": outcome == "diverged",
        "Failed, and not counted": outcome == "failed",
        "Pruned or unfinished, and not counted": outcome.isin(["pruned", "unfinished"]),
        "No better than always naming the majority class": summary.flags.is_at_majority,
    }
    for sign in dict.fromkeys("; ".join(signs[signs != ""]).split("; ")):
        if sign:
            has_sign = signs.str.contains(sign, regex=False)
            flagged[f"Flagged for masked gradients ({sign})"] = has_sign
    for what, mask in flagged.items():
        if mask.any():
            yield f"{what}: {first_few(_run_names(summary, mask))}."
    if "masking" in summary.runs and not (signs != "").any():
        is_thorough = any(summary.stem(m) in ("cascade", "autoattack") for m in summary.metrics)
        advice = "" if is_thorough else " Most of those checks need a test with the cascade attack."
        yield f"No run was flagged for masked gradients.{advice}"


def _run_names(summary: Summary, mask: pd.Series) -> list[str]:
    names = summary.names()
    seeds = ["" if pd.isna(seed) else f" seed={seed}" for seed in summary.fact("seed")[mask]]
    return [
        names[group] + seed
        for group, seed in zip(summary.group[mask.to_numpy(bool)], seeds, strict=True)
    ]
