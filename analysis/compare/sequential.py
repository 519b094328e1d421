"""A test of paired gains that stays valid however often it is repeated as more pairs come in.

Its evidence is the Bayes factor of a one-sided t-test with a half-normal prior on the effect size.
Without a true gain, the chance that this ever reaches 1/risk is at most the risk (Grünwald, de
Heide and Koolen, "Safe testing", 2024). A bound is the largest gain that the test would reject.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from blacksmith.common.facts import Verdict

FEWEST_PAIRS = 4  # fewer can never give enough evidence
MOST_PAIRS = 200  # that `pairs_needed` considers
_PRIOR_VARIANCE = 2.5  # of the true gain, in standard deviations of one pair's gain
_ROUNDING = 1e-12
_POWER_MARGIN = 0.84  # standard errors, for success in 4 tries of 5


class Judgement(NamedTuple):
    """What some pairs of runs say of a winner's gain over the defaults."""

    verdict: Verdict
    low: float  # the true gain is above this, and below `high`, each but for the risk
    high: float
    pairs_to_come: int  # that would settle it in 4 tries of 5, if the gain is as it looks


def risk_of(attempt: int) -> float:
    """Return the risk of a search's first or later attempt. All of them together stay under 5%."""
    return 0.04 / attempt**3


def judge(pairs: Sequence[tuple[float, float]], risk: float, negligible: float) -> Judgement:
    """Judge the winner's and the defaults' scores, in the order of their seeds.

    A gain is not worth having if it is under `negligible`, or under half the spread of the seeds.
    """
    gains = np.array([tuned - default for tuned, default in pairs])
    low, high = -math.inf, math.inf
    verdict: Verdict = "unsettled"
    needed = 2 * FEWEST_PAIRS
    for count in range(2, len(gains) + 1):
        mean, deviation = float(gains[:count].mean()), float(gains[:count].std(ddof=1))
        if deviation < _ROUNDING:  # equal gains only show that the test images are too few
            continue
        margin = _decisive_t(count, risk) * deviation / math.sqrt(count)
        low, high = max(low, mean - margin), min(high, mean + margin)
        worthwhile = max(negligible, deviation / math.sqrt(2) / 2)
        if low > 0:
            verdict = "use"
        elif high < worthwhile:
            verdict = "keep"
        needed = pairs_needed(max(mean, worthwhile - mean) / deviation, risk)
    to_come = max(1, needed - len(gains)) if verdict == "unsettled" else 0
    return Judgement(verdict, low, high, to_come)


def pairs_needed(effect: float, risk: float) -> int:
    """Return how many pairs show a gain of so many standard deviations in 4 tries of 5."""
    for count in range(FEWEST_PAIRS, MOST_PAIRS):
        if effect * math.sqrt(count) - _POWER_MARGIN >= _decisive_t(count, risk):
            return count
    return MOST_PAIRS


@cache
def _decisive_t(count: int, risk: float) -> float:
    """Return the t statistic at which so many pairs give enough evidence, if any does."""
    spread = 1 + count * _PRIOR_VARIANCE

    def excess_evidence(t: float) -> float:
        explained = t**2 / (t**2 + count - 1) * (1 - 1 / spread)
        is_positive = special.stdtr(count, math.sqrt(count * explained / (1 - explained)))
        two_sided = -math.log(spread) / 2 - count / 2 * math.log1p(-explained)
        return two_sided + math.log(2 * is_positive * risk)

    largest = 1e6
    if excess_evidence(largest) <= 0:
        return math.inf
    return optimize.brentq(excess_evidence, 0, largest)
