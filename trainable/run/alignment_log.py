"""One epoch's alignments, as they come back from the device."""

import math
from statistics import fmean

import torch
from torch import Tensor

from trainable.runtime.readback import Readback

_MOST_PARTS = 10  # of an epoch, in the finer curve


class AlignmentLog:
    """Collects the readings of an epoch, and averages them over it and over its parts."""

    def __init__(self, batches: int, device: torch.device) -> None:
        self._batches = batches
        self._readback = Readback(device)
        self._parts: list[list[float]] = [[] for _ in range(min(_MOST_PARTS, batches))]

    def add(self, batch_number: int, reading: Tensor) -> None:
        self._readback.send(batch_number, reading)

    def arrivals(self, everything: bool = False) -> list[float]:
        """The readings that have reached the host since the last call."""
        arrived = []
        for batch_number, reading in self._readback.receive(everything):
            if math.isfinite(reading):
                self._parts[batch_number * len(self._parts) // self._batches].append(reading)
                arrived.append(reading)
        return arrived

    def mean(self) -> float | None:
        readings = [reading for part in self._parts for reading in part]
        return fmean(readings) if readings else None

    def by_part(self) -> list[float | None]:
        """The mean in each equal part of the epoch, or None where no step was measured."""
        return [round(fmean(part), 4) if part else None for part in self._parts]
