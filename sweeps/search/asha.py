"""Asynchronous successive halving among one group of rival runs."""

import math
from collections import defaultdict
from collections.abc import Hashable
from itertools import count, takewhile
from typing import Any

import numpy as np

from sweeps.sweep_file.schema import Asha
from trainable.collapse.rescue import schedule_epoch
from trainable.run.majority import has_learnt
from trainable.storage.record import Row

# At an early rung the cascade often leaves nothing of any run. PGD then orders them, and only then.
_TIE_BREAK = 1e-6


class Rungs:
    """The scores with which runs reached each rung. With a quorum of one, this is Ray's ASHA."""

    def __init__(self, settings: Asha, objective: str = "robust", schedule: Any = None) -> None:
        """`schedule` names these rivals, in a search that has others."""
        self.objective = objective
        self._schedule = schedule
        self._settings = settings
        self._arrivals: dict[tuple[int, str], dict[Hashable, float]] = defaultdict(dict)
        # The epochs after which each judged run ends, or None for one that passed. These stand.
        self.decisions: dict[Hashable, int | None] = {}

    @property
    def rule(self) -> dict[str, Any]:
        """All that a decision depends on, beside the rivals."""
        rule = self._settings.model_dump() | {"objective": self.objective}
        return rule if self._schedule is None else rule | {"schedule": self._schedule}

    def stops_after(self, run: Hashable, result: Row) -> bool:
        """Judge the flat result of a run's epoch, as the Trainable reports it."""
        score = score_of(result, self.objective)
        measure = _measure_of(result, self.objective)
        is_weak = self.stops(run, schedule_epoch(result) + 1, result["epochs"], score, measure)
        if run not in self.decisions:
            return is_weak
        last = self.decisions[run]
        return last is not None and result["epoch"] + 1 >= last

    def stop_epochs(self, run: Hashable, epochs: int) -> list[int]:
        """The counts of epochs after which a run that reports each of them may be stopped."""
        if run in self.decisions:
            last = self.decisions[run]
            return [] if last is None else [last]
        rungs = (self._grace(epochs) * self._settings.reduction**rung for rung in count())
        return sorted({math.ceil(rung) for rung in takewhile(lambda rung: rung < epochs, rungs)})

    def stops(
        self, run: Hashable, epochs_done: int, epochs: int, score: float, measure: str = ""
    ) -> bool:
        """Enter a run at the highest rung that it has reached, and say whether it ends there.

        Only scores of the same `measure` are compared.
        """
        grace = self._grace(epochs)
        reduction = self._settings.reduction
        if not grace <= epochs_done < epochs:
            return False
        rung = 0
        while grace * reduction ** (rung + 1) <= epochs_done:
            rung += 1
        arrivals = self._arrivals[rung, measure]
        if run in arrivals:
            return False
        earlier = list(arrivals.values())
        arrivals[run] = score
        if len(earlier) < self._settings.quorum:
            return False
        return bool(score < np.percentile(earlier, 100 * (1 - 1 / reduction)))

    def note_ending(self, run: Hashable, outcome: str, on_collapse: str) -> None:
        """A lost run sets no bar: it may have scored well by the very fault that ended it."""
        if outcome == "diverged" or (outcome == "collapsed" and on_collapse == "stop"):
            self.forget(run)

    def forget(self, run: Hashable) -> None:
        """Take a run out of every rung."""
        for arrivals in self._arrivals.values():
            arrivals.pop(run, None)

    def _grace(self, epochs: int) -> int:
        return max(1, round(self._settings.grace * epochs))


def score_of(result: Row, objective: str) -> float:
    """An epoch's score at a rung. More is better."""
    if objective == "seconds":
        return -result["total_train_seconds"]
    accuracy = _measure_of(result, objective)
    scores = []
    for weights in ("val", "val_avg"):
        if f"{weights}_{accuracy}" in result:
            score = result[f"{weights}_{accuracy}"]
            if accuracy == "short_cascade":
                score += _TIE_BREAK * result[f"{weights}_pgd"]
            # A constant classifier looks robust, so it ranks under every run that has learnt.
            scores.append(score if has_learnt(result[f"{weights}_clean"], result) else score - 1)
    return max(scores)


def _measure_of(result: Row, objective: str) -> str:
    if objective != "robust":
        return objective
    return "short_cascade" if "val_short_cascade" in result else "pgd"  # as up to release 0.2
