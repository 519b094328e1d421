"""The guard: steers the share of batches that take a method's stronger step, by the alignment."""

import torch
from torch import Tensor

from trainable.runtime.randomness import generator

HEALTHY_ALIGNMENT = 0.55  # above it, a second attack step adds nothing worth its cost
OF_PEAK = 0.7  # of the run's highest alignment: the aim until the late part begins
LATE = 0.5  # the share of the run's batches after which the aim is the healthy alignment
GAIN = 0.3  # how far the share moves in a batch, for each unit of alignment that is missing
_LEVEL_READINGS = 3  # the memory of the level that steers
_TREND_READINGS = 20  # the memory of the trend, whose highest value is the peak


class Guard:
    """Raises the share while the alignment is under its aim, and lowers it while it is above.

    Early in a run, it only has to keep a collapse off. The late batches decide how robust the
    last weights are, so the stronger steps are worth most there.
    """

    def __init__(self, seed: int, lowest_share: float, highest_share: float) -> None:
        self._seed = seed
        self._lowest_share = lowest_share
        self._highest_share = highest_share
        self.share = lowest_share
        self._readings = 0.0
        self._level = 0.0
        self._trend = 0.0
        self._peak = 0.0

    @property
    def has_readings(self) -> bool:
        return self._readings > 0

    def start_epoch(self, epoch: int) -> None:
        # A stream of its own, so that a guard which never acts leaves the run as it was.
        self._coins = generator(self._seed, "guard", epoch)

    def see(self, alignment: float) -> None:
        """Take in the alignment of one of the method's ordinary steps."""
        self._readings += 1
        self._level += (alignment - self._level) / min(self._readings, _LEVEL_READINGS)
        self._trend += (alignment - self._trend) / min(self._readings, _TREND_READINGS)
        self._peak = max(self._peak, self._trend)

    def wants_stronger_step(self, progress: float) -> bool:
        """Decide for one batch. `progress` is the share of the run's batches before it."""
        if self.has_readings:
            share = self.share + GAIN * (self._aim(progress) - self._level)
            self.share = min(self._highest_share, max(self._lowest_share, share))
        return float(torch.rand((), generator=self._coins)) < self.share

    def state(self) -> Tensor:
        numbers = [self.share, self._readings, self._level, self._trend, self._peak]
        return torch.tensor(numbers, dtype=torch.float64)

    def restore(self, state: Tensor) -> None:
        self.share, self._readings, self._level, self._trend, self._peak = state.tolist()

    def _aim(self, progress: float) -> float:
        if progress >= LATE:
            return HEALTHY_ALIGNMENT
        return min(HEALTHY_ALIGNMENT, OF_PEAK * self._peak)
