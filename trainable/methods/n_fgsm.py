"""N-FGSM: FGSM with strong noise and no projection."""

from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import EVERY_NORM
from blacksmith.trainable.methods.parts.single_step import SingleStep, StepSettings
from blacksmith.trainable.methods.registry import register_method


@register_method("n_fgsm")
class NFgsm(SingleStep):
    """N-FGSM: stronger noise, and no projection."""

    citation = "de Jorge et al., NeurIPS 2022"
    norms = EVERY_NORM
    takes_mixed_labels = True

    class Settings(StepSettings):
        noise_ratio: NonNegative = 2.0
        step_ratio: Positive = 1.0
        project: bool = False
