"""One signed step from a random start, which many methods build on."""

from typing import NamedTuple

from torch import Tensor

from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings


class AttackStep(NamedTuple):
    """One attack step, with what it computed on the way."""

    start: Tensor
    start_logits: Tensor
    gradient: Tensor  # of the loss at the start
    end: Tensor


class StepSettings(MethodSettings):
    """The start, the length and the projection of a single step."""

    noise_ratio: NonNegative = 1.0  # the radius of the random start, over ε
    step_ratio: Positive = 1.25  # α/ε
    project: bool = True  # back onto the ε-ball


class SingleStep(Method):
    """A method that trains on the end of one attack step."""

    smooth_attack = True  # whether the attack's loss has the run's label smoothing

    def attack(self, batch: Batch) -> AttackStep:
        start = self.random_start(batch.images, self.settings.noise_ratio).detach().requires_grad_()
        logits = self.forward(start, input_only=True)
        gradient = self.gradient(
            self.loss(logits, batch.labels, smoothed=self.smooth_attack), start
        )
        around = batch.images if self.settings.project else None
        end = self.ascend(start, self.direction(gradient), self.settings.step_ratio, around=around)
        return AttackStep(start.detach(), logits.detach(), gradient, end)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient

    def step(self, batch: Batch) -> None:
        self.update(self.loss(self.forward(self.attack(batch).end), batch.labels))
