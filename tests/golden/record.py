"""Computes what the golden files hold. `python -m tests.golden.record` writes them anew.

Do that only to add a method or a setting, and check that no earlier line has changed.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from blacksmith.common.catalogue import DATA_SETS
from blacksmith.common.settings.identity import run_id
from blacksmith.common.settings.merging import flattened, merge
from blacksmith.sweeps.sweep_file.schema import Asha, Resources, Search, Sweep
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.data.batches import TrainingBatches
from blacksmith.trainable.methods.registry import METHODS, is_built_in
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.run import probe_of
from blacksmith.trainable.run.settings import parse_settings
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import CPU, Randomness
from blacksmith.trainable.training.schedules import SCHEDULES
from tests.support import tiny

FOLDER = Path(__file__).parent
BUILT_IN = sorted(name for name, method in METHODS.items() if is_built_in(method))
LEAST = {"data": "digits", "model": "small_cnn", "method": "n_fgsm", "epsilon": "8/255"}
ASSETS = Assets()
HARDWARE = Hardware(CPU, "fp32")


class InDoubles(TrainingBatches):
    """In fp64 no sign of a gradient depends on the machine, so the losses agree to many digits."""

    def of_epoch(self, epoch):
        return [replace(batch, images=batch.images.double()) for batch in super().of_epoch(epoch)]


class DrawsInDoubles(Randomness):
    def uniform(self, shape):
        return super().uniform(shape).double()

    def normal(self, shape):
        return torch.special.ndtri(self.uniform(shape).clamp(min=1e-9))


def trainer_in_doubles(settings):
    train, _, _ = ASSETS.source(settings.data).split(settings.data, settings.seed)
    network, chance = ASSETS.initial_network(settings).double(), np.random.RandomState(0)
    with torch.no_grad():  # torch's own normal draws depend on the CPU's vector instructions
        for weight in network.parameters():
            drawn = chance.normal(size=weight.shape) / weight[0].numel() ** 0.5
            weight.copy_(torch.from_numpy(drawn if weight.ndim > 1 else 0.5 + 0.1 * drawn))
    batches = InDoubles(train, settings.batch_size, True, settings.seed, CPU)
    return Trainer(settings, network, batches, 10, HARDWARE, DrawsInDoubles(settings.seed, CPU))


def short_run(method):
    """Each epoch's loss, and what the probe then sees."""
    model = "small_vit" if method.startswith("blacksmith") else "small_cnn"
    data = {"augment": True, "train_size": 48}
    changes = {"epochs": 8, "batch_size": 16, "label_smoothing": 0.1, "epsilon": 0.05}
    settings = parse_settings(tiny(method=method, model=model, data=data, **changes))
    trainer = trainer_in_doubles(settings)
    network = trainer.network
    losses = [trainer.train_epoch(epoch)["train_loss"] for epoch in range(settings.epochs - 1)]
    losses.append(trainer.train_epoch(settings.epochs - 1, rescuing=True)["train_loss"])
    _, validation, _ = ASSETS.source(settings.data).split(settings.data, settings.seed)
    probe = probe_of(settings, validation, HARDWARE)
    probe.images = probe.images.double()
    return {"losses": losses, "probe": [*probe.measure(network), probe.gamma_star(network) or 0]}


def defaults():
    """Every default, as the settings that the fewest keys give, with their run's id."""
    cases = {"least": {}, "small_vit": {"model": "small_vit"}, "adamw": {"optimizer": "adamw"}}
    cases |= {f"method {name}": {"method": name} for name in BUILT_IN}
    cases |= {f"schedule {name}": {"schedule": name} for name in SCHEDULES}
    for name in DATA_SETS:
        path = {"path": "images"} if name in ("folder", "parquet", "npz") else {}
        cases[f"data {name}"] = {"data": {"name": name, **path}}
    least = flattened(parse_settings(LEAST).model_dump(mode="json"))
    snapshot = {}
    for case, changes in cases.items():
        settings = parse_settings(merge(LEAST, changes))
        values = flattened(settings.model_dump(mode="json"))
        own = {k: v for k, v in values.items() if not changes or k not in least or least[k] != v}
        snapshot[case] = {"run_id": run_id(settings, {}), **own}
    blocks = [Sweep(name="s"), Search(space={"a": [1]}), Asha(), Resources(), Attack(name="pgd10")]
    return snapshot | {type(block).__name__: block.model_dump(mode="json") for block in blocks}


def write(name, content):
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    runs = {method: short_run(method) for method in BUILT_IN}
    # pgd_at_wa differs from pgd_at in its averaged weights alone.
    distinct = [str(run) for method, run in runs.items() if method != "pgd_at_wa"]
    assert len(set(distinct)) == len(distinct), "the recipe does not tell two methods apart"
    write("methods.json", runs)
    write("defaults.json", defaults())
