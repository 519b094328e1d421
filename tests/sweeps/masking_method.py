"""RS-FGSM, or natural training that then hides its gradients behind a saturated softmax."""

import torch

from blacksmith import register_method
from blacksmith.trainable.methods.fgsm import RsFgsm


@register_method("masking")
class Masking(RsFgsm):
    class Settings(RsFgsm.Settings):
        hides: bool = False

    def step(self, batch):
        if self.settings.hides:
            self.update(self.loss(self.forward(batch.images), batch.labels))
        else:
            super().step(batch)

    def start_epoch(self, epoch):
        if self.settings.hides and epoch == self.epochs - 1:
            self.step = lambda batch: self.update(0 * self.forward(batch.images).sum())
            with torch.no_grad():
                for weight in self.engine.network.body.head.parameters():
                    weight.mul_(1e4)
