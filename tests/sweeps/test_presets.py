"""The long presets run to the end, with their data, models and epochs shrunk."""

import pytest
import safetensors.torch
import timm

import sweeps
from sweeps.sweep_file.reading import presets, read_sweep

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("local_ray")]
SHRUNK = {
    "base.data": {"name": "digits", "train_size": 16, "val_size": 8, "test_size": 2},
    "base.epochs": 1,
    "base.batch_size": 8,
    "base.probe.gamma_images": 0,
    "seeds": [0],
}


@pytest.mark.parametrize(
    "preset", [name for name in presets() if not name.endswith(("demo", "start"))]
)
def test_a_shrunk_preset_runs_to_the_end(tmp_path, preset):
    overrides = SHRUNK | {"base.model": "small_cnn" if preset.startswith("fastat") else "small_vit"}
    if preset.startswith("forge-rate"):
        overrides |= {"search.candidates": 3, "search.confirm_seeds": [1]}
    if preset == "blacksmith-vit-small":
        sizes = read_sweep(preset, ()).base["model"]["args"] | {"embed_dim": 16}
        weights = timm.create_model("vit_base_patch16_224", **sizes).state_dict()
        safetensors.torch.save_file(weights, tmp_path / "small.safetensors")
        overrides["base.model"] = {"args": sizes, "pretrained": tmp_path / "small.safetensors"}
    result = sweeps.run(preset, overrides, out=tmp_path / "out")
    assert not result.failures
    tabled = result.runs[result.runs["role"] != "search"]
    attacks = [attack.name for attack in read_sweep(preset, ()).attacks]
    assert len(tabled)
    assert tabled[attacks].notna().all(axis=None)
