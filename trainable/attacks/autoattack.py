"""AutoAttack (Croce and Hein, 2020) and its APGD pair, through pyautoattack."""

import logging
import sys
from typing import Any

import torch
from pyautoattack import AutoAttack
from torch import Tensor

from blacksmith.trainable.attacks.attacked_model import plain_copy
from blacksmith.trainable.attacks.target import Flags, Runner, Target
from blacksmith.trainable.runtime.gpu import is_out_of_memory
from blacksmith.trainable.runtime.randomness import seeded_globally

SEED = 0
_MOST_TARGETS = 9


def attack_list(name: str, classes: int) -> list[str]:
    """List the parts of `apgd` or `autoattack`. Targeted DLR needs 4 classes, and untargeted 3."""
    attacks = ["apgd-ce"]
    if classes > 2:
        attacks.append("apgd-t" if classes > 3 else "apgd-dlr")
    if name == "autoattack":
        attacks += ["fab-t", "square"]
    return attacks


def target_count(classes: int) -> int:
    """Return how many wrong classes the targeted attacks try."""
    return min(_MOST_TARGETS, classes - 1)


class AutoAttackRunner(Runner):
    """Runs `apgd` and `autoattack`, in fp32. From 10 classes, this is the `standard` version."""

    def points(self, target: Target) -> Tensor:
        return self._search(target)[0]

    def flags(self, target: Target) -> Flags:
        points, by_square = self._search(target)
        robust = target.withstands(points)
        return {"robust": robust, "white_box": robust | (target.correct() & by_square)}

    def details(self, classes: int) -> dict[str, Any]:
        attacks = attack_list(self.attack.name, classes)
        return {"attacks": attacks, "targets": target_count(classes), "seed": SEED}

    def _search(self, target: Target) -> tuple[Tensor, Tensor]:
        """Return the points and which of them Square found, from one batch if that fits."""
        count, sizes = len(target.images), target.attacked.sizes
        while True:
            batch_size = min(count, sizes.limit or count)
            try:
                return self._in_batches(target, batch_size)
            except RuntimeError as error:
                if batch_size <= 1 or not is_out_of_memory(error):
                    raise
                sizes.limit = batch_size // 2

    def _in_batches(self, target: Target, batch_size: int) -> tuple[Tensor, Tensor]:
        attacked, images, labels, threat, _, _ = target
        classes = attacked.logits(images[:1]).shape[1]
        model = plain_copy(attacked.model)
        x = images.clone(memory_format=torch.contiguous_format)
        attacks = attack_list(self.attack.name, classes)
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
