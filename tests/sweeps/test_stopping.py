"""ASHA's rungs, and both stopping rules on recorded curves."""

import io
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray.tune.schedulers import ASHAScheduler

import blacksmith
from blacksmith.sweeps.search.asha import Rungs
from blacksmith.sweeps.sweep_file.schema import Asha
from tests.support import command


@given(st.randoms(use_true_random=False), st.sampled_from([2, 2.5, 3]), st.integers(1, 5))
def test_with_a_quorum_of_one_it_decides_as_ray_does(random, reduction, grace):
    ours = Rungs(Asha(grace=grace / 20, reduction=reduction, quorum=1))
    theirs = ASHAScheduler("epoch", "score", "max", 20, grace, reduction)
    trials = [SimpleNamespace(trial_id=number, epoch=0) for number in range(8)]
    for trial in trials:
        theirs.on_trial_add(None, trial)
    while trials:
        trial, score = random.choice(trials), random.randint(0, 5) / 5
        trial.epoch += 1
        stops = (
            theirs.on_trial_result(None, trial, {"epoch": trial.epoch, "score": score}) == "STOP"
        )
        assert (ours.stops(trial.trial_id, trial.epoch, 20, score) or trial.epoch == 20) == stops
        if stops:
            trials.remove(trial)


def test_a_rung_needs_its_quorum_of_runs_that_did_not_collapse():
    rungs = Rungs(Asha(quorum=2))
    assert [rungs.stops(run, 1, 4, score) for run, score in enumerate([0.9, 0.2, 0.3])] == [
        False,
        False,
        True,
    ]
    rungs.forget(0)
    assert not rungs.stops(3, 1, 4, 0.3)


def test_the_detector_on_the_benchmark_s_curves(shared):
    folder = shared / "reference/curves"
    stops = pd.read_csv(
        io.StringIO(command("replay", folder / "fastat-curves.csv", "--format", "csv").out)
    )
    assert list(stops.columns) == ["dataset", "method", "seed", "outcome", "epoch"]
    runs = stops.merge(pd.read_csv(folder / "fastat-labels.csv"))
    assert len(runs) == 104
    assert ((runs["outcome"] == "collapsed") == (runs["label"] == "collapsed")).all()
    fallen = runs[runs["label"] == "collapsed"]
    assert fallen["epoch"].between(fallen["first_dip"] - 1, fallen["onset"] + 1).sum() == 21


def test_asha_s_defaults_on_the_cifar10_curves(shared):
    cells = blacksmith.replay(shared / "reference/curves/fastat-curves.csv", asha=True).cells
    cifar10 = cells.set_index("cell").loc["cifar10"]
    assert cifar10["runs"] == 63
    assert cifar10["spent (%)"] <= 55
    assert cifar10["points lost"] <= 0.5


@pytest.fixture
def curves(tmp_path):
    pgd = {0.1: [40, 42, 1, 50], 0.2: [30, 31, 32, 33]}
    rows = [("a", lr, epoch, 70, 55, value) for lr in pgd for epoch, value in enumerate(pgd[lr])]
    frame = pd.DataFrame(
        rows, columns=["Method", "lr", "Epoch", "val_clean", "val_fgsm", "val_pgd"]
    )
    frame[::-1].to_csv(tmp_path / "curves.csv", sep=";", decimal=",", index=False)
    return tmp_path / "curves.csv"


def test_replay_prices_a_stop(curves):
    replayed = blacksmith.replay(curves, probe_size=1000, classes=10)
    assert replayed.text("csv") == "method,lr,outcome,epoch\na,0.2,finished,\na,0.1,collapsed,2\n"
    assert replayed.lost.tolist() == pytest.approx([0, 8])
    assert replayed.cells.loc[0, ["epochs saved", "points lost"]].tolist() == pytest.approx([1, 17])


def test_replay_guesses_no_probe_size(curves):
    assert "give --probe-size" in command("replay", curves).err


@given(st.floats(0.01, 1), st.floats(1.05, 5), st.integers(1, 60))
def test_a_run_is_stopped_only_after_the_epochs_that_its_worker_is_told(grace, reduction, epochs):
    rungs = Rungs(Asha(grace=grace, reduction=reduction, quorum=1))
    for done in range(1, epochs + 1):
        rungs.stops("strong", done, epochs, 1.0)
    stops = [done for done in range(1, epochs + 1) if rungs.stops("weak", done, epochs, 0.0)]
    assert set(stops) <= set(rungs.stop_epochs("weak", epochs))
    assert len(rungs.stop_epochs("weak", epochs)) <= len(stops) + 1
