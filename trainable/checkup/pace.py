"""Times a few steps and attack passes of a run, on made-up images."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.record import DataShape
from blacksmith.trainable.attacks.attacked_model import under_attack
from blacksmith.trainable.attacks.pgd import PgdSteps, pgd
from blacksmith.trainable.attacks.target import Target
from blacksmith.trainable.data.batches import Epoch, TrainingBatches, batch_count, fits_on
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.models.building import build_network
from blacksmith.trainable.run.natural_start import natural_settings
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import (
    HostDraws,
    Randomness,
    generator,
    seeded_globally,
)

_SECONDS = 0.6  # of each timing, unless its fewest steps take longer
_LONGEST_CPU_STEP_SECONDS = 10
_MOST_BATCHES = 100  # in one timing
_CAPTURING_BATCHES = 30  # within which an epoch has captured and checked its graphs
_ATTACK_STEPS = 2
_REPLAYED_ATTACK_STEPS = 8  # enough to capture and check a graph
_DECIDES_PACE = {"data", "model", "method", "batch_size", "precision", "compile", "guard"}


@dataclass(frozen=True)
class Pace:
    """What a run costs on this machine."""

    image_seconds: float  # of training, for each image of an epoch
    natural_image_seconds: float  # the same in `natural_epochs`; 0 without any
    pass_seconds: float  # one image, forward or backward, at the run's precision
    fp32_pass_seconds: float
    memory_gib: float  # the peak of training and of the attacks
    weights_bytes: int
    state_bytes: int  # of a checkpoint
    is_averaged: bool
    is_vit: bool
    fewer_images: int | None = None  # in a timed batch, where a whole one would take too long


class MadeUpBatches:
    """Poses as a training split of any size, and gives only the first `count` batches."""

    def __init__(
        self, settings: RunSettings, shape: DataShape, samples: int, device: torch.device
    ) -> None:
        self._batch_count = batch_count(samples, settings.batch_size)
        self.samples = samples
        self.count = 1
        self.most = min(_MOST_BATCHES, max(1, samples // settings.batch_size))
        images = min(samples, self.most * settings.batch_size)
        draws = np.random.default_rng(0)
        pixels = draws.integers(
            256, size=(images, shape.side, shape.side, shape.channels), dtype="u1"
        )
        split = Labelled(pixels, draws.integers(shape.classes, size=images))
        self._batches = TrainingBatches(
            split, settings.batch_size, settings.data.augment, 0, device, shape.classes
        )
        self.image_shape = self._batches.image_shape
        self.padding = self._batches.padding

    def __len__(self) -> int:
        return self._batch_count

    def of_epoch(self, epoch: int) -> Epoch:
        batches = self._batches.of_epoch(epoch)
        batches.count = min(self.count, len(batches))
        return batches


def pace_key(settings: RunSettings) -> str:
    """Return what runs have in common if it is enough to time one of them."""
    switches = [
        settings.optimizer.name,
        settings.average_decay is None,
        not settings.natural_epochs,
    ]
    return digest([settings.model_dump(mode="json", include=_DECIDES_PACE), switches])


def measure_pace(settings: RunSettings, shape: DataShape, samples: int, hardware: Hardware) -> Pace:
    """Time a run on so many training images. Nothing is downloaded."""
    fewer_images = _fewer_images(settings, shape, hardware)
    if fewer_images:
        settings = settings.model_copy(update={"batch_size": fewer_images})
    batches = MadeUpBatches(settings, shape, samples, hardware.device)
    trainer = trainer_on(batches, settings, shape, hardware)
    image_seconds = training_seconds(trainer, batches)
    memory = trainer.engine.memory
    pass_seconds = fp32_pass_seconds = _pass_seconds(trainer, batches, hardware)
    if hardware.precision != "fp32":
        fp32_pass_seconds = _pass_seconds(trainer, batches, replace(hardware, precision="fp32"))
    image_bytes = samples * math.prod(batches.image_shape)
    memory_gib = memory.gib() + (
        image_bytes / 2**30 if fits_on(hardware.device, image_bytes) else 0
    )
    state = {
        part: sum(tensor.nbytes for tensor in tensors.values())
        for part, tensors in trainer.state().items()
    }
    natural_image_seconds = 0.0
    if settings.natural_epochs:
        natural = trainer_on(batches, natural_settings(settings, hardware), shape, hardware)
        natural_image_seconds = training_seconds(natural, batches)
    return Pace(
        image_seconds=image_seconds,
        natural_image_seconds=natural_image_seconds,
        pass_seconds=pass_seconds,
        fp32_pass_seconds=fp32_pass_seconds,
        memory_gib=memory_gib,
        weights_bytes=state["raw"],
        state_bytes=sum(state.values()),
        is_averaged="averaged" in state,
        is_vit=trainer.network.depth is not None,
        fewer_images=fewer_images,
    )


def trainer_on(
    batches: MadeUpBatches,
    settings: RunSettings,
    shape: DataShape,
    hardware: Hardware,
    randomness: Randomness | None = None,
) -> Trainer:
    """Make a trainer with random weights, which are the same on every call."""
    with seeded_globally(0, "network"):
        network = build_network(settings.model, shape)
    return Trainer(settings, network, batches, shape.classes, hardware, randomness)


def training_seconds(trainer: Trainer, batches: MadeUpBatches) -> float:
    """Time an image in an early, a middle and a late epoch, since a method's cost may change."""
    settings = trainer.engine.settings
    batches.count = 1
    trainer.train_epoch(0)  # it sets up the kernels and the optimiser
    row = trainer.train_epoch(0)
    epochs = [settings.epochs * sixths // 6 for sixths in (1, 3, 5)]

    def seconds_of(count: int) -> float:
        batches.count = count
        return statistics.fmean(trainer.train_epoch(epoch)["train_seconds"] for epoch in epochs)

    if "replayed_share" in row and batches.most > 2 * _CAPTURING_BATCHES:
        first, whole = seconds_of(_CAPTURING_BATCHES), seconds_of(batches.most)
        replay = max(0, whole - first) / (batches.most - _CAPTURING_BATCHES)
        return (whole + replay * (len(batches) - batches.most)) / batches.samples
    count = min(batches.most, math.ceil(_SECONDS / row["train_seconds"]))
    return seconds_of(count) / min(batches.samples, count * settings.batch_size)


def _fewer_images(settings: RunSettings, shape: DataShape, hardware: Hardware) -> int | None:
    """Return a smaller batch for a CPU, on which a GPU's recipe can take an hour for one step."""
    if hardware.device.type != "cpu":
        return None
    count = 2
    while count < settings.batch_size:
        few = settings.model_copy(update={"batch_size": count, "compile": False})
        batches = MadeUpBatches(few, shape, count, hardware.device)
        trainer = trainer_on(batches, few, shape, hardware)
        seconds = min(trainer.train_epoch(0)["train_seconds"] for _ in range(2))
        if seconds * settings.batch_size / count <= _LONGEST_CPU_STEP_SECONDS:
            return None
        if 4 * seconds > _LONGEST_CPU_STEP_SECONDS:
            return count
        count *= 4
    return None


def _pass_seconds(trainer: Trainer, batches: MadeUpBatches, hardware: Hardware) -> float:
    batch = batches.of_epoch(0)[0]
    # As many as an attack takes at once.
    images = batch.images.repeat(2, 1, 1, 1)
    classes = batch.labels if batch.labels.ndim == 1 else batch.labels.argmax(1)  # under CutMix
    labels = classes.repeat(2)
    memory = trainer.engine.memory
    with (
        trainer.network.register_forward_hook(lambda *_: memory.sample()),
        under_attack(trainer.network, hardware) as attacked,
    ):
        draws = HostDraws(generator("pace"))
        target = Target(attacked, images, labels, trainer.engine.threat, draws, len(images))
        # Only the last iterate is judged, so that no image leaves.
        count = _ATTACK_STEPS if attacked.replays is None else _REPLAYED_ATTACK_STEPS
        steps = PgdSteps(count, judge="last")
        attack = partial(pgd, target, torch.ones_like(labels, dtype=torch.bool), steps)
        seconds = _seconds_of(attack, hardware)
        if seconds < _SECONDS or attacked.replays:  # or what the first one sets up hardly matters
            seconds = _seconds_of(attack, hardware)
    return seconds / (len(images) * (2 * count + 1))


def _seconds_of(work: Callable[[], object], hardware: Hardware) -> float:
    started = time.perf_counter()
    work()
    hardware.synchronize()
    return time.perf_counter() - started
