"""Runs a user's own attack, and checks what it returns."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from blacksmith.common.errors import InputError
from blacksmith.trainable.attacks.attacked_model import plain_copy
from blacksmith.trainable.attacks.target import Runner, Target
from blacksmith.trainable.runtime.randomness import seeded_globally

OwnAttack = Callable[..., Tensor]
_ROUNDING = 1e-3  # of ε, by which a point may leave the ball before that counts as a fault


def takes_norm(attack: OwnAttack) -> bool:
    """Return whether a user's attack has the parameter `norm`. One without is for L∞ alone."""
    return "norm" in inspect.signature(attack).parameters


class OwnRunner(Runner):
    """Runs a user's function on copies, so that it can change neither the model nor the images."""

    def points(self, target: Target) -> Tensor:
        attacked, images, labels, threat, draws, _ = target
        function = self.code.find("attack", self.attack.name, self.attack.file)
        given = images.clone(memory_format=torch.contiguous_format)
        norm = {"norm": threat.name} if takes_norm(function) else {}
        seed = float(draws.uniform(()))
        with seeded_globally(seed, device=images.device), torch.enable_grad():
            model = plain_copy(attacked.model)
            points = function(
                model, given, labels.clone(), threat.epsilon, **norm, **self.attack.args
            )

        if not isinstance(points, Tensor) or points.shape != images.shape:
            raise InputError("your attack must return one tensor of images, in the shape it got")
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

    def details(self, classes: int) -> dict[str, Any]:
        return {"code": self.attack.code}
