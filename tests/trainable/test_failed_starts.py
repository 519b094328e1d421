"""A run that never became robust has lost nothing, so it has an outcome of its own."""

import pytest

import blacksmith
from blacksmith.trainable.collapse.detector import Accuracies
from blacksmith.trainable.collapse.probe import Probe
from tests.support import finish, open_run, tiny

# Clean, FGSM, PGD and short cascade accuracy.
GAP, MASKED, ROBUST = (0.8, 0.6, 0.02, 0.01), (0.8, 0.6, 0.3, 0.05), (0.8, 0.6, 0.5, 0.45)
LUCKY = (0.8, 0.6, 0.15, 0.1)  # above the floor under PGD, but within the noise of 128 images


@pytest.mark.parametrize(
    ("epochs", "on_collapse", "outcome", "collapse_epoch", "trained"),
    [
        ([GAP, GAP, GAP], "continue", "never_robust", None, 3),
        ([GAP, ROBUST, ROBUST], "stop", "never_robust", None, 1),
        ([MASKED, MASKED, MASKED], "stop", "never_robust", None, 3),
        ([GAP, LUCKY, GAP], "continue", "never_robust", None, 3),
        ([GAP, MASKED, GAP], "continue", "collapsed", 2, 3),
        ([GAP, ROBUST, ROBUST], "continue", "finished", None, 3),
        ([GAP, ROBUST, GAP], "continue", "collapsed", 2, 3),
    ],
)
def test_only_a_run_that_was_robust_can_collapse(
    tmp_path, monkeypatch, epochs, on_collapse, outcome, collapse_epoch, trained
):
    probes = ((Accuracies(*seen[:3]), seen[3]) for seen in epochs)
    monkeypatch.setattr(Probe, "measure_in_full", lambda *_: next(probes))
    settings = tiny(on_collapse=on_collapse, select="last", data={"val_size": 128})
    record = finish(open_run(tmp_path, settings | {"probe": {"alarm": False}}))
    assert (record.outcome, record.collapse_epoch) == (outcome, collapse_epoch)
    assert len(record.history) == trained


def test_a_failed_start_counts_in_the_table_with_advice_and_natural_training_is_none(tmp_path):
    settings = tiny(epsilon=0.4, epochs=1, data={"val_size": 128}, evaluate=["pgd10"])
    assert blacksmith.train(settings, out=tmp_path / "a").runs["outcome"][0] == "never_robust"
    table = " ".join(blacksmith.report(tmp_path / "a").split())
    assert "1/1 0/1 1N" in table
    assert "epsilon_ramp: 0.4" in table
    natural = blacksmith.train(settings | {"method": "natural"}, out=tmp_path / "b")
    assert natural.runs["outcome"][0] == "finished"
