"""Single-step methods that change the attack's direction or its length."""

import math

import torch
from torch import Tensor

from trainable.methods.base import Batch
from trainable.methods.registry import register_method
from trainable.methods.single_step import SingleStep, StepSettings
from trainable.settings.blocks import BelowOne, Count, Positive


@register_method("zero_grad")
class ZeroGrad(SingleStep):
    """ZeroGrad: pixels with the weakest gradients keep their random start."""

    citation = "Golgooni, Saberi, Eskandar and Rohban, Intelligent Systems with Applications, 2023"
    smooth_attack = False

    class Settings(StepSettings):
        step_ratio: Positive = 2.0
        zero_quantile: BelowOne = 0.35

    def direction(self, gradient: Tensor) -> Tensor:
        sizes = gradient.abs()
        # Below an interpolated quantile is below the next value up, which needs no sort.
        rank = math.ceil(self.settings.zero_quantile * (sizes[0].numel() - 1)) + 1
        threshold = sizes.flatten(1).kthvalue(rank).values
        return gradient.masked_fill(sizes < threshold.view(-1, 1, 1, 1), 0)


@register_method("ssat")
class Ssat(SingleStep):
    """SSAT: train on the first misclassified point along the perturbation."""

    citation = "Kim, Lee and Lee, AAAI 2021"

    class Settings(StepSettings):
        segments: Count = 3

    def step(self, batch: Batch) -> None:
        x, y, segments = batch.images, batch.labels, self.settings.segments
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
