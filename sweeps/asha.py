"""Asynchronous successive halving among the runs of one cell."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from sweeps.spec.schema import Asha
from trainable.majority import has_learnt
from trainable.rescue import schedule_epoch
from trainable.storage.record import Row


class Rungs:
    """With a quorum of one, these decide as Ray's ASHAScheduler does."""

    def __init__(self, settings: Asha) -> None:
        self.settings = settings
        self._arrivals: dict[int, dict[Hashable, float]] = defaultdict(dict)

    def stops(self, run: Hashable, epochs_done: int, epochs: int, score: float) -> bool:
        """Enter a run at the highest rung that it has reached, and say whether it ends there."""
        grace, reduction = max(1, round(self.settings.grace * epochs)), self.settings.reduction
        if not grace <= epochs_done < epochs:
            return False
        rung = 0
        while grace * reduction ** (rung + 1) <= epochs_done:
            rung += 1
        arrivals = self._arrivals[rung]
        if run in arrivals:
            return False
        earlier = list(arrivals.values())
        arrivals[run] = score
        if len(earlier) < self.settings.quorum:
            return False
        return bool(score < np.percentile(earlier, 100 * (1 - 1 / reduction)))

    def forget(self, run: Hashable) -> None:
        """A collapsed run sets no bar: it may have scored well by the very fault that ended it."""
        for arrivals in self._arrivals.values():
            arrivals.pop(run, None)


def standing_at_rung(history: Sequence[Row], objective: str) -> tuple[int, float]:
    """How far a run's schedule has come, and its score there. More is better."""
    row = history[-1]
    if objective == "seconds":
        return schedule_epoch(row) + 1, -sum(past["train_seconds"] for past in history)
    accuracy = "pgd" if objective == "robust" else "clean"
    scores = []
    for weights in ("val", "val_avg"):
        if f"{weights}_{accuracy}" in row:
            score = row[f"{weights}_{accuracy}"]
            # A constant classifier looks robust, so it ranks under every run that has learnt.
            scores.append(score if has_learnt(row[f"{weights}_clean"], row) else score - 1)
    return schedule_epoch(row) + 1, max(scores)
