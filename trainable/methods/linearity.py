"""Single-step methods that keep the loss nearly linear inside the ball."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from trainable.methods.base import Batch
from trainable.methods.registry import register_method
from trainable.methods.single_step import SingleStep, StepSettings
from trainable.settings.blocks import NonNegative, Positive, Share


def misalignment(first: Tensor, second: Tensor) -> Tensor:
    """One less the mean cosine, over the samples where both have a direction. 0 if none has."""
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


@register_method("elle")
class Elle(SingleStep):
    """ELLE: penalise the loss's curvature between random points, with no second derivative."""

    citation = "Abad Rocamora et al., ICLR 2024, arXiv 2401.11618"
    smooth_attack = False
    weight: Tensor
    moments: Tensor

    class Settings(StepSettings):
        only_with: ClassVar = {"spike_sigmas": "adaptive", "weight_fade": "adaptive"}

        project: bool = False
        linearity_weight: NonNegative = 1.0
        adaptive: bool = False  # ELLE-A: the weight is 0 until the curvature spikes, then fades
        spike_sigmas: NonNegative = 2.0
        weight_fade: Share = 0.99  # each step

    def setup(self) -> None:
        own = self.settings
        self.register_buffer("weight", self.zeros() + (0 if own.adaptive else own.linearity_weight))
        self.register_buffer("moments", self.zeros(3))  # count, mean, summed squared deviations

    def step(self, batch: Batch) -> None:
        x, y = batch.images, batch.labels
        loss = self.loss(self.forward(self.attack(batch).end), y)
        twice = torch.cat([x, x])
        a, b = (twice + self.noise(twice, self.epsilon)).chunk(2)
        share = self.uniform(len(x), 1, 1, 1)
        logits = self.forward(torch.cat([a, b, a.lerp(b, share)]))
        at_a, at_b, between = functional.cross_entropy(logits, y.repeat(3), reduction="none").chunk(
            3
        )
        curvature = functional.mse_loss(between, at_a.lerp(at_b, share.flatten()))
        self.update(loss + self.weight * curvature)
        if self.settings.adaptive:
            self.adapt(curvature.detach())

    def adapt(self, curvature: Tensor) -> None:
        own, (count, old_mean, squares) = self.settings, self.moments
        count = count + 1
        mean = old_mean + (curvature - old_mean) / count
        squares = squares + (curvature - old_mean) * (curvature - mean)
        spikes = (count > 2) & (curvature > mean + own.spike_sigmas * (squares / count).sqrt())
        self.moments = torch.stack([count, mean, squares])
        self.weight = torch.where(spikes, own.linearity_weight, own.weight_fade * self.weight)
