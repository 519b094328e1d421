"""FGSM-PCO: a blend of each sample's last and new adversarial example."""

import torch
from torch import Tensor
from torch.nn import functional

from blacksmith.common.settings.blocks import Positive, Share
from blacksmith.trainable.methods.base import Batch
from blacksmith.trainable.methods.parts.losses import doubly_smoothed
from blacksmith.trainable.methods.parts.remembered_start import RememberedSettings, RememberedStart
from blacksmith.trainable.methods.registry import register_method


@register_method("fgsm_pco")
class Pco(RememberedStart):
    """FGSM-PCO: train on a blend of the last and the new example, weighted by confidence."""

    citation = "Wang, Wang, Tian and Jin, ECCV 2024, arXiv 2407.12443"

    class Settings(RememberedSettings):
        true_class_mass: Share = 0.6
        amplification: Positive = 1.5  # of the new perturbation, in the blend

    def start_epoch(self, epoch: int) -> None:
        if epoch == 0:
            self.starts.fill_with_signs(self)

    def step(self, batch: Batch) -> None:
        x, y = batch.images, batch.labels
        delta = self.recall(batch)
        start = (x + delta).requires_grad_()
        before = self.forward(start)
        gradient = self.gradient(doubly_smoothed(self, before, y), start, keep_graph=True)
        delta = self.stepped(x, delta, gradient)
        self.starts.write(batch, delta)
        confidence = before.softmax(1).gather(1, y[:, None]).view(-1, 1, 1, 1)
        blend = self.forward(torch.lerp(start, x + self.settings.amplification * delta, confidence))
        penalty = self.inconsistency(before, blend, self.forward(x + delta))
        self.update(doubly_smoothed(self, blend, y) + self.settings.consistency_weight * penalty)

    @staticmethod
    def inconsistency(before: Tensor, blend: Tensor, after: Tensor) -> Tensor:
        return (functional.mse_loss(after, before) - functional.mse_loss(after, blend)).abs()
