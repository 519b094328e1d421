"""Estimates a run's cost from its pace. Probes and tests cost more the more robust it is."""

import math
from collections.abc import Sequence

from blacksmith.common.catalogue import ATTACKS
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.checkup.pace import Pace
from blacksmith.trainable.collapse.probe import SHORT_CASCADE_IMAGES
from blacksmith.trainable.evaluation.results import with_clean
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.runtime.gpu import memory_of
from blacksmith.trainable.runtime.graphs import GRAPHS
from blacksmith.trainable.runtime.hardware import Hardware

_PROCESS_GIB = 0.6  # of a GPU's memory, which CUDA takes for each process beside its tensors
_ALLOCATOR_SLACK = 1.15  # reserved memory over the tensors in it
# Forward and backward passes of one image.
_FGSM_PASSES = 3
_SHORT_CASCADE_PASSES = 90
_GAMMA_PASSES = 62
_CONFIRMING_CASCADES = 2  # in a run that is suspected of a collapse


def training_seconds(settings: RunSettings, pace: Pace, images: int) -> float:
    """Estimate the time to train all planned epochs, the natural ones too."""
    natural = settings.natural_epochs * pace.natural_image_seconds
    return images * (settings.epochs * pace.image_seconds + natural)


def probe_seconds(settings: RunSettings, pace: Pace, validation: int, robust_share: float) -> float:
    """Estimate the time to probe all planned epochs. Only robust images take every step."""
    probe = settings.probe
    images = min(probe.size, validation)
    robust = robust_share * images
    passes = images + robust * (_FGSM_PASSES + 2 * probe.steps)
    passes += min(robust, SHORT_CASCADE_IMAGES) * _SHORT_CASCADE_PASSES
    if pace.is_averaged:
        passes *= 2
    if pace.is_vit:
        passes += min(images, probe.gamma_images) * _GAMMA_PASSES
    return settings.epochs * passes * pace.pass_seconds


def confirming_seconds(settings: RunSettings, pace: Pace, validation: int) -> float:
    """Estimate the most time that it takes to confirm a collapse."""
    images = min(settings.probe.size, validation)
    return _CONFIRMING_CASCADES * attack_seconds([Attack(name="cascade")], pace, images, 1.0)


def attack_seconds(
    attacks: Sequence[Attack], pace: Pace, test_images: int, robust_share: float
) -> float:
    """Estimate the time of one run's tests, the clean ones too."""
    seconds = 0.0
    for attack in with_clean(attacks):
        images = min(attack.images or test_images, test_images)
        robust = robust_share * images
        if attack.is_pgd:
            steps, restarts = attack.steps_and_restarts
            seconds += robust * 2 * steps * restarts * pace.pass_seconds
        passes = (1 + _FGSM_PASSES) * images + robust * attack.kind.passes
        passes += min(attack.audit or 0, robust) * ATTACKS["autoattack"].passes
        seconds += passes * pace.fp32_pass_seconds
    return seconds


def runs_that_fit(hardware: Hardware, memory_gib: float) -> int | None:
    """Count the runs of that peak that a GPU's memory holds. A CPU gives None."""
    if (total := memory_of(hardware.device)) is None:
        return None
    copies = 2 if hardware.device.type in GRAPHS else 1  # graphs have memory beside an eager step's
    needed = _ALLOCATOR_SLACK * copies * memory_gib + _PROCESS_GIB
    return max(1, math.floor(total / 2**30 / needed))


def share_for(runs: int) -> float:
    """Return the `resources.gpu` with which so many runs share a GPU."""
    return math.floor(10_000 / runs) / 10_000  # Ray counts in ten-thousandths
