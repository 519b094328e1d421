"""ELLE: efficient local linearity enforcement."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from blacksmith.common.settings.blocks import NonNegative, Share
from blacksmith.trainable.methods.base import Batch
from blacksmith.trainable.methods.parts.single_step import SingleStep, StepSettings
from blacksmith.trainable.methods.registry import register_method


@register_method("elle")
class Elle(SingleStep):
    """ELLE: penalise the loss's curvature between random points, with no second derivative."""

    citation = "Abad Rocamora et al., ICLR 2024, arXiv 2401.11618"
    smooth_attack = False
    weight: Tensor
    moments: Tensor
    takes_mixed_labels = True

    class Settings(StepSettings):
        only_with: ClassVar = {"spike_sigmas": "adaptive", "weight_fade": "adaptive"}

        project: bool = False
        linearity_weight: NonNegative = 1.0
        adaptive: bool = False  # ELLE-A: the weight is 0 until the curvature spikes, then fades
        spike_sigmas: NonNegative = 2.0
        weight_fade: Share = 0.99  # each step

    def setup(self) -> None:
        settings = self.settings
        self.register_buffer(
            "weight", self.zeros() + (0 if settings.adaptive else settings.linearity_weight)
        )
        self.register_buffer("moments", self.zeros(3))  # count, mean, summed squared deviations

    def step(self, batch: Batch) -> None:
        x, y = batch.images, batch.labels
        loss = self.loss(self.forward(self.attack(batch).end), y)
        twice = torch.cat([x, x])
        a, b = (twice + self.noise(twice, self.epsilon)).chunk(2)
        share = self.uniform(len(x), 1, 1, 1)
        logits = self.forward(torch.cat([a, b, a.lerp(b, share)]))
        losses = functional.cross_entropy(logits, torch.cat([y, y, y]), reduction="none")
        at_a, at_b, between = losses.chunk(3)
        curvature = functional.mse_loss(between, at_a.lerp(at_b, share.flatten()))
        self.update(loss + self.weight * curvature)
        if self.settings.adaptive:
            self.adapt(curvature.detach())

    def adapt(self, curvature: Tensor) -> None:
        settings = self.settings
        count, old_mean, squares = self.moments
        count = count + 1
        mean = old_mean + (curvature - old_mean) / count
        squares = squares + (curvature - old_mean) * (curvature - mean)
        spikes = (count > 2) & (curvature > mean + settings.spike_sigmas * (squares / count).sqrt())
        self.moments = torch.stack([count, mean, squares])
        self.weight = torch.where(
            spikes, settings.linearity_weight, settings.weight_fade * self.weight
        )
