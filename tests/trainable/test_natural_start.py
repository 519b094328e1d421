"""`natural_epochs`, and the start that runs share."""

import pytest
import safetensors.torch
import torch

from blacksmith.common.errors import InputError
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.run import Run
from blacksmith.trainable.run.trainer import Trainer
from tests.support import finish, last_weights, open_run, tiny

ASSETS = Assets()
START = {"natural_epochs": 2, "natural_optimizer": {"lr": 0.05}}


def in_sweep(folder, **changes):
    spec = ASSETS.identify(ASSETS.parse(tiny(**START | changes)))
    run_folder = RunFolder.of_sweep(Store.at(folder), spec.id)
    spec.describe_in(run_folder)
    return Run(spec.settings, run_folder, ASSETS), run_folder.store


@pytest.fixture
def natural_epochs(monkeypatch):
    trained, train_epoch = [], Trainer.train_epoch

    def noting(self, epoch, *others):
        if not self.method.adversarial:
            trained.append(epoch)
        return train_epoch(self, epoch, *others)

    monkeypatch.setattr(Trainer, "train_epoch", noting)
    return trained


def test_a_run_begins_with_the_weights_of_a_natural_run(tmp_path):
    natural = tiny(method="natural", epochs=2, optimizer={"lr": 0.05})
    finish(open_run(tmp_path / "natural", natural))
    run, _ = in_sweep(tmp_path / "sweep")
    expected = safetensors.torch.load(last_weights(tmp_path / "natural"))
    torch.testing.assert_close(dict(run._trainer.network.state_dict()), expected, atol=0, rtol=0)
    assert len(finish(run).history) == 3


def test_runs_share_a_start_only_where_it_is_the_same(tmp_path, natural_epochs):
    in_sweep(tmp_path)
    for same in ({"method": "pgd2"}, {"epsilon": 0.2, "schedule": "cosine", "optimizer.lr": 0.3}):
        in_sweep(tmp_path, **same)
    assert natural_epochs == [0, 1]
    others = [{"seed": 1}, {"natural_optimizer": {"lr": 0.1}}, {"batch_size": 16}, {"grad_clip": 1}]
    for other in others:
        in_sweep(tmp_path, **other)
    assert len(list((tmp_path / "starts").iterdir())) == 1 + len(others)


@pytest.mark.parametrize("model", ["small_cnn", "small_vit"])
def test_a_trained_a_stored_and_a_damaged_start_give_the_same_run(tmp_path, natural_epochs, model):
    run, alone = in_sweep(tmp_path / "alone", model=model)
    finish(run)
    for name in ("stored", "damaged"):
        in_sweep(tmp_path / name, model=model, method="pgd2")
        if name == "damaged":
            (file,) = (tmp_path / name / "starts").iterdir()
            file.write_bytes(file.read_bytes()[:-4] + b"oops")
        in_sweep(tmp_path / name, model=model)[0].advance()
        run, store = in_sweep(tmp_path / name, model=model)
        finish(run)
        assert last_weights(store) == last_weights(alone)
    assert natural_epochs == [0, 1] * 4


def test_without_natural_epochs_their_optimiser_changes_no_id():
    ids = [ASSETS.identify(ASSETS.parse(tiny(**keys))).id for keys in ({}, START)]
    assert (
        ASSETS.identify(ASSETS.parse(tiny(**START | {"natural_epochs": 0}))).id == ids[0] != ids[1]
    )


def test_a_start_that_diverges_names_its_setting(tmp_path):
    with pytest.raises(InputError, match=r"natural_optimizer\.lr"):
        in_sweep(tmp_path, natural_optimizer={"lr": 1e30})
