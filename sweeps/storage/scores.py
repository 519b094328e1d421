"""What a run counts for in a search: on the validation images, and on a fresh seed's test."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Self

from blacksmith.common.storage.record import FINAL_OUTCOMES, Outcome, Record
from blacksmith.sweeps.sweep_file.schema import Objective, Score, Sweep
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.evaluation.chunks import Result
from blacksmith.trainable.run.review import weights_have_learnt

_NEGLIGIBLE_ACCURACY = 0.005
_NEGLIGIBLE_TIME = 0.02  # of the defaults'


class RunStatus(NamedTuple):
    """As much of a run's record as a search and the progress display need."""

    outcome: Outcome = "unfinished"
    epochs_done: int = 0
    pgd: float = 0.0  # the probe's accuracies of the selected weights
    clean: float = 0.0
    seconds: float = 0.0  # of training
    has_collapsed: bool = False  # whatever became of it afterwards
    has_learnt: bool = True  # whether the selected weights beat the majority class
    short_cascade: float | None = None  # the probe's
    cascade: float | None = None  # on the validation images, once a search has scored the run
    tests: Mapping[Attack, float] = MappingProxyType({})  # the accuracies on the test images
    is_cancelled: bool = False

    @classmethod
    def of(cls, record: Record, results: Sequence[Result] = ()) -> Self:
        weights = record.selected_weights
        accuracies = (weights.val_pgd, weights.val_clean) if weights else (0.0, 0.0)
        seconds = sum(row["train_seconds"] for row in record.history)
        return cls(
            record.outcome,
            len(record.history),
            *accuracies,
            seconds,
            has_collapsed=record.collapse_epoch is not None,
            has_learnt=weights is None or weights_have_learnt(record, weights),
            short_cascade=weights.val_short_cascade if weights else None,
            cascade=record.val_cascade,
            tests={result.attack: result.accuracy for result in results},
        )

    def cancelled(self) -> Self:
        """Return the status after `blacksmith cancel`, which leaves a final run as it is."""
        if self.outcome in FINAL_OUTCOMES:
            return self
        return self._replace(outcome="pruned", is_cancelled=True)

    @property
    def is_lost(self) -> bool:
        """Whether the run collapsed, diverged, or ended without having learnt or been robust."""
        has_not_learnt = self.outcome == "finished" and not self.has_learnt
        return self.has_collapsed or self.outcome in ("diverged", "never_robust") or has_not_learnt


Statuses = Mapping[str, RunStatus]  # by the run's id


class Goal(NamedTuple):
    """What a search aims for. Its figures are accuracies or negative seconds, so more is better."""

    objective: Objective
    score: Score  # the attack behind `robust`
    test: Attack  # that attack on the test images

    @classmethod
    def of(cls, sweep: Sweep) -> Self:
        assert sweep.search is not None
        objective = sweep.search.objectives[0]
        test = Attack(name="clean") if objective == "clean" else sweep.deciding_test
        return cls(objective, sweep.search.score, test)

    def validated(self, run: RunStatus) -> float | None:
        """Return a run's figure on the validation images, or None if it has none (yet)."""
        if self.objective == "seconds":  # the time of a lost run is not its recipe's
            return -run.seconds if run.outcome == "finished" and not run.is_lost else None
        if run.outcome != "finished" and not run.is_lost:
            return None
        if not run.has_learnt:
            return 0.0  # a constant answer only looks robust
        if self.objective == "clean":
            return run.clean
        if self.score == "pgd":
            return run.pgd
        if run.cascade is None and run.is_lost:  # only a finished run is worth the whole cascade
            return run.pgd if run.short_cascade is None else run.short_cascade
        return run.cascade

    def is_due(self, run: RunStatus, is_fresh: bool) -> bool:
        """Return whether a run is still to be trained, or to be given its figure."""
        if run.outcome == "unfinished":
            return True
        if is_fresh:
            return run.outcome in FINAL_OUTCOMES and self.test not in run.tests
        return run.outcome == "finished" and not run.is_lost and self.validated(run) is None

    def tested(self, tuned: RunStatus, default: RunStatus) -> tuple[float, float] | None:
        """Return the figures of two runs on a fresh seed, unless one of them has none."""
        pair = (tuned, default)
        if any(run.outcome not in FINAL_OUTCOMES or self.test not in run.tests for run in pair):
            return None
        # As in a table, a collapsed run counts at its selected weights.
        figures = [run.tests[self.test] if run.has_learnt else 0.0 for run in pair]
        if self.objective == "seconds":  # a lost run has to be trained again
            longest = max(tuned.seconds, default.seconds)
            figures = [-2 * longest if run.is_lost else -run.seconds for run in pair]
        return figures[0], figures[1]

    def negligible(self, of_defaults: float) -> float:
        """Return the gain that is too small to change the settings for."""
        is_time = self.objective == "seconds"
        return _NEGLIGIBLE_TIME * abs(of_defaults) if is_time else _NEGLIGIBLE_ACCURACY
