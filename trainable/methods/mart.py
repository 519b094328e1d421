"""MART: misclassification-aware adversarial training."""

from torch import Tensor

from blacksmith.common.settings.blocks import NonNegative
from blacksmith.trainable.methods.base import Batch
from blacksmith.trainable.methods.parts.multi_step import (
    TRADES_STEP_RATIO,
    MultiStep,
    MultiStepSettings,
)
from blacksmith.trainable.methods.registry import register_method


@register_method("mart")
class Mart(MultiStep):
    """MART: PGD training with a KL penalty that weighs misclassified images the most."""

    citation = "Wang et al., ICLR 2020"

    class Settings(MultiStepSettings):
        start_std: NonNegative = 0.001
        kl_weight: NonNegative = 5.0  # β; the authors use 6 for a WideResNet

    def attack(self, batch: Batch, steps: int) -> Tensor:
        step_ratio = self.settings.step_ratio or TRADES_STEP_RATIO
        v = self.normal_start(batch.images)
        for _ in range(steps):
            gradient = self.loss_gradient(v, batch.labels, smoothed=False, train=False)
            v = self.ascend(v, gradient, step_ratio, around=batch.images)
        return v

    def objective(self, batch: Batch, attacked: Tensor) -> Tensor:
        clean = self.forward(batch.images)
        return self.mart_loss(clean, self.forward(attacked), batch.labels)

    def mart_loss(self, clean: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
        """Return MART's loss, with the authors' small constants."""
        log_p = clean.log_softmax(1)
        p = log_p.exp()
        q = attacked.softmax(1)
        strongest_wrong = q.scatter(1, labels[:, None], 0).amax(1)
        margin = -(1.0001 - strongest_wrong + 1e-12).log()
        divergence = (p * (log_p - (q + 1e-12).log())).sum(1)
        doubt = 1.0000001 - p.gather(1, labels[:, None])[:, 0]
        penalty = self.settings.kl_weight * (doubt * divergence).mean()
        return self.loss(attacked, labels) + margin.mean() + penalty
