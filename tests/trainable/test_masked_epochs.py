"""Where the probe's PGD is in doubt, the cascade decides: partial collapses, and the best epoch."""

import pytest
import torch

from blacksmith.trainable.collapse.detector import (
    Accuracies,
    accuracies_of,
    cascade_confirms,
    shows_partial_fall,
)
from blacksmith.trainable.collapse.probe import Probe
from blacksmith.trainable.methods.pgd import Pgd2
from blacksmith.trainable.run.review import has_unchecked_fall
from blacksmith.trainable.run.run import Run
from tests.support import COLLAPSING, finish, open_run, tiny

BEST = Accuracies(0.75, 0.60, 0.54)


@pytest.mark.parametrize(
    ("now", "size", "expected"),
    [
        pytest.param((0.8, 0.62, 0.35), 256, True, id="a third is lost"),
        pytest.param((0.8, 0.62, 0.35), 50, False, id="within a small probe's noise"),
        pytest.param((0.8, 0.62, 0.42), 5000, False, id="robust overfitting"),
        pytest.param((0.6, 0.42, 0.35), 256, False, id="a dip of both attacks"),
    ],
)
def test_what_raises_a_suspicion(now, size, expected):
    assert shows_partial_fall([BEST, Accuracies(*now)], size, 10) == expected


@pytest.mark.parametrize(
    ("cascade", "best_cascade", "expected"),
    [(0.2, 0.45, True), (0.33, 0.36, False), (0.02, 0.03, True)],
)
def test_what_confirms_it(cascade, best_cascade, expected):
    assert cascade_confirms(Accuracies(0.8, 0.62, 0.35), cascade, best_cascade, 256, 10) == expected


@pytest.fixture
def partial_falls_only(monkeypatch):
    monkeypatch.setattr("blacksmith.trainable.run.run.has_collapsed", lambda *_: False)


def test_a_real_slide_is_confirmed_against_the_best_weights(tmp_path, partial_falls_only):
    record = finish(open_run(tmp_path, COLLAPSING))
    assert record.outcome == "collapsed"
    assert f"cascade/raw/{record.selected_weights.epoch}" in record.stronger_probes
    assert record.stronger_probes[f"cascade/raw/{record.collapse_epoch}"] < 0.1


@pytest.mark.slow
def test_a_suspicion_alone_stops_no_run(tmp_path, partial_falls_only, monkeypatch):
    monkeypatch.setattr(Probe, "under_cascade", lambda *_: 0.3)
    record = finish(open_run(tmp_path, COLLAPSING | {"confirm_after_collapse": False}))
    assert len(record.history) == COLLAPSING["epochs"]
    # Which epochs are suspected depends on the rounding, and so on torch and its threads.
    seen = accuracies_of(record.history)
    size = record.history[0]["probe_size"]
    suspected = {
        f"cascade/raw/{epoch}"
        for epoch in range(len(seen))
        if shows_partial_fall(seen[: epoch + 1], size, 10)
    }
    assert len(suspected) > 1
    assert suspected <= record.stronger_probes.keys()
    assert not has_unchecked_fall(record)
    record.stronger_probes.clear()
    for row in record.history:
        del row["val_majority"]  # as release 0.1 wrote it
    assert has_unchecked_fall(record)


@pytest.mark.parametrize("masked_epoch", [0, 4])
def test_a_masked_epoch_is_not_selected(tmp_path, monkeypatch, masked_epoch):
    honest_step = Pgd2.step

    def scale_head(method, factor):
        with torch.no_grad():
            for weight in method.engine.network.body.head.parameters():
                weight.mul_(factor)

    def step(method, batch):
        """One natural epoch, which ends behind a saturated softmax."""
        clock = method.engine.clock
        if (clock.epoch, clock.batch) == (masked_epoch + 1, 0):
            scale_head(method, 1e-4)
        if clock.epoch != masked_epoch:
            return honest_step(method, batch)
        method.update(method.loss(method.forward(batch.images), batch.labels))
        if clock.batch == clock.batches - 1:
            scale_head(method, 1e4)
        return None

    monkeypatch.setattr(Pgd2, "step", step)
    settings = COLLAPSING | {"method": "pgd2", "epochs": 5, "epsilon": 0.15}
    settings |= {"schedule": "constant", "optimizer": {"lr": 0.05}, "on_collapse": "continue"}
    monkeypatch.setattr("blacksmith.trainable.run.run.has_collapsed", lambda *_: False)
    trusting = finish(open_run(tmp_path / "pgd", settings | {"confirm_after_collapse": False}))
    assert trusting.selected_weights.epoch == masked_epoch
    assert finish(open_run(tmp_path / "cascade", settings)).selected_weights.epoch != masked_epoch


def scripted(monkeypatch, epochs):
    """Makes the probe see these accuracies under FGSM, PGD and the cascade, epoch by epoch."""
    seen = iter(epochs)

    def measure_in_full(*_):
        fgsm, pgd, cascade = next(seen)
        return Accuracies(0.8, fgsm, pgd), cascade

    monkeypatch.setattr(Probe, "measure_in_full", measure_in_full)
    monkeypatch.setattr(Run, "_under_cascade", lambda *given: given[-1].val_short_cascade)
    return tiny(epochs=len(epochs), data={"val_size": 512}, probe={"alarm": False})


@pytest.mark.parametrize("honest_epoch", [0, 1])
def test_the_short_cascade_chooses_whatever_pgd_says(tmp_path, monkeypatch, honest_epoch):
    epochs = [(0.6, 0.535, 0.40)]
    epochs.insert(honest_epoch, (0.6, 0.50, 0.49))
    record = finish(open_run(tmp_path, scripted(monkeypatch, epochs)))
    assert record.selected_weights.epoch == honest_epoch


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        pytest.param((0.62, 0.45, 0.19), "collapsed", id="PGD holds"),
        pytest.param((0.60, 0.46, 0.36), "finished", id="robust overfitting"),
        pytest.param((0.42, 0.33, 0.27), "finished", id="a dip of every attack"),
    ],
)
def test_a_fall_under_the_short_cascade_is_a_collapse(tmp_path, monkeypatch, last, outcome):
    settings = scripted(monkeypatch, [(0.6, 0.48, 0.41), last])
    assert finish(open_run(tmp_path, settings)).outcome == outcome


@pytest.mark.parametrize(("cascade", "collapse_epoch"), [(0.42, None), (0.17, 2)])
def test_a_hidden_fall_must_last_a_second_epoch(tmp_path, monkeypatch, cascade, collapse_epoch):
    epochs = [(0.51, 0.47, 0.43), (0.45, 0.24, 0.16), (0.48, 0.44, cascade), (0.5, 0.46, 0.42)]
    assert (
        finish(open_run(tmp_path, scripted(monkeypatch, epochs))).collapse_epoch == collapse_epoch
    )
