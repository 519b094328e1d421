"""One signed step from a random start, and the methods that are little more."""

from typing import NamedTuple

from torch import Tensor

from trainable.methods.base import Batch, Method, MethodSettings
from trainable.methods.registry import register_method
from trainable.settings.blocks import NonNegative, Positive


class Attack(NamedTuple):
    start: Tensor
    start_logits: Tensor
    gradient: Tensor  # of the loss at the start
    end: Tensor


class StepSettings(MethodSettings):
    noise_ratio: NonNegative = 1.0  # the radius of the random start, over ε
    step_ratio: Positive = 1.25  # α/ε
    project: bool = True  # back onto the ε-ball


class SingleStep(Method):
    smooth_attack = True  # whether the attack's loss has the run's label smoothing

    def attack(self, batch: Batch) -> Attack:
        start = self.random_start(batch.images, self.settings.noise_ratio).detach().requires_grad_()
        logits = self.forward(start, input_only=True)
        gradient = self.gradient(
            self.loss(logits, batch.labels, smoothed=self.smooth_attack), start
        )
        around = batch.images if self.settings.project else None
        end = self.ascend(start, self.direction(gradient), self.settings.step_ratio, around=around)
        return Attack(start.detach(), logits.detach(), gradient, end)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient

    def step(self, batch: Batch) -> None:
        self.update(self.loss(self.forward(self.attack(batch).end), batch.labels))


@register_method("natural")
class Natural(Method):
    """No attack: ordinary training, as a baseline."""

    adversarial = False

    def step(self, batch: Batch) -> None:
        self.update(self.loss(self.forward(batch.images), batch.labels))


@register_method("fgsm_at")
class Fgsm(SingleStep):
    """FGSM: one signed step from the clean image."""

    citation = "Goodfellow, Shlens and Szegedy, 2015, arXiv 1412.6572"

    class Settings(StepSettings):
        noise_ratio: NonNegative = 0.0
        step_ratio: Positive = 1.0
        project: bool = False


@register_method("fgsm_rs")
class RsFgsm(SingleStep):
    """RS-FGSM: a random start, a longer step, and projection."""

    citation = "Wong, Rice and Kolter, 2020, arXiv 2001.03994"

    class Settings(StepSettings):
        pass


@register_method("n_fgsm")
class NFgsm(SingleStep):
    """N-FGSM: stronger noise, and no projection."""

    citation = "de Jorge et al., NeurIPS 2022"

    class Settings(StepSettings):
        noise_ratio: NonNegative = 2.0
        step_ratio: Positive = 1.0
        project: bool = False
