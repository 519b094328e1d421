"""AutoAttack (Croce and Hein, 2020) and its APGD pair, through pyautoattack."""

import copy
import logging
import sys
from typing import Any, NamedTuple

import torch
from pyautoattack import AutoAttack
from torch import Tensor

from trainable.attacks.victim import Victim
from trainable.training.randomness import seeded_globally
from trainable.watchdog import note_progress

SEED = 0
_MOST_TARGETS = 9


class Verdict(NamedTuple):
    robust: Tensor
    white_box: Tensor  # robust to all but Square


def attack_list(name: str, classes: int) -> list[str]:
    """The targeted DLR loss needs 4 classes, and the untargeted one 3."""
    pair = ["apgd-ce", *{2: [], 3: ["apgd-dlr"]}.get(classes, ["apgd-t"])]
    return pair if name == "apgd" else [*pair, "fab-t", "square"]


def target_count(classes: int) -> int:
    return min(_MOST_TARGETS, classes - 1)


def auto_attack(
    victim: Victim, images: Tensor, labels: Tensor, epsilon: float, correct: Tensor, name: str
) -> Verdict:
    """All in fp32 and in one batch. With 10 classes or more, this is the `standard` version."""
    classes = victim.logits(images[:1]).shape[1]
    # pyautoattack views its tensors, which fails for channels-last ones.
    model: Any = copy.deepcopy(victim.model)
    model.to(memory_format=torch.contiguous_format)
    model.register_forward_hook(lambda *_: note_progress())
    x = images.clone(memory_format=torch.contiguous_format)
    attacks = attack_list(name, classes)
    suite = AutoAttack(
        model, eps=epsilon, seed=SEED, version="custom", attacks=attacks, device=x.device
    )
    suite.apgd.n_restarts = suite.fab.n_restarts = 1
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = target_count(classes)
    suite.logger = logging.Logger("unheard")
    suite.logger.addHandler(logging.NullHandler())

    square, square_points = suite.square.perturb, []

    def watched_square(*survivors: Tensor) -> Tensor:
        square_points.append(square(*survivors))
        return square_points[-1]

    suite.square.perturb = watched_square
    tracer = sys.gettrace()
    try:
        with seeded_globally(SEED, device=x.device):  # it reseeds the global generators
            points, _ = suite.run_standard_evaluation(x, labels, batch_size=len(x))
    finally:
        sys.settrace(tracer)  # it clears a debugger's hook

    robust = correct & victim.withstands(points, images, labels, epsilon)
    by_square = torch.zeros_like(robust)
    for point in (point for batch in square_points for point in batch):
        by_square |= (points == point).flatten(1).all(1)
    return Verdict(robust, robust | (correct & by_square))
