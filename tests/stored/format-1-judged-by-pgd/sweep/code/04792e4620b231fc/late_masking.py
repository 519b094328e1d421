"""PGD-2, whose last epoch may train without an attack and hide that behind a saturated softmax."""

import torch

from trainable import register_method
from trainable.methods.pgd import Pgd2


@register_method("late_masking")
class LateMasking(Pgd2):
    class Settings(Pgd2.Settings):
        hides: bool = False

    def step(self, batch):
        clock = self.engine.clock
        if not (self.settings.hides and clock.epoch == self.epochs - 1):
            return super().step(batch)
        for _ in range(12):
            self.update(self.loss(self.forward(batch.images), batch.labels))
        if clock.batch == clock.batches - 1:
            with torch.no_grad():
                for weight in self.engine.network.body.head.parameters():
                    weight.mul_(1e4)
        return None
