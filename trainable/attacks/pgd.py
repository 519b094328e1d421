"""FGSM and PGD. An image leaves the batch once it is broken."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from blacksmith.trainable.attacks.attacked_model import (
    Objective,
    is_saturated,
    places_of,
    rescaled_cross_entropy,
    summed_cross_entropy,
)
from blacksmith.trainable.attacks.target import Flags, Runner, Target


def fgsm(target: Target, correct: Tensor) -> Tensor:
    """Return which of the `correct` images withstand one step of ε."""
    robust = correct.clone()
    rows = places_of(correct)
    if len(rows):
        left = target.take(rows)
        robust[rows] = target.attacked.classifies(_fgsm_points(left), left.labels)
    return robust


def _fgsm_points(target: Target) -> Tensor:
    _, gradient = target.attacked.logits_and_gradient(target.images, target.labels)
    return target.threat.step(target.images, gradient, target.threat.epsilon).clamp_(0, 1)


class PgdSteps(NamedTuple):
    """How PGD climbs."""

    steps: int
    size: float | None = None  # by default ε/4
    restarts: int = 1
    judge: str = "any"  # or "last", if only the last iterate may break an image


def pgd(
    target: Target, correct: Tensor, how: PgdSteps, objective: Objective = summed_cross_entropy
) -> Tensor:
    """Return which of the `correct` images withstand every restart."""
    attacked, images, labels, threat, draws, _ = target
    step = how.size or threat.epsilon / 4
    robust = correct.clone()
    for _ in range(how.restarts):
        # Drawn for all images, so that an image's start does not depend on which others are left.
        starts = threat.random_start(images, draws)
        rows = places_of(robust)
        x = images[rows]
        y = labels[rows]
        points = starts[rows]
        for _ in range(how.steps):
            if not len(rows):
                break
            logits, gradient = attacked.logits_and_gradient(points, y, objective)
            if how.judge == "any":
                held = attacked.still_correct(points, y, logits)
                kept = places_of(held)
                if len(kept) < len(rows):
                    robust[rows] = held
                    rows, x, y, points, gradient = (t[kept] for t in (rows, x, y, points, gradient))
            points = threat.project(threat.step(points, gradient, step), x)
        robust[rows] = attacked.classifies(points, y)
    return robust


def pgd_points(target: Target, steps: int) -> Tensor:
    """Return each image's last iterate, after steps of ε/4."""
    attacked, images, labels, threat, draws, _ = target
    points = threat.random_start(images, draws)
    for _ in range(steps):
        _, gradient = attacked.logits_and_gradient(points, labels)
        points = threat.project(threat.step(points, gradient, threat.epsilon / 4), images)
    return points


def pgd_examples(target: Target, how: PgdSteps) -> Tensor:
    """Return each image's latest iterate that is misclassified, or else its last one.

    No image leaves early, since a point just across the boundary hardly transfers to other models.
    """
    attacked, images, labels, threat, draws, _ = target
    step = how.size or threat.epsilon / 4
    kept = images.clone()
    is_kept_right = torch.ones_like(labels, dtype=torch.bool)
    for _ in range(how.restarts):
        points = threat.random_start(images, draws)
        for number in range(how.steps + 1):
            logits, gradient = attacked.logits_and_gradient(points, labels)
            if how.judge == "any" or number == how.steps:
                held = attacked.still_correct(points, labels, logits)
                kept = torch.where((is_kept_right | ~held).view(-1, 1, 1, 1), points, kept)
                is_kept_right &= held
            points = threat.project(threat.step(points, gradient, step), images)
    return kept


class FgsmRunner(Runner):
    """Runs the attack `fgsm`."""

    def points(self, target: Target) -> Tensor:
        return _fgsm_points(target)

    def flags(self, target: Target) -> Flags:
        return {"robust": fgsm(target, target.correct())}


class CleanRunner(Runner):
    """Runs the clean test. Every run has that, so it also takes what the masking checks need."""

    def points(self, target: Target) -> Tensor:
        return target.images

    def flags(self, target: Target) -> Flags:
        correct = target.correct()
        one_step = fgsm(target, correct)
        _, gradient = target.attacked.logits_and_gradient(target.images, target.labels)
        no_gradient = ~gradient.flatten(1).any(1)
        return {"robust": correct, "fgsm": one_step, "zero_gradient": correct & no_gradient}


class PgdRunner(Runner):
    """Runs attacks such as `pgd50` and `pgd30x3`."""

    def points(self, target: Target) -> Tensor:
        return pgd_examples(target, self._steps)

    def flags(self, target: Target) -> Flags:
        robust = pgd(target, target.correct(), self._steps)
        # A saturated softmax blinds PGD. The second look counts in the worst case only.
        unmasked = robust.clone()
        blind = robust.clone()
        if robust.any():
            held = target.take(robust)
            blind[robust] = is_saturated(target.attacked.logits(held.images), held.labels)
        if blind.any():
            exact = target._replace(attacked=target.attacked.in_fp32())
            seeing = pgd(exact, blind, self._steps._replace(judge="any"), rescaled_cross_entropy)
            unmasked[blind] = seeing[blind]
        return {"robust": robust, "unmasked": unmasked}

    def details(self, classes: int) -> dict[str, Any]:
        return {"step": self.attack.step}

    @property
    def _steps(self) -> PgdSteps:
        steps, restarts = self.attack.steps_and_restarts
        return PgdSteps(steps, self.attack.step, restarts, self.attack.judge)
