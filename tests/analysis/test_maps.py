"""Maps and trends over numeric axes."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import blacksmith
from blacksmith.analysis.compare.axes import largest_safe_epsilons, trends
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.compare.statistics import slope_within
from blacksmith.analysis.plots.maps import two_axis_maps
from blacksmith.analysis.report.findings import findings

RATE = "method.forge_rate.start"


def grid(accuracy, seeds=3, **columns):
    points = itertools.product([0.1, 0.2, 0.3], [0, 0.25, 0.5, 1], range(seeds))
    runs = pd.DataFrame(points, columns=["epsilon", RATE, "seed"]).assign(method="blacksmith")
    return runs.assign(cascade=accuracy, **columns)


def summary(runs):
    return Summary(blacksmith.Results(runs))


def test_a_trend_that_no_pair_of_means_shows_is_found_on_all_runs():
    noise = np.random.default_rng(0).normal(0, 0.05, 36)
    runs = grid(lambda r: 0.6 - r["epsilon"] + 0.1 * r[RATE] + noise)
    of_radius, of_rate = trends(summary(runs), 0.95)
    assert abs(of_radius.change + 20) < of_radius.margin
    assert abs(of_rate.change - 10) < of_rate.margin < of_rate.change
    assert findings(summary(runs))[1].startswith(
        "Robustness rises with forge_rate.start. From 0 to 1,"
    )


def test_on_one_line_the_slope_is_that_of_least_squares():
    x, y = np.arange(40.0), np.random.default_rng(0).normal(size=40)
    slope, margin = slope_within(x, y, np.zeros(40), np.nan, 0.95)
    fit = stats.linregress(x, y)
    assert slope == pytest.approx(fit.slope)
    assert margin == pytest.approx(stats.t.ppf(0.975, 38) * fit.stderr, rel=0.25)


@pytest.mark.parametrize("collapses", [0, 0.25])
def test_grids_without_a_trend_seldom_claim_one(collapses):
    random = np.random.default_rng(0)
    claims = []
    for _ in range(120):
        healthy = random.normal(0.4, 0.02, 36)
        found = trends(summary(grid(np.where(random.random(36) < collapses, 0.02, healthy))), 0.95)
        claims.append(any(abs(trend.change) > trend.margin for trend in found))
    assert len(found) == 2
    assert np.mean(claims) <= 0.05


def test_the_map_shows_controls_collapses_failed_starts_and_the_largest_safe_radius():
    runs = grid(lambda r: 0.4 + r["seed"] / 100, outcome="finished")
    runs.loc[(runs[RATE] == 0) & (runs["epsilon"] == 0.2) & (runs["seed"] < 2), "outcome"] = (
        "collapsed"
    )
    runs.loc[runs["epsilon"] == 0.3, "outcome"] = "never_robust"
    control = runs[runs[RATE] == 1].assign(method="pgd2", **{RATE: np.nan})
    whole = summary(pd.concat([runs, control], ignore_index=True))
    assert largest_safe_epsilons(whole).tolist() == [0.1, 0.2, 0.2, 0.2, 0.2]

    (plot,) = two_axis_maps(whole)
    above, below = plot.figure.axes
    assert {text.get_text() for text in above.texts} == {"41.0\n[39, 43]"}
    texts = {tuple(text.get_position()): text.get_text() for text in below.texts}
    assert (texts[0, 1], texts[4, 2]) == ("2/3\n[9, 99]", "0/3  3N\n[0, 63]")
    assert below.get_xticklabels()[-1].get_text() == "safe ε: 0.2\npgd2"
    assert trends(whole, 0.95)[1].runs == 36
