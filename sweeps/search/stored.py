"""What a search stores, and what its candidates' runs say about them. Needs no Optuna."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from trainable.storage.record import Outcome, Record
from trainable.storage.store import Store

CONFIRMATION_FILE, WINNER_FILE = "confirmation.json", "winner.yaml"

State = Literal["running", "complete", "pruned", "collapsed", "diverged", "failed"]


class Standing(NamedTuple):
    """As much of a run's record as a search and the progress display need."""

    outcome: Outcome = "unfinished"
    epochs_done: int = 0
    robust: float = 0.0  # validation accuracies of the selected weights
    clean: float = 0.0
    seconds: float = 0.0  # of training

    @classmethod
    def of(cls, record: Record) -> "Standing":
        weights = record.selected_weights
        accuracies = (weights.val_pgd, weights.val_clean) if weights else (0.0, 0.0)
        seconds = sum(row["train_seconds"] for row in record.history)
        return cls(record.outcome, len(record.history), *accuracies, seconds)


class Verdict(NamedTuple):
    state: State
    scores: dict[str, float]  # each objective's mean over the seeds; only when complete


class Candidate(BaseModel):
    number: int
    values: dict[str, Any]
    runs: dict[int, str]  # by seed. The first faces ASHA, and the others wait for it to finish

    def verdict(self, standings: Mapping[str, Standing]) -> Verdict:
        """One lost seed decides the candidate, so no mean is ever taken over the survivors."""
        seeds = [standings.get(run_id, Standing()) for run_id in self.runs.values()]
        outcomes = [seed.outcome for seed in seeds]
        for lost in ("collapsed", "diverged", "pruned", "failed"):
            if lost in outcomes:
                return Verdict(lost, {})
        if "unfinished" in outcomes:
            return Verdict("running", {})
        return Verdict(
            "complete",
            {
                objective: statistics.fmean(getattr(seed, objective) for seed in seeds)
                for objective in ("robust", "clean", "seconds")
            },
        )


class Confirmation(BaseModel):
    """The winner's runs and the untuned settings', on the same fresh seeds."""

    winner: int | None  # None where no candidate was complete
    tuned: dict[int, str]
    default: dict[int, str]

    def listed(self) -> Iterator[tuple[str, int, int | None, str]]:
        """Each run's id, seed, candidate and label."""
        same = self.tuned == self.default
        for seed, run_id in self.tuned.items():
            yield run_id, seed, self.winner, "tuned = default" if same else "tuned"
        for seed, run_id in ({} if same else self.default).items():
            yield run_id, seed, None, "default"


def gains(scores: Mapping[str, float], objectives: Sequence[str]) -> tuple[float, ...]:
    """Scores with their signs set so that more is better."""
    return tuple(-scores[name] if name == "seconds" else scores[name] for name in objectives)


def winner(verdicts: Mapping[int, Verdict], objectives: Sequence[str]) -> int | None:
    """The first objective decides. Ties go to the next, then to the earlier candidate."""
    complete = {n: gains(v.scores, objectives) for n, v in verdicts.items() if v.scores}
    return max(complete, key=complete.__getitem__, default=None)


def pareto_set(verdicts: Mapping[int, Verdict], objectives: Sequence[str]) -> list[int]:
    complete = {n: gains(v.scores, objectives) for n, v in verdicts.items() if v.scores}
    return [
        number
        for number, own in complete.items()
        if not any(
            other != own and all(a >= b for a, b in zip(other, own, strict=True))
            for other in complete.values()
        )
    ]


class SearchFolder:
    def __init__(self, store: Store, budget: int) -> None:
        self.store, self._budget = store, budget

    def candidates(self) -> list[Candidate]:
        """Those within the budget. Any others stay stored, in case it is raised again."""
        names = [
            n for n in self.store.names() if n.startswith("candidate-") and n.endswith(".json")
        ]
        return [Candidate.model_validate(self.store.read_json(n)) for n in names[: self._budget]]

    def save(self, candidate: Candidate) -> None:
        self.store.write_json(f"candidate-{candidate.number:05d}.json", candidate.model_dump())

    def confirmation(self) -> Confirmation | None:
        stored = self.store.read_json(CONFIRMATION_FILE)
        return None if stored is None else Confirmation.model_validate(stored)

    def confirm(self, confirmation: Confirmation | None) -> None:
        if confirmation is not None:
            self.store.write_json(CONFIRMATION_FILE, confirmation.model_dump())
        else:
            self.store.delete(CONFIRMATION_FILE)
            self.store.delete(WINNER_FILE)
