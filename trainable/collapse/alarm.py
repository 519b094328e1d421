"""The alarm: a fast drop of the alignment, which calls for a probe before the epoch has ended."""

from collections import deque
from collections.abc import Callable
from statistics import fmean

DROP_TO = 0.6  # of the highest level since the epoch began, or since the last alarm
LEAST_DROP = 0.1  # a smaller one can be the batches' noise
_WINDOW = 8  # readings in a level
_MOST_ALARMS = 4  # in an epoch, since each costs a probe


class Alarm:
    """Watches one epoch. It only asks: `probe_confirms` says whether the run has collapsed."""

    def __init__(self, earlier_level: float | None, probe_confirms: Callable[[], bool]) -> None:
        """Begin an epoch. `earlier_level` is the alignment of the one before, if there was one."""
        self._highest = earlier_level or 0.0
        self._probe_confirms = probe_confirms
        self._window: deque[float] = deque(maxlen=_WINDOW)
        self.count = 0
        self.is_confirmed = False

    def see(self, alignment: float) -> None:
        """Take in one step's alignment, and probe if it completes a fast drop."""
        self._window.append(alignment)
        if len(self._window) < _WINDOW or self.is_confirmed or self.count == _MOST_ALARMS:
            return
        level = fmean(self._window)
        self._highest = max(self._highest, level)
        if level < DROP_TO * self._highest and self._highest - level > LEAST_DROP:
            self._highest = level
            self.count += 1
            self.is_confirmed = self._probe_confirms()
