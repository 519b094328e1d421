"""The probe: clean, FGSM and PGD accuracy on validation images, after every epoch."""

import numpy as np
import torch

from trainable.attacks.autoattack import auto_attack
from trainable.attacks.pgd import fgsm, pgd, pgd_points, uniform_draws
from trainable.attacks.victim import under_attack
from trainable.data.batches import on_device, to_pixels
from trainable.data.source import Labelled
from trainable.detector import Accuracies
from trainable.models.network import Network
from trainable.settings.run import RunSettings
from trainable.training.hardware import Hardware
from trainable.training.randomness import generator

_GAMMA_STEPS = 30


class Probe:
    """Draws from a generator of its own, the same each epoch, so it never changes training."""

    def __init__(self, settings: RunSettings, validation: Labelled, hardware: Hardware) -> None:
        self._run, self._hardware = settings, hardware
        images, labels = validation.take(slice(settings.probe.size))
        self.images = to_pixels(on_device(images, hardware.device))
        self.labels = on_device(labels, hardware.device)
        self.size = len(labels)
        self.majority = float(np.bincount(labels).max() / self.size)  # the commonest class's share

    def measure(self, network: Network) -> Accuracies:
        epsilon, probe = self._run.epsilon, self._run.probe
        draw = uniform_draws(generator(self._run.seed, "probe"))
        # A pass without weight gradients holds less than half of what a training step does.
        size = 2 * self._run.batch_size
        counts = torch.zeros(3, dtype=torch.int64, device=self.labels.device)
        with under_attack(network, self._hardware) as victim:
            for x, y in zip(self.images.split(size), self.labels.split(size), strict=True):
                correct = victim.classifies(x, y)
                one_step = fgsm(victim, x, y, epsilon, correct)
                many_steps = pgd(
                    victim, x, y, epsilon, correct,
                    draw=draw, steps=probe.steps, step=epsilon / 4, judge=probe.judge,
                )  # fmt: skip
                counts += torch.stack([correct, one_step, many_steps]).sum(1)
        return Accuracies(*(count / self.size for count in counts.tolist()))

    def under_apgd(self, network: Network) -> float:
        """Accuracy under an attack that a collapsed model fools far less than PGD."""
        size, robust = 2 * self._run.batch_size, 0
        with under_attack(network, self._hardware) as victim:
            for x, y in zip(self.images.split(size), self.labels.split(size), strict=True):
                verdict = auto_attack(
                    victim, x, y, self._run.epsilon, victim.classifies(x, y), "apgd"
                )
                robust += int(verdict.robust.sum())
        return robust / self.size

    def gamma_star(self, network: Network) -> float | None:
        """How much a ViT's upper half amplifies the change that PGD-30 makes in its lower half."""
        count = self._run.probe.gamma_images
        if network.depth is None or not count:
            return None
        x, y = self.images[:count], self.labels[:count]
        draw = uniform_draws(generator(self._run.seed, "gamma"))
        with under_attack(network, self._hardware) as victim, torch.no_grad():
            attacked = pgd_points(victim, x, y, self._run.epsilon, draw=draw, steps=_GAMMA_STEPS)
            before, after = network.block_outputs(x), network.block_outputs(attacked)
        middle, last = ((after[k] - before[k]).norm() for k in (network.depth // 2, network.depth))
        return float(last / middle) if middle > 0 else None
