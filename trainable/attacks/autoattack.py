"""AutoAttack (Croce and Hein, 2020) and its APGD pair, through pyautoattack."""

import logging
import sys
from typing import NamedTuple

import torch
from pyautoattack import AutoAttack
from torch import Tensor

from trainable.attacks.attacked_model import AttackedModel, plain_copy
from trainable.runtime.gpu import is_out_of_memory
from trainable.runtime.randomness import seeded_globally
from trainable.threat import ThreatModel

SEED = 0
_MOST_TARGETS = 9


class AutoAttackFlags(NamedTuple):
    """Which images withstood AutoAttack."""

    robust: Tensor
    white_box: Tensor  # robust to all but Square


def attack_list(name: str, classes: int) -> list[str]:
    """The parts of `apgd` or `autoattack`. Targeted DLR needs 4 classes, and untargeted DLR 3."""
    attacks = ["apgd-ce"]
    if classes > 2:
        attacks.append("apgd-t" if classes > 3 else "apgd-dlr")
    if name == "autoattack":
        attacks += ["fab-t", "square"]
    return attacks


def target_count(classes: int) -> int:
    """How many wrong classes the targeted attacks try."""
    return min(_MOST_TARGETS, classes - 1)


def auto_attack(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    correct: Tensor,
    name: str,
) -> AutoAttackFlags:
    """Which of the `correct` images withstand it."""
    points, by_square = auto_attack_points(attacked, images, labels, threat, name)
    robust = correct & attacked.withstands(points, images, labels, threat)
    return AutoAttackFlags(robust, robust | (correct & by_square))


def auto_attack_points(
    attacked: AttackedModel, images: Tensor, labels: Tensor, threat: ThreatModel, name: str
) -> tuple[Tensor, Tensor]:
    """The points, and which of them Square found.

    All in fp32, and in one batch if that fits. From 10 classes, it is the `standard` version.
    """
    while True:
        batch_size = min(len(images), attacked.sizes.limit or len(images))
        try:
            return _in_batches(attacked, images, labels, threat, name, batch_size)
        except RuntimeError as error:
            if batch_size <= 1 or not is_out_of_memory(error):
                raise
            attacked.sizes.limit = batch_size // 2


def _in_batches(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    name: str,
    batch_size: int,
) -> tuple[Tensor, Tensor]:
    classes = attacked.logits(images[:1]).shape[1]
    model = plain_copy(attacked.model)
    x = images.clone(memory_format=torch.contiguous_format)
    attacks = attack_list(name, classes)
    suite = AutoAttack(
        model,
        norm=threat.norm,
        eps=threat.epsilon,
        seed=SEED,
        version="custom",
        attacks=attacks,
        device=x.device,
    )
    suite.apgd.n_restarts = suite.fab.n_restarts = 1
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = target_count(classes)
    suite.logger = logging.Logger("unheard")
    suite.logger.addHandler(logging.NullHandler())

    square = suite.square.perturb
    square_points = []

    def watched_square(*survivors: Tensor) -> Tensor:
        square_points.append(square(*survivors))
        return square_points[-1]

    suite.square.perturb = watched_square
    tracer = sys.gettrace()
    try:
        with seeded_globally(SEED, device=x.device):  # it reseeds the global generators
            points, _ = suite.run_standard_evaluation(x, labels, batch_size=batch_size)
    finally:
        sys.settrace(tracer)  # it clears a debugger's hook

    by_square = torch.zeros_like(labels, dtype=torch.bool)
    for batch in square_points:
        for point in batch:
            by_square |= (points == point).flatten(1).all(1)
    return points, by_square
