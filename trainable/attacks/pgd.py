"""FGSM and PGD. An image leaves the batch once it is broken."""

from collections.abc import Callable

import torch
from torch import Tensor

from trainable.attacks.victim import Objective, Victim, project, summed_cross_entropy

Draw = Callable[[Tensor], Tensor]  # uniform draws on [0,1), shaped as its argument


def uniform_draws(generator: torch.Generator) -> Draw:
    """From a generator on the host, so that every device attacks from the same starts."""
    return lambda like: torch.rand(like.shape, generator=generator).to(like)


def fgsm(victim: Victim, images: Tensor, labels: Tensor, epsilon: float, correct: Tensor) -> Tensor:
    """Which of the `correct` images withstand one step of ε."""
    robust = correct.clone()
    if correct.any():
        x, y = images[correct], labels[correct]
        _, gradient = victim.search(x, y)
        robust[correct] = victim.classifies(x.add(gradient.sign(), alpha=epsilon).clamp_(0, 1), y)
    return robust


def pgd(
    victim: Victim,
    images: Tensor,
    labels: Tensor,
    epsilon: float,
    correct: Tensor,
    *,
    draw: Draw,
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
        starts = random_start(images, epsilon, draw)
        rows = robust.nonzero()[:, 0]
        x, y, v = images[rows], labels[rows], starts[rows]
        for _ in range(steps):
            if not len(rows):
                break
            logits, gradient = victim.search(v, y, objective)
            if judge == "any" and not (held := victim.held(v, y, logits)).all():
                robust[rows[~held]] = False
                rows, x, y, v, gradient = rows[held], x[held], y[held], v[held], gradient[held]
            v = project(v.add_(gradient.sign_(), alpha=step), x, epsilon)
        robust[rows] = victim.classifies(v, y)
    return robust


def pgd_points(
    victim: Victim, images: Tensor, labels: Tensor, epsilon: float, *, draw: Draw, steps: int
) -> Tensor:
    """Each image's last iterate, with steps of ε/4."""
    v = random_start(images, epsilon, draw)
    for _ in range(steps):
        v = project(v.add_(victim.search(v, labels)[1].sign_(), alpha=epsilon / 4), images, epsilon)
    return v


def random_start(images: Tensor, epsilon: float, draw: Draw) -> Tensor:
    return images.add(2 * draw(images) - 1, alpha=epsilon).clamp_(0, 1)
