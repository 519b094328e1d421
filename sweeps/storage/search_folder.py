"""What a search stores, and what its candidates' runs say about them. Needs no Optuna."""

import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from blacksmith.common.storage import copies
from blacksmith.common.storage.record import Outcome, Record
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.sweep_file.schema import Score
from blacksmith.trainable.run.review import weights_have_learnt

CONFIRMATION_FILE = "confirmation.json"
WINNER_FILE = "winner.yaml"
_CANDIDATE_FILE = re.compile(r"candidate-(\d+)\.json")

ModelT = TypeVar("ModelT", bound=BaseModel)
State = Literal["running", "complete", "pruned", "collapsed", "diverged", "failed"]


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

    @classmethod
    def of(cls, record: Record) -> "RunStatus":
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
        )

    def robust(self, score: Score) -> float | None:
        return self.cascade if score == "cascade" else self.pgd


class CandidateResult(NamedTuple):
    """What a candidate's seeds say of it together."""

    state: State
    scores: dict[str, float]  # each objective's mean over the seeds; only when complete
    has_learnt: bool = True  # whether every seed beat the majority class


class Candidate(BaseModel):
    """One draw from a search's space, and the runs that try it."""

    number: int
    values: dict[str, Any]
    runs: dict[int, str]  # by seed. The first faces ASHA, and the others wait for it to finish
    error: str | None = None  # why its values are invalid; it then has no runs
    score: Score = "pgd"  # the attack behind its `robust`. Release 0.1 had no other

    def result(self, statuses: Mapping[str, RunStatus]) -> CandidateResult:
        """Sum up the seeds. One lost seed decides, so no mean is ever taken over the survivors."""
        seeds = [statuses.get(run_id, RunStatus()) for run_id in self.runs.values()]
        outcomes = [seed.outcome for seed in seeds]
        if self.error is not None:
            return CandidateResult("failed", {})
        if any(seed.has_collapsed and seed.outcome == "pruned" for seed in seeds):
            return CandidateResult("collapsed", {})
        for lost in ("collapsed", "diverged", "pruned", "failed"):
            if lost in outcomes:
                return CandidateResult(lost, {})
        robust = [score for seed in seeds if (score := seed.robust(self.score)) is not None]
        if "unfinished" in outcomes or len(robust) < len(seeds):
            return CandidateResult("running", {})
        scores = {
            "robust": statistics.fmean(robust),
            "clean": statistics.fmean(seed.clean for seed in seeds),
            "seconds": statistics.fmean(seed.seconds for seed in seeds),
        }
        return CandidateResult("complete", scores, all(seed.has_learnt for seed in seeds))

    def runs_due(self, statuses: Mapping[str, RunStatus]) -> list[str]:
        """Return the first seed's run, and the others' once that has finished."""
        run_ids = list(self.runs.values())
        is_first_in = statuses.get(run_ids[0], RunStatus()).outcome == "finished"
        return run_ids if is_first_in else run_ids[:1]


class Confirmation(BaseModel):
    """The winner's runs and the untuned settings', on the same fresh seeds."""

    winner: int | None  # None where no candidate was complete
    tuned: dict[int, str]
    default: dict[int, str]

    def listed(self) -> Iterator[tuple[str, int, int | None, str]]:
        """Yield each run's id, seed, candidate and label."""
        same = self.tuned == self.default
        for seed, run_id in self.tuned.items():
            yield run_id, seed, self.winner, "tuned = default" if same else "tuned"
        for seed, run_id in ({} if same else self.default).items():
            yield run_id, seed, None, "default"


def gains(scores: Mapping[str, float], objectives: Sequence[str]) -> tuple[float, ...]:
    """Return the scores with their signs set so that more is better."""
    return tuple(-scores[name] if name == "seconds" else scores[name] for name in objectives)


def winner(results: Mapping[int, CandidateResult], objectives: Sequence[str]) -> int | None:
    """Choose by the first objective. Ties go to the next, and then to the earlier candidate."""
    complete = _contenders(results, objectives)
    return max(complete, key=complete.__getitem__, default=None)


def pareto_set(results: Mapping[int, CandidateResult], objectives: Sequence[str]) -> list[int]:
    """Return the candidates that no other beats on every objective at once."""
    complete = _contenders(results, objectives)
    return [
        number
        for number, own in complete.items()
        if not any(
            other != own and all(a >= b for a, b in zip(other, own, strict=True))
            for other in complete.values()
        )
    ]


def _contenders(
    results: Mapping[int, CandidateResult], objectives: Sequence[str]
) -> dict[int, tuple[float, ...]]:
    """Return the complete candidates' gains. If any has learnt, only those that have."""
    complete = {number: result for number, result in results.items() if result.scores}
    learnt = {number: result for number, result in complete.items() if result.has_learnt}
    return {
        number: gains(result.scores, objectives) for number, result in (learnt or complete).items()
    }


class SearchFolder:
    """One cell's candidates, and the confirmation of its winner."""

    def __init__(self, store: Store, budget: int) -> None:
        self.store = store
        self._budget = budget

    def candidates(self) -> list[Candidate]:
        """Return the candidates within the budget. Others stay stored, in case it is raised."""
        readings = [self._read(name, Candidate) for name in self._candidate_files()]
        return [reading.content for reading in readings if reading.content is not None]

    def save(self, candidate: Candidate) -> None:
        self._write(f"candidate-{candidate.number:05d}.json", candidate)

    def confirmation(self) -> Confirmation | None:
        return self._read(CONFIRMATION_FILE, Confirmation).content

    def confirm(self, confirmation: Confirmation | None) -> None:
        if confirmation is not None:
            self._write(CONFIRMATION_FILE, confirmation)
        else:
            copies.delete_both(self.store, CONFIRMATION_FILE)
            self.store.delete(WINNER_FILE)

    def damage(self) -> list[str]:
        """Return what is wrong with the search's files."""
        found = [self._read(name, Candidate).damage for name in self._candidate_files()]
        found.append(self._read(CONFIRMATION_FILE, Confirmation).damage)
        return [cause for cause in found if cause is not None]

    def _candidate_files(self) -> list[str]:
        names = sorted({*self.store.names(), *(self.store / copies.COPIES_FOLDER).names()})
        matches = filter(None, map(_CANDIDATE_FILE.fullmatch, names))
        return [match[0] for match in matches if int(match[1]) < self._budget]

    def _read(self, name: str, kind: type[ModelT]) -> copies.Reading[ModelT]:
        return copies.read_either(
            self.store, name, lambda content: kind.model_validate(copies.unsealed(content))
        )

    def _write(self, name: str, content: BaseModel) -> None:
        copies.write_twice(self.store, name, copies.sealed(content.model_dump_json()))
