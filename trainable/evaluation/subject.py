"""A stored run's model beside its first test images, for a closer look at it."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.trainable.attacks.attacked_model import under_attack
from blacksmith.trainable.attacks.settings import AttackEntry
from blacksmith.trainable.evaluation import in_memory
from blacksmith.trainable.evaluation.stored_data import held_out_split, own_tensors
from blacksmith.trainable.models.saved import load_classifier
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import HostDraws, generator
from blacksmith.trainable.threat import threat_model


class Subject:
    """One set of a run's weights. Tensors come and go on the CPU, wherever the model computes."""

    def __init__(self, folder: RunFolder, weights: str, images: int, assets: Assets) -> None:
        record = folder.record()
        run = folder.description()
        chosen = record.weights_named(weights)
        assert chosen is not None and record.shape is not None  # noqa: PT018 - the run is final
        self.epoch = chosen.epoch
        self.class_names = record.shape.class_names
        self.threat = threat_model(run.norm, run.epsilon)
        self.images, self.labels = own_tensors(held_out_split(folder, assets).take(slice(images)))
        self._batch_size = run.batch_size
        self._hardware = Hardware.pick("fp32")
        model = load_classifier(folder, record, chosen, self._hardware.device, assets.code)
        self._model = self._hardware.place(model)

    def attacked_images(self, attack: AttackEntry) -> Tensor:
        """Return the test images after that attack, at the run's ε."""
        return in_memory.attack(
            self._model,
            self.images,
            self.labels,
            self.threat.epsilon,
            attack,
            batch_size=self._batch_size,
            norm=self.threat.name,
        )

    def logits(self, images: Tensor) -> Tensor:
        with under_attack(self._model, self._hardware) as attacked:
            batches = images.to(self._hardware.device).split(2 * self._batch_size)
            return torch.cat([attacked.logits(batch).cpu() for batch in batches])

    def accuracy_on(self, attacked_images: Tensor) -> float:
        """Return the accuracy on these images, of which those that were wrong before stay wrong."""
        return float((self._is_right_before & self._classifies(attacked_images)).float().mean())

    def loss_surface(self, along_fgsm: np.ndarray, along_random: np.ndarray) -> np.ndarray:
        """Return the mean loss at these multiples of ε, with a row for each of `along_random`."""
        threat = self.threat
        zero = torch.zeros_like(self.images)
        fgsm = threat.step(zero, self._gradient(), threat.epsilon)
        random = threat.step(
            zero, HostDraws(generator("surface")).normal(zero.shape), threat.epsilon
        )
        losses = np.empty((len(along_random), len(along_fgsm)))
        for row, column in np.ndindex(losses.shape):
            points = (
                self.images + float(along_fgsm[column]) * fgsm + float(along_random[row]) * random
            )
            losses[row, column] = self._loss(points.clamp_(0, 1))
        return losses

    def loss_towards(self, points: Tensor, shares: np.ndarray) -> np.ndarray:
        """Return the mean loss at these shares of the way from the test images to `points`."""
        return np.array([self._loss(self.images.lerp(points, float(share))) for share in shares])

    @cached_property
    def _is_right_before(self) -> Tensor:
        return self._classifies(self.images)

    def _classifies(self, images: Tensor) -> Tensor:
        return self.logits(images).argmax(1) == self.labels

    def _loss(self, points: Tensor) -> float:
        return float(functional.cross_entropy(self.logits(points), self.labels))

    def _gradient(self) -> Tensor:
        device = self._hardware.device
        size = 2 * self._batch_size
        batches = zip(
            self.images.to(device).split(size), self.labels.to(device).split(size), strict=True
        )
        with under_attack(self._model, self._hardware) as attacked:
            return torch.cat([attacked.logits_and_gradient(*batch)[1].cpu() for batch in batches])
