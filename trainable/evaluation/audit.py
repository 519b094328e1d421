"""An audit: the real AutoAttack on a random sample of the images that the cascade left standing.

It adds two flags to the cascade's result. `audited` marks the sample, and `audit` is 0 where
AutoAttack broke the image. The cascade's own figure stays as it is.
"""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from blacksmith.common.settings.identity import digest
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.evaluation.chunks import Chunk, Measured, Result, chunk_size

CONFIDENCE = 0.95
_SEED = 0


class Audit(NamedTuple):
    """What an audit found."""

    audited: int
    broken: int
    lower_bound: float  # on the accuracy if AutoAttack were to try every survivor


def audit_chunks(result: Result, count: int, training_batch: int) -> list[Chunk]:
    """Return the chunks of an audit of so many survivors, unless the result has as large a one."""
    survivors = [row for row, flag in enumerate(result.flags["robust"]) if flag == "1"]
    # In the order of a hash, so that a larger sample begins with the smaller one.
    sample = sorted(survivors, key=lambda row: digest([_SEED, row]))[:count]
    if len(sample) <= result.flags.get("audited", "").count("1"):
        return []
    attack = Attack(name="autoattack", epsilon=result.epsilon)
    size = chunk_size(attack, training_batch)
    chunks = []
    for start in range(0, len(sample), size):
        drawn = tuple(sample[start : start + size])
        chunks.append(Chunk(attack, result.weights, start, start + len(drawn), drawn))
    return chunks


def with_audit(result: Result, chunks: Sequence[Chunk], parts: Sequence[Measured]) -> Result:
    """Return the cascade's result, with what AutoAttack found on those chunks."""
    audited = ["0"] * result.images
    held = ["1"] * result.images
    for chunk, part in zip(chunks, parts, strict=True):
        for row, flag in zip(chunk.drawn, part.flags["robust"], strict=True):
            audited[row] = "1"
            held[row] = flag
    flags = result.flags | {"audited": "".join(audited), "audit": "".join(held)}
    return result.model_copy(update={"flags": flags})


def audit_of(result: Result) -> Audit | None:
    """Return what a result's audit found, or None if it has had none."""
    if "audited" not in result.flags:
        return None
    survivors = result.flags["robust"].count("1")
    audited = result.flags["audited"].count("1")
    broken = result.flags["audit"].count("0")
    at_least = survivors - most_breakable(survivors, audited, broken)
    return Audit(audited, broken, at_least / result.images)


def most_breakable(survivors: int, audited: int, broken: int) -> int:
    """Return the exact one-sided bound on how many of the survivors AutoAttack would break.

    The sample is drawn without replacement, so its count of broken images is hypergeometric.
    """

    def is_ruled_out(breakable: int) -> bool:
        samples_as_good = sum(
            math.comb(breakable, found) * math.comb(survivors - breakable, audited - found)
            for found in range(broken + 1)
        )
        return samples_as_good / math.comb(survivors, audited) <= 1 - CONFIDENCE

    return bisect.bisect_left(range(survivors + 1), True, key=is_ruled_out) - 1
