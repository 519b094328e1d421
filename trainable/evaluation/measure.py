"""Runs one attack on one chunk of test images."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainable.attacks import autoattack
from trainable.attacks.attacked_model import (
    AttackedModel,
    is_saturated,
    rescaled_cross_entropy,
    under_attack,
)
from trainable.attacks.cascade import cascade
from trainable.attacks.pgd import fgsm, pgd
from trainable.data.batches import on_device, to_pixels
from trainable.evaluation.chunks import REDUCED_BATCH, Chunk, Measured
from trainable.evaluation.examples import adversarial_images
from trainable.evaluation.results import store_chunk
from trainable.evaluation.settings import Attack
from trainable.evaluation.stored_data import data_of, norm_of
from trainable.models.saved import load_classifier
from trainable.run.assets import Assets
from trainable.runtime.gpu import hide_gpus
from trainable.runtime.hardware import Hardware
from trainable.runtime.randomness import HostDraws, generator
from trainable.runtime.watchdog import ended_if_stalled
from trainable.storage.record import Weights
from trainable.storage.run_folder import RunFolder
from trainable.threat import Draws, ThreatModel, threat_model
from trainable.user_code.own_code import OwnCode


class Tester:
    """Attacks chunks of test images. It keeps the last network, since a run has many chunks."""

    def __init__(self, assets: Assets, device: str = "auto") -> None:
        self._assets = assets
        self._device = device
        self._networks: dict[tuple[str, str, tuple[int, int]], nn.Module] = {}  # at most one

    def measure(self, folder: RunFolder, chunk: Chunk) -> None:
        """Attack one chunk of a run's test images, and store which of them held."""
        settings = folder.description()["settings"]
        precision = settings["precision"] if chunk.attack.is_pgd else "fp32"
        hardware = Hardware.pick(precision, self._device)
        network = self._network(folder, chunk.weights, hardware)
        source = self._assets.source(data_of(settings))
        images, labels = source.test.take(np.array(chunk.rows))
        x = to_pixels(on_device(images, hardware.device))
        y = on_device(labels, hardware.device)
        with under_attack(network, hardware) as attacked:
            measured = attack_chunk(
                attacked,
                x,
                y,
                chunk,
                source.shape.classes,
                2 * settings["batch_size"],
                norm_of(settings),
                self._assets.code,
            )
        store_chunk(folder, chunk, measured)

    def measure_or_exit(self, folder: RunFolder, chunk: Chunk, stall_minutes: float) -> None:
        """As `measure`, in a worker. A stall ends its process, so that the chunk is tried again."""
        if self._device == "cpu":
            hide_gpus()
        with ended_if_stalled(stall_minutes, report=print):
            self.measure(folder, chunk)

    def _network(self, folder: RunFolder, weights: Weights, hardware: Hardware) -> nn.Module:
        key = (str(folder.store), weights.file.name, weights.file.checksum)
        if key not in self._networks:
            self._networks.clear()
            network = load_classifier(
                folder, folder.record(), weights, hardware.device, self._assets.code
            )
            self._networks[key] = hardware.place(network)
        return self._networks[key]


def draws_for(chunk: Chunk) -> Draws:
    """Those of a chunk are the same in every process."""
    return HostDraws(generator("test", chunk.start))


def attack_chunk(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    chunk: Chunk,
    classes: int,
    batch_size: int,
    norm: str,
    code: OwnCode,
) -> Measured:
    """What the chunk's attack finds on its images. No pass takes more than `batch_size`."""
    attack = chunk.attack
    assert attack.epsilon is not None
    threat = threat_model(norm, attack.epsilon)
    draws = draws_for(chunk)
    passes = None
    if attack.name == "cascade":  # it shares out its steps among all of the chunk's images
        before = attacked.passes
        found = cascade(attacked, images, labels, threat, draws=draws, batch_size=batch_size)
        parts = [found._asdict()]
        passes = attacked.passes - before
    else:
        batches = zip(images.split(batch_size), labels.split(batch_size), strict=True)
        parts = [attack_flags(attacked, *batch, attack, threat, draws, code) for batch in batches]
    flags = {}
    for name in parts[0]:
        held = torch.cat([part[name] for part in parts]).tolist()
        flags[name] = "".join("1" if flag else "0" for flag in held)
    hardware = attacked.hardware
    details = _details(attack, classes) | {"precision": hardware.precision} | hardware.describe()
    if attacked.sizes.limit is not None:
        details[REDUCED_BATCH] = attacked.sizes.limit
    return Measured(flags=flags, details=details, passes=passes)


def attack_flags(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    attack: Attack,
    threat: ThreatModel,
    draws: Draws,
    code: OwnCode,
) -> dict[str, Tensor]:
    """Which images withstand the attack, and what the masking checks need of it."""
    correct = attacked.classifies(images, labels)
    if attack.is_pgd:
        return _pgd_flags(attacked, images, labels, correct, attack, threat, draws)
    if attack.own or attack.name == "cr":
        points = adversarial_images(attacked, images, labels, attack, threat, draws, code)
        return {"robust": correct & attacked.withstands(points, images, labels, threat)}
    if attack.name in ("apgd", "autoattack"):
        flags = autoattack.auto_attack(attacked, images, labels, threat, correct, attack.name)
        return flags._asdict()
    one_step = fgsm(attacked, images, labels, threat, correct)
    if attack.name == "fgsm":
        return {"robust": one_step}
    no_gradient = ~attacked.logits_and_gradient(images, labels)[1].flatten(1).any(1)
    return {"robust": correct, "fgsm": one_step, "zero_gradient": correct & no_gradient}


def _pgd_flags(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    correct: Tensor,
    attack: Attack,
    threat: ThreatModel,
    draws: Draws,
) -> dict[str, Tensor]:
    assert attack.step is not None
    steps, restarts = attack.steps_and_restarts
    run = partial(pgd, draws=draws, steps=steps, step=attack.step, restarts=restarts)
    robust = run(attacked, images, labels, threat, correct, judge=attack.judge)
    # Where the softmax is saturated, PGD was blind. A second look counts in the worst case only.
    unmasked = robust.clone()
    blind = robust.clone()
    if robust.any():
        blind[robust] = is_saturated(attacked.logits(images[robust]), labels[robust])
    if blind.any():
        exact = attacked.in_fp32()
        seeing = run(exact, images, labels, threat, blind, objective=rescaled_cross_entropy)
        unmasked[blind] = seeing[blind]
    return {"robust": robust, "unmasked": unmasked}


def _details(attack: Attack, classes: int) -> dict[str, Any]:
    if attack.own:
        return {"code": attack.code}
    if attack.is_pgd:
        return {"step": attack.step}
    if attack.name not in ("apgd", "autoattack"):
        return {}
    return {
        "attacks": autoattack.attack_list(attack.name, classes),
        "targets": autoattack.target_count(classes),
        "seed": autoattack.SEED,
    }
