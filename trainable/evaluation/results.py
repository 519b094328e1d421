"""A run's stored test results, image by image, and what is still missing from them."""

import json
import math
from collections.abc import Sequence

from blacksmith.common.errors import Damaged
from blacksmith.common.storage.copies import read_either, sealed, unsealed, write_twice
from blacksmith.common.storage.record import FORMAT, Record
from blacksmith.common.storage.run_folder import TESTS_FOLDER, RunFolder, check_format
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.evaluation.audit import audit_chunks, with_audit
from blacksmith.trainable.evaluation.chunks import Chunk, Measured, Result, chunks_of, joined

RESULTS_FILE = "results.json"


def stored_results(folder: RunFolder) -> list[Result]:
    """Return the results that were measured on the weights that the run has now."""
    return read_results(folder, folder.record())[0]


def read_results(folder: RunFolder, record: Record) -> tuple[list[Result], str | None]:
    """Return the results for the weights in `record`, and what is wrong with their file."""

    def parse(content: bytes) -> list[Result]:
        stored = unsealed(content)
        check_format(stored["format"], folder.store)
        return [Result.model_validate(result) for result in stored["results"]]

    reading = read_either(folder.store / TESTS_FOLDER, RESULTS_FILE, parse)
    current = []
    for result in reading.content or []:
        weights = record.weights_named(result.attack.weights)
        if weights is not None and weights.file.checksum == result.weights.file.checksum:
            current.append(result)
    return current, reading.damage


def store_chunk(folder: RunFolder, chunk: Chunk, measured: Measured) -> None:
    """Keep what an attack found on one chunk, so that it is never measured again."""
    folder.check_fence()
    (folder.store / TESTS_FOLDER).write(chunk.file, sealed(measured.model_dump_json()))


def with_clean(attacks: Sequence[Attack]) -> list[Attack]:
    """Return the attacks, after a clean test of each set of weights that they use."""
    weights = dict.fromkeys(attack.weights for attack in attacks) or {"selected": None}
    clean = [Attack(name="clean", weights=choice) for choice in weights]
    return [*clean, *(attack for attack in attacks if attack.name != "clean")]


def rounds_needed(attacks: Sequence[Attack]) -> int:
    """Return how many `Evaluation`s in a row it takes, since an audit waits for its cascade."""
    return 2 if any(attack.audit for attack in attacks) else 1


class Evaluation:
    """What some attacks ask of one final run, beyond the results that it has."""

    def __init__(self, folder: RunFolder, attacks: Sequence[Attack], test_size: int) -> None:
        self.folder = folder
        self._store = folder.store / TESTS_FOLDER
        run = folder.description()
        record = folder.record()
        epsilon = run.epsilon
        batch = run.batch_size
        self._results = {result.attack: result for result in read_results(folder, record)[0]}
        self._chunks: dict[Attack, list[Chunk]] = {}
        for attack in with_clean(attacks):
            if attack.epsilon and math.isclose(attack.epsilon, epsilon):
                attack = attack.model_copy(update={"epsilon": None})
            images = min(attack.images or test_size, test_size)
            earlier = self._results.get(attack.variant)
            if earlier is not None and earlier.details.get("code") != attack.code:
                earlier = None  # the user has edited the attack
            chunks = []
            # A smaller test never displaces a larger one.
            if earlier is None or earlier.images < images:
                weights = record.weights_named(attack.weights)
                assert weights is not None
                chunks = chunks_of(attack, weights, images, epsilon=epsilon, training_batch=batch)
            elif attack.audit and not earlier.accuracy:  # its bound of 0 belongs in the mean too
                self._results[attack.variant] = with_audit(earlier, [], [])
            elif attack.audit:
                chunks = audit_chunks(earlier, attack.audit, batch)
            if chunks:
                self._chunks.setdefault(attack.variant, chunks)

    def missing(self) -> list[Chunk]:
        """Return the chunks that are still to be measured, or whose files are damaged."""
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
            if len(parts) < len(chunks):
                continue
            if chunks[0].drawn:
                self._results[variant] = with_audit(self._results[variant], chunks, parts)
            else:
                self._results[variant] = joined(variant, chunks, parts)
        if self._results:
            dumped = [result.model_dump(mode="json") for result in self._results.values()]
            content = json.dumps({"format": FORMAT, "results": dumped})
            write_twice(self._store, RESULTS_FILE, sealed(content))

    def _measured(self, chunk: Chunk) -> Measured | None:
        try:
            return self._store.read_as(chunk.file, lambda c: Measured.model_validate(unsealed(c)))
        except Damaged:
            return None
