"""SORA: a single step that shrinks as the loss bends."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from blacksmith.common.settings.blocks import NonNegative, Number, Positive, Share
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings
from blacksmith.trainable.methods.registry import register_method


@register_method("sora")
class Sora(Method):
    """SORA: the step shrinks when little of the loss's slope survives it."""

    citation = "Teymourian, Moslemi, Rahmani and Rohban, ICML 2026, arXiv 2606.00738"
    linearity: Tensor
    takes_mixed_labels = True

    class Settings(MethodSettings):
        noise_ratio: NonNegative = 1.0
        max_step_ratio: Positive = 2.0
        bend_tolerance: Positive = 0.02  # the step is whole while the linearity is this near to 1
        linearity_start: Annotated[Number, Field(ge=-1, le=1)] = 0.99
        linearity_decay: Share = 0.95

    def setup(self) -> None:
        self.register_buffer("linearity", self.zeros() + self.settings.linearity_start)

    def step(self, batch: Batch) -> None:
        settings = self.settings
        bend = (1 - self.linearity).clamp(min=settings.bend_tolerance)
        size = settings.max_step_ratio * self.epsilon * settings.bend_tolerance / bend
        start = self.random_start(batch.images, settings.noise_ratio)
        before = self.loss_gradient(start, batch.labels)
        end = (start + size * before.sign() * self.uniform(*start.shape)).clamp_(0, 1)
        after = self.update(self.loss(self.forward(end.requires_grad_()), batch.labels), wrt=end)
        # The authors differentiate with respect to the normalised image.
        scale = self.engine.network.std
        kept = surviving_slope(before * scale, after * scale)
        self.linearity = torch.lerp(kept, self.linearity, settings.linearity_decay)

    def report(self) -> dict[str, float]:
        return {"linearity": float(self.linearity)}


def surviving_slope(before: Tensor, after: Tensor) -> Tensor:
    """Return the batch's mean slope at the attack's end, as a share of that at its start."""
    slopes = (before.sign() * after).sum((1, 2, 3))
    return (slopes / before.abs().sum((1, 2, 3)).clamp(min=1e-12)).mean().clamp(-1, 1)
