"""What a search has spent, and how many more runs its budget buys."""

import math
import time

import numpy as np

from blacksmith.sweeps.storage.search_folder import Standing
from blacksmith.sweeps.sweep_file.schema import Sweep


def most_pairs(runs: float, listed: int = 0) -> int:
    """Return how many pairs of fresh runs a budget of so many runs keeps back at most.

    A small budget could confirm little with any share, and gains more from further candidates.
    The fresh seeds that the user has `listed` may take up to half of any budget.
    """
    share = np.interp(runs, [20, 60], [0.2, 0.5])
    return max(1, int(share * runs / 2), min(listed, int(runs / 4)))


class Ledger:
    """One cell's account. The cells of a sweep share its clock, and divide its device hours."""

    def __init__(self, sweep: Sweep, cells: int, standing: Standing) -> None:
        assert sweep.search is not None
        self._limit = sweep.search.limit
        self._cells = cells
        self._standing = standing
        self._noted = time.monotonic()

    def note_time(self, seconds: float = 0.0, epochs: int = 0) -> None:
        """Charge the clock up to now, and so many seconds of a device."""
        now = time.monotonic()
        self._standing.clock_seconds += now - self._noted
        self._standing.device_seconds += seconds
        self._standing.epochs += epochs
        self._noted = now

    def runs_left(self, runs_spent: int, epochs_a_run: int, epochs_under_way: int) -> float:
        """Return how many more runs may be asked for. A time buys them at the pace so far."""
        limit, standing = self._limit, self._standing
        if limit is None:
            return math.inf
        if limit.unit == "runs":
            return limit.amount - runs_spent
        allowed, spent = 3600 * limit.amount, standing.clock_seconds
        if limit.unit == "device hours":
            allowed, spent = allowed / self._cells, standing.device_seconds
        if spent >= allowed:
            return 0
        # Until a whole run's epochs are in, the start of Ray would pass for the pace.
        if standing.epochs < epochs_a_run or not spent:
            return math.inf
        epochs_left = (allowed - spent) * standing.epochs / spent - epochs_under_way
        return max(0, epochs_left // epochs_a_run)
