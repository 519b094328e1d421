"""What a search found, in sentences: its winner, and whether that beats the defaults."""

import math
import re
import shlex
from collections.abc import Iterator
from typing import Any

import pandas as pd

from blacksmith.analysis.compare import statistics
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.ranking import collapse_chance
from blacksmith.analysis.reading.loading import Results

_CONFIDENCE = 0.95
_MOST_SEEDS = 50
_EDGE = 0.05  # of a range


def search_answers(results: Results) -> dict[str, list[str]]:
    """Return the answer of each cell whose search has a winner."""
    runs = results.runs.copy(deep=False)
    runs.attrs = {}  # pandas copies them at every step
    if "tuning" not in runs or results.facts.folder is None:
        return {}
    answers = {}
    for cell, own in runs.groupby("cell", sort=False):
        tuned = own[own["tuning"].isin(["tuned", "tuned = default"])]
        if len(tuned):
            default = own[own["tuning"].isin(["default", "tuned = default"])]
            answers[str(cell)] = [
                _winner(tuned.iloc[0], default, results),
                *_gain(tuned, default, results),
                *_edges(tuned.iloc[0], results),
                *_noise(own, results),
            ]
    return answers


def _winner(winner: pd.Series, default: pd.DataFrame, results: Results) -> str:
    values = []
    for column in results.searched_columns:
        if pd.notna(winner[column]):
            usual = default[column].iloc[0] if len(default) else None
            values.append(f"{column} = {_text(winner[column])} (default {_text(usual)})")
    return f"Candidate #{winner['candidate']} won, with {', '.join(values)}."


def _gain(tuned: pd.DataFrame, default: pd.DataFrame, results: Results) -> Iterator[str]:
    if (tuned["tuning"] == "tuned = default").all():
        yield "Those are the default settings, so the search found nothing better."
        return
    both = pd.concat([tuned, default])
    results.facts.attach_to(both)
    summary = Summary(Results(both))
    objective = results.facts.objective
    metric = {"clean": "clean", "seconds": "train_seconds"}.get(objective, _scoring_attack(summary))
    if metric not in summary.runs:
        yield "It has no test on the fresh seeds, so its gain is not known."
        return
    valued = summary.runs.assign(
        value=summary.values(str(metric)).mask(summary.flags.has_collapsed)
    )
    pairs = valued.pivot(index="seed", columns="tuning", values="value")
    pairs = pairs.reindex(columns=["tuned", "default"]).astype(float).dropna()
    won, lost = (_collapses_of(side, summary) for side in ("tuned", "default"))
    if won[1] and lost[1]:
        yield (
            f"Collapses: the winner in {collapse_chance(*won, _CONFIDENCE)}, and the defaults in "
            f"{collapse_chance(*lost, _CONFIDENCE)}."
        )
    if pairs.empty:
        yield "On no fresh seed did both it and the defaults end in health, so no gain is known."
    else:
        images = summary.images_of(str(metric)).min()
        yield from _verdict(pairs, images, str(metric), objective, results)
    if str(metric).startswith(("pgd", "fgsm")):
        yield f"Warning: {metric} can flatter a model. Score the search by the cascade."
    if 0 < len(pairs) < len(tuned):
        yield f"Left out: {len(tuned) - len(pairs)} of {len(tuned)} seeds, without a healthy pair."
    if won[0] > lost[0]:
        yield "The winner collapsed more often. Whatever it gains otherwise, keep the defaults."
    if summary.flags.is_at_majority.any():
        labels = summary.runs["tuning"][summary.flags.is_at_majority].tolist()
        yield (
            f"Warning: {labels.count('tuned')} of the winner's fresh runs and "
            f"{labels.count('default')} of the defaults' do not beat the majority class."
        )


def _collapses_of(side: str, summary: Summary) -> tuple[int, int]:
    """Count a side's fresh runs that collapsed, and those of which that is known."""
    rows = summary.runs["tuning"] == side
    return int(summary.flags.has_collapsed[rows].sum()), int(
        summary.flags.is_known_if_collapsed[rows].sum()
    )


def _scoring_attack(summary: Summary) -> str | None:
    """Return the test of the attack that scored the search, or else the strongest one."""
    score = summary.facts.score
    own = (m for m in summary.metrics if re.fullmatch(rf"{score}[\dx]*", m))
    return next(own, summary.robust_metric)


def _verdict(
    pairs: pd.DataFrame, images: float, metric: str, objective: str, results: Results
) -> Iterator[str]:
    count = len(pairs)
    if objective == "seconds":
        level, unit, sign = " s", "seconds", -1
    else:
        level, unit, sign = "%", "points", 1
    sample = statistics.paired_sample(sign * pairs["tuned"], sign * pairs["default"], images)
    gain = float(sample.mean[0])
    found = (
        f"On {count} fresh seed{'s' if count > 1 else ''} without a collapse, its {metric} is "
        f"{pairs['tuned'].mean():.2f}{level} against the defaults' "
        f"{pairs['default'].mean():.2f}{level}. That is a gain of {gain:+.2f} {unit}"
    )
    if count == 1:
        yield f"{found}."
        yield f"One seed cannot tell a gain from seed noise. For five: {_command(5, results)}"
        return
    margin = float(statistics.student_margin(sample, _CONFIDENCE)[0])
    if math.isnan(margin):
        yield f"{found}."
        yield "Every seed gave the same difference, so the test is too coarse to show seed noise."
        return
    yield f"{found}, with a paired 95% interval from {gain - margin:+.2f} to {gain + margin:+.2f}."
    of_images = float(statistics.image_margin(sample.image_variance, _CONFIDENCE))
    if gain > margin:
        yield "The gain exceeds seed noise."
    elif -gain > margin:
        yield "The winner is worse than the defaults, by more than seed noise. Keep the defaults."
    elif abs(gain) <= of_images:
        yield (
            f"The difference does not exceed the noise of {images:.0f} test images, so more seeds "
            "alone would not settle it."
        )
    elif needed := statistics.seeds_to_settle(
        math.sqrt(gain**2 - of_images**2), math.sqrt(sample.variance[0]), _MOST_SEEDS
    ):
        needed = max(needed, count + 1)
        yield (
            "The difference does not exceed seed noise. If it is real, about "
            f"{needed} seeds would settle it: {_command(needed, results)}"
        )
    else:
        yield (
            "The difference does not exceed seed noise, and is so small beside it that "
            f"{_MOST_SEEDS} seeds would not settle it."
        )


def _command(count: int, results: Results) -> str:
    """Return the command that keeps the fresh seeds so far, and adds others up to `count`."""
    seeds = list(results.facts.confirm_seeds)
    taken = {*seeds, *results.runs["seed"]}
    seed = max(seeds)
    while len(seeds) < count:
        seed = (seed + 1) % 2**32
        if seed not in taken:
            seeds.append(seed)
    folder = str(results.facts.folder)
    override = f"search.confirm_seeds=[{','.join(map(str, seeds))}]"
    sweep = folder if "://" not in folder else "YOUR_SWEEP_FILE"
    return shlex.join(["blacksmith", "run", sweep, override, "--out", folder])


def _edges(winner: pd.Series, results: Results) -> Iterator[str]:
    for key, (low, high, is_log) in results.facts.ranges.items():
        value = winner.get(key, winner.get(f"{key}.start"))  # a plain forge rate is its start
        if pd.isna(value) or isinstance(value, str) or not low <= value <= high:
            continue
        scale = math.log if is_log else float
        place = (scale(value) - scale(low)) / (scale(high) - scale(low))
        if not _EDGE < place < 1 - _EDGE:
            yield (
                f"Warning: {key} lies at the {'low' if place < 0.5 else 'high'} edge of its range, "
                f"{low:g} to {high:g}. A wider range may hold a better value."
            )


def _noise(runs: pd.DataFrame, results: Results) -> Iterator[str]:
    complete = runs[(runs["role"] == "search") & (runs["candidate_state"] == "complete")]
    if complete["candidate"].nunique() < 2:
        return
    robust = f"val_{complete['candidate_scored_by'].iloc[0]}"
    column = {"clean": "val_clean", "seconds": "train_seconds"}.get(results.facts.objective, robust)
    scores = complete.pivot(index="candidate", columns="seed", values=column).dropna()
    if min(scores.shape) < 2:
        yield "Warning: with one seed each, the candidates' order may be seed noise alone."
    elif statistics.chance_of_such_spread(scores.to_numpy(float)) > 1 - _CONFIDENCE:
        yield f"Warning: all {len(scores)} complete candidates are within seed noise of each other."


def _text(value: Any) -> str:
    if pd.isna(value):
        return "none"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
