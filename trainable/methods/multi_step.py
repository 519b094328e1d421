"""Training on several attack steps: the costly baselines."""

from typing import ClassVar

from torch import Tensor

from trainable.methods.base import Batch, Method, MethodSettings
from trainable.methods.registry import register_method
from trainable.settings.blocks import Count, NonNegative, Positive


@register_method("pgd10")
class Pgd10(Method):
    """PGD-10 as the Blacksmith paper runs it, with attack passes in train mode."""

    citation = "Madry et al., 2018, arXiv 1706.06083"
    attack_in_train_mode = True

    class Settings(MethodSettings):
        attack_steps: Count = 10
        step_ratio: Positive = 0.25  # α/ε of each step
        noise_ratio: NonNegative = 1.0

    def step(self, batch: Batch) -> None:
        self.train_on(batch, self.settings.attack_steps)

    def stronger_step(self, batch: Batch) -> None:
        self.train_on(batch, 2 * self.settings.attack_steps)

    def train_on(self, batch: Batch, steps: int) -> None:
        own = self.settings
        v = self.pgd(batch, steps, own.step_ratio, own.noise_ratio, train=self.attack_in_train_mode)
        self.update(self.loss(self.forward(v), batch.labels))


@register_method("pgd2")
class Pgd2(Pgd10):
    """PGD-2: two steps of ε/2, the robustness that Blacksmith aims for."""

    class Settings(Pgd10.Settings):
        attack_steps: Count = 2
        step_ratio: Positive = 0.5


@register_method("pgd_at")
class PgdAt(Pgd10):
    """PGD-10 as the FastAT Benchmark runs it, with attack passes in eval mode."""

    attack_in_train_mode = False


@register_method("pgd_at_wa")
class PgdAtWa(PgdAt):
    """pgd_at with weight averaging: the FastAT Benchmark's strongest baseline."""

    citation = "Madry et al., 2018; averaging after Izmailov et al., 2018, arXiv 1803.05407"
    defaults: ClassVar = {"average_decay": "auto"}


@register_method("free_at")
class FreeAt(Method):
    """Free training: replay each batch, with one backward pass for weights and perturbation."""

    citation = "Shafahi et al., NeurIPS 2019"
    carried: Tensor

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
        x, own = batch.images, self.settings
        v = self.project(x + self.carried[: len(x)], x) if own.carry else x.detach()
        for _ in range(own.replays):
            gradient = self.update(self.loss(self.forward(v.requires_grad_()), batch.labels), wrt=v)
            v = self.ascend(v, gradient, own.step_ratio, around=x)
        if own.carry:
            self.carried[: len(x)] = v - x
