"""Attacks a stored run: on a chunk of its test images, or on its validation images for a score."""

import numpy as np
import torch
from torch import Tensor, nn

from blacksmith.common.storage.record import Weights
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.trainable.attacks.attacked_model import AttackedModel, under_attack
from blacksmith.trainable.attacks.target import Runner, Target, runner_of
from blacksmith.trainable.collapse.probe import cascade_accuracy
from blacksmith.trainable.data.batches import as_tensors
from blacksmith.trainable.data.loading import data_of
from blacksmith.trainable.evaluation.chunks import REDUCED_BATCH, Chunk, Measured
from blacksmith.trainable.evaluation.results import store_chunk
from blacksmith.trainable.evaluation.stored_data import validation_split
from blacksmith.trainable.models.saved import load_classifier, load_network
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.runtime.gpu import hide_gpus
from blacksmith.trainable.runtime.graphs import eager_because
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import HostDraws, generator
from blacksmith.trainable.runtime.watchdog import ended_if_stalled
from blacksmith.trainable.threat import threat_model


class Tester:
    """Attacks chunks of test images. It keeps the last network, since a run has many chunks."""

    def __init__(self, assets: Assets, device: str = "auto") -> None:
        self._assets = assets
        self._device = device
        self._networks: dict[tuple[str, str, tuple[int, int]], nn.Module] = {}  # at most one

    def measure(self, folder: RunFolder, chunk: Chunk) -> None:
        """Attack one chunk of a run's test images, and store which of them held."""
        store_chunk(folder, chunk, self.measured(folder, chunk))

    def measured(self, folder: RunFolder, chunk: Chunk) -> Measured:
        run = folder.description()
        precision = run.settings["precision"] if chunk.attack.is_pgd else "fp32"
        hardware = Hardware.pick(precision, self._device)
        network = self._network(folder, chunk.weights, hardware)
        source = self._assets.source(data_of(run))
        tensors = as_tensors(source.test.take(np.array(chunk.rows)), hardware.device)
        with under_attack(network, hardware) as attacked:
            target = target_of(chunk, attacked, tensors, run.norm, run.batch_size)
            runner = runner_of(chunk.attack, self._assets.code)
            return measure(runner, target, source.shape.classes)

    def measure_or_exit(
        self, folder: RunFolder, chunk: Chunk, stall_minutes: float, is_first_try: bool = True
    ) -> None:
        """Measure a chunk in a worker. A stall ends its process, and the chunk is tried again."""
        if self._device == "cpu":
            hide_gpus()
        with (
            ended_if_stalled(stall_minutes, report=print),
            eager_because(None if is_first_try else "an earlier try failed"),
        ):
            self.measure(folder, chunk)

    def _network(self, folder: RunFolder, weights: Weights, hardware: Hardware) -> nn.Module:
        key = (str(folder.store), weights.file.name, weights.file.checksum)
        if key not in self._networks:
            self._networks.clear()
            network = load_classifier(
                folder, folder.record(), weights, hardware.device, self._assets.code
            )
            self._networks[key] = hardware.place(network)
        return self._networks[key]


def target_of(
    chunk: Chunk, attacked: AttackedModel, tensors: tuple[Tensor, Tensor], norm: str, batch: int
) -> Target:
    """Pair a chunk's images and labels with random draws that are the same in every process."""
    assert chunk.attack.epsilon is not None
    draws = HostDraws(generator("test", chunk.start))
    return Target(attacked, *tensors, threat_model(norm, chunk.attack.epsilon), draws, 2 * batch)


def measure(runner: Runner, target: Target, classes: int) -> Measured:
    """Attack the images of one chunk, and return which of them held."""
    attacked = target.attacked
    passes_before = attacked.passes
    parts = [runner.flags(part) for part in runner.parts_of(target)]
    flags = {}
    for name in parts[0]:
        held = torch.cat([part[name] for part in parts]).tolist()
        flags[name] = "".join("1" if flag else "0" for flag in held)
    hardware = attacked.hardware
    details = runner.details(classes) | {"precision": hardware.precision} | hardware.describe()
    if attacked.sizes.limit is not None:
        details[REDUCED_BATCH] = attacked.sizes.limit
    if attacked.replays is not None and attacked.replays.eager_because:
        details["eager_because"] = attacked.replays.eager_because
    passes = attacked.passes - passes_before if runner.takes_whole_chunk else None
    return Measured(flags=flags, details=details, passes=passes)


def score_by_cascade(folder: RunFolder, assets: Assets, device: str = "auto") -> float:
    """Score a final run's selected weights on its validation images, once, for its record."""
    record = folder.record()
    if record.val_cascade is not None:
        return record.val_cascade
    assert record.selected_weights is not None
    hardware = Hardware.pick("fp32", device)
    network = hardware.place(load_network(folder, record, record.selected_weights, assets.code))
    run = folder.description()
    validation = validation_split(folder, assets)
    threat = threat_model(run.norm, run.epsilon)
    with under_attack(network, hardware) as attacked:
        score = cascade_accuracy(attacked, validation, threat, 2 * run.batch_size)
    folder.commit(record.model_copy(update={"val_cascade": score}))
    return score
