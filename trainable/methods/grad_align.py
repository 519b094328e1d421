"""GradAlign: a penalty on input gradients that turn inside the ball."""

import torch
from torch import Tensor

from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import Batch
from blacksmith.trainable.methods.parts.single_step import SingleStep, StepSettings
from blacksmith.trainable.methods.registry import register_method


def misalignment(first: Tensor, second: Tensor) -> Tensor:
    """Return one less the mean cosine of the samples where both have a direction, or else 0."""
    pair = torch.stack([first.flatten(1), second.flatten(1)])
    squares = pair.square().sum(2, keepdim=True)
    has_direction = (squares > 0).all(0)
    units = pair / torch.where(has_direction, squares, 1).sqrt()
    gaps = (1 - (units[0] * units[1]).sum(1, keepdim=True)) * has_direction
    return gaps.sum() / has_direction.sum().clamp(min=1)


@register_method("grad_align")
class GradAlign(SingleStep):
    """GradAlign: keep the input gradient's direction the same across the ball."""

    citation = "Andriushchenko and Flammarion, NeurIPS 2020"
    smooth_attack = False
    takes_mixed_labels = True

    class Settings(StepSettings):
        noise_ratio: NonNegative = 0.0
        step_ratio: Positive = 1.0
        alignment_weight: NonNegative = 0.2

    def step(self, batch: Batch) -> None:
        attack = self.attack(batch)
        loss = self.loss(self.forward(attack.end), batch.labels)
        nearby = self.random_start(batch.images, 1.0).requires_grad_()
        plain = self.loss(self.forward(nearby, second_order=True), batch.labels, smoothed=False)
        (gradient,) = torch.autograd.grad(plain, nearby, create_graph=True)
        self.update(loss + self.settings.alignment_weight * misalignment(attack.gradient, gradient))
