"""A test is measured in chunks of images, and put together from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.record import Weights
from blacksmith.trainable.attacks.settings import Attack

QUICK_CHUNK = 500  # images
_SLOW_CHUNK = 200
REDUCED_BATCH = "reduced_batch"  # among the details: the images in a pass, where memory ran out


class Measured(BaseModel):
    """What one attack found on some test images."""

    # For each name, a 1 or a 0 per image. "robust" is the attack's own result.
    flags: dict[str, str]
    details: dict[str, Any]  # what the attack ran with, the hardware and the versions
    passes: int | None = None  # of single images, forward and backward; the cascade counts them


class Result(Measured):
    """A whole test: one attack on one set of weights."""

    attack: Attack
    epsilon: float
    weights: Weights
    images: int
    accuracy: float


@dataclass(frozen=True)
class Chunk:
    """A range of test images under one attack. It is measured once."""

    attack: Attack  # with its radius and its step spelled out
    weights: Weights
    start: int
    stop: int
    drawn: tuple[int, ...] = ()  # of an audit: its images, which `start` and `stop` count among

    @property
    def rows(self) -> list[int]:
        """The images' places in the test split."""
        return list(self.drawn or range(self.start, self.stop))

    @property
    def file(self) -> str:
        attack = self.attack
        what: list[Any] = [
            *self.weights.file.checksum,
            attack.epsilon,
            attack.step,
            attack.judge,
            *self.drawn,
        ]
        if attack.own:
            what += [attack.code, attack.args]
        return f"{attack.name}-{digest(what)}-{self.start}-{self.stop}.json"


def chunk_size(attack: Attack, training_batch: int) -> int:
    """Return the images in a chunk. A slow attack takes its chunk as one batch if that fits."""
    return min(_SLOW_CHUNK, 2 * training_batch) if attack.kind.is_slow else QUICK_CHUNK


def chunks_of(
    attack: Attack, weights: Weights, images: int, *, epsilon: float, training_batch: int
) -> list[Chunk]:
    """Cut the first so many images into chunks. `epsilon` holds where the attack has none."""
    epsilon = attack.epsilon or epsilon
    step = (attack.step or epsilon / 4) if attack.is_pgd else None
    spelled_out = attack.model_copy(
        update={"epsilon": epsilon, "step": step, "images": None, "audit": None}
    )
    size = chunk_size(attack, training_batch)
    return [
        Chunk(spelled_out, weights, start, min(start + size, images))
        for start in range(0, images, size)
    ]


def joined(variant: Attack, chunks: Sequence[Chunk], parts: Sequence[Measured]) -> Result:
    """Return the result that all of a test's chunks give."""
    first = chunks[0]
    images = chunks[-1].stop
    flags = {name: "".join(part.flags[name] for part in parts) for name in parts[0].flags}
    details = parts[0].details | {"chunk": first.stop}
    if reduced := [part.details[REDUCED_BATCH] for part in parts if REDUCED_BATCH in part.details]:
        details[REDUCED_BATCH] = min(reduced)
    assert first.attack.epsilon is not None
    return Result(
        attack=variant,
        epsilon=first.attack.epsilon,
        weights=first.weights,
        images=images,
        accuracy=flags["robust"].count("1") / images,
        flags=flags,
        details=details,
        passes=sum(part.passes or 0 for part in parts) or None,
    )
