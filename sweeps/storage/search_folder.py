"""What a search stores: its candidates, the attempts to confirm a winner, and its standing."""

import re
import statistics
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from blacksmith.analysis.compare.sequential import Judgement, judge, risk_of
from blacksmith.common.errors import Damaged
from blacksmith.common.facts import Verdict
from blacksmith.common.storage import copies
from blacksmith.common.storage.record import FINAL_OUTCOMES
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.storage.scores import Goal, RunStatus, Statuses
from blacksmith.sweeps.sweep_file.schema import Score

WINNER_FILE = "winner.yaml"
_CONFIRMATION_FILE = "confirmation.json"
_STANDING_FILE = "standing.json"
_CANDIDATE_FILE = re.compile(r"candidate-(\d+)\.json")

ModelT = TypeVar("ModelT", bound=BaseModel)
State = Literal[
    "running", "complete", "pruned", "collapsed", "never_robust", "diverged", "failed", "cancelled"
]


class CandidateResult(NamedTuple):
    """What a candidate's own seeds say of it."""

    state: State
    score: float | None  # the mean over the seeds that have one, the lost ones too
    seeds: int  # that have ended
    collapses: int
    unlearnt: int  # seeds that do not beat the majority class


class Candidate(BaseModel):
    """One point of a search's space, and the runs that try it."""

    number: int
    values: dict[str, Any]  # laid over the cell's settings. The defaults have none
    runs: dict[int, str] = {}  # by seed. Only the first faces ASHA
    adopted: list[int] = []  # the seeds whose runs the folder held already, so they cost nothing
    is_given: bool = False  # whether the user asked for it, so that it may lie outside the space
    error: str | None = None  # why its values are invalid; it then has no runs
    score: Score = "pgd"  # the attack behind its `robust`. Release 0.1 had no other

    def result(self, statuses: Statuses, goal: Goal) -> CandidateResult:
        goal = goal._replace(score=self.score)
        runs = [statuses[run_id] for run_id in self.runs.values() if run_id in statuses]
        ended = [run for run in runs if not goal.is_due(run, is_fresh=False)]
        scores = [score for run in ended if (score := goal.validated(run)) is not None]
        state: State = "failed" if self.error else "running"
        if ended and len(ended) == len(runs):
            states = [_state_of(run) for run in ended]
            state = "complete" if "complete" in states else states[0]
        collapses = sum(run.has_collapsed for run in ended)
        score = statistics.fmean(scores) if scores else None
        unlearnt = sum(run.outcome in FINAL_OUTCOMES and not run.has_learnt for run in ended)
        return CandidateResult(state, score, len(ended), collapses, unlearnt)


def _state_of(run: RunStatus) -> State:
    if run.is_cancelled:
        return "cancelled"
    if run.has_collapsed:
        return "collapsed"
    return "complete" if run.outcome in ("finished", "unfinished") else run.outcome


class Attempt(BaseModel):
    """One winner's runs and the defaults', on seeds that are fresh to both."""

    winner: int | None  # None where no candidate has a score
    tuned: dict[int, str] = {}  # by seed. They are the `default` runs if the defaults won
    default: dict[int, str] = {}
    number: int = 1  # among the attempts with a rival of the defaults, each of which takes a risk
    terms: str | None = None  # a digest of all that chose the winner. Release 0.2 kept none
    verdict: Verdict = "unsettled"  # as the launch last judged it

    @property
    def has_rival(self) -> bool:
        return self.winner is not None and self.tuned != self.default

    def listed(self) -> Iterator[tuple[str, int, int | None, str]]:
        """Yield each run's id, seed, candidate and label."""
        same = self.tuned == self.default
        for seed, run_id in self.tuned.items():
            yield run_id, seed, self.winner, "tuned = default" if same else "tuned"
        for seed, run_id in ({} if same else self.default).items():
            yield run_id, seed, None, "default"

    def pairs(self, statuses: Statuses, goal: Goal) -> list[tuple[float, float]]:
        """Return the figures up to the first open seed. Runs that collapse end out of turn."""
        pairs = []
        for seed in self.tuned:
            runs = [statuses.get(side[seed], RunStatus()) for side in (self.tuned, self.default)]
            if pair := goal.tested(*runs):
                pairs.append(pair)
            elif any(goal.is_due(run, is_fresh=True) for run in runs):
                break
        return pairs

    def judgement(self, statuses: Statuses, goal: Goal) -> Judgement:
        pairs = self.pairs(statuses, goal)
        of_defaults = statistics.fmean(default for _, default in pairs) if pairs else 0.0
        return judge(pairs, risk_of(self.number), goal.negligible(of_defaults))


class _Confirmation(Attempt):
    earlier: list[Attempt] = []


def advised(attempts: list[Attempt]) -> Attempt | None:
    """Return the attempt that is tabled: the latest that showed a gain, or else the latest."""
    shown = [attempt for attempt in attempts if attempt.verdict == "use"]
    return next(reversed(shown or attempts), None)


def advised_winner(
    attempts: list[Attempt], statuses: Statuses, goal: Goal
) -> tuple[Verdict, int | None]:
    """Return the verdict, and the candidate to use now or meanwhile. None is the defaults."""
    attempt = advised(attempts)
    if attempt is None or attempt.winner is None or not attempt.tuned:
        return "unsettled", None
    if not attempt.has_rival:
        return "keep", None
    verdict = attempt.judgement(statuses, goal).verdict
    is_ahead = sum(tuned - default for tuned, default in attempt.pairs(statuses, goal)) > 0
    return verdict, attempt.winner if verdict == "use" or (verdict != "keep" and is_ahead) else None


class Standing(BaseModel):
    """Where a search stands, so that a reader needs neither its model nor its space."""

    ranking: list[int] = []  # the candidates that may win, the leader first
    runs_spent: int = 0
    runs_left: float | None = None  # an estimate where the budget is a time, once there is one
    epochs: int = 0  # that were trained in these times
    clock_seconds: float = 0.0
    device_seconds: float = 0.0
    has_ended: bool = False


class SearchFolder:
    """The folder of one cell's search."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def candidates(self) -> list[Candidate]:
        readings = [self._read(name, Candidate) for name in self._candidate_files()]
        return [reading.content for reading in readings if reading.content is not None]

    def save(self, candidate: Candidate) -> None:
        self._write(f"candidate-{candidate.number:05d}.json", candidate)

    def attempts(self) -> list[Attempt]:
        """Return the attempts to confirm a winner. The last is the one that was worked on last."""
        stored = self._read(_CONFIRMATION_FILE, _Confirmation).content
        return [*stored.earlier, Attempt(**dict(stored))] if stored else []

    def save_attempts(self, attempts: list[Attempt]) -> None:
        self._write(_CONFIRMATION_FILE, _Confirmation(**dict(attempts[-1]), earlier=attempts[:-1]))

    def standing(self) -> Standing | None:
        with suppress(Damaged):  # the next launch writes it again
            return self.store.read_as(_STANDING_FILE, Standing.model_validate_json)
        return None

    def save_standing(self, standing: Standing) -> None:
        self.store.write(_STANDING_FILE, standing.model_dump_json().encode())

    def damage(self) -> list[str]:
        """Return what is wrong with the search's files."""
        found = [self._read(name, Candidate).damage for name in self._candidate_files()]
        found.append(self._read(_CONFIRMATION_FILE, _Confirmation).damage)
        return [cause for cause in found if cause is not None]

    def _candidate_files(self) -> list[str]:
        names = {*self.store.names(), *(self.store / copies.COPIES_FOLDER).names()}
        return sorted(filter(_CANDIDATE_FILE.fullmatch, names))

    def _read(self, name: str, kind: type[ModelT]) -> copies.Reading[ModelT]:
        return copies.read_either(
            self.store, name, lambda content: kind.model_validate(copies.unsealed(content))
        )

    def _write(self, name: str, content: BaseModel) -> None:
        copies.write_twice(self.store, name, copies.sealed(content.model_dump_json()))
