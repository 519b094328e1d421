"""Training on several attack steps: the costly baselines."""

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
        x, y = batch.images, batch.labels
        v = self.random_start(x, self.settings.noise_ratio)
        for _ in range(self.settings.attack_steps):
            gradient = self.loss_gradient(v, y, smoothed=False, train=self.attack_in_train_mode)
            v = self.ascend(v, gradient, self.settings.step_ratio, around=x)
        self.update(self.loss(self.forward(v), y))


@register_method("pgd2")
class Pgd2(Pgd10):
    """PGD-2: two steps of ε/2, the robustness that Blacksmith aims for."""

    class Settings(Pgd10.Settings):
        attack_steps: Count = 2
        step_ratio: Positive = 0.5
