"""Free adversarial training."""

from torch import Tensor

from blacksmith.common.settings.blocks import Count, Positive
from blacksmith.trainable.methods.base import EVERY_NORM, Batch, Method, MethodSettings
from blacksmith.trainable.methods.registry import register_method


@register_method("free_at")
class FreeAt(Method):
    """Free training: replay each batch, with one backward pass for weights and perturbation."""

    citation = "Shafahi et al., NeurIPS 2019"
    norms = EVERY_NORM
    carried: Tensor
    takes_mixed_labels = True

    class Settings(MethodSettings):
        replays: Count = 4
        step_ratio: Positive = 1.0
        carry: bool = False  # the paper carries the perturbation to the next batch; FastAT not

    @property
    def epoch_worth(self) -> float:
        return self.settings.replays / 2

    def setup(self) -> None:
        rows = self.engine.settings.batch_size if self.settings.carry else 0
        self.register_buffer("carried", self.zeros(rows, *self.engine.image_shape))

    def step(self, batch: Batch) -> None:
        x = batch.images
        settings = self.settings
        v = self.project(x + self.carried[: len(x)], x) if settings.carry else x.detach()
        for _ in range(settings.replays):
            gradient = self.update(self.loss(self.forward(v.requires_grad_()), batch.labels), wrt=v)
            v = self.ascend(v, gradient, settings.step_ratio, around=x)
        if settings.carry:
            self.carried[: len(x)] = v - x
