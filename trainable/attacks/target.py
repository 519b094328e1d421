"""What every attack is given, and what it offers to the tests."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor

from blacksmith.common.catalogue import class_of
from blacksmith.trainable.attacks.attacked_model import AttackedModel
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.threat import Draws, ThreatModel
from blacksmith.trainable.user_code.own_code import OwnCode

Flags = dict[str, Tensor]  # for each name, a truth value per image


class Target(NamedTuple):
    """A model and its images, with the ball around each image and the attack's random numbers."""

    attacked: AttackedModel
    images: Tensor
    labels: Tensor
    threat: ThreatModel
    draws: Draws
    batch_size: int  # the most points in one pass

    def take(self, rows: Tensor | slice) -> Self:
        return self._replace(images=self.images[rows], labels=self.labels[rows])

    def batches(self) -> Iterator[Self]:
        for start in range(0, len(self.images), self.batch_size):
            yield self.take(slice(start, start + self.batch_size))

    def correct(self) -> Tensor:
        """Return which images the model classifies correctly without an attack."""
        return self.attacked.classifies(self.images, self.labels)

    def withstands(self, points: Tensor) -> Tensor:
        """Return which images are classified correctly, both as they are and at these points."""
        held = self.attacked.withstands(points, self.images, self.labels, self.threat)
        return self.correct() & held


@dataclass(frozen=True)
class Runner(ABC):
    """Runs one entry of `evaluate`. The catalogue names a subclass for each attack."""

    attack: Attack
    code: OwnCode

    # Such an attack shares out its steps among all of a chunk's images, and so reports their count.
    takes_whole_chunk: ClassVar[bool] = False

    @abstractmethod
    def points(self, target: Target) -> Tensor:
        """Return the most harmful point that the attack finds for each image."""

    def flags(self, target: Target) -> Flags:
        """Return which images are `robust`, and any other flags that the masking checks need."""
        return {"robust": target.withstands(self.points(target))}

    def details(self, classes: int) -> dict[str, Any]:
        """Return what the attack ran with, which is stored beside its result."""
        return {}

    def parts_of(self, chunk: Target) -> list[Target]:
        return [chunk] if self.takes_whole_chunk else list(chunk.batches())


def runner_of(attack: Attack, code: OwnCode) -> Runner:
    """Return what runs an entry of `evaluate`. `code` holds the user's own attacks."""
    return class_of(attack.kind)(attack, code)
