"""Remakes the table of recipes that were tried for `vit-collapse`, in docs/forge-rate.md.

    python -m benchmarks.vit_recipes [ROW...]

Rows of vit_recipes.csv count from 1. All of them take about two hours on one core.
"""

import csv
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from sweeps.sweep_file.reading import read_sweep
from trainable.collapse.detector import Accuracies, first_collapse
from trainable.models.saved import load_network
from trainable.run.assets import Assets
from trainable.run.run import Run, probe_of
from trainable.runtime.hardware import Hardware
from trainable.settings.merging import merge
from trainable.storage.run_folder import RunFolder
from trainable.storage.store import Store

_RECIPES = Path(__file__).with_suffix(".csv")
_VIT_SIZES = ("depth", "embed_dim", "num_heads", "mlp_ratio", "patch_size")
_SCREENING = {"data.val_size": 256, "select": "last", "confirm_after_collapse": False}


def settings_of(recipe: dict[str, str]) -> dict[str, Any]:
    args: dict[str, Any] = {size: int(recipe[size]) for size in _VIT_SIZES}
    changes = {
        "model.args": args | {"act_layer": recipe["act_layer"]},
        "epsilon": recipe["epsilon"],
        "optimizer": {"name": recipe["optimizer"], "lr": recipe["lr"]},
        "epochs": int(recipe["epochs"]),
    }
    others = dict(change.split("=") for change in recipe["other"].split())
    return merge(read_sweep("vit-collapse", ()).base, _SCREENING, changes, others)


def screen(given: dict[str, Any], assets: Assets) -> str:
    """The last weights' accuracy under the short cascade, with † after a fall or a gap."""
    spec = assets.identify(assets.parse(given))
    settings = spec.settings
    with tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch:
        folder = RunFolder(Store.at(scratch))
        spec.describe_in(folder)
        run = Run(settings, folder, assets, device="cpu")
        while not run.record.is_final:
            run.advance()
        network = load_network(folder, run.record, run.record.weights["last"])
    source = assets.source(settings.data)
    _, validation, _ = source.split(settings.data, settings.seed)
    hardware = Hardware.pick("fp32", "cpu")
    probe = probe_of(settings, validation, hardware)
    _, accuracy = probe.measure_in_full(hardware.place(network))
    seen = [Accuracies(r["val_clean"], r["val_fgsm"], r["val_pgd"]) for r in run.record.history]
    is_flagged = first_collapse(seen, probe.size, source.shape.classes) is not None
    return f"{100 * accuracy:.0f}{'†' if is_flagged else ''}"


def main(rows: list[int]) -> None:
    torch.set_num_threads(1)  # sums, and so whole runs, depend on the number of threads
    assets = Assets()
    recipes = list(csv.DictReader(_RECIPES.read_text().splitlines()))
    for row in rows or range(1, len(recipes) + 1):
        recipe = recipes[row - 1]
        blacksmith: dict[str, Any] = {"name": "blacksmith"}
        if recipe["forge_rate"]:
            blacksmith["forge_rate"] = float(recipe["forge_rate"])
        for name, method in (("fgsm", "fgsm_at"), ("blacksmith", blacksmith)):
            for seed in recipe[f"{name}_seeds"].split():
                given = merge(settings_of(recipe), {"method": method, "seed": int(seed)})
                print(f"row {row}, {name}, seed {seed}: {screen(given, assets)}", flush=True)


if __name__ == "__main__":
    main([int(row) for row in sys.argv[1:]])
