"""A constant answer is not robustness."""

import re

import pytest
from PIL import Image
from sklearn.datasets import load_digits

import blacksmith
from tests.support import command, tiny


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
    result = blacksmith.train(nine_to_one | {"epsilon": 0.15, "epochs": 6}, out=tmp_path)
    (run,) = result.runs.to_dict("records")
    assert result.epochs["val_pgd"].max() == 0.9 > run["val_pgd"]
    assert run["val_clean"] > 0.93
    text = command("report", tmp_path).out
    assert re.search(r" 1B\n", text)
    assert "always naming the majority class scores 90.0%" in text


def test_a_run_at_chance_is_marked(tmp_path):
    blacksmith.train(tiny(model="small_vit", epsilon=0.3, epochs=1), out=tmp_path)
    assert re.search(r" 1C\n", command("report", tmp_path).out)
    assert "does not beat the majority class" in blacksmith.status(tmp_path)
