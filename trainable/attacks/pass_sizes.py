"""How many images an attack sends through the model at once."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from blacksmith.trainable.runtime.gpu import free_cached_memory, is_out_of_memory
from blacksmith.trainable.runtime.graphs import GRAPHS

# Of the largest pass. Each size needs a graph and cuDNN's plans, so a GPU's are filled to these.
_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)

Pass = Callable[..., tuple[Tensor, ...]]  # its arguments and its results have a row for each image


class PassSizes:
    """Splits passes that run out of memory, and keeps a GPU's passes to a few sizes.

    In eval mode an image's result does not depend on the others, and the attack's random draws are
    made before any of this. So the sizes change a result only through rounding.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._fills_up = device.type != "cpu" or device.type in GRAPHS
        self._largest = 0
        self.limit: int | None = None  # images, once memory has run out

    def run(self, compute: Pass, *rows: Tensor) -> tuple[Tensor, ...]:
        """Return what `compute(*rows)` gives."""
        while True:
            size = min(len(rows[0]), self.limit or len(rows[0]))
            try:
                return self._in_pieces(compute, rows, size)
            except RuntimeError as error:
                failed_size = self._filled_size(size)
                if failed_size <= 1 or not is_out_of_memory(error):
                    raise
                self.limit = self._largest = failed_size // 2
            # Only here has the error let go of the failed pass's tensors.
            free_cached_memory(self._device)

    def _in_pieces(self, compute: Pass, rows: tuple[Tensor, ...], size: int) -> tuple[Tensor, ...]:
        self._largest = max(self._largest, size)
        if size == len(rows[0]):
            return self._filled_up(compute, rows)
        pieces = zip(*(tensor.split(size) for tensor in rows), strict=True)
        results = [self._filled_up(compute, piece) for piece in pieces]
        return tuple(torch.cat(parts) for parts in zip(*results, strict=True))

    def _filled_up(self, compute: Pass, rows: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        count = len(rows[0])
        size = self._filled_size(count)
        if size == count:
            return compute(*rows)
        places = torch.arange(size, device=rows[0].device).clamp_(max=count - 1)
        return tuple(result[:count] for result in compute(*(tensor[places] for tensor in rows)))

    def _filled_size(self, count: int) -> int:
        if not (self._fills_up and count):
            return count
        sizes = [math.ceil(share * self._largest) for share in _SHARES]
        return next(size for size in sizes if size >= count)
