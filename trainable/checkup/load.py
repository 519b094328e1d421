"""A process that trains as a sweep's worker does, so that a GPU can be timed under several."""

import gc
import time
from typing import Any

from blacksmith.trainable.checkup.cost import runs_that_fit
from blacksmith.trainable.checkup.pace import MadeUpBatches, measure_pace, trainer_on
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.runtime.gpu import free_cached_memory
from blacksmith.trainable.runtime.hardware import Hardware


class Load:
    """Trains on made-up images. Settings are given as a sweep file has them."""

    def __init__(self, assets: Assets, device: str) -> None:
        self._assets = assets
        self._device = device
        self._prepared: Any = None

    def device_name(self) -> str:
        return Hardware.pick(device=self._device).describe()["device"]

    def runs_that_fit(self, given: dict[str, Any]) -> int | None:
        """Return how many such runs the device's memory holds, or None if it has none."""
        settings = self._assets.parse(given)
        hardware = Hardware.pick(settings.precision, self._device)
        shape, samples = self._assets.shape(settings.data), self._assets.sizes(settings.data)[0]
        return runs_that_fit(hardware, measure_pace(settings, shape, samples, hardware).memory_gib)

    def prepare(self, given: dict[str, Any]) -> None:
        """Set a run up, and take its slow first step."""
        settings = self._assets.parse(given)
        hardware = Hardware.pick(settings.precision, self._device)
        self._prepared = None
        gc.collect()  # a method and its engine refer to each other
        free_cached_memory(hardware.device)
        shape, samples = self._assets.shape(settings.data), self._assets.sizes(settings.data)[0]
        batches = MadeUpBatches(settings, shape, samples, hardware.device)
        trainer = trainer_on(batches, settings, shape, hardware)
        trainer.train_epoch(0)
        batches.count = batches.most
        self._prepared = trainer, batches.most / len(batches)

    def run_seconds(self, window: float) -> float:
        """Train for at least so many seconds, and return how long the whole run would take."""
        trainer, epoch_share = self._prepared
        epochs = trainer.engine.settings.epochs
        started = time.perf_counter()
        done = 0.0  # epochs
        while not done or time.perf_counter() - started < window:
            trainer.train_epoch(epochs // 2)
            done += epoch_share
        return (time.perf_counter() - started) * epochs / done
