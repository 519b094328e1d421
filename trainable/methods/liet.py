"""LIET: perturbations that do not give the label away."""

import torch
from torch import Tensor
from torch.nn import functional

from blacksmith.common.settings.blocks import Count, NonNegative, Positive, Share
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings
from blacksmith.trainable.methods.parts.losses import jensen_shannon
from blacksmith.trainable.methods.registry import register_method

_WIDE_ABOVE = 8 / 255 + 1e-6


@register_method("liet")
class Liet(Method):
    """LIET: add or subtract a pattern for each class, read off a grey image."""

    citation = "Pan, Tang, Li and Yao, ICCV 2025"

    class Settings(MethodSettings):
        step_ratio: Positive = 1.0
        noise_ratio: NonNegative | None = None  # by default 1, and 2 above ε = 8/255
        project: bool | None = None  # by default true, and false above ε = 8/255
        js_weight: NonNegative = 100.0  # reached in the last epoch
        swap_min: Share = 0.1  # the share of pixels that get noise instead of the pattern
        swap_max: Share = 0.5
        refresh_period: Count = 20  # batches

    def setup(self) -> None:
        settings = self.settings
        is_wide = self.engine.full_epsilon > _WIDE_ABOVE
        default_ratio = 2.0 if is_wide else 1.0
        self.noise_ratio = default_ratio if settings.noise_ratio is None else settings.noise_ratio
        self.projects = not is_wide if settings.project is None else settings.project
        self.patterns = self.zeros(self.engine.classes, *self.engine.image_shape)

    def step(self, batch: Batch) -> None:
        x, y = batch.images, batch.labels
        settings = self.settings
        if batch.number % settings.refresh_period == 0:
            self.patterns.copy_(self.class_patterns())
            self.engine.alignment.forget_start()
        lots = self.uniform(*x.shape)
        noise = self.noise(x, self.noise_ratio * self.epsilon)
        swapped = lots < settings.swap_min + (settings.swap_max - settings.swap_min) * self.coin()
        delta = torch.where(swapped, noise, self.epsilon * self.patterns[y])
        start = (x - delta if self.coin() < 0.5 else x + delta).clamp_(0, 1).requires_grad_()
        before = self.forward(start)
        gradient = self.gradient(self.randomly_smoothed(before, y), start, keep_graph=True)
        around = x if self.projects else None
        after = self.forward(self.ascend(start, gradient, settings.step_ratio, around=around))
        weight = settings.js_weight * (batch.epoch + 1) / self.epochs
        self.update(self.randomly_smoothed(after, y) + weight * jensen_shannon(before, after))

    def class_patterns(self) -> Tensor:
        grey = torch.full_like(self.patterns, 0.5).requires_grad_()
        labels = torch.arange(len(grey), device=grey.device)
        loss = self.randomly_smoothed(self.forward(grey, train=False), labels)
        return self.gradient(loss, grey).sign()

    def randomly_smoothed(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return targets whose smoothing mass goes to the wrong classes in random shares."""
        if not (smoothing := self.engine.settings.label_smoothing):
            return functional.cross_entropy(logits, labels)
        shares = self.uniform(*logits.shape).scatter(1, labels[:, None], 0.0)
        targets = smoothing * functional.normalize(shares, p=1)
        return functional.cross_entropy(logits, targets.scatter(1, labels[:, None], 1 - smoothing))
