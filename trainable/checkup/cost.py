"""From a run's pace to its cost. How robust it will be is not known, so that is assumed."""

from collections.abc import Sequence

from trainable.checkup.pace import Pace
from trainable.collapse.probe import SHORT_CASCADE_IMAGES
from trainable.evaluation.results import with_clean
from trainable.evaluation.settings import Attack
from trainable.run.settings import RunSettings

ROBUST_SHARE = 0.5  # of the images; only these take all of an attack's passes
# Forward and backward passes, for each robust image.
_PASSES = {"cascade": 400, "cr": 600, "apgd": 2000, "autoattack": 9700}
_FGSM_PASSES = 4  # with the clean pass, for every image
_SHORT_CASCADE_PASSES = 90
_GAMMA_PASSES = 62


def training_seconds(settings: RunSettings, pace: Pace, images: int) -> float:
    """Of all planned epochs, the natural ones too."""
    natural = settings.natural_epochs * pace.natural_image_seconds
    return images * (settings.epochs * pace.image_seconds + natural)


def probe_seconds(settings: RunSettings, pace: Pace, validation_images: int) -> float:
    """Of all planned epochs."""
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
    """Of one run's tests, the clean ones too."""
    seconds = 0.0
    for attack in with_clean(attacks):
        images = min(attack.images or test_images, test_images)
        robust = ROBUST_SHARE * images
        if attack.is_pgd:
            steps, restarts = attack.steps_and_restarts
            seconds += robust * 2 * steps * restarts * pace.pass_seconds
        passes = _FGSM_PASSES * images + robust * _PASSES.get(attack.name, 0)
        passes += min(attack.audit or 0, robust) * _PASSES["autoattack"]
        seconds += passes * pace.fp32_pass_seconds
    return seconds
