"""SSAT: stable single-step adversarial training."""

import torch
from torch import Tensor

from blacksmith.common.settings.blocks import Count
from blacksmith.trainable.methods.base import Batch
from blacksmith.trainable.methods.parts.single_step import SingleStep, StepSettings
from blacksmith.trainable.methods.registry import register_method


@register_method("ssat")
class Ssat(SingleStep):
    """SSAT: train on the first misclassified point along the perturbation."""

    citation = "Kim, Lee and Lee, AAAI 2021"

    class Settings(StepSettings):
        segments: Count = 3

    def step(self, batch: Batch) -> None:
        x, y = batch.images, batch.labels
        segments = self.settings.segments
        attack = self.attack(batch)

        def is_wrong(logits: Tensor) -> Tensor:
            return (logits.argmax(1) != y).view(-1, 1, 1, 1)

        chosen = attack.end
        with torch.no_grad():
            for segment in range(segments - 1, 0, -1):  # the nearest to x is chosen last
                point = x.lerp(attack.end, segment / segments)
                chosen = torch.where(is_wrong(self.forward(point, train=False)), point, chosen)
        chosen = torch.where(is_wrong(attack.start_logits), x, chosen)
        self.update(self.loss(self.forward(chosen), y))
