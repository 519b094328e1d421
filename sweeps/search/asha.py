"""Asynchronous successive halving among one group of rival runs."""

import math
from collections import defaultdict
from collections.abc import Hashable
from itertools import count, takewhile
from typing import Any

import numpy as np
from pydantic import BaseModel

from blacksmith.common.errors import Damaged
from blacksmith.common.storage.copies import sealed, unsealed
from blacksmith.common.storage.record import Row
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.sweep_file.schema import Asha
from blacksmith.trainable.collapse.rescue import schedule_epoch
from blacksmith.trainable.run.majority import has_learnt

# At an early rung the cascade often leaves nothing of any run. PGD then orders them, and only then.
_TIE_BREAK = 1e-6


class Rungs:
    """The scores with which runs reached each rung. With a quorum of one, this is Ray's ASHA."""

    def __init__(self, settings: Asha, objective: str = "robust", schedule: Any = None) -> None:
        """Start with empty rungs. `schedule` names these rivals, in a search that has others."""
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
        """Return the counts of epochs after which a run may be stopped."""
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
        """Take a lost run out of the rungs, since the fault that ended it may have scored well."""
        if outcome == "diverged" or (outcome == "collapsed" and on_collapse == "stop"):
            self.forget(run)

    def forget(self, run: Hashable) -> None:
        """Take a run out of every rung."""
        for arrivals in self._arrivals.values():
            arrivals.pop(run, None)

    def _grace(self, epochs: int) -> int:
        return max(1, round(self._settings.grace * epochs))


def score_of(result: Row, objective: str) -> float:
    """Return an epoch's score at a rung. More is better."""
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


class Decision(BaseModel):
    """Where ASHA stopped one run."""

    rule: dict[str, Any]  # ASHA's settings and the objective
    stopped_after: int | None  # epochs; None for a run that passed every rung that it met


class Decisions:
    """The folder `asha` of a sweep, which holds what ASHA decided for each run.

    A decision depends on the order in which runs arrived. It is kept outside the run's folder, so
    that a run that is trained again meets the same one, and the sweep ends with the same table.
    """

    def __init__(self, sweep: Store) -> None:
        self._store = sweep / "asha"

    def of(self, run_id: str, rule: dict[str, Any]) -> Decision | None:
        """Return a run's decision, or None if it has not been judged under this rule."""
        try:
            decision = self._store.read_as(f"{run_id}.json", _parse)
        except Damaged:
            return None  # replaying the rungs gives it again
        return decision if decision is not None and decision.rule == rule else None

    def save(self, run_id: str, decision: Decision) -> None:
        self._store.write(f"{run_id}.json", sealed(decision.model_dump_json()))


def _parse(content: bytes) -> Decision:
    return Decision.model_validate(unsealed(content))
