"""Numbers that come back from the device without holding it up."""

from collections import deque
from typing import Any

import torch
from torch import Tensor

_LAG = 2  # numbers; the device still has the steps behind these queued while an older one is read


class Readback:
    """Hands out each number a fixed count of numbers later, on any device, so that runs repeat."""

    def __init__(self, device: torch.device) -> None:
        # A backend without events computes at once, as the CPU does.
        self._new_event = getattr(torch.get_device_module(device), "Event", torch.cpu.Event)
        self._under_way: deque[tuple[int, Tensor, Any]] = deque()

    def send(self, key: int, number: Tensor) -> None:
        copy = number.to("cpu", non_blocking=True)
        is_copied = self._new_event()
        is_copied.record()
        self._under_way.append((key, copy, is_copied))

    def receive(self, everything: bool = False) -> list[tuple[int, float]]:
        """The numbers that are due, with their keys, oldest first."""
        arrived = []
        while len(self._under_way) > (0 if everything else _LAG):
            key, copy, is_copied = self._under_way.popleft()
            is_copied.synchronize()
            arrived.append((key, float(copy)))
        return arrived
