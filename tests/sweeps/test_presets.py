"""The long presets run to the end, with their data, models and epochs shrunk."""

import numpy as np
import pytest
import safetensors.torch
import timm

import blacksmith
from blacksmith.sweeps.sweep_file.plan import make_plan
from blacksmith.sweeps.sweep_file.reading import presets, read_sweep
from blacksmith.trainable.training.schedules import Clock
from tests.support import command, grid_without_ray

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("local_ray")]
SHRUNK = {
    "base.data": {"name": "digits", "train_size": 16, "val_size": 8, "test_size": 2},
    "base.epochs": 1,
    "base.batch_size": 8,
    "base.probe.gamma_images": 0,
    "seeds": [0],
}


# The demos run elsewhere. The last three are twins of other presets, once their data is shrunk.
LEFT_OUT = ("demo", "start", "cifar100", "tiny-imagenet", "map-cifar10")


@pytest.mark.parametrize("preset", [name for name in presets() if not name.endswith(LEFT_OUT)])
def test_a_shrunk_preset_runs_to_the_end(tmp_path, preset):
    overrides = SHRUNK | {"base.model": "small_cnn" if preset.startswith("fastat") else "small_vit"}
    if preset.startswith("baselines"):
        overrides["base.model"] = {"name": "small_cnn", "normalize": True}
    sweep, whole = preset, read_sweep(preset, ())
    if "extra" in whole.base["data"]:
        images = np.random.default_rng(0).integers(256, size=(20, 16, 16, 1), dtype="u1")
        np.savez(tmp_path / "more.npz", image=images, label=np.arange(20) % 10)
        kept = {
            key: whole.base["data"][key]
            for key in ("extra", "augment")
            if key in whole.base["data"]
        }
        # An override would fix the share, which a search may vary.
        sweep = {"extends": preset, "base": {"data": overrides.pop("base.data") | kept}}
        overrides["base.data.extra.path"] = tmp_path / "more.npz"
    if "wrn" in str(whole.base["model"]):
        smallest = whole.base["model"]["name"].replace("28_10", "10_1")
        overrides["base.model"] = whole.base["model"] | {"name": smallest, "normalize": True}
    if "epsilon" in (whole.grid or {}):
        overrides["grid.epsilon"] = whole.grid["epsilon"][:1]
    if whole.search:
        overrides |= {"search.budget": 4, "search.confirm_seeds": [1]}
        overrides["evaluate"] = whole.evaluate[:1]  # the grid that it extends runs the others
    if preset == "blacksmith-vit-small":
        sizes = read_sweep(preset, ()).base["model"]["args"] | {"embed_dim": 16}
        weights = timm.create_model("vit_base_patch16_224", **sizes).state_dict()
        safetensors.torch.save_file(weights, tmp_path / "small.safetensors")
        overrides["base.model"] = {"args": sizes, "pretrained": tmp_path / "small.safetensors"}
    launch = blacksmith.run if whole.search else grid_without_ray
    result = launch(sweep, overrides=overrides, out=tmp_path / "out")
    assert not result.failures
    tabled = result.runs[result.runs["role"] != "search"]
    attacks = [attack.name for attack in whole.attacks[: 1 if whole.search else None]]
    assert len(tabled)
    assert tabled[attacks].notna().all(axis=None)


@pytest.mark.parametrize("preset", ["rebuffi-2021", "wang-2023", "beyond-blacksmith"])
def test_a_preset_is_planned_without_its_extra_images_but_not_launched(tmp_path, preset):
    small = ["base.model=small_vit"] if preset.startswith("beyond") else []
    planned = command("run", preset, *small, "--dry-run")
    assert planned.code == 0
    assert "base.data.extra.path=" in planned.err
    launched = command("run", preset, *small, "--out", tmp_path / "out")
    assert (launched.code, "error: data.extra.path" in launched.err) == (2, True)


def test_the_baselines_have_their_papers_rates():
    cells = make_plan(read_sweep("baselines-cifar10", ())).cells
    runs = {cell.spec.settings.method.name: cell.spec.settings for cell in cells}

    def rates(name, *epochs):
        run = runs[name]
        clocks = (Clock(epoch, run.epochs, 0, 1) for epoch in epochs)
        return [run.optimizer.in_force(run.schedule.at(clock))["lr"] for clock in clocks]

    assert rates("trades", 73, 74) == pytest.approx([0.1, 0.01])
    assert rates("mart", 73, 74, 89, 99) == pytest.approx([1e-2, 1e-3, 1e-4, 1e-5])
    assert rates("at_awp", 99, 100, 150) == rates("trades_awp", 98, 99, 149)
    assert rates("atas", 23, 24, 28) == pytest.approx([0.1, 0.01, 0.001])
    assert rates("sora", 0, 15) == pytest.approx([0.01, 0.2])
    assert rates("multi_grad", 0, 15) == rates("n_lap", 0, 15) == [0, 0.2]
    assert runs["trades"].training.threat.epsilon == pytest.approx(0.031)
    assert runs["trades_awp"].method._method.first_epoch(runs["trades_awp"].training) == 9
