"""Checks that a device trains, attacks and resumes as the CPU does, on tiny runs."""

import copy
import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.attacks.attacked_model import under_attack
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.attacks.target import Target, runner_of
from blacksmith.trainable.checkup.findings import CheckFailed
from blacksmith.trainable.checkup.pace import MadeUpBatches, trainer_on
from blacksmith.trainable.data.batches import TrainingBatches, as_tensors
from blacksmith.trainable.methods.registry import METHODS, is_built_in
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.run import Run
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import CPU, HostDraws, Randomness, generator

_TINY: dict[str, Any] = {
    "data": {
        "name": "digits",
        "train_size": 256,
        "val_size": 32,
        "test_size": 100,
        "image_size": 8,
    },
    "model": "small_cnn",
    "method": "fgsm_rs",
    "epsilon": 0.1,
    "epochs": 3,
    "batch_size": 16,
    "schedule": "constant",
    "optimizer": {"name": "sgd", "lr": 0.02},
    "probe": {"steps": 2},
    "on_collapse": "continue",
    "confirm_after_collapse": False,
}
_ON_CPU = Hardware(CPU, "fp32")
# Rounding flips the signs of the smallest input gradients, so no two devices agree exactly.
_LEAST_COSINE = 0.98
_MOST_OTHER_VERDICTS = 0.05  # of the images
_MOST_LOSS_CHANGE = 0.05


class _SameOnEveryDevice(Randomness):
    def uniform(self, shape: Sequence[int]) -> Tensor:
        return HostDraws(self._on_host).uniform(shape).to(self._device)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return HostDraws(self._on_host).normal(shape).to(self._device)


def check_methods(hardware: Hardware, assets: Assets) -> str:
    """Check that one step of each method moves the weights as it does on the CPU."""
    names = [name for name, method in METHODS.items() if is_built_in(method)]
    cosines = {}
    for name in names:
        model = "small_vit" if name.startswith("blacksmith") else "small_cnn"
        settings = assets.parse(_TINY | {"method": name, "model": model})
        try:
            cosines[name] = _agreement_with_cpu(settings, hardware, assets)
        except RuntimeError as error:
            raise CheckFailed(f"{name}: {error}") from None
    if wrong := [name for name, cosine in cosines.items() if not cosine >= _LEAST_COSINE]:
        raise CheckFailed(f"the step of {', '.join(wrong)} is not finite, or is not the CPU's")
    if hardware.device.type == "cpu":
        return f"each of {len(names)} takes a finite step, and the same one twice"
    return f"each of {len(names)} steps as on the CPU (cosine from {min(cosines.values()):.4f})"


def _agreement_with_cpu(settings: RunSettings, hardware: Hardware, assets: Assets) -> float:
    """Return the cosine of the two steps in fp32, or NaN if one in the run's precision fails."""
    if hardware.precision != "fp32" and not _step(settings, hardware, assets).isfinite().all():
        return math.nan
    here = _step(settings, replace(hardware, precision="fp32"), assets)
    return float(functional.cosine_similarity(here, _step(settings, _ON_CPU, assets), dim=0))


def _step(settings: RunSettings, hardware: Hardware, assets: Assets) -> Tensor:
    shape = assets.shape(settings.data)
    batches = MadeUpBatches(settings, shape, settings.batch_size, hardware.device)
    trainer = trainer_on(batches, settings, shape, hardware, _SameOnEveryDevice(0, hardware.device))
    before = _flat_weights(trainer.network)
    trainer.train_epoch(0)
    return _flat_weights(trainer.network) - before


def _flat_weights(network: Network) -> Tensor:
    return torch.cat([weight.detach().cpu().flatten() for weight in network.parameters()])


def check_attack(hardware: Hardware, assets: Assets) -> str:
    """Check that PGD breaks some images of a briefly trained model, and the same as on the CPU."""
    settings = assets.parse(_TINY)
    source = assets.source(settings.data)
    train, _, test = source.split(settings.data, settings.seed)
    batches = TrainingBatches(train, settings.batch_size, False, settings.seed, hardware.device)
    network = assets.initial_network(settings)
    trainer = Trainer(settings, network, batches, source.shape.classes, hardware)
    for epoch in range(settings.epochs):
        trainer.train_epoch(epoch)

    def verdicts(name: str, on: Hardware) -> Tensor:
        with under_attack(on.place(copy.deepcopy(network)), on) as attacked:
            draws = HostDraws(generator("doctor"))
            images, labels = as_tensors(test, on.device)
            target = Target(attacked, images, labels, settings.threat, draws, len(labels))
            return runner_of(Attack(name=name), assets.code).flags(target)["robust"].cpu()

    correct = int(verdicts("clean", hardware).sum())
    robust = verdicts("pgd10", hardware)
    others = int((robust != verdicts("pgd10", _ON_CPU)).sum())
    seen = f"of {len(robust)} images, {correct} are right and {int(robust.sum())} withstand PGD-10"
    if not 0 < robust.sum() < correct:
        raise CheckFailed(f"{seen}, so either training or the attack does not work")
    if others > _MOST_OTHER_VERDICTS * len(robust):
        raise CheckFailed(f"{seen}, but {others} verdicts are not the CPU's")
    return f"{seen}, with {others} verdicts unlike the CPU's in fp32"


def check_resume(hardware: Hardware, assets: Assets) -> str:
    """Check that a run that is opened again for each epoch ends as an unbroken one does."""
    spec = assets.identify(assets.parse(_TINY | {"epochs": 2}))
    endings = []
    with tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch:
        for name in ("unbroken", "resumed"):
            folder = RunFolder(Store.at(Path(scratch) / name))
            spec.describe_in(folder)
            run = Run(spec.settings, folder, assets, hardware.device.type)
            run.advance()
            if name == "resumed":
                run = Run(spec.settings, folder, assets, hardware.device.type)
            loss = run.advance()["train_loss"]
            endings.append((loss, run.record.weights["last"].file.checksum))
    if endings[0] == endings[1]:
        return "a resumed run ends with the same weights, bit for bit"
    change = abs(endings[1][0] / endings[0][0] - 1)
    if hardware.device.type == "cpu" or not change <= _MOST_LOSS_CHANGE:
        raise CheckFailed(f"a resumed run ends with other weights, and a loss {change:.1%} off")
    return f"a resumed run's loss is within {change:.2%}. A GPU's sums do not repeat bit for bit"
