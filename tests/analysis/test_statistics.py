import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from blacksmith.analysis.compare.statistics import (
    Sample,
    deviation,
    pareto_front,
    student_margin,
    welch_margin,
)

seeds = st.lists(st.integers(0, 1000), min_size=2, max_size=6, unique=True)


def sample(values):
    return Sample(*(np.array([v]) for v in (np.mean(values), np.var(values, ddof=1), len(values))))


@given(seeds, seeds)
def test_intervals_equal_scipy_s(first, second):
    alone = stats.ttest_1samp(first, 0).confidence_interval(0.95)
    assert student_margin(sample(first), 0.95)[0] == pytest.approx((alone.high - alone.low) / 2)
    gap = stats.ttest_ind(first, second, equal_var=False).confidence_interval(0.9)
    assert welch_margin(sample(first), sample(second), 0.9)[0] == pytest.approx(
        (gap.high - gap.low) / 2
    )


@given(seeds, st.sampled_from([0, 1]))
def test_deviation(values, ddof):
    assert deviation(sample(values), ddof)[0] == pytest.approx(np.std(values, ddof=ddof))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=12))
def test_the_pareto_front_is_what_nothing_dominates(points):
    def is_beaten(cost, gain):
        return any(c <= cost and g >= gain and (c, g) != (cost, gain) for c, g in points)

    front = pareto_front(*zip(*points, strict=True))
    assert set(front) == {n for n, point in enumerate(points) if not is_beaten(*point)}
