"""A table claims only what its seeds and its test images show."""

import numpy as np
import pandas as pd
import pytest

import blacksmith
from blacksmith.analysis.choices.options import Options
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.plots.paper import against_setting
from blacksmith.analysis.report.findings import findings


def results(by_method, metric="cascade", **columns):
    rows = [
        {"method": method, "seed": seed, metric: value / 100}
        for method, values in by_method.items()
        for seed, value in enumerate(values)
    ]
    return blacksmith.Results(pd.DataFrame(rows).assign(**columns))


def starred(source, metric="cascade"):
    lines = blacksmith.report(source, metrics=metric).splitlines()
    return [line.split()[0] for line in lines if "*" in line and not line.startswith("*")]


def equal_recipes(random, count, spreads=1.0):
    values = 50 + random.normal(size=(3, count)) * spreads
    return results({f"m{number}": column for number, column in enumerate(values.T)})


def test_a_star_is_shared_by_all_that_cannot_be_told_from_the_best():
    assert starred(results({"a": [40, 50], "b": [44, 45.9]})) == ["a", "b"]
    apart = {"a": [50, 50.5, 49.5], "b": [49.8, 50.2, 49.4], "c": [30, 31, 29], "d": [0, 0, 0]}
    assert starred(results(apart)) == ["a", "b"]
    assert starred(results({"a": [50], "b": [20]})) == []


def test_a_cpu_s_process_memory_is_not_ranked():
    memory = {"a": [92, 92.1], "b": [193, 193.1]}
    assert starred(results(memory, "peak_memory_gb", device="H100"), "peak_memory_gb") == ["a"]
    assert starred(results(memory, "peak_memory_gb", device="cpu: any"), "peak_memory_gb") == []


@pytest.mark.parametrize("count", [5, 22])
def test_equal_recipes_seldom_get_a_dagger_or_lose_their_star(count):
    random = np.random.RandomState(count)
    daggers = lost_stars = 0
    for _ in range(100):
        source = equal_recipes(random, count, spreads=random.uniform(0.5, 2, count))
        text = blacksmith.report(source, baseline="m0")
        daggers += "]†" in text
        lost_stars += text.count("*") - 1 < count
    assert daggers <= 9
    assert lost_stars <= 9


def test_seeds_that_agree_leave_the_noise_of_the_test_images():
    agreeing = {"a": [50, 50], "b": [47, 47]}
    table = blacksmith.summarize(results(agreeing, cascade_images=133), ci=True, baseline="a")
    binomial = 1.96 * 100 * np.sqrt(0.25 / 133)
    assert table["ci_high"][0] - 50 == pytest.approx(binomial, rel=0.05)
    assert table["difference_low"][1] < 0 < table["difference_high"][1]
    assert starred(results(agreeing, cascade_images=133)) == ["a", "b"]
    assert starred(results(agreeing, cascade_images=10_000)) == ["a"]

    unknown = blacksmith.summarize(results(agreeing), ci=True, baseline="a")
    assert unknown[["ci_low", "difference_low"]].isna().all(axis=None)
    assert "]†" not in blacksmith.report(results(agreeing), baseline="a")


@pytest.mark.parametrize(
    "second",
    [{"worst_case": [0.07, 0.07, 0.3, 0.3]}, {"cw": [0.07, 0.07, 0.7, 0.7]}],
    ids=["the worst case", "no attack is the strongest on both"],
)
def test_recipes_are_ranked_by_their_lowest_figure(second):
    source = results({"masked": [37, 37.2], "honest": [30, 30.2]}, "pgd10", **second)
    assert findings(Summary(source))[0].startswith("honest is the best")


def test_a_verdict_is_of_healthy_runs_and_states_the_chance_of_a_collapse():
    lucky = results({"risky": [48, 48.1, 47.9], "steady": [45, 45.1, 44.9]}, outcome="finished")
    verdict = findings(Summary(lucky))[0]
    assert "Among runs that did not collapse, it leads steady by 3.00 points" in verdict
    assert "risky in 0 of 3 runs (a chance of 0% to 63%)" in verdict

    outcomes = ["finished", "finished", "collapsed", *["finished"] * 3]
    fallen = results({"risky": [48, 48.1, 30], "steady": [45, 45.1, 44.9]}, outcome=outcomes)
    verdict = findings(Summary(fallen))[0]
    assert verdict.startswith("steady is the best")
    assert "it trails risky by 3.05 points" in verdict
    assert "risky in 1 of 3 runs (a chance of 1% to 91%)" in verdict


@pytest.mark.parametrize("condition", ["precision_used", "pretrained_digest"])
def test_runs_that_met_other_conditions_share_no_mean(condition):
    source = results({"a": [50, 40, 52]}, **{condition: ["x", "y", "x"]})
    source.runs.attrs["roles"] = {condition: "fact"}
    assert blacksmith.summarize(source)[["mean", "n"]].to_numpy().tolist() == [[51, 2], [40, 1]]


def test_times_of_two_devices_share_no_mean():
    source = results({"a": [50, 52]}, train_seconds=[10, 900], device=["H100", "cpu: any"])
    table = blacksmith.summarize(source).set_index("metric")["mean"].to_dict()
    assert table == {"cascade": 51, "train_seconds [H100]": 10, "train_seconds [cpu: any]": 900}


def test_a_schedule_is_named_whole_and_shares_nothing_with_a_constant():
    rates = {
        "method.forge_rate.schedule": ["step", "constant", "constant"],
        "method.forge_rate.start": [0.66, 0.66, 0.2],
        "method.forge_rate.end": [0.33, None, None],
    }
    runs = pd.DataFrame({"method": "blacksmith", "seed": 0, "cascade": [0.5, 0.4, 0.3], **rates})
    for shown in (runs, runs.drop(1)):
        text = blacksmith.report(blacksmith.Results(shown), rows="method.forge_rate.start")
        (line,) = [line for line in text.splitlines() if "50.00" in line]
        assert "0.66 → 0.33 (step)" in line

    summary = Summary(blacksmith.Results(runs.drop(1).reset_index(drop=True)), ["forge_rate"])
    (axes,) = against_setting(summary, Options(x="forge_rate")).figure.axes
    assert {tick.get_text() for tick in axes.get_xticklabels()} == {"0.66 → 0.33 (step)", "0.2"}
