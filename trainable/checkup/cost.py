"""Estimates a run's cost from its pace. How robust it will be is not known, and is assumed."""

from collections.abc import Sequence

from blacksmith.common.catalogue import ATTACKS
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.checkup.pace import Pace
from blacksmith.trainable.collapse.probe import SHORT_CASCADE_IMAGES
from blacksmith.trainable.evaluation.results import with_clean
from blacksmith.trainable.run.settings import RunSettings

ROBUST_SHARE = 0.5  # of the images; only these take all of an attack's passes
# Forward and backward passes of one image.
_FGSM_PASSES = 4  # with the clean pass, for every image
_SHORT_CASCADE_PASSES = 90
_GAMMA_PASSES = 62


def training_seconds(settings: RunSettings, pace: Pace, images: int) -> float:
    """Estimate the time to train all planned epochs, the natural ones too."""
    natural = settings.natural_epochs * pace.natural_image_seconds
    return images * (settings.epochs * pace.image_seconds + natural)


def probe_seconds(settings: RunSettings, pace: Pace, validation_images: int) -> float:
    """Estimate the time to probe all planned epochs."""
    probe = settings.probe
    images = min(probe.size, validation_images)
    passes = images * (_FGSM_PASSES + ROBUST_SHARE * 2 * probe.steps)
    passes += min(ROBUST_SHARE * images, SHORT_CASCADE_IMAGES) * _SHORT_CASCADE_PASSES
    if pace.is_averaged:
        passes *= 2
    if pace.is_vit:
        passes += min(images, probe.gamma_images) * _GAMMA_PASSES
    return settings.epochs * passes * pace.pass_seconds


def attack_seconds(attacks: Sequence[Attack], pace: Pace, test_images: int) -> float:
    """Estimate the time of one run's tests, the clean ones too."""
    seconds = 0.0
    for attack in with_clean(attacks):
        images = min(attack.images or test_images, test_images)
        robust = ROBUST_SHARE * images
        if attack.is_pgd:
            steps, restarts = attack.steps_and_restarts
            seconds += robust * 2 * steps * restarts * pace.pass_seconds
        passes = _FGSM_PASSES * images + robust * attack.kind.passes
        passes += min(attack.audit or 0, robust) * ATTACKS["autoattack"].passes
        seconds += passes * pace.fp32_pass_seconds
    return seconds
