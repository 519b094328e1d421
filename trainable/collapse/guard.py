"""The guard: steers the share of batches that take a method's stronger step, by the alignment."""

import torch
from torch import Tensor

HEALTHY_ALIGNMENT = 0.55  # above it, a second attack step adds nothing worth its cost
EARLY_AIM = 0.52  # the alignment under which FGSM's robustness begins to slide
EARLY_SHARE = 0.55  # the most that is spent on such a slide, before the late part
COLLAPSE_BEGINS_AT = 0.6  # of the run's highest alignment; under it, any share may be spent
LATE = 0.85  # the share of the run's batches after which the aim is the healthy alignment
GAIN = 0.3  # how far the share moves in a batch, for each unit of alignment that is missing
_LEVEL_READINGS = 3  # the memory of the level that steers
_TREND_READINGS = 20  # the memory of the trend, whose highest value is the peak


class Guard:
    """Raises the share while the alignment is under its aim, and lowers it while it is above.

    For most of a run, a ceiling on the share keeps the cost down. It is lifted when a collapse
    begins, and for the late batches, which decide how robust the last weights are.
    """

    def __init__(self, lowest_share: float, highest_share: float) -> None:
        self._lowest_share = lowest_share
        self._highest_share = highest_share
        self.share = lowest_share
        self._owed = 0.0  # stronger steps that the shares so far call for, and that were not taken
        self._readings = 0.0
        self._level = 0.0
        self._trend = 0.0
        self._peak = 0.0

    @property
    def has_readings(self) -> bool:
        return self._readings > 0

    def see(self, alignment: float) -> None:
        """Take in the alignment of one of the method's ordinary steps."""
        self._readings += 1
        self._level += (alignment - self._level) / min(self._readings, _LEVEL_READINGS)
        self._trend += (alignment - self._trend) / min(self._readings, _TREND_READINGS)
        self._peak = max(self._peak, self._trend)

    def wants_stronger_step(self, progress: float) -> bool:
        """Decide for one batch. `progress` is the share of the run's batches before it."""
        if self.has_readings:
            aim, ceiling = self._aim_and_ceiling(progress)
            share = self.share + GAIN * (aim - self._level)
            self.share = max(self._lowest_share, min(self._highest_share, ceiling, share))
        # Evenly spaced, since robustness can be lost within one long stretch of ordinary steps.
        self._owed += self.share
        if self._owed < 1:
            return False
        self._owed -= 1
        return True

    def state(self) -> Tensor:
        numbers = [self.share, self._owed, self._readings, self._level, self._trend, self._peak]
        return torch.tensor(numbers, dtype=torch.float64)

    def restore(self, state: Tensor) -> None:
        self.share, self._owed, self._readings, self._level, self._trend, self._peak = (
            state.tolist()
        )

    def _aim_and_ceiling(self, progress: float) -> tuple[float, float]:
        """Return the alignment to steer to, and the largest share to spend on it."""
        is_collapsing = self._level < min(HEALTHY_ALIGNMENT, COLLAPSE_BEGINS_AT * self._peak)
        if progress >= LATE or is_collapsing:
            return HEALTHY_ALIGNMENT, 1.0
        return EARLY_AIM, EARLY_SHARE
