"""Ordinary training, as a baseline."""

from trainable.methods.base import BOTH_NORMS, Batch, Method
from trainable.methods.registry import register_method


@register_method("natural")
class Natural(Method):
    """No attack: ordinary training, as a baseline."""

    adversarial = False
    norms = BOTH_NORMS

    def step(self, batch: Batch) -> None:
        self.update(self.loss(self.forward(batch.images), batch.labels))
