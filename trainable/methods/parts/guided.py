"""Methods that train on the clean image, and pull the attacked output towards the clean one."""

import torch
from torch import Tensor

from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings


class GuidedSettings(MethodSettings):
    """The settings that the guided methods share."""

    noise_ratio: NonNegative = 0.5  # each pixel starts at plus or minus this
    step_ratio: Positive = 1.0


class Guided(Method):
    """Odd batches are attacked with the distance too, and even ones without."""

    attack_in_train_mode = True
    weight: float  # of the distance, in this epoch
    takes_mixed_labels = True

    def distance(self, clean: Tensor, attacked: Tensor) -> Tensor:
        raise NotImplementedError

    def guide(self, batch: Batch) -> Tensor:
        return self.forward(batch.images)

    def unguided_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.loss(logits, labels)

    def step(self, batch: Batch) -> None:
        x, y = batch.images, batch.labels
        settings = self.settings
        with torch.no_grad():
            guide = self.guide(batch)  # on even batches too, since it moves BatchNorm
        start = x.sub(self.noise(x, 1).sign(), alpha=settings.noise_ratio * self.epsilon).clamp_(
            0, 1
        )
        logits = self.forward(
            start.requires_grad_(), train=self.attack_in_train_mode, input_only=True
        )
        if batch.number % 2:
            aim = self.loss(logits, y) + self.weight * self.distance(guide, logits)
        else:
            aim = self.unguided_loss(logits, y)
        attacked = self.forward(
            self.ascend(start, self.gradient(aim, start), settings.step_ratio, around=x)
        )
        clean = self.forward(x)
        self.update(self.loss(clean, y) + self.weight * self.distance(clean, attacked))
