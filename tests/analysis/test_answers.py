"""A search's answer, on figures that can be checked by hand or against SciPy."""

import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import blacksmith
from blacksmith.analysis.compare.statistics import chance_of_such_spread, seeds_to_settle
from blacksmith.analysis.report.answers import search_answers

APART = [[0.30, 0.31], [0.40, 0.42], [0.20, 0.20]]


def search(tuned, default, scores=APART, rate=0.01):
    common = {"cell": "c", "method": "m", "outcome": "finished", "beats_majority": True}
    rows = []
    for label, lr, values in (("tuned", rate, tuned), ("default", 0.1, default)):
        for seed, value in enumerate(values, 1000):
            place = {"role": "confirm", "tuning": label, "candidate": 1, "seed": seed}
            rows.append(common | place | {"optimizer.lr": lr, "pgd10": 0.9, "cascade": value})
    for number, values in enumerate(scores):
        for seed, value in enumerate(values):
            place = {"role": "search", "candidate": number, "seed": seed, "val_cascade": value}
            rows.append(
                common | place | {"candidate_state": "complete", "candidate_scored_by": "cascade"}
            )
    runs = pd.DataFrame(rows).assign(run_id=[f"r{number}" for number in range(len(rows))])
    runs.attrs = {
        "folder": "my results",
        "searched": ["optimizer.lr"],
        "ranges": {"optimizer.lr": [1e-4, 1.0, True]},
        "confirm_seeds": list(range(1000, 1000 + len(tuned))),
    }
    return blacksmith.Results(runs)


def answer(*figures, **keys):
    return " ".join(search_answers(search(*figures, **keys))["c"])


def test_seeds_are_compared_as_pairs_in_the_answer_and_in_the_table():
    tuned, default = [0.22, 0.43, 0.625], [0.20, 0.40, 0.60]
    assert stats.ttest_ind(tuned, default).pvalue > 0.5
    low, high = 100 * np.array(stats.ttest_rel(tuned, default).confidence_interval())
    text = answer(tuned, default)
    assert "Candidate #1 won, with optimizer.lr = 0.01 (default 0.1)." in text
    assert "its cascade is 42.50% against the defaults' 40.00%" in text
    assert f"+2.50 points, with a paired 95% interval from {low:+.2f} to {high:+.2f}" in text
    assert text.endswith("The gain exceeds seed noise.")
    row = blacksmith.summarize(search(tuned, default), baseline="default", metrics="cascade").iloc[
        0
    ]
    assert (row["difference_low"], row["difference_high"]) == pytest.approx((low, high))
    assert "Keep the defaults" in answer(default, tuned)


def test_an_open_question_comes_with_the_command_that_settles_it():
    text = answer([0.30, 0.34, 0.32], [0.30, 0.30, 0.30])  # a gain of one standard deviation
    assert "about 10 seeds would settle it" in text  # as in tables of the paired t-test's power
    seeds = ",".join(map(str, range(1000, 1010)))
    expected = ["run", "my results", f"search.confirm_seeds=[{seeds}]", "--out", "my results"]
    assert shlex.split(text.partition("blacksmith")[2]) == expected
    assert "50 seeds would not settle it" in answer([0.2, 0.401], [0.3, 0.3])
    assert "One seed cannot" in answer([0.4], [0.3])
    assert "too coarse" in answer([0.4, 0.5], [0.3, 0.4])
    assert seeds_to_settle(0.5, 1, 100) == 34


def test_a_seed_without_a_result_is_left_out_aloud():
    text = answer([0.3, 0.4, 0.45], [0.2, np.nan, 0.3])
    assert "On 2 fresh seeds" in text
    assert "Left out: 1 of 3 seeds" in text


def test_the_warnings():
    figures = [0.3, 0.4], [0.2, 0.25]
    assert "Warning" not in answer(*figures)
    assert "at the low edge of its range" in answer(*figures, rate=1.2e-4)
    assert "at the high edge of its range" in answer(*figures, rate=0.7)
    assert "within seed noise" in answer(*figures, scores=[[0.3, 0.4], [0.41, 0.3], [0.3, 0.35]])
    by_pgd = search(*figures)
    del by_pgd.runs["cascade"]
    assert "pgd10 can flatter" in " ".join(search_answers(by_pgd)["c"])
    assert "with one seed each" in answer(*figures, scores=[[0.3], [0.4]])


def test_for_two_recipes_the_analysis_of_variance_is_the_paired_t_test():
    scores = np.random.RandomState(0).rand(2, 6)
    assert chance_of_such_spread(scores) == pytest.approx(stats.ttest_rel(*scores).pvalue)
    assert chance_of_such_spread(np.full((3, 2), 0.1)) == 1


def test_a_winner_that_collapses_more_often_is_not_advised():
    found = search([0.48, 0.49, 0.30], [0.45, 0.455, 0.45])
    found.runs.loc[2, "outcome"] = "collapsed"
    text = " ".join(search_answers(found)["c"])
    assert "On 2 fresh seeds without a collapse, its cascade is 48.50%" in text
    assert "the defaults in 0 of 3 runs (a chance of 0% to 63%)" in text
    assert "keep the defaults" in text


def test_seeds_that_agree_settle_nothing_on_few_test_images():
    found = search([0.27, 0.37], [0.30, 0.40])
    found.runs["cascade_images"] = 133
    assert "the noise of 133 test images" in " ".join(search_answers(found)["c"])
