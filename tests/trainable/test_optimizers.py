"""Nesterov momentum, Adam's betas and layer-wise decay."""

import copy

import pytest
import torch
from timm.optim import param_groups_layer_decay

import blacksmith
from blacksmith.common.upgrade import completed_settings
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.runtime.graphs import GRAPHS
from tests.stand_in.graphs import RecordedGraphs
from tests.support import open_run, tiny
from tests.sweeps.searching import candidates, drive

ASSETS = Assets()
VIT = {"name": "small_vit", "args": {"depth": 2}}


@pytest.mark.parametrize("has_graphs", [False, True])
@pytest.mark.parametrize(
    ("given", "reference", "options"),
    [
        ({"name": "sgd", "nesterov": True}, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        ({"name": "adamw", "betas": [0.5, 0.8]}, torch.optim.AdamW, {"betas": (0.5, 0.8)}),
    ],
)
def test_steps_are_those_of_torch_with_timm_s_layer_decay(
    tmp_path, monkeypatch, given, reference, options, has_graphs
):
    if has_graphs:
        monkeypatch.setitem(GRAPHS, "cpu", RecordedGraphs)
    optimizer = given | {"lr": 0.01, "weight_decay": 0.1, "layer_decay": 0.5}
    settings = tiny(model=VIT, method="natural", optimizer=optimizer, schedule="constant")
    engine = open_run(tmp_path, settings, ASSETS)._trainer.engine
    body = engine.network.body
    twin = copy.deepcopy(body)
    layers = param_groups_layer_decay(twin, layer_decay=0.5)
    shares = {weight: layer["lr_scale"] for layer in layers for weight in layer["params"]}
    shares |= dict.fromkeys(twin.norm.parameters(), 1)  # timm counts it to the last block
    groups = [{"params": [weight], "lr": 0.01 * share} for weight, share in shares.items()]
    theirs = reference(groups, weight_decay=0.1, **options)
    for _ in range(3):
        for ours, other in zip(body.parameters(), twin.parameters(), strict=True):
            other.grad = torch.randn_like(ours)
            ours.grad = other.grad.clone()
        engine.groups["all"].step(engine.clock, engine.loss_scale)
        theirs.step()
    torch.testing.assert_close(body.state_dict(), twin.state_dict())


def test_forging_decays_the_same_layers(tmp_path):
    settings = tiny(model=VIT, method="blacksmith", optimizer={"layer_decay": 0.5})
    forge = open_run(tmp_path, settings, ASSETS)._trainer.engine.groups["forge"]
    assert [group["share"] for group in forge._optimizer.param_groups] == [0.125, 0.25, 1]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"optimizer": {"layer_decay": 0.5}}, "small_cnn has none"),
        ({"optimizer": {"nesterov": True, "momentum": 0}}, "needs a momentum"),
        ({"optimizer": {"nesterov": True}, "method": "n_lap"}, "plain sgd"),
        ({"optimizer": {"name": "adamw", "betas": [0.9]}}, "optimizer.betas"),
    ],
)
def test_what_has_no_meaning_is_refused(changes, cause):
    with pytest.raises(blacksmith.InputError, match=cause):
        ASSETS.identify(ASSETS.parse(tiny(**changes)))


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_earlier_runs_read_as_runs_with_the_defaults(name):
    today = ASSETS.parse(tiny(optimizer=name, natural_epochs=1, natural_optimizer=name))
    today = today.model_dump(mode="json")
    known = ("name", "lr", "weight_decay", "momentum")
    earlier = {key: value for key, value in today["optimizer"].items() if key in known}
    assert completed_settings(today | {"optimizer": earlier, "natural_optimizer": earlier}) == today


def test_they_can_be_searched(tmp_path):
    space = {
        "optimizer.betas": [[0.9, 0.999], [0.5, 0.9]],
        "optimizer.layer_decay": {"low": 0.5, "high": 1},
    }
    search = {"candidates": 4, "space": space, "first": [{"optimizer.betas": [0.5, 0.9]}]}
    drive(tmp_path, base=tiny(model=VIT, epochs=1), search=search)
    assert not any(candidate.error for candidate in candidates(tmp_path))
    runs = blacksmith.load(tmp_path).runs
    assert runs["optimizer.betas"].nunique() == 2
    assert runs["optimizer.layer_decay"].nunique() > 1
