"""TRADES: the clean loss, and a penalty on how far an attack moves the prediction."""

import torch
from torch import Tensor

from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import BOTH_NORMS, Batch
from blacksmith.trainable.methods.parts.losses import kl_divergences
from blacksmith.trainable.methods.parts.multi_step import (
    TRADES_STEP_RATIO,
    MultiStep,
    MultiStepSettings,
)
from blacksmith.trainable.methods.registry import register_method


@register_method("trades")
class Trades(MultiStep):
    """TRADES: the clean loss, plus the KL divergence from the clean to the attacked prediction."""

    citation = "Zhang et al., ICML 2019, arXiv 1901.08573"
    norms = BOTH_NORMS
    linf_step_ratio = TRADES_STEP_RATIO
    takes_mixed_labels = True

    class Settings(MultiStepSettings):
        start_std: Positive = 0.001  # it only makes the first gradient non-zero
        kl_weight: NonNegative = 6.0  # β

    def attack(self, batch: Batch, steps: int) -> Tensor:
        x = batch.images
        with torch.no_grad():
            clean = self.forward(x, train=False)
        v = self.normal_start(x)
        for _ in range(steps):
            logits = self.forward(v.requires_grad_(), train=False, input_only=True)
            divergences = kl_divergences(clean, logits)
            # The loss scale suits a batch's mean, and would make its sum overflow.
            is_scaled = self.engine.loss_scale.is_on
            gradient = self.gradient(divergences.mean() if is_scaled else divergences.sum(), v)
            if self.is_l2:
                v = self.l2_step(v.detach(), gradient, x)
            else:
                v = self.ascend(
                    v, gradient, self.settings.step_ratio or self.linf_step_ratio, around=x
                )
        return v

    def l2_step(self, v: Tensor, gradient: Tensor, x: Tensor) -> Tensor:
        """Take a step under L2, adding nothing to the length of the first, tiny gradients."""
        size = self.epsilon * (self.settings.step_ratio or 2 / self.settings.attack_steps)
        length = self.engine.threat.lengths(gradient)
        # From the stream of dropout, since asking whether a draw is needed would wait for a GPU.
        direction = torch.where(length > 0, gradient / length, torch.randn_like(gradient))
        return self.project(v.add(direction, alpha=size).clamp_(0, 1), x)

    def objective(self, batch: Batch, attacked: Tensor) -> Tensor:
        # The second clean pass moves BatchNorm as in the authors' code.
        first = self.forward(batch.images)
        adversarial = self.forward(attacked)
        return self.trades_loss(batch, first, self.forward(batch.images), adversarial)

    def trades_loss(self, batch: Batch, first: Tensor, second: Tensor, attacked: Tensor) -> Tensor:
        divergence = kl_divergences(second, attacked).mean()
        return self.loss(first, batch.labels) + self.settings.kl_weight * divergence
