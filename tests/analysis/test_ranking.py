"""A table does not flatter."""

import re

import pandas as pd
import pytest

import blacksmith
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.plots import all_plots


def results(**columns):
    return blacksmith.Results(pd.DataFrame(columns))


def over_seeds(**columns):
    """Each row as three seeds, which differ a little in every result."""
    rows = pd.DataFrame(columns)
    figures = list({"clean", "pgd10", "train_seconds"} & set(columns))
    seeds = [rows.assign(**rows[figures] + seed / 1000, seed=seed) for seed in range(3)]
    return blacksmith.Results(pd.concat(seeds, ignore_index=True))


def starred(text):
    """The rows that have a star, and how many."""
    return {
        line.split()[0]: line.count("*") for line in text.splitlines() if re.search(r"\d\*", line)
    }


def test_a_constant_classifier_is_marked_and_never_the_best():
    runs = over_seeds(
        method=["constant", "learnt"],
        clean=[0.9, 0.98],
        pgd10=[0.9, 0.7],
        train_seconds=[1.0, 2.0],
        beats_majority=[False, True],
    )
    text = blacksmith.report(runs)
    assert starred(text) == {"learnt": 3}
    assert re.search(r"constant .* 3C\n", text)
    assert "Pareto set of time and pgd10: learnt." in text


def test_a_constant_seed_does_not_win_a_star_for_its_method():
    runs = results(
        method=list("ab" * 20),
        pgd10=[0.9, 0.6, 0.5, 0.61] * 10,
        beats_majority=[False, True, True, True] * 10,
    )
    assert starred(blacksmith.report(runs)) == {"b": 1}


def test_a_constant_classifier_from_elsewhere_shows_by_its_numbers():
    runs = over_seeds(
        method=list("abc"), dataset="CIFAR-10", clean=[0.9, 0.1, 0.8], pgd10=[0.9, 0.09, 0.05]
    )
    assert starred(blacksmith.report(runs)) == {"c": 2}


@pytest.mark.parametrize(
    "difference",
    [
        {"pgd10_images": [133, 20]},
        {"pgd10_images": 133, "pgd10_attack": ["", "last iterate"]},
        {"model": ["small_cnn", "small_vit"]},
        {"model": "small_cnn", "model.args.width": [16, 64]},
        {"dataset": "folder", "data.path_digest": ["0a", "1b"]},
    ],
    ids=str,
)
def test_unlike_tests_are_not_ranked_together(difference):
    alike = {"method": ["a", "b"], "pgd10": [0.7, 0.2], "train_seconds": 1.0}
    assert starred(blacksmith.report(over_seeds(**alike), metrics="pgd10")) == {"a": 1}
    assert starred(blacksmith.report(over_seeds(**alike, **difference), metrics="pgd10")) == {}
    assert "Pareto" not in blacksmith.report(over_seeds(**alike, **difference))


def test_a_run_that_collapsed_and_was_then_pruned_counts_as_a_collapse():
    runs = results(
        method="a",
        seed=[0, 1, 2],
        outcome=["finished", "pruned", "pruned"],
        collapse_epoch=[None, 3, None],
        pgd10=[0.4, None, None],
    )
    assert blacksmith.summarize(runs)["collapsed"].tolist() == [1]
    assert re.search(r"1/3 +1/2 +2P", blacksmith.report(runs))


def test_only_a_run_that_had_robustness_to_lose_has_a_safe_epsilon():
    runs = results(
        method=["natural", "natural", "fgsm_rs", "fgsm_rs"],
        epsilon=[0.1, 0.2] * 2,
        outcome="finished",
        pgd10=[0, 0, 0.5, 0.1],
        beats_majority=[True, True, True, False],
    )
    figure = next(p.figure for p in all_plots(Summary(runs)) if p.name == "largest-epsilon")
    assert [bar.get_width() for bar in figure.axes[0].patches] == [0, 0.1]
