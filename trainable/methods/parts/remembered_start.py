"""Methods that start each sample from a perturbation kept from its earlier epochs."""

from torch import Tensor

from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings
from blacksmith.trainable.methods.parts.memory import Memory


class RememberedSettings(MethodSettings):
    """The settings that the methods with a remembered start share."""

    step_ratio: Positive = 1.0
    consistency_weight: NonNegative = 10.0
    align: bool = False  # whether the memory moves with the crop and the flip


class RememberedStart(Method):
    """A method that keeps a perturbation for each sample between epochs."""

    remembers_images = True

    def setup(self) -> None:
        self.starts = Memory.of_perturbations(self)

    def recall(self, batch: Batch) -> Tensor:
        return self.starts.read(batch).clamp_(-self.epsilon, self.epsilon)  # for an ε ramp

    def stepped(self, x: Tensor, delta: Tensor, gradient: Tensor) -> Tensor:
        """Return the perturbation after a signed step."""
        return self.ascend(x + delta, gradient, self.settings.step_ratio, around=x) - x
