"""Runs a user's own attack, and checks what it returns."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from trainable.attacks.attacked_model import AttackedModel, plain_copy
from trainable.errors import InputError
from trainable.runtime.randomness import seeded_globally
from trainable.threat import Draws, ThreatModel

OwnAttack = Callable[..., Tensor]
_ROUNDING = 1e-3  # of ε, by which a point may leave the ball before that counts as a fault


def takes_norm(attack: OwnAttack) -> bool:
    """An attack without this parameter is for L∞ alone."""
    return "norm" in inspect.signature(attack).parameters


def own_points(
    attack: OwnAttack,
    arguments: Mapping[str, Any],
    attacked: AttackedModel,
    images: Tensor,
    labels: Tensor,
    threat: ThreatModel,
    draws: Draws,
) -> Tensor:
    """The attack gets copies, so that nothing it does changes the model or the images."""
    given = images.clone(memory_format=torch.contiguous_format)
    norm = {"norm": threat.name} if takes_norm(attack) else {}
    with seeded_globally(float(draws.uniform(())), device=images.device), torch.enable_grad():
        points = attack(
            plain_copy(attacked.model), given, labels.clone(), threat.epsilon, **norm, **arguments
        )
    if not isinstance(points, Tensor) or points.shape != images.shape:
        raise InputError("your attack must return one tensor of images, in the shape that it got")
    points = points.detach().to(images)
    if not points.isfinite().all():
        raise InputError("your attack returned pixels that are not finite")
    farthest = float(threat.lengths(points - images).max())
    if farthest > (1 + _ROUNDING) * threat.epsilon + 1e-6:
        raise InputError(
            f"your attack moved an image by {farthest:.4g} in {threat.norm}, but ε is "
            f"{threat.epsilon:.4g}. It must return the attacked images, inside the ball"
        )
    return points
