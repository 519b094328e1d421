"""A sweep that release 0.2 judged by PGD keeps its sound runs. Never write this fixture again."""

import shutil

import numpy as np
import pytest

import blacksmith
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from tests.support import ROOT, command, grid_without_ray, sweep_file

FIXTURE = ROOT / "tests/stored/format-1-judged-by-pgd"


def keys_of(folder):
    method = {"name": "late_masking", "file": str(folder / "late_masking.py")}
    base = {
        "data": {"name": "digits", "train_size": 768, "test_size": 40, "image_size": 8},
        "model": {"name": "small_cnn", "args": {"width": 8}},
        "method": method,
        "epsilon": 0.2,
        "epochs": 6,
        "batch_size": 32,
        "schedule": "constant",
        "optimizer": {"lr": 0.05},
        "precision": "fp32",
    }
    leaky = {"name": "npz", "path": str(folder / "leaky.npz")}
    recipes = {
        "honest": {},
        "masked": {"method.hides": True},
        "leaky": {"data": leaky, "epochs": 1},
    }
    return {"name": "old", "base": base, "grid": {"recipe": recipes}, "evaluate": ["pgd10"]}


@pytest.fixture
def stored(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "stored")
    images = np.random.RandomState(0).randint(256, size=(60, 8, 8), dtype=np.uint8)
    labels = np.arange(60) % 2
    arrays = {"x_train": images, "y_train": labels, "x_test": images[:10], "y_test": labels[:10]}
    np.savez(folder / "leaky.npz", **arrays)
    return folder


def by_recipe(folder):
    return {run.entry.cell.labels["recipe"]: run for run in SweepFolder.at(folder).runs()}


def test_only_the_runs_that_a_correction_changes_are_trained_again(stored, capsys):
    out = stored / "sweep"
    before = by_recipe(out)
    assert before["masked"].record.outcome == "finished"
    planned = command("run", sweep_file(stored, **keys_of(stored)), "--out", out, "--dry-run").err
    grid_without_ray(keys_of(stored), out)
    said = capsys.readouterr().err
    for text in (planned, said):
        assert "masked seed=0 is trained again, since the short cascade shows a fall" in text
        assert "leaky seed=0 is trained again, since its validation images" in text
        assert "honest seed=0 is trained again" not in text
        assert "no longer lists" not in text

    after = by_recipe(out)
    assert after["honest"].entry.run_id == before["honest"].entry.run_id
    assert after["honest"].record.history == before["honest"].record.history
    assert after["masked"].record.outcome == "collapsed"
    for name in ("masked", "leaky"):
        assert after[name].entry.run_id != before[name].entry.run_id
        assert before[name].folder.record().history == before[name].record.history

    grid_without_ray(keys_of(stored), out)
    assert "trained again" not in capsys.readouterr().err
    assert [run.record for run in by_recipe(out).values()] == [r.record for r in after.values()]


@pytest.mark.slow
def test_two_releases_runs_of_one_seed_are_never_two_seeds(stored):
    grid_without_ray(keys_of(stored), stored / "fresh")
    table = blacksmith.summarize(stored / "sweep", stored / "fresh").query("metric == 'pgd10'")
    assert set(table["n"]) == {1}
    assert table["recipe"].value_counts().to_dict() == {"honest": 1, "masked": 2, "leaky": 2}


@pytest.mark.slow
def test_the_best_of_an_earlier_release_s_runs_is_found_by_the_cascade(stored):
    exported = command("export", stored / "sweep", stored / "out", "--best", "--recipe", "honest")
    assert exported.code == 0
    keys = keys_of(stored)
    del keys["grid"]["recipe"]["leaky"]
    keys["grid"]["recipe"].pop("masked")
    keys["seeds"] = [0, 1]
    runs = grid_without_ray(keys, stored / "sweep").runs
    assert "with the cascade" in command("export", stored / "sweep", stored / "b", "--best").err
    scored = blacksmith.load(stored / "sweep").runs
    assert runs["val_short_cascade"].isna().tolist() == [True, False]
    assert (
        scored["run_id"][scored["val_cascade"].idxmax()] in (stored / "b/settings.json").read_text()
    )
