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

from trainable.settings.blocks import radius_text

# The published trainers divide by a length plus these, and their recorded steps depend on it.
_UNDER_A_GRADIENT = 1e-10
_UNDER_A_CHANGE = 1e-7


class Draws(Protocol):
    """A source of random numbers."""

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Draws from [0,1)."""

    def normal(self, shape: Sequence[int]) -> Tensor:
        """Standard normal draws."""


@dataclass(frozen=True)
class ThreatModel(ABC):
    """A ball of radius `epsilon` around each image, cut off at the pixels' range [0,1]."""

    epsilon: float
    norm: ClassVar[str]  # as AutoAttack spells it
    name: ClassVar[str]  # as the setting `norm` does

    def __str__(self) -> str:
        return f"{self.norm.replace('inf', '∞')} ε = {radius_text(self.epsilon)}"

    def scaled(self, factor: float) -> Self:
        """The same norm with a multiple of the radius."""
        return self.with_radius(self.epsilon * factor)

    def with_radius(self, radius: float) -> Self:
        """The same norm with another radius."""
        return replace(self, epsilon=radius)

    def random_start(self, images: Tensor, draws: Draws) -> Tensor:
        """A random point in the ball around each image."""
        return (images + self.noise(images, draws)).clamp_(0, 1)

    @abstractmethod
    def lengths(self, changes: Tensor) -> Tensor:
        """Each image's norm, as N×1×1×1."""

    @abstractmethod
    def noise(self, like: Tensor, draws: Draws) -> Tensor:
        """A draw from the ball around 0, shaped and laid out as `like`."""

    @abstractmethod
    def step(self, points: Tensor, gradient: Tensor, size: float) -> Tensor:
        """The steepest ascent of that size in this norm. It may leave the ball and [0,1]."""

    @abstractmethod
    def project(self, points: Tensor, images: Tensor) -> Tensor:
        """Each point, moved into the ball around its image and into [0,1]."""


class Linf(ThreatModel):
    """No pixel changes by more than ε."""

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
    """The change of a whole image has a Euclidean length of at most ε."""

    norm = "L2"
    name = "l2"

    def lengths(self, changes: Tensor) -> Tensor:
        return changes.square().sum((1, 2, 3), keepdim=True).sqrt()

    def noise(self, like: Tensor, draws: Draws) -> Tensor:
        """Its length is uniform up to ε, as in Rice et al. and in torchattacks."""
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
    """The threat model that the settings `norm` and `epsilon` state."""
    return L2(epsilon) if norm == L2.name else Linf(epsilon)
