"""FGSM training, from the clean image or from a random start."""

from trainable.methods.base import BOTH_NORMS
from trainable.methods.parts.single_step import SingleStep, StepSettings
from trainable.methods.registry import register_method
from trainable.settings.blocks import NonNegative, Positive


@register_method("fgsm_at")
class Fgsm(SingleStep):
    """FGSM: one signed step from the clean image."""

    citation = "Goodfellow, Shlens and Szegedy, 2015, arXiv 1412.6572"
    norms = BOTH_NORMS

    class Settings(StepSettings):
        noise_ratio: NonNegative = 0.0
        step_ratio: Positive = 1.0
        project: bool = False


@register_method("fgsm_rs")
class RsFgsm(SingleStep):
    """RS-FGSM: a random start, a longer step, and projection."""

    citation = "Wong, Rice and Kolter, 2020, arXiv 2001.03994"
    norms = BOTH_NORMS

    class Settings(StepSettings):
        pass
