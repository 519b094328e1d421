"""The L2 attacks against torchattacks' PGD and against AutoAttack, on models that train here."""

import copy
import tempfile
from typing import Any

import torch
import torchattacks

import blacksmith
from benchmarks.cascade import cifar_path
from benchmarks.timing import Scale, show

_STEPS = 50
_STRONG_IMAGES = {"digits": 133, "parquet": 100}  # that the cascade and AutoAttack take


def l2(scale: Scale) -> None:
    print("L2 attacks: accuracy in percent")
    recipes: list[dict[str, Any]] = [
        {"data": "digits", "model": "small_cnn", "method": "pgd2", "epochs": 10, "epsilon": 1},
        {
            "data": "digits",
            "model": "small_vit",
            "method": "blacksmith",
            "epochs": 12,
            "epsilon": 1,
        },
    ]
    if path := cifar_path(scale):
        data = {"name": "parquet", "path": path, "train_size": 8000, "test_size": 1000}
        recipes.append(
            {"data": data, "model": "small_cnn", "method": "fgsm_rs", "epochs": 3, "epsilon": 0.5}
        )
    if scale.tiny:  # at this radius every image falls at once
        recipes = [
            recipes[0] | {"epochs": 1, "epsilon": 8, "data.test_size": 4, "data.train_size": 64}
        ]
    for recipe in recipes:
        _compare(recipe)


def _compare(recipe: dict[str, Any]) -> None:
    settings = recipe | {"norm": "l2", "batch_size": 64, "precision": "fp32", "evaluate": []}
    with tempfile.TemporaryDirectory() as folder:
        data = blacksmith.train(settings, out=folder).runs["dataset"][0]
        model = blacksmith.load_model(folder)
        images, labels = blacksmith.load_test_data(folder)
    epsilon = recipe["epsilon"]
    strong = [{"name": name, "images": _STRONG_IMAGES[data]} for name in ("cascade", "autoattack")]
    found = blacksmith.evaluate_model(
        model, images, labels, epsilon, [f"pgd{_STEPS}", *strong], norm="l2"
    )
    torch.manual_seed(0)
    peer = torchattacks.PGDL2(copy.deepcopy(model), epsilon, epsilon / 4, _STEPS)
    held = model(peer(images, labels)).argmax(1) == labels
    figures = found.accuracy | {"torchattacks": float(held.float().mean())}
    text = ", ".join(
        f"{name} {100 * value:.1f}" for name, value in figures.items() if name != "worst_case"
    )
    show(f"{data}, {recipe['model']}, {recipe['method']}, ε = {epsilon}", text)
