"""ATAS: adversarial training with an adaptive step size."""

from typing import Any

import torch
from torch import Tensor

from blacksmith.common.settings.blocks import Count, Positive, Share, Whole
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings
from blacksmith.trainable.methods.parts.memory import DRAWN_AT_ONCE
from blacksmith.trainable.methods.registry import register_method


@register_method("atas")
class Atas(Method):
    """ATAS: go on from each sample's last perturbation, less far where its loss is steep."""

    citation = "Huang et al., IEEE Transactions on Image Processing 2023, arXiv 2206.02417"
    starts: Tensor  # N×H×W×C, with the padding
    squared_norms: Tensor  # of each sample's gradient, as a moving average
    remembers_images = True

    class Settings(MethodSettings):
        warmup_epochs: Whole | None = None  # by default a sixth of the epochs
        warmup_step_ratio: Positive = 1.0
        reset_period: Count | None = None  # epochs; by default a third of them
        base_step_ratio: Positive = 2.0
        min_step_ratio: Positive = 0.5
        max_step_ratio: Positive = 1.75
        norm_decay: Share = 0.5
        norm_scale: Positive | None = None  # by default 0.01 at a batch of 128, and as 1/B

    def setup(self) -> None:
        engine = self.engine
        channels, side, _ = engine.image_shape
        padded = side + 2 * engine.padding
        self.register_buffer("starts", self.zeros(engine.samples, padded, padded, channels))
        self.register_buffer("squared_norms", self.zeros(engine.samples))

    def start_epoch(self, epoch: int) -> None:
        period = self.settings.reset_period or max(2, round(self.epochs / 3))
        if epoch == 0 or ((epoch + 1) % period == 0 and epoch + 1 < self.epochs):
            for rows in self.starts.permute(0, 3, 1, 2).split(DRAWN_AT_ONCE):
                rows.copy_(self.noise(rows, self.engine.full_epsilon))

    def step(self, batch: Batch) -> None:
        x = batch.images
        places: Any = (
            batch.crops.places(batch.indices, x.shape[2]) if batch.crops else batch.indices
        )
        delta = self.starts[places].permute(0, 3, 1, 2)
        start = (x + delta.clamp_(-self.epsilon, self.epsilon)).clamp_(0, 1)  # for an ε ramp
        gradient = self.loss_gradient(start, batch.labels, smoothed=False, train=False)
        end = self.project(
            start + self.epsilon * self.step_ratios(batch, gradient) * gradient.sign(), x
        )
        self.update(self.loss(self.forward(end), batch.labels))
        self.starts[places] = (end - x).permute(0, 2, 3, 1)

    def step_ratios(self, batch: Batch, gradient: Tensor) -> Tensor | float:
        settings = self.settings
        warmup = settings.warmup_epochs
        if batch.epoch < (round(self.epochs / 6) if warmup is None else warmup):
            return settings.warmup_step_ratio
        now = gradient.square().sum((1, 2, 3))
        squares = torch.lerp(now, self.squared_norms[batch.indices], settings.norm_decay)
        self.squared_norms[batch.indices] = squares
        scale = settings.norm_scale or 0.01 * 128 / self.engine.settings.batch_size
        ratios = settings.base_step_ratio / (1 + squares.sqrt() / scale)
        return ratios.clamp_(settings.min_step_ratio, settings.max_step_ratio).view(-1, 1, 1, 1)
