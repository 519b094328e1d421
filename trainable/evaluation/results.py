"""A run's test results, image by image, and the chunks that they are put together from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from trainable.evaluation.settings import Attack
from trainable.settings.identity import digest
from trainable.storage.record import FORMAT, Record, Weights
from trainable.storage.run_folder import RunFolder, check_format

FOLDER, RESULTS_FILE = "evaluations", "results.json"
_QUICK_CHUNK, _SLOW_CHUNK = 500, 200  # images


class Measured(BaseModel):
    # For each name, a 1 or a 0 per image. "robust" is the attack's own result.
    flags: dict[str, str]
    details: dict[str, Any]  # what the attack ran with, the hardware and the versions


class Result(Measured):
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
        stored, attack = self.weights.file, self.attack
        what = [stored.size, stored.crc32, attack.epsilon, attack.step, attack.judge]
        return f"{attack.name}-{digest(what)}-{self.start}-{self.stop}.json"


def stored_results(folder: RunFolder) -> list[Result]:
    stored = (folder.store / FOLDER).read_json(RESULTS_FILE)
    if stored is None:
        return []
    check_format(stored["format"], folder.store)
    return [Result.model_validate(result) for result in stored["results"]]


def with_clean(attacks: Sequence[Attack]) -> list[Attack]:
    """The attacks, after a clean test of each set of weights that they use."""
    weights = dict.fromkeys(attack.weights for attack in attacks) or {"selected": None}
    clean = [Attack(name="clean", weights=choice) for choice in weights]
    return [*clean, *(attack for attack in attacks if attack.name != "clean")]


class Evaluation:
    """What some attacks ask of one final run."""

    def __init__(self, folder: RunFolder, attacks: Sequence[Attack], test_size: int) -> None:
        self.folder, self._store = folder, folder.store / FOLDER
        settings, record = folder.description()["settings"], folder.record()
        self._epsilon, self._batch_size = settings["epsilon"], settings["batch_size"]
        self._chunks: dict[Attack, list[Chunk]] = {}
        for attack in with_clean(attacks):
            if attack.epsilon and math.isclose(attack.epsilon, self._epsilon):
                attack = attack.model_copy(update={"epsilon": None})
            images = min(attack.images or test_size, test_size)
            if attack.variant not in self._chunks:
                self._chunks[attack.variant] = list(self._split(attack, record, images))

    def missing(self) -> list[Chunk]:
        present = set(self._store.names())
        by_file = {chunk.file: chunk for chunks in self._chunks.values() for chunk in chunks}
        return [chunk for file, chunk in by_file.items() if file not in present]

    def collect(self) -> None:
        """Store the result of each attack whose chunks are all in. Other results stay."""
        earlier = stored_results(self.folder)
        results = {result.attack: result for result in earlier}
        missing = {chunk.file for chunk in self.missing()}
        for variant, chunks in self._chunks.items():
            is_current = variant in results and results[variant].images == chunks[-1].stop
            if not is_current and missing.isdisjoint(chunk.file for chunk in chunks):
                results[variant] = self._joined(variant, chunks)
        if list(results.values()) != earlier:
            dumped = [result.model_dump(mode="json") for result in results.values()]
            self._store.write_json(RESULTS_FILE, {"format": FORMAT, "results": dumped})

    def _split(self, attack: Attack, record: Record, images: int) -> Iterator[Chunk]:
        epsilon = attack.epsilon or self._epsilon
        step = (attack.step or epsilon / 4) if attack.is_pgd else None
        spelled_out = attack.model_copy(update={"epsilon": epsilon, "step": step})
        key = record.selected if attack.weights == "selected" else attack.weights
        weights = record.weights[str(key)]
        # A slow attack takes its chunk as one batch, which must fit where a training batch does.
        size = min(_SLOW_CHUNK, 2 * self._batch_size) if attack.is_slow else _QUICK_CHUNK
        for start in range(0, images, size):
            yield Chunk(spelled_out, weights, start, min(start + size, images))

    def _joined(self, variant: Attack, chunks: list[Chunk]) -> Result:
        parts = [Measured.model_validate(self._store.read_json(chunk.file)) for chunk in chunks]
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
