"""A run's test results, image by image, and the chunks that they are put together from."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from trainable.errors import Damaged
from trainable.evaluation.settings import Attack
from trainable.settings.identity import digest
from trainable.storage.copies import read_either, write_twice
from trainable.storage.record import FORMAT, Record, Weights
from trainable.storage.run_folder import RunFolder, check_format
from trainable.storage.seals import sealed, unsealed

FOLDER = "evaluations"
RESULTS_FILE = "results.json"
_QUICK_CHUNK = 500  # images
_SLOW_CHUNK = 200


class Measured(BaseModel):
    """What one attack found on some test images."""

    # For each name, a 1 or a 0 per image. "robust" is the attack's own result.
    flags: dict[str, str]
    details: dict[str, Any]  # what the attack ran with, the hardware and the versions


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

    @property
    def file(self) -> str:
        attack = self.attack
        what = [*self.weights.file.checksum, attack.epsilon, attack.step, attack.judge]
        return f"{attack.name}-{digest(what)}-{self.start}-{self.stop}.json"


def stored_results(folder: RunFolder) -> list[Result]:
    """The results that were measured on the weights that the run has now."""
    return read_results(folder, folder.record())[0]


def read_results(folder: RunFolder, record: Record) -> tuple[list[Result], str | None]:
    """The results for the weights in `record`, and what is wrong with their file, if anything."""

    def parse(content: bytes) -> list[Result]:
        stored = unsealed(content)
        check_format(stored["format"], folder.store)
        return [Result.model_validate(result) for result in stored["results"]]

    reading = read_either(folder.store / FOLDER, RESULTS_FILE, parse)
    current = []
    for result in reading.content or []:
        weights = record.weights_named(result.attack.weights)
        if weights is not None and weights.file.checksum == result.weights.file.checksum:
            current.append(result)
    return current, reading.damage


def store_chunk(folder: RunFolder, chunk: Chunk, measured: Measured) -> None:
    """Keep what an attack found on one chunk, so that it is never measured again."""
    folder.check_fence()
    (folder.store / FOLDER).write(chunk.file, sealed(measured.model_dump_json()))


def with_clean(attacks: Sequence[Attack]) -> list[Attack]:
    """The attacks, after a clean test of each set of weights that they use."""
    weights = dict.fromkeys(attack.weights for attack in attacks) or {"selected": None}
    clean = [Attack(name="clean", weights=choice) for choice in weights]
    return [*clean, *(attack for attack in attacks if attack.name != "clean")]


class Evaluation:
    """What some attacks ask of one final run, beyond the results that it has."""

    def __init__(self, folder: RunFolder, attacks: Sequence[Attack], test_size: int) -> None:
        self.folder = folder
        self._store = folder.store / FOLDER
        settings = folder.description()["settings"]
        record = folder.record()
        self._epsilon = settings["epsilon"]
        self._batch_size = settings["batch_size"]
        self._results = {result.attack: result for result in read_results(folder, record)[0]}
        self._chunks: dict[Attack, list[Chunk]] = {}
        for attack in with_clean(attacks):
            if attack.epsilon and math.isclose(attack.epsilon, self._epsilon):
                attack = attack.model_copy(update={"epsilon": None})
            images = min(attack.images or test_size, test_size)
            earlier = self._results.get(attack.variant)
            # A smaller test never displaces a larger one.
            if earlier is None or earlier.images < images:
                self._chunks.setdefault(attack.variant, list(self._split(attack, record, images)))

    def missing(self) -> list[Chunk]:
        """The chunks that are still to be measured, or whose files are damaged."""
        present = set(self._store.names())
        by_file = {chunk.file: chunk for chunks in self._chunks.values() for chunk in chunks}
        return [
            chunk
            for file, chunk in by_file.items()
            if file not in present or self._measured(chunk) is None
        ]

    def collect(self) -> None:
        """Store the result of each attack whose chunks are all in. Other results stay."""
        for variant, chunks in self._chunks.items():
            parts = [part for part in map(self._measured, chunks) if part is not None]
            if len(parts) == len(chunks):
                self._results[variant] = self._joined(variant, chunks, parts)
        if self._results:
            dumped = [result.model_dump(mode="json") for result in self._results.values()]
            content = json.dumps({"format": FORMAT, "results": dumped})
            write_twice(self._store, RESULTS_FILE, sealed(content))

    def _measured(self, chunk: Chunk) -> Measured | None:
        try:
            return self._store.read_as(chunk.file, lambda c: Measured.model_validate(unsealed(c)))
        except Damaged:
            return None

    def _split(self, attack: Attack, record: Record, images: int) -> Iterator[Chunk]:
        epsilon = attack.epsilon or self._epsilon
        step = (attack.step or epsilon / 4) if attack.is_pgd else None
        spelled_out = attack.model_copy(update={"epsilon": epsilon, "step": step})
        weights = record.weights_named(attack.weights)
        assert weights is not None
        # A slow attack takes its chunk as one batch, which must fit where a training batch does.
        size = min(_SLOW_CHUNK, 2 * self._batch_size) if attack.is_slow else _QUICK_CHUNK
        for start in range(0, images, size):
            yield Chunk(spelled_out, weights, start, min(start + size, images))

    def _joined(self, variant: Attack, chunks: list[Chunk], parts: list[Measured]) -> Result:
        flags = {name: "".join(part.flags[name] for part in parts) for name in parts[0].flags}
        return Result(
            attack=variant,
            epsilon=variant.epsilon or self._epsilon,
            weights=chunks[0].weights,
            images=chunks[-1].stop,
            accuracy=flags["robust"].count("1") / chunks[-1].stop,
            flags=flags,
            details=parts[0].details | {"chunk": chunks[0].stop},
        )
