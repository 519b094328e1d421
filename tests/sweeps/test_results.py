"""A result belongs to its weights, and a constant answer is not robustness."""

import json
import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import sweeps
from sweeps.storage.frames import setting_columns
from sweeps.storage.sweep_folder import SweepFolder
from tests.support import ROOT, command, tiny
from tests.sweeps.helpers import faulty
from trainable.run.settings import parse_settings

COLUMNS = ["clean", "pgd10", "worst_case"]


def test_a_retrained_run_keeps_no_result_of_its_old_weights(tmp_path):
    settings = faulty(tmp_path / "control")
    old = sweeps.train(settings | {"evaluate": ["pgd10", "fgsm"]}, out=tmp_path / "run").runs
    for file in (tmp_path / "run").glob("*.safetensors"):
        file.unlink()
    (tmp_path / "control/fault-0-0").write_text("forget")
    (tmp_path / "control/fault-0-2").write_text("forget")
    retrained = sweeps.train(settings, out=tmp_path / "run").runs
    fresh = sweeps.train(settings, out=tmp_path / "fresh").runs
    assert retrained[COLUMNS].equals(fresh[COLUMNS])
    assert not retrained[COLUMNS].equals(old[COLUMNS])
    assert "fgsm" not in retrained


def test_a_smaller_test_never_displaces_a_larger_one(tmp_path):
    small = sweeps.train(tiny(evaluate=[{"name": "pgd10", "images": 10}]), out=tmp_path).runs
    full = sweeps.evaluate(tmp_path, ["pgd10"]).runs
    assert (small["pgd10_images"][0], full["pgd10_images"][0]) == (10, 40)
    assert command("evaluate", tmp_path, "--attacks", "pgd10", "--images", "20").code == 0
    again = sweeps.evaluate(tmp_path, [{"name": "pgd10", "images": 5}]).runs
    assert again.equals(full)


def test_a_final_run_s_files_reach_the_disk_before_its_resume_state_goes(tmp_path, monkeypatch):
    synced = {}

    def note(descriptor):
        name = (tmp_path / f"/proc/self/fd/{descriptor}").resolve().name
        synced[name] = any(tmp_path.glob("training-*"))

    monkeypatch.setattr("os.fsync", note)
    sweeps.train(tiny(), out=tmp_path)
    kept = [
        file.name for pattern in ("*.safetensors", "manifest-*") for file in tmp_path.glob(pattern)
    ]
    assert synced == dict.fromkeys([*kept, tmp_path.name], True)


@pytest.fixture(scope="module")
def nine_to_one(tmp_path_factory):
    root, digits = tmp_path_factory.mktemp("imbalanced"), load_digits()
    for number, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        folder = (
            root / ("test" if number >= 1500 else "train") / ("three" if label == 3 else "other")
        )
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 15).astype("uint8")).save(folder / f"{number:04d}.png")
    data = {"name": "folder", "path": root, "augment": False}
    return {"data": data, "model": "small_cnn", "method": "fgsm_rs", "precision": "fp32"}


def test_an_epoch_that_learnt_is_selected_over_a_constant_one(tmp_path, nine_to_one):
    result = sweeps.train(nine_to_one | {"epsilon": 0.15, "epochs": 6}, out=tmp_path)
    (run,) = result.runs.to_dict("records")
    assert result.epochs["val_pgd"].max() == 0.9 > run["val_pgd"]
    assert run["val_clean"] > 0.93
    text = command("report", tmp_path).out
    assert re.search(r" 1B\n", text)
    assert "always naming the majority class scores 90.0%" in text


def test_a_run_at_chance_is_marked(tmp_path):
    sweeps.train(tiny(model="small_vit", epsilon=0.3, epochs=1), out=tmp_path)
    assert re.search(r" 1C\n", command("report", tmp_path).out)
    assert "does not beat the majority class" in sweeps.status(tmp_path)


def test_an_old_run_that_selected_a_constant_epoch_shares_no_mean(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")
    run = next(run for run in SweepFolder.at(folder).runs() if run.entry.run_id.startswith("310e"))
    run.record.history[-1]["val_clean"] = 0.9
    run.folder.commit(run.record)
    text = command("report", folder).out
    assert re.search(r"tuned +PGD alone .* 1/1 ", text)


def test_a_run_of_the_first_release_states_every_setting_that_a_new_one_does():
    """Or else its seeds and later seeds of the same recipe would be tabled apart."""
    for run in SweepFolder.at(ROOT / "tests/stored/format-1").runs():
        today = parse_settings(run.settings).model_dump(mode="json")
        twin = replace(run, description=run.description | {"settings": today})
        stated = {key: value for key, value in setting_columns(twin).items() if value is not None}
        assert stated.items() <= setting_columns(run).items()


def test_a_guarded_run_shows_its_share_its_passes_and_its_alignment(tmp_path):
    sweeps.train(tiny(guard=True, epsilon=0.4, batch_size=8, on_collapse="continue"), out=tmp_path)
    text = command("report", tmp_path, "--plots", tmp_path / "plots").out
    epochs = pd.read_parquet(tmp_path / "epochs.parquet")
    share = epochs["guard_share"].mean()
    assert re.search(r"passes +guard's share", text)
    assert re.search(rf" {36 * (4 + 2 * share):.0f} +{share:.2f} ", text)
    assert [len(json.loads(parts)) for parts in epochs["alignment_parts"]] == [10, 10, 10]
    assert (tmp_path / "plots/alignment.png").exists()
