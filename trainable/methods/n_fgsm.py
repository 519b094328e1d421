"""N-FGSM: FGSM with strong noise and no projection."""

from trainable.methods.base import BOTH_NORMS
from trainable.methods.parts.single_step import SingleStep, StepSettings
from trainable.methods.registry import register_method
from trainable.settings.blocks import NonNegative, Positive


@register_method("n_fgsm")
class NFgsm(SingleStep):
    """N-FGSM: stronger noise, and no projection."""

    citation = "de Jorge et al., NeurIPS 2022"
    norms = BOTH_NORMS

    class Settings(StepSettings):
        noise_ratio: NonNegative = 2.0
        step_ratio: Positive = 1.0
        project: bool = False
