"""FGSM and PGD. An image leaves the batch once it is broken."""

import torch
from torch import Tensor

from trainable.attacks.attacked_model import (
    AttackedModel,
    Objective,
    places_of,
    summed_cross_entropy,
)
from trainable.threat import Draws, ThreatModel


def fgsm(
    attacked: AttackedModel, images: Tensor, labels: Tensor, threat: ThreatModel, correct: Tensor
) -> Tensor:
    """Which of the `correct` images withstand one step of ε."""
    robust = correct.clone()
    rows = places_of(correct)
    if len(rows):
        x = images[rows]
        y = labels[rows]
        _, gradient = attacked.logits_and_gradient(x, y)
        points = threat.step(x, gradient, threat.epsilon).clamp_(0, 1)
        robust[rows] = attacked.classifies(points, y)
    return robust


def pgd(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    correct: Tensor,
    *,
    draws: Draws,
    steps: int,
    step: float,
    restarts: int = 1,
    judge: str = "any",
    objective: Objective = summed_cross_entropy,
) -> Tensor:
    """Which of the `correct` images withstand every restart."""
    robust = correct.clone()
    for _ in range(restarts):
        # Drawn for all images, so that an image's start does not depend on which others are left.
        starts = threat.random_start(images, draws)
        rows = places_of(robust)
        x = images[rows]
        y = labels[rows]
        points = starts[rows]
        for _ in range(steps):
            if not len(rows):
                break
            logits, gradient = attacked.logits_and_gradient(points, y, objective)
            if judge == "any":
                held = attacked.still_correct(points, y, logits)
                kept = places_of(held)
                if len(kept) < len(rows):
                    robust[rows] = held
                    rows, x, y, points, gradient = (t[kept] for t in (rows, x, y, points, gradient))
            points = threat.project(threat.step(points, gradient, step), x)
        robust[rows] = attacked.classifies(points, y)
    return robust


def pgd_points(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    *,
    draws: Draws,
    steps: int,
) -> Tensor:
    """Each image's last iterate, with steps of ε/4."""
    points = threat.random_start(images, draws)
    for _ in range(steps):
        _, gradient = attacked.logits_and_gradient(points, labels)
        points = threat.project(threat.step(points, gradient, threat.epsilon / 4), images)
    return points


def pgd_examples(
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    *,
    draws: Draws,
    steps: int,
    step: float,
    restarts: int = 1,
    judge: str = "any",
) -> Tensor:
    """Each image's latest iterate that is misclassified, or else its last one.

    No image leaves early, since a point just across the boundary hardly transfers to other models.
    """
    kept = images.clone()
    is_kept_right = torch.ones_like(labels, dtype=torch.bool)
    for _ in range(restarts):
        points = threat.random_start(images, draws)
        for number in range(steps + 1):
            logits, gradient = attacked.logits_and_gradient(points, labels)
            if judge == "any" or number == steps:
                held = attacked.still_correct(points, labels, logits)
                kept = torch.where((is_kept_right | ~held).view(-1, 1, 1, 1), points, kept)
                is_kept_right &= held
            points = threat.project(threat.step(points, gradient, step), images)
    return kept
