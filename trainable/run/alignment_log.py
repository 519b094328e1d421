"""Reads an epoch's alignments back from the device without waiting for it, and collects them."""

import math
from collections import deque
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

_MOST_PARTS = 10  # of an epoch, in the finer curve
_LAG = 2  # numbers; the device still has the steps behind these queued while an older one is read


class Readback:
    """Hands out each number a fixed count of numbers later, on any device, so that runs repeat."""

    def __init__(self, device: torch.device) -> None:
        # A backend without events computes at once, as the CPU does.
        self._new_event = getattr(torch.get_device_module(device), "Event", torch.cpu.Event)
        self._under_way: deque[tuple[int, Tensor, Any]] = deque()

    def send(self, key: int, number: Tensor) -> None:
        copy = number.to("cpu", non_blocking=True, copy=True)  # a graph reuses its own
        is_copied = self._new_event()
        is_copied.record()
        self._under_way.append((key, copy, is_copied))

    def receive(self, everything: bool = False) -> list[tuple[int, float]]:
        """Return the numbers that are due, with their keys, oldest first."""
        arrived = []
        while len(self._under_way) > (0 if everything else _LAG):
            key, copy, is_copied = self._under_way.popleft()
            is_copied.synchronize()
            arrived.append((key, float(copy)))
        return arrived


class AlignmentLog:
    """Collects the readings of an epoch, and averages them over it and over its parts."""

    def __init__(self, batches: int, device: torch.device) -> None:
        self._batches = batches
        self._readback = Readback(device)
        self._parts: list[list[float]] = [[] for _ in range(min(_MOST_PARTS, batches))]

    def add(self, batch_number: int, reading: Tensor) -> None:
        self._readback.send(batch_number, reading)

    def arrivals(self, everything: bool = False) -> list[float]:
        """Return the readings that have reached the host since the last call."""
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
        """Return the mean in each equal part of the epoch, or None where no step was measured."""
        return [round(fmean(part), 4) if part else None for part in self._parts]
