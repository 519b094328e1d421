"""`blacksmith export` on a sweep's folder."""

import json

import torch

import blacksmith
from tests.support import command, grid_without_ray, tiny


def exported_id(folder):
    return json.loads((folder / "settings.json").read_text())["run_id"]


def test_export_by_recipe_and_seed_or_the_best_on_validation(sweep, tmp_path):
    runs = blacksmith.load(sweep).runs
    assert command("export", sweep, tmp_path / "a", "--recipe", "pgd2", "--seed", 1).code == 0
    assert exported_id(tmp_path / "a") == runs["run_id"][3]
    assert command("export", sweep, tmp_path / "b", "--best").code == 0
    scores = runs.set_index("run_id")["val_short_cascade"]
    assert scores[exported_id(tmp_path / "b")] == scores.max()
    assert torch.jit.load(tmp_path / "b/model.pt")(torch.zeros(1, 1, 8, 8)).shape == (1, 10)
    assert "4 runs fit" in command("export", sweep, tmp_path / "c").err


def test_the_best_is_not_chosen_across_radii(tmp_path):
    grid_without_ray({"base": tiny(epochs=1), "grid": {"epsilon": [0.1, 0.2]}}, tmp_path / "out")
    assert "differ in epsilon" in command("export", tmp_path / "out", tmp_path / "a", "--best").err
    assert (
        command(
            "export", tmp_path / "out", tmp_path / "a", "--best", "--recipe", "epsilon=0.2"
        ).code
        == 0
    )
