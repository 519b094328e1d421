"""LAP: layer-aware weight perturbation, on FGSM, RS-FGSM and N-FGSM."""

import math
from typing import ClassVar

from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import Batch, Method
from blacksmith.trainable.methods.parts.layers import layer_weights, relative_to
from blacksmith.trainable.methods.parts.single_step import StepSettings
from blacksmith.trainable.methods.registry import register_method
from blacksmith.trainable.training.engine import WHOLE_NETWORK
from blacksmith.trainable.training.settings import TrainingSettings


class LapSettings(StepSettings):
    """A single step's settings, and those of the weights' shift."""

    shift_size: NonNegative  # β: the first layer's shift, over its norm. The default is for 8/255
    depth_exponent: Positive = 0.3


class Lap(Method):
    """Before each update, the layers move the way that SGD would, and the early ones the most."""

    citation = "Lin, Yu, Han, Su and Liu, ICML 2024, arXiv 2405.16262"
    needs_sgd = True
    defaults: ClassVar = {"optimizer": "sgd"}
    takes_mixed_labels = True

    @classmethod
    def warnings(cls, run: TrainingSettings) -> list[str]:
        is_default = "shift_size" not in run.method.model_fields_set
        if not is_default or math.isclose(run.threat.epsilon, 8 / 255, rel_tol=0.05):
            return []
        return [f"{run.method.name}'s shift_size was tuned for ε = 8/255. Search for it at this ε"]

    def setup(self) -> None:
        self.weights = layer_weights(self.engine.network)
        layers = len(self.weights)
        depths = [math.log(layer, max(2, layers)) for layer in range(1, layers + 1)]
        exponent = self.settings.depth_exponent
        self.sizes = [self.settings.shift_size * (1 - depth**exponent) for depth in depths]

    def step(self, batch: Batch) -> None:
        x, y = batch.images, batch.labels
        engine = self.engine
        settings = self.settings
        start = self.random_start(x, settings.noise_ratio).detach().requires_grad_()
        loss = self.loss(self.forward(start), y)
        at_start, *gradients = engine.gradients(loss, [start, *self.weights])
        end = self.ascend(
            start, at_start, settings.step_ratio, around=x if settings.project else None
        )
        sgd = engine.groups[WHOLE_NETWORK]
        shifts = [
            relative_to(weight, sgd.sgd_move(weight, gradient, engine.clock), size)
            for weight, gradient, size in zip(self.weights, gradients, self.sizes, strict=True)
        ]
        engine.move(self.weights, shifts)  # as in the authors' code, this is never undone
        self.update(self.loss(self.forward(end), y))


@register_method("v_lap")
class VLap(Lap):
    """V-LAP: FGSM, with a shift of the early layers before each update."""

    class Settings(LapSettings):
        noise_ratio: NonNegative = 0.0
        step_ratio: Positive = 1.0
        shift_size: NonNegative = 0.03


@register_method("r_lap")
class RLap(Lap):
    """R-LAP: RS-FGSM, with a shift of the early layers before each update."""

    class Settings(LapSettings):
        shift_size: NonNegative = 0.002


@register_method("n_lap")
class NLap(Lap):
    """N-LAP: N-FGSM, with a shift of the early layers before each update."""

    class Settings(LapSettings):
        noise_ratio: NonNegative = 2.0
        step_ratio: Positive = 1.0
        project: bool = False
        shift_size: NonNegative = 0.001
