"""The probe: accuracies on validation images, without an attack and under several."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from blacksmith.common.settings.blocks import Block, Count, Whole
from blacksmith.trainable.attacks.attacked_model import AttackedModel, places_of, under_attack
from blacksmith.trainable.attacks.cascade import cascade, short_cascade
from blacksmith.trainable.attacks.pgd import PgdSteps, fgsm, pgd, pgd_points
from blacksmith.trainable.attacks.target import Target
from blacksmith.trainable.collapse.detector import Accuracies
from blacksmith.trainable.data.batches import as_tensors
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import HostDraws, generator
from blacksmith.trainable.threat import ThreatModel

_GAMMA_STEPS = 30
_CASCADE_CHUNK = 500  # images
SHORT_CASCADE_IMAGES = 128  # of those that withstand PGD


class ProbeSettings(Block):
    """How the validation images are attacked after each epoch."""

    size: Count = 1000  # images; at most the validation split is used
    steps: Count = 10  # of ε/4 each
    judge: Literal["any", "last"] = "any"  # which iterates may break an image
    gamma_images: Whole = 32  # for γ* of a ViT; 0 leaves it out
    alarm: bool = True  # a fast drop of the alignment calls the probe within the epoch


class Probe:
    """Attacks validation images. Its random draws are its own, so it never changes training."""

    def __init__(
        self,
        settings: ProbeSettings,
        validation: Labelled,
        hardware: Hardware,
        *,
        threat: ThreatModel,
        seed: int,
        training_batch: int,
    ) -> None:
        self._settings = settings
        self._hardware = hardware
        self._threat = threat
        self._seed = seed
        self._batch_size = 2 * training_batch  # a pass that runs out of memory is split
        self._split = seen = validation.take(slice(settings.size))
        self.images, self.labels = as_tensors(seen, hardware.device)
        self.size = len(seen.labels)
        # The commonest class's share.
        self.majority = float(np.bincount(seen.labels).max() / self.size)

    def measure(self, network: Network) -> Accuracies:
        """Measure the three cheap accuracies, from the same random starts in every epoch."""
        with under_attack(network, self._hardware) as attacked:
            return self._accuracies(self._standing(attacked))

    def measure_in_full(self, network: Network) -> tuple[Accuracies, float]:
        """Measure the cheap accuracies, and that under PGD and the short cascade together.

        The short cascade attacks a sample of PGD's survivors, and the share that it breaks is taken
        off the PGD accuracy. That is far less noisy than its accuracy on as many images would be.
        """
        with under_attack(network, self._hardware) as attacked:
            standing = self._standing(attacked)
            sample = places_of(standing[-1])[:SHORT_CASCADE_IMAGES]
            seen = self._accuracies(standing)
            if not len(sample):
                return seen, 0.0
            held = short_cascade(self._target(attacked, "short cascade").take(sample))
        return seen, seen.pgd * (int(held.sum()) / len(sample))

    def under_cascade(self, network: Network) -> float:
        """Measure accuracy under an attack that a collapsed model fools far less than PGD."""
        with under_attack(network, replace(self._hardware, precision="fp32")) as attacked:
            return cascade_accuracy(attacked, self._split, self._threat, self._batch_size)

    def gamma_star(self, network: Network) -> float | None:
        """Measure how much a ViT's upper half amplifies what PGD-30 changes in its lower half."""
        count = self._settings.gamma_images
        if network.depth is None or network.depth < 2 or not count:
            return None
        half = network.depth // 2 - 1  # the lower half's last block

        def changes(clean: Tensor, attacked: Tensor) -> tuple[Tensor, Tensor]:
            before = network.block_outputs(clean)
            after = network.block_outputs(attacked)
            return after[half] - before[half], after[-1] - before[-1]

        with under_attack(network, self._hardware) as attacked, torch.no_grad():
            few = self._target(attacked, "gamma").take(slice(count))
            moved = attacked.sizes.run(changes, few.images, pgd_points(few, _GAMMA_STEPS))
            middle, last = (change.norm() for change in moved)
        return float(last / middle) if middle > 0 else None

    def _standing(self, attacked: AttackedModel) -> Tensor:
        """Return three rows of flags: which images are right clean, after FGSM and after PGD."""
        steps = PgdSteps(self._settings.steps, judge=self._settings.judge)
        parts = []
        for batch in self._target(attacked, "probe").batches():
            correct = batch.correct()
            parts.append(torch.stack([correct, fgsm(batch, correct), pgd(batch, correct, steps)]))
        return torch.cat(parts, dim=1)

    def _accuracies(self, standing: Tensor) -> Accuracies:
        return Accuracies(*(count / self.size for count in standing.sum(1).tolist()))

    def _target(self, attacked: AttackedModel, purpose: str) -> Target:
        draws = HostDraws(generator(self._seed, purpose))
        return Target(attacked, self.images, self.labels, self._threat, draws, self._batch_size)


def cascade_accuracy(
    attacked: AttackedModel, validation: Labelled, threat: ThreatModel, batch_size: int
) -> float:
    """Return the accuracy on validation images under the whole cascade."""
    count = len(validation.labels)
    robust = 0
    for start in range(0, count, _CASCADE_CHUNK):
        chunk = validation.take(slice(start, start + _CASCADE_CHUNK))
        images, labels = as_tensors(chunk, attacked.hardware.device)
        draws = HostDraws(generator("validation", start))
        flags = cascade(Target(attacked, images, labels, threat, draws, batch_size))
        robust += int(flags["robust"].sum())
    return robust / count
