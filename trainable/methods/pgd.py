"""PGD training: the costly baselines."""

from typing import ClassVar

from blacksmith.common.settings.blocks import Count, NonNegative, Positive
from blacksmith.trainable.methods.base import EVERY_NORM, Batch, Method, MethodSettings
from blacksmith.trainable.methods.registry import register_method


@register_method("pgd10")
class Pgd10(Method):
    """PGD-10 as the Blacksmith paper runs it, with attack passes in train mode."""

    citation = "Madry et al., 2018, arXiv 1706.06083"
    single_step = False
    norms = EVERY_NORM
    attack_in_train_mode = True
    takes_mixed_labels = True

    class Settings(MethodSettings):
        attack_steps: Count = 10
        step_ratio: Positive = 0.25  # α/ε of each step
        noise_ratio: NonNegative = 1.0

    def step(self, batch: Batch) -> None:
        self.train_on(batch, self.settings.attack_steps)

    def stronger_step(self, batch: Batch) -> None:
        self.train_on(batch, 2 * self.settings.attack_steps)

    def train_on(self, batch: Batch, steps: int) -> None:
        settings = self.settings
        v = self.pgd(
            batch, steps, settings.step_ratio, settings.noise_ratio, train=self.attack_in_train_mode
        )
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
