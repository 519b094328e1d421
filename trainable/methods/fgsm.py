"""FGSM training, from the clean image or from a random start."""

from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import EVERY_NORM
from blacksmith.trainable.methods.parts.single_step import SingleStep, StepSettings
from blacksmith.trainable.methods.registry import register_method


@register_method("fgsm_at")
class Fgsm(SingleStep):
    """FGSM: one signed step from the clean image."""

    citation = "Goodfellow, Shlens and Szegedy, 2015, arXiv 1412.6572"
    norms = EVERY_NORM
    takes_mixed_labels = True

    class Settings(StepSettings):
        noise_ratio: NonNegative = 0.0
        step_ratio: Positive = 1.0
        project: bool = False


@register_method("fgsm_rs")
class RsFgsm(SingleStep):
    """RS-FGSM: a random start, a longer step, and projection."""

    citation = "Wong, Rice and Kolter, 2020, arXiv 2001.03994"
    norms = EVERY_NORM
    takes_mixed_labels = True

    class Settings(StepSettings):
        pass
