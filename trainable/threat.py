"""The threat model: which changes to an image an attacker may make.

Training methods, the probe and the attacks take their random start, their step and their
projection from here, so another norm is one more subclass.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import torch
from torch import Tensor

from blacksmith.common.catalogue import NORMS, class_of
from blacksmith.common.settings.blocks import radius_text

# The published trainers divide by a length plus these, and their recorded steps depend on it.
_UNDER_A_GRADIENT = 1e-10
_UNDER_A_CHANGE = 1e-7


class Draws(Protocol):
    """A source of random numbers."""

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Draw numbers from [0,1)."""

    def normal(self, shape: Sequence[int]) -> Tensor:
        """Draw standard normal numbers."""


@dataclass(frozen=True)
class ThreatModel(ABC):
    """A ball of radius `epsilon` around each image, cut off at the pixels' range [0,1]."""

    epsilon: float
    norm: ClassVar[str]  # as AutoAttack spells it
    name: ClassVar[str]  # as the setting `norm` does

    def __str__(self) -> str:
        return f"{NORMS[self.name].title} ε = {radius_text(self.epsilon)}"

    def scaled(self, factor: float) -> Self:
        return self.with_radius(self.epsilon * factor)

    def with_radius(self, radius: float) -> Self:
        return replace(self, epsilon=radius)

    def random_start(self, images: Tensor, draws: Draws) -> Tensor:
        """Draw a random point in the ball around each image."""
        return (images + self.noise(images, draws)).clamp_(0, 1)

    @abstractmethod
    def lengths(self, changes: Tensor) -> Tensor:
        """Return each image's norm, as N×1×1×1."""

    @abstractmethod
    def noise(self, like: Tensor, draws: Draws) -> Tensor:
        """Draw from the ball around 0, in the shape and layout of `like`."""

    @abstractmethod
    def step(self, points: Tensor, gradient: Tensor, size: float) -> Tensor:
        """Take the steepest step of that size in this norm. It may leave the ball and [0,1]."""

    @abstractmethod
    def project(self, points: Tensor, images: Tensor) -> Tensor:
        """Move each point into the ball around its image, and into [0,1]."""


class Linf(ThreatModel):
    """The L∞ ball, in which no pixel changes by more than ε."""

    norm = "Linf"
    name = "linf"

    def lengths(self, changes: Tensor) -> Tensor:
        return changes.abs().amax((1, 2, 3), keepdim=True)

    def random_start(self, images: Tensor, draws: Draws) -> Tensor:
        # This differs from adding `noise` in the last bit, and stored test results depend on it.
        shares = 2 * draws.uniform(images.shape).to(images) - 1
        return images.add(shares, alpha=self.epsilon).clamp_(0, 1)

    def noise(self, like: Tensor, draws: Draws) -> Tensor:
        uniform = torch.empty_like(like).copy_(draws.uniform(like.shape))
        return uniform.mul_(2 * self.epsilon).sub_(self.epsilon)

    def step(self, points: Tensor, gradient: Tensor, size: float) -> Tensor:
        return points.add(gradient.sign(), alpha=size)

    def project(self, points: Tensor, images: Tensor) -> Tensor:
        change = (points - images).clamp_(-self.epsilon, self.epsilon)
        return change.add_(images).clamp_(0, 1)


class L2(ThreatModel):
    """The L2 ball, in which a whole image's change has a Euclidean length of at most ε."""

    norm = "L2"
    name = "l2"

    def lengths(self, changes: Tensor) -> Tensor:
        return changes.square().sum((1, 2, 3), keepdim=True).sqrt()

    def noise(self, like: Tensor, draws: Draws) -> Tensor:
        # The length is uniform up to ε, as in Rice et al. and in torchattacks.
        direction = torch.empty_like(like).copy_(draws.normal(like.shape))
        length = self.epsilon * draws.uniform((len(like), 1, 1, 1)).to(like)
        return direction * (length / self.lengths(direction))

    def step(self, points: Tensor, gradient: Tensor, size: float) -> Tensor:
        return points.add(gradient / (self.lengths(gradient) + _UNDER_A_GRADIENT), alpha=size)

    def project(self, points: Tensor, images: Tensor) -> Tensor:
        change = points - images
        length = self.lengths(change)
        shrunk = change * (self.epsilon / (length + _UNDER_A_CHANGE))
        return torch.where(length > self.epsilon, shrunk, change).add_(images).clamp_(0, 1)


def threat_model(norm: str, epsilon: float) -> ThreatModel:
    """Return the threat model that the settings `norm` and `epsilon` state."""
    return class_of(NORMS[norm])(epsilon)
