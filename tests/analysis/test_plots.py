import numpy as np
import pandas as pd

import blacksmith
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.plots import all_plots
from blacksmith.analysis.report.page import compute_spent


def sweep_over_epsilon():
    outcomes = ["finished", "collapsed", "finished"] + ["finished"] * 3
    runs = pd.DataFrame(
        {"run_id": list("uvwxyz"), "method": ["$a"] * 3 + ["b"] * 3, "epsilon": [0.1, 0.2, 0.3] * 2}
        | {"outcome": outcomes, "collapse_epoch": [None, 1, *[None] * 4], "epochs": 4}
        | {"epochs_done": [4, 2, 4, 4, 4, 4], "train_seconds": [4, 2, 4, 8, 8, 8], "clean": 0.9}
        | {"pgd10": [0.5, 0.1, 0.2, 0.6, 0.4, 0.3], "pgd10@0.05": 0.7}
    )
    epochs = pd.DataFrame(
        {"run_id": run.run_id, "epoch": epoch, "val_clean": 0.9, "val_fgsm": 0.5, "val_pgd": 0.4}
        | {"lr": 0.1, "forge_rate": 0.5, "gamma_star": 1.5}
        for run in runs.itertuples()
        for epoch in range(run.epochs_done)
    )
    return blacksmith.Results(runs, epochs)


def test_plots_show_the_runs_own_numbers():
    plots = {plot.name: plot.figure for plot in all_plots(Summary(sweep_over_epsilon()))}
    assert {
        "gamma-star",
        "schedule-lr",
        "schedule-forge-rate",
        "pgd10-against-epsilon",
        "radar-1",
        "pareto-1",
    } <= set(plots)
    # An ε above a collapse is not safe, even if its own run held.
    assert [bar.get_width() for bar in plots["largest-epsilon"].axes[0].patches] == [0.1, 0.3]
    first_method = plots["accuracy-against-epsilon"].axes[0].lines[0]
    np.testing.assert_allclose(
        first_method.get_xydata().astype(float), [[0.1, 50], [0.2, 10], [0.3, 20]]
    )
    marks = {
        line.get_marker(): line.get_xydata().tolist()
        for line in plots["probe-curves"].axes[1].lines
    }
    assert marks["x"] == marks["s"] == [[1, 40]]


def test_plots_are_written_as_png_and_pdf(tmp_path):
    runs = blacksmith.Results(sweep_over_epsilon().runs.query("epsilon == 0.1"))
    files = blacksmith.save_plots(runs, out=tmp_path / "plots")
    assert {(file.suffix, file.read_bytes()[1:4]) for file in files} == {
        (".png", b"PNG"),
        (".pdf", b"PDF"),
    }


def test_compute_saved():
    assert (
        compute_spent(sweep_over_epsilon().runs)["Saved by stopping lost runs"]
        == "2 epochs, about 2 s"
    )


def test_accuracy_against_the_forge_rate_has_a_line_for_each_set_of_weights():
    runs = pd.DataFrame(
        {"method": "blacksmith", "seed": seed, "select": "best"}
        | {"method.forge_rate.schedule": schedule, "method.forge_rate.start": rate}
        | {"cascade": 0.3 + 0.02 * seed, "cascade (last weights)": rate / 4}
        for schedule, rate in [("constant", 1), ("constant", 0), ("constant", 0.5), ("step", 0.66)]
        for seed in (0, 1)
    )
    plots = {plot.name: plot.figure for plot in all_plots(Summary(blacksmith.Results(runs)))}
    figure = plots["accuracy-against-forge-rate"]
    names = [text.get_text() for text in figure.legends[0].texts]
    assert names == ["cascade (best weights)", "cascade (last weights)"]
    best, last = figure.axes[0].containers
    np.testing.assert_allclose(last[0].get_xydata().astype(float), [[0, 0], [0.5, 12.5], [1, 25]])
    bar = best[2][0].get_segments()[0][:, 1]
    np.testing.assert_allclose(bar, [31 - 12.706, 31 + 12.706], atol=1e-3)
