"""The test that a confirmation may repeat after every pair."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

from blacksmith.analysis.compare.sequential import _decisive_t, judge, pairs_needed, risk_of


def pairs(gains):
    return [(gain, 0.0) for gain in gains]


@pytest.mark.parametrize("count", [5, 12])
def test_the_threshold_is_where_the_bayes_factor_reaches_one_over_the_risk(count):
    t = _decisive_t(count, 0.04)

    def under(effect):
        density = stats.nct.pdf(t, count - 1, effect * math.sqrt(count))
        return density * stats.halfnorm.pdf(effect, scale=math.sqrt(2.5))

    assert integrate.quad(under, 0, 12)[0] / stats.t.pdf(t, count - 1) == pytest.approx(25, 1e-3)


def test_looking_after_every_pair_seldom_finds_a_gain_that_is_not_there():
    gains = np.random.default_rng(0).normal(size=(400, 40))
    false = sum(judge(pairs(row), risk_of(1), 0).low > 0 for row in gains)
    assert 0 < false <= 0.05 * len(gains)


def test_all_attempts_together_risk_under_five_percent():
    assert sum(map(risk_of, range(1, 10_000))) < 0.05


def test_the_pairs_said_to_be_needed_mostly_suffice():
    gains = np.random.default_rng(0).normal(1, size=(200, pairs_needed(1, risk_of(1))))
    assert np.mean([judge(pairs(row), risk_of(1), 0).verdict == "use" for row in gains]) > 0.75


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([5, 6, 5.5, 6.5, 5], "use"),
        ([-5, -6, -5.5, -6.5, -5], "keep"),
        ([5, 6], "unsettled"),
        ([3] * 9, "unsettled"),  # equal gains say nothing of the noise
        ([], "unsettled"),
    ],
)
def test_a_verdict_needs_several_pairs_that_differ(gains, verdict):
    assert judge(pairs(gains), risk_of(1), 0.5).verdict == verdict
