"""Tables and figures for a paper: the papers' names, a spec file, and the report's findings."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import blacksmith
from blacksmith.analysis.choices import palette
from blacksmith.analysis.choices.naming import Naming
from blacksmith.analysis.choices.options import Options
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.plots import paper
from blacksmith.analysis.report.findings import findings
from blacksmith.trainable.methods.registry import METHODS, is_built_in
from tests.manual import compile_latex, needs_latex
from tests.support import ROOT, command

SPEC = """
format: latex
caption: 50% & more, at ε = 8/255
label: tab:main
columns: [epsilon, metric]
metrics: [pgd30x3, clean]
only: {method: [n_fgsm, fgsm_rs]}
order: {epsilon: [16/255]}
names: {n_fgsm: Ours_1, clean: Natural}
digits: {pgd30x3: 1, clean: 0}
latex: {RS-FGSM: 'RS-FGSM$^{a}$'}
"""


@pytest.fixture
def grid():
    rows = [
        {
            "method": method,
            "epsilon": levels / 255,
            "seed": seed,
            "clean": 0.8,
            "pgd30x3": mean - levels / 100 + seed / 50,
        }
        for method, mean in (("fgsm_rs", 0.4), ("pgd2", 0.7), ("n_fgsm", 0.5))
        for levels in (8, 16)
        for seed in (0, 1)
    ]
    return blacksmith.Results(pd.DataFrame(rows).assign(dataset="cifar10", model="wrn_28_10"))


def test_latex_has_the_papers_names_a_caption_and_a_label(grid):
    text = blacksmith.report(grid, format="latex")
    for name in (
        "RS-FGSM",
        "N-FGSM",
        "PGD-2",
        "PGD-30-3",
        "CIFAR-10, WRN-28-10",
        "over 2 seeds",
        r"\label{tab:results}",
    ):
        assert name in text
    assert r"\_" not in text
    assert "fgsm_rs" in blacksmith.report(grid)


def test_every_method_has_a_name_of_its_own():
    keys = [key for key in METHODS if is_built_in(METHODS[key])]
    names = {Naming(as_in_papers=True).value("method", key) for key in keys}
    assert len(names) == len(keys)
    assert not names & set(keys)


def test_a_spec_chooses_rows_columns_order_names_and_digits(grid, tmp_path):
    (tmp_path / "table.yaml").write_bytes(SPEC.replace("\n", "\r\n").encode("utf-8-sig"))
    grid.runs.to_csv(tmp_path / "runs.csv", index=False)
    lines = command(
        "report", tmp_path / "runs.csv", "--spec", tmp_path / "table.yaml"
    ).out.splitlines()
    assert r"\caption{50\% \& more, at $\varepsilon$ = 8/255}" in lines
    assert r"\label{tab:main}" in lines
    heading, _, titles, _, ours, theirs = lines[
        lines.index(r"\toprule") + 1 : lines.index(r"\bottomrule")
    ]
    assert re.findall(r"\d+/255", heading) == ["16/255", "8/255"]
    assert titles == r"Method & PGD-30-3 & Natural & PGD-30-3 & Natural \\"
    assert ours.startswith(r"Ours\_1 & \textbf{35.0$\pm$1.4} & 80$\pm$0 & \textbf{43.0")
    assert theirs.startswith(r"RS-FGSM$^{a}$ & 25.0$\pm$1.4")
    flagged = command(
        "report",
        tmp_path / "runs.csv",
        "--spec",
        tmp_path / "table.yaml",
        "--format",
        "md",
        "--digits",
        3,
    )
    assert "| Ours_1 | **35.000 ± 1.414** |" in flagged.out


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("captoin: x", "Did you mean 'caption'"),
        ("digits: many", "digits = 'many'"),
        ("names: {n_fgms: x}", "Did you mean 'n_fgsm'"),
        ("only: {method: pgd3}", "Did you mean 'pgd2'"),
        ("order: {epsilon: [4/255]}", "there is no epsilon '4/255'"),
        ("names: {n_fgsm: A, pgd2: A}", "two rows would have the same name"),
        ("hide: [method]", "two rows would have the same name"),
        ("label: 'a}b'", "use only letters"),
        ("rows: [a", "is not valid YAML"),
        ("- rows", "expected a mapping"),
    ],
)
def test_a_bad_spec_names_the_cause(grid, tmp_path, spec, message):
    (tmp_path / "table.yaml").write_text(spec)
    with pytest.raises(blacksmith.InputError, match=message):
        blacksmith.report(grid, spec=tmp_path / "table.yaml")


def test_hidden_notes_stay_in_the_latex_as_comments(grid):
    runs = blacksmith.Results(grid.runs.assign(masking=["FGSM below PGD"] + [""] * 11))
    lines = blacksmith.report(runs, format="latex", hide="notes").splitlines()
    assert [line[0] for line in lines if "Masking check" in line] == ["%"]


def assert_fits_the_page(folder, table):
    """Without graphicx nothing shrinks it, so its own width is measured."""
    measured = table.replace(
        r"\end{table}", r"\sbox0{\sweeptable}\typeout{width \the\wd0}\end{table}"
    )
    log = compile_latex(folder, measured)
    assert 100 < float(re.search(r"width ([\d.]+)pt", log)[1]) <= 345
    assert "Overfull" not in log
    assert "too large" not in log


@needs_latex
def test_the_latex_of_a_search_compiles(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "search")
    table = command("report", folder, "--format", "latex").out
    assert "tuned" in table
    assert_fits_the_page(tmp_path, table)


@needs_latex
def test_the_latex_of_the_published_runs_compiles(shared, tmp_path):
    table = blacksmith.report(shared / "reference/published/fastat-runs.csv", format="latex")
    assert table.count("FGSM-MEP-CS") == 2
    assert_fits_the_page(tmp_path, table)


def with_curves():
    """Recipe a has a seed that is stopped after epoch 1."""
    curves = {"a0": [0.2, 0.0], "a1": [0.4, 0.4, 0.5, 0.6], "b0": [0.1] * 4, "b1": [0.3] * 4}
    runs = pd.DataFrame({"run_id": list(curves), "method": list("aabb"), "seed": [0, 1] * 2})
    runs = runs.assign(epochs=4, epochs_done=[2, 4, 4, 4], pgd10=[0.2, 0.6, 0.1, 0.3], masking="")
    runs = runs.assign(
        outcome=["collapsed", *["finished"] * 3], collapse_epoch=[1, None, None, None]
    )
    rows = [
        (run, epoch, value) for run, values in curves.items() for epoch, value in enumerate(values)
    ]
    return blacksmith.Results(runs, pd.DataFrame(rows, columns=["run_id", "epoch", "val_pgd"]))


def test_a_curve_s_mean_ends_where_its_first_seed_is_stopped():
    figure = paper.curves(Summary(with_curves()), Options()).figure
    drawn = [np.round(line.get_ydata(), 6).tolist() for line in figure.axes[0].lines]
    assert drawn == [[30, 20], [0], [40, 50, 60], [20] * 4]
    band = figure.axes[0].collections[1].get_paths()[0].vertices[:, 1]
    assert [band.min(), band.max()] == pytest.approx([20 - 200**0.5, 20 + 200**0.5])
    means = [figure.axes[0].lines[place] for place in (0, 3)]
    assert [line.get_color() for line in means] == [palette.colour(0), palette.colour(1)]
    assert (
        len({line.get_marker() for line in means})
        == len({line.get_linestyle() for line in means})
        == 2
    )


def test_a_metric_against_a_setting_has_the_table_s_figures(grid):
    baseline = pd.DataFrame({"method": "natural", "seed": [0, 1], "pgd30x3": [0.0, 0.02]})
    runs = blacksmith.Results(pd.concat([grid.runs, baseline], ignore_index=True))
    axes = paper.against_setting(Summary(runs, ["epsilon"]), Options(x="epsilon")).figure.axes[0]
    points, _, (bars,) = axes.containers[0]
    assert points.get_xydata() == pytest.approx(np.array([[8 / 255, 33], [16 / 255, 25]]))
    assert np.ptp(bars.get_segments()[0][:, 1]) == pytest.approx(2 * 2**0.5)
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["8/255", "16/255"]
    assert (len(axes.containers), axes.lines[-1].get_ydata()[0]) == (3, pytest.approx(1))


def test_a_figure_is_a_column_wide_and_the_same_each_time(grid, tmp_path):
    grid.runs.to_csv(tmp_path / "runs.csv", index=False)
    for name in ("a.pdf", "b.pdf", "c.png"):
        done = command(
            "plot", tmp_path / "runs.csv", "--x", "epsilon", "--ci", "--out", tmp_path / name
        )
    assert "95% interval" in done.out
    assert (tmp_path / "a.pdf").read_bytes() == (tmp_path / "b.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 234 " in (tmp_path / "a.pdf").read_bytes()
    assert b"Type3" not in (tmp_path / "a.pdf").read_bytes()
    assert Image.open(tmp_path / "c.png").width == 975


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "have no epochs"),
        ({"x": "dataset"}, "a setting in which the runs differ"),
        ({"x": "epsilon", "y": "clean,pgd30x3,seed"}, "9 lines"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why(grid, tmp_path, options, message):
    with pytest.raises(blacksmith.InputError, match=message):
        blacksmith.plot(grid, out=tmp_path / "a.pdf", **options)


def test_the_findings_say_whether_a_lead_exceeds_seed_noise(grid):
    first, _ = findings(Summary(grid))
    # Three pairs share the 5%, and three recipes of two seeds have three degrees of freedom.
    margin = stats.t.ppf(1 - 0.025 / 3, 3) * 2**0.5
    assert first.startswith(
        "On ε = 8/255: pgd2 is the best of 3 recipes, with 63.00% under pgd30x3. Among runs that "
        "did not collapse, it leads n_fgsm by 20.00 points, which exceeds seed noise (95% interval "
        f"from {20 - margin:+.2f} to {20 + margin:+.2f})."
    )
    lead, collapses, flags = findings(Summary(with_curves()))
    assert "Too few runs did not collapse to test its lead over b" in lead
    assert collapses.startswith("1 of 4 runs collapsed: a seed=0 in epoch 1.")
    assert flags.startswith("No run was flagged")
    assert (
        "one seed cannot tell"
        in findings(
            Summary(blacksmith.Results(grid.runs.query("seed == 0").reset_index(drop=True)))
        )[0]
    )


def test_recipes_on_different_models_are_no_contest():
    results = with_curves()
    runs = results.runs.assign(model=list("xxyy"), masking=["", "", "", "FGSM below PGD"])
    text = " ".join(findings(Summary(blacksmith.Results(runs))))
    assert "each model is judged by itself" in text
    assert "best" not in text
    assert "Flagged for masked gradients (FGSM below PGD): y b seed=1." in text


def test_any_number_of_colours_differ():
    assert len({palette.colour(number) for number in range(200)}) == 200
