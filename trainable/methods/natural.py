"""Ordinary training, as a baseline."""

from blacksmith.trainable.methods.base import EVERY_NORM, Batch, Method
from blacksmith.trainable.methods.registry import register_method


@register_method("natural")
class Natural(Method):
    """No attack: ordinary training, as a baseline."""

    adversarial = False
    norms = EVERY_NORM
    takes_mixed_labels = True

    def step(self, batch: Batch) -> None:
        self.update(self.loss(self.forward(batch.images), batch.labels))
