"""Methods that attack with many steps, and then train on a loss of their own."""

from torch import Tensor

from blacksmith.common.settings.blocks import Count, Positive
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings

TRADES_STEP_RATIO = 0.007 / 0.031


class MultiStepSettings(MethodSettings):
    """The attack's steps."""

    attack_steps: Count = 10
    step_ratio: Positive | None = None  # α/ε; by default the paper's for the run's norm


class MultiStep(Method):
    """A method in two parts, so that AWP can come between them."""

    single_step = False

    def attack(self, batch: Batch, steps: int) -> Tensor:
        raise NotImplementedError

    def objective(self, batch: Batch, attacked: Tensor) -> Tensor:
        raise NotImplementedError

    def step(self, batch: Batch) -> None:
        self.train_on(batch, self.attack(batch, self.settings.attack_steps))

    def stronger_step(self, batch: Batch) -> None:
        self.train_on(batch, self.attack(batch, 2 * self.settings.attack_steps))

    def train_on(self, batch: Batch, attacked: Tensor) -> None:
        self.update(self.objective(batch, attacked))

    @property
    def is_l2(self) -> bool:
        return self.engine.threat.name == "l2"

    def normal_start(self, x: Tensor) -> Tensor:
        """Add normal noise to `x`, without clipping it."""
        return x.add(self.engine.randomness.normal(x.shape), alpha=self.settings.start_std)
