"""The probe: accuracies on validation images, without an attack and under several."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from trainable.attacks.attacked_model import AttackedModel, places_of, under_attack
from trainable.attacks.cascade import cascade, short_cascade
from trainable.attacks.pgd import fgsm, pgd, pgd_points
from trainable.collapse.detector import Accuracies
from trainable.collapse.settings import ProbeSettings
from trainable.data.batches import on_device, to_pixels
from trainable.data.labelled import Labelled
from trainable.models.network import Network
from trainable.runtime.hardware import Hardware
from trainable.runtime.randomness import HostDraws, generator
from trainable.threat import ThreatModel

_GAMMA_STEPS = 30
_CASCADE_CHUNK = 500  # images
SHORT_CASCADE_IMAGES = 128  # of those that withstand PGD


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
        images, labels = validation.take(slice(settings.size))
        self.images = to_pixels(on_device(images, hardware.device))
        self.labels = on_device(labels, hardware.device)
        self.size = len(labels)
        self.majority = float(np.bincount(labels).max() / self.size)  # the commonest class's share

    def measure(self, network: Network) -> Accuracies:
        """The three cheap accuracies, from the same random starts in every epoch."""
        with under_attack(network, self._hardware) as attacked:
            return self._accuracies(self._standing(attacked))

    def measure_in_full(self, network: Network) -> tuple[Accuracies, float]:
        """The cheap accuracies, and the accuracy under PGD and the short cascade together.

        The short cascade attacks a sample of PGD's survivors, and the share that it breaks is taken
        off the PGD accuracy. That is far less noisy than its accuracy on as many images would be.
        """
        with under_attack(network, self._hardware) as attacked:
            standing = self._standing(attacked)
            sample = places_of(standing[-1])[:SHORT_CASCADE_IMAGES]
            seen = self._accuracies(standing)
            if not len(sample):
                return seen, 0.0
            held = short_cascade(
                attacked,
                self.images[sample],
                self.labels[sample],
                self._threat,
                draws=HostDraws(generator(self._seed, "short cascade")),
                batch_size=self._batch_size,
            )
        return seen, seen.pgd * (int(held.sum()) / len(sample))

    def under_cascade(self, network: Network) -> float:
        """Accuracy under an attack that a collapsed model fools far less than PGD."""
        robust = 0
        with under_attack(network, replace(self._hardware, precision="fp32")) as attacked:
            for start in range(0, self.size, _CASCADE_CHUNK):
                chunk = slice(start, start + _CASCADE_CHUNK)
                flags = cascade(
                    attacked,
                    self.images[chunk],
                    self.labels[chunk],
                    self._threat,
                    draws=HostDraws(generator("validation", start)),
                    batch_size=self._batch_size,
                )
                robust += int(flags.robust.sum())
        return robust / self.size

    def gamma_star(self, network: Network) -> float | None:
        """How much a ViT's upper half amplifies the change that PGD-30 makes in its lower half."""
        count = self._settings.gamma_images
        if network.depth is None or network.depth < 2 or not count:
            return None
        images = self.images[:count]
        labels = self.labels[:count]
        draws = HostDraws(generator(self._seed, "gamma"))
        half = network.depth // 2 - 1  # the lower half's last block

        def changes(clean: Tensor, attacked: Tensor) -> tuple[Tensor, Tensor]:
            before = network.block_outputs(clean)
            after = network.block_outputs(attacked)
            return after[half] - before[half], after[-1] - before[-1]

        with under_attack(network, self._hardware) as attacked, torch.no_grad():
            points = pgd_points(
                attacked, images, labels, self._threat, draws=draws, steps=_GAMMA_STEPS
            )
            middle, last = (change.norm() for change in attacked.sizes.run(changes, images, points))
        return float(last / middle) if middle > 0 else None

    def _standing(self, attacked: AttackedModel) -> Tensor:
        """Three rows of flags: which images are right when clean, after FGSM and after PGD."""
        draws = HostDraws(generator(self._seed, "probe"))
        parts = []
        for images, labels in self._batches():
            correct = attacked.classifies(images, labels)
            one_step = fgsm(attacked, images, labels, self._threat, correct)
            many_steps = pgd(
                attacked,
                images,
                labels,
                self._threat,
                correct,
                draws=draws,
                steps=self._settings.steps,
                step=self._threat.epsilon / 4,
                judge=self._settings.judge,
            )
            parts.append(torch.stack([correct, one_step, many_steps]))
        return torch.cat(parts, dim=1)

    def _accuracies(self, standing: Tensor) -> Accuracies:
        return Accuracies(*(count / self.size for count in standing.sum(1).tolist()))

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        size = self._batch_size
        return zip(self.images.split(size), self.labels.split(size), strict=True)
