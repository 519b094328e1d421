"""ZeroGrad: a single step that ignores the weakest gradients."""

import math

from torch import Tensor

from blacksmith.common.settings.blocks import BelowOne, Positive
from blacksmith.trainable.methods.parts.single_step import SingleStep, StepSettings
from blacksmith.trainable.methods.registry import register_method


@register_method("zero_grad")
class ZeroGrad(SingleStep):
    """ZeroGrad: pixels with the weakest gradients keep their random start."""

    citation = "Golgooni, Saberi, Eskandar and Rohban, Intelligent Systems with Applications, 2023"
    smooth_attack = False
    takes_mixed_labels = True

    class Settings(StepSettings):
        step_ratio: Positive = 2.0
        zero_quantile: BelowOne = 0.35

    def direction(self, gradient: Tensor) -> Tensor:
        sizes = gradient.abs()
        # Below an interpolated quantile is below the next value up, which needs no sort.
        rank = math.ceil(self.settings.zero_quantile * (sizes[0].numel() - 1)) + 1
        threshold = sizes.flatten(1).kthvalue(rank).values
        return gradient.masked_fill(sizes < threshold.view(-1, 1, 1, 1), 0)
