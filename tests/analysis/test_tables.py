import html
import io
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blacksmith
from tests.manual import compile_latex, needs_latex

AWKWARD = [
    "<script>alert(1)</script>",
    "a|b *c* _d_",
    r"50% & \input{x} $^#~",
    "=1+1",
    "[λ] é 日本",
]


def results(**columns):
    return blacksmith.Results(pd.DataFrame(columns))


def row_of(text, label):
    return re.split(r"\s{2,}", next(line for line in text.splitlines() if line.startswith(label)))


def test_the_published_runs_give_the_published_cells(shared):
    folder = shared / "reference/published"
    ours = pd.read_csv(io.StringIO(blacksmith.report(folder / "fastat-runs.csv", format="csv")))
    theirs = pd.read_csv(folder / "fastat-tables.csv").query("dataset != 'tiny-imagenet'")
    both = theirs.merge(ours, on=["dataset", "method", "metric"])
    assert len(both) == len(theirs) == 2 * 21 * 8
    for column in ("mean", "std"):
        assert (both[f"{column}_x"] - both[f"{column}_y"]).abs().max() <= 0.01
    assert ours["collapsed"].isna().all()
    text = " ".join(blacksmith.report(folder / "fastat-runs.csv").split())
    assert "cifar10: fgsm_rs_cs, fgsm_uap, liet, nu_at, pgd_at_wa." in text
    assert "cifar100: n_aaer, fgsm_rs_cs, liet, pgd_at_wa." in text


@pytest.mark.parametrize(
    ("ddof", "cell", "word"), [(0, "9.93 ± 14.05", "population"), (1, "9.93 ± 17.21", "sample")]
)
def test_the_caption_says_which_deviation(tmp_path, ddof, cell, word):
    (tmp_path / "runs.csv").write_text("method,pgd30x3\nfgsm,29.8\nfgsm,0\nfgsm,0\n")
    text = blacksmith.report(tmp_path / "runs.csv", ddof=ddof)
    assert row_of(text, "fgsm") == ["fgsm", cell, "3/3"]
    assert word in text


def test_every_outcome_is_counted_or_marked():
    runs = results(
        method="a",
        seed=range(7),
        outcome="finished finished collapsed diverged pruned failed unfinished".split(),
        rescues=[0, 1, 0, 0, 0, 0, 0],
        epochs=10,
        epochs_done=[10, 13, 4, 1, 3, 0, 2],
        pgd10=[0.5, 0.4, 0.2, 0.1, 0.9, None, None],
        train_seconds=[10, 14, 4, 1, 3, None, 2],
    )
    expected = ["a", "30.00 ± 18.26", "12.00 ± 2.83 (n=2)", "4/7", "1/4", "1S 1D 1R 1P 1F 1M"]
    assert row_of(blacksmith.report(runs), "a ") == expected


@pytest.mark.parametrize("ddof", [0, 1])
def test_one_seed_has_no_spread_and_a_missing_value_is_not_zero(ddof):
    runs = results(method=["a", "b"], clean=[0.5, 0.4], pgd10=[0.2, None])
    assert row_of(blacksmith.report(runs, ddof=ddof), "b ") == ["b", "40.00", "–", "1/1"]
    assert "b,pgd10,,,0," in blacksmith.report(runs, format="csv", ddof=ddof)


def test_search_runs_are_not_tabled():
    runs = results(method="a", seed=[0, 1], role=["search", "confirm"], clean=[0.9, 0.5])
    assert blacksmith.summarize(runs)[["mean", "n"]].to_numpy().tolist() == [[50, 1]]


@given(st.lists(st.tuples(*[st.sampled_from([0.0, 1.0, None])] * 3), min_size=1, max_size=12))
def test_runs_are_pooled_exactly_when_all_their_settings_agree(settings):
    runs = pd.DataFrame(settings, columns=["lr", "method.step_ratio", "batch_size"], dtype=float)
    summary = blacksmith.summarize(
        blacksmith.Results(runs.assign(method="a", clean=0.5)), rows="method"
    )
    assert sorted(summary["n"]) == sorted(map(settings.count, set(settings)))


def test_pooling_happens_only_when_asked_and_is_said():
    runs = results(method="a", lr=[0.1, 0.2], clean=[0.4, 0.6])
    text = blacksmith.report(runs, pool="lr")
    assert row_of(text, "a ")[1] == "50.00 ± 14.14"
    assert "differ in lr are pooled" in text


def test_different_image_counts_are_never_pooled():
    runs = results(method="a", seed=[0, 1], autoattack=[0.4, 0.5], autoattack_images=[100, 1000])
    assert blacksmith.summarize(runs).set_index("metric")["mean"].to_dict() == {
        "autoattack [100 images]": 40,
        "autoattack [1000 images]": 50,
    }


def test_notes_say_where_a_comparison_is_uneven():
    runs = results(
        method=["a", "b"], epochs=[100, 50], clean=0.5, train_seconds=1.0,
        precision_used=["bf16", "fp32"], device=["A100", "cpu"], shared_gpu=[True, False],
        masking=["FGSM below PGD", ""],
    )  # fmt: skip
    text = " ".join(blacksmith.report(runs).split())
    for phrase in (
        "epochs (100 for a, 50 for b)",
        "differ in their precision",
        "several devices",
        "shared",
        "FGSM below PGD: a.",
    ):
        assert phrase in text
    even = results(method=list("aabb"), epochs=[100, 50] * 2, clean=0.5)
    assert "protocol" not in blacksmith.report(even)


GRID = results(
    method=["a"] * 4 + ["b"] * 4,
    epsilon=[16 / 255, 16 / 255, 8 / 255, 8 / 255] * 2,
    seed=[0, 1] * 4,
    clean=[0.6, 0.62, 0.8, 0.82, 0.7, 0.72, 0.7, 0.72],
    pgd30x3=[0.2, 0.22, 0.4, 0.42, 0.1, 0.12, 0.5, 0.52],
    train_seconds=[1.0] * 4 + [2.0] * 4,
)


def test_blacksmith_s_layout_with_the_best_of_each_epsilon_in_bold():
    lines = blacksmith.report(GRID, layout="blacksmith", format="markdown").splitlines()
    assert lines[2] == "| method |  | ε = 8/255 | ε = 16/255 |"
    assert lines[4:6] == [
        "| a | clean | **81.00 ± 1.41** | 61.00 ± 1.41 |",
        "|  | pgd30x3 | 41.00 ± 1.41 | **21.00 ± 1.41** |",
    ]


def test_fastat_s_layout_and_chosen_axes():
    text = blacksmith.report(GRID, layout="fastat", format="markdown")
    assert "| a | 8/255 | **81.00 ± 1.41** | 41.00 ± 1.41 | 1.00 ± 0.00 | 2/2 |" in text
    turned = blacksmith.report(GRID, rows="epsilon", columns="method,metric", metrics="clean")
    assert row_of(turned, "8/255") == ["8/255", "81.00 ± 1.41*", "2/2", "71.00 ± 1.41", "2/2"]


def test_intervals_and_differences_from_the_baseline_at_the_same_epsilon():
    options = {"ci": True, "baseline": "a", "metrics": "pgd30x3", "layout": "fastat"}
    cells = row_of(blacksmith.report(GRID, **options), "b       8/255")
    # t is 12.706 with one degree of freedom, and 6.205 with two for each of two differences.
    assert cells[2:4] == ["51.00 ± 1.41 [38.29, 63.71]*", "+10.00 [+1.22, +18.78]†"]


def test_published_figures_stay_apart_and_match_the_variant():
    runs = results(
        dataset="cifar10", method="blacksmith", schedule="cyclic", epsilon=[8 / 255, 8 / 255],
        autoattack=0.99, **{"method.forge_rate.schedule": ["step", "constant"]},
        **{"method.forge_rate.start": 0.66, "method.forge_rate.end": [0.33, None]},
    )  # fmt: skip
    summary = blacksmith.summarize(runs, compare="blacksmith")
    assert summary["mean"].tolist() == [99, 99]
    assert summary["published_mean"].fillna(-1).tolist() == [40.5, -1]
    assert "*40.50 ± 0.67*" in blacksmith.report(runs, compare="blacksmith", format="markdown")
    assert "No published figure" in blacksmith.report(GRID, compare="fastat")


def test_the_built_in_figures_are_the_papers_own(shared):
    folder = shared / "reference/published"
    built_in, from_file = (
        blacksmith.summarize(folder / "fastat-runs.csv", compare=source)
        for source in ("fastat", str(folder / "fastat-tables.csv"))
    )
    pd.testing.assert_frame_equal(built_in, from_file)
    assert (built_in["published_mean"] - built_in["mean"]).abs().max(skipna=False) <= 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "claen"}, "Did you mean 'clean'"),
        ({"rows": "metod"}, "Did you mean 'method'"),
        ({"baseline": "zzz"}, "no baseline 'zzz'"),
        ({"format": "pdf"}, "no format"),
        ({"ddof": 2}, "ddof"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(blacksmith.InputError, match=message):
        blacksmith.report(GRID, **options)


def awkward():
    return results(method=AWKWARD, clean=0.5, pgd10=[0.1, 0.2, 0.3, 0.4, 0.5], train_seconds=1.0)


def test_names_stay_text():
    page = blacksmith.report(awkward(), format="html")
    assert "<script>" not in page
    assert all(name in html.unescape(page) for name in AWKWARD)
    markdown = blacksmith.report(awkward(), format="markdown")
    assert r"| a\|b \*c\* \_d\_ |" in markdown
    assert "<script>" not in markdown
    assert "\n'=1+1," in blacksmith.report(awkward(), format="csv")


@needs_latex
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_latex_compiles(tmp_path, packages):
    tables = [
        blacksmith.report(awkward(), format="latex"),
        blacksmith.report(GRID, format="latex", ci=True, baseline="a", compare="fastat"),
    ]
    compile_latex(tmp_path, *tables, packages=packages)
