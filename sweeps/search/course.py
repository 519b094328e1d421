"""The course of one cell's search: which run comes next, and when to confirm which winner.

It reads statuses and adds to records. It trains and stores nothing, so a benchmark can replay it.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from blacksmith.analysis.compare.sequential import FEWEST_PAIRS, pairs_needed, risk_of
from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import digest
from blacksmith.common.settings.merging import Layer
from blacksmith.sweeps.search.beliefs import Kernels
from blacksmith.sweeps.search.budget import most_pairs
from blacksmith.sweeps.search.lattice import Lattice, Place
from blacksmith.sweeps.search.race import Race
from blacksmith.sweeps.storage.scores import Goal, RunStatus, Statuses
from blacksmith.sweeps.storage.search_folder import Attempt, Candidate, advised_winner
from blacksmith.sweeps.sweep_file.schema import MOST_RUNS, Sweep

_FIRST_WAVE = 4  # runs that may train at once before more than so many have ended


class Searched(Protocol):
    """The settings that a search is of."""

    @property
    def lattice(self) -> Lattice:
        """The values that may be drawn."""

    def place_of(self, values: Layer) -> Place:
        """Return where a candidate lies."""

    def run_id(self, values: Layer, seed: int) -> str:
        """Return the id of a candidate's run, or raise InputError if its values are invalid."""


class Course:
    """A search's candidates and attempts, to which `advance` adds the runs that are due."""

    def __init__(self, sweep: Sweep, space: Searched, statuses: Statuses) -> None:
        assert sweep.search is not None
        self.goal = Goal.of(sweep)
        self.candidates: dict[int, Candidate] = {}
        self.attempts: list[Attempt] = []
        self.places: dict[int, Place] = {}  # of the candidates whose results count
        self.cancelled: set[int] = set()
        self._sweep = sweep
        self._search = sweep.search
        self._space = space
        self._statuses = statuses
        self._numbers: dict[str, int] = {}  # by the id at seed 0, which says what is trained
        self._kernels: Kernels = {}
        self._default_id = space.run_id({}, 0)

    def take_in(self, candidate: Candidate) -> None:
        """Add a stored candidate. One that the space no longer holds stays, but does not count."""
        self.candidates[candidate.number] = candidate
        try:
            number = self._numbers.setdefault(
                self._space.run_id(candidate.values, 0), candidate.number
            )
        except InputError as error:
            candidate.error = " ".join(str(error).splitlines())
            return
        candidate.error = None
        place = self._space.place_of(candidate.values)
        is_wanted = place.is_inside or candidate.is_given or number == self.default
        if number == candidate.number and is_wanted:
            self.places[number] = place

    def candidate_with(self, values: Layer) -> Candidate:
        """Return the candidate that trains with these values, which is added if there is none."""
        for candidate in self.candidates.values():
            if candidate.values == values:
                return candidate
        new = Candidate(
            number=max(self.candidates, default=-1) + 1, values=values, score=self.goal.score
        )
        try:
            if (twin := self._numbers.get(self._space.run_id(values, 0))) is not None:
                return self.candidates[twin]
        except InputError:
            pass  # `take_in` notes the cause
        self.take_in(new)
        return new

    def give(self, values: Layer) -> Candidate:
        """Add the user's own recipe. It gets its first run whatever the budget is."""
        candidate = self.candidate_with(values)
        candidate.is_given = True
        self.take_in(candidate)
        if not (candidate.runs or candidate.error):
            self._add_run(candidate)
        return candidate

    @property
    def default(self) -> int | None:
        """The number of the candidate that has the cell's own settings."""
        return self._numbers.get(self._default_id)

    @property
    def runs_spent(self) -> int:
        """The runs that this search has asked for. Invalid values cost one each."""
        return self._search_runs() + sum(len(list(attempt.listed())) for attempt in self.attempts)

    def terms(self) -> str:
        """Return a digest of all that can change the winner. Under the same one, it stands."""
        search = self._search
        limits = [search.budget, search.candidates, search.limit or len(self._sweep.seeds)]
        contenders = [self.candidates[n].runs for n in self.places if n not in self.cancelled]
        return digest([limits, self.goal[:2], search.space, contenders])

    def counted_runs(self) -> Iterator[tuple[int | None, str, bool]]:
        """Yield the candidate and the id of each run that counts, and whether its seed is fresh."""
        for number in self.places:
            yield from ((number, run, False) for run in self.candidates[number].runs.values())
        for attempt in self.attempts:
            for run, _, winner, _ in attempt.listed():
                yield (self.default if winner is None else winner), run, True

    def runs_under_way(self) -> list[str]:
        """Return the ids of the runs that are asked for, and that have not ended."""
        runs = self.counted_runs()
        return [run for _, run, is_fresh in runs if self.goal.is_due(self._status(run), is_fresh)]

    def race(self) -> Race:
        """Return the model of all results so far."""
        runs = [
            (number, self._status(run), self.goal.is_due(self._status(run), is_fresh))
            for number, run, is_fresh in self.counted_runs()
            if number in self.places
        ]
        return Race(
            self._space.lattice, self.places, runs, self.goal, self.cancelled, self._kernels
        )

    def ranking(self) -> list[int]:
        """Return the candidates that may win. Once fresh seeds have spoken, their choice leads."""
        ranking = self.race().ranking
        if not self.attempts or self.attempts[-1].terms != self.terms():
            return ranking
        _, winner = advised_winner(self.attempts, self._statuses, self.goal)
        has_pairs = self.attempts[-1].pairs(self._statuses, self.goal)
        first = self.default if winner is None and has_pairs else winner
        return sorted(ranking, key=lambda number: number != first)

    def judge(self) -> None:
        """Bring the attempts' verdicts up to date."""
        for attempt in self.attempts:
            if attempt.has_rival:
                attempt.verdict = attempt.judgement(self._statuses, self.goal).verdict

    def advance(self, runs_left: float) -> bool:
        """Add the next run or pair, if any is due now. The budget still buys `runs_left`."""
        self.judge()
        last = self.attempts[-1] if self.attempts else None
        if last and last.terms == self.terms():
            return self._confirm_further(last, runs_left)
        under_way = len(self.runs_under_way())
        if under_way >= max(_FIRST_WAVE, self._search_runs() - under_way):
            return False  # with many free slots, all would be drawn before anything is learnt
        race = self.race()
        if last and not under_way and last.winner in race.ranking and self._stays(last, runs_left):
            self._begin_attempt(last.winner)
            return True
        if self._search_further(race, runs_left):
            return True
        if under_way:
            return False
        self._begin_attempt(next(iter(race.ranking), last.winner if last else None))
        return True

    def _stays(self, last: Attempt, runs_left: float) -> bool:
        """Return whether the budget tests no other winner, or is what the answer asked for."""
        to_come = last.judgement(self._statuses, self.goal).pairs_to_come * last.has_rival
        return runs_left < 2 or abs(runs_left - 2 * to_come) <= 1

    def _search_further(self, race: Race, runs_left: float) -> bool:
        most = self._search.candidates or math.inf
        undrawn = most - sum(not self._is_only_adopted(c) for c in self.candidates.values())
        if self._search.limit is None:
            room = most * len(self._sweep.seeds) - self._search_runs()
            # Release 0.2 gave a lost candidate's other seeds to none, and its search is over.
            if self.attempts and not self.attempts[-1].terms:
                room = min(room, undrawn * len(self._sweep.seeds))
        else:
            room = runs_left - 2 * self._pairs_to_keep(race, runs_left)
        if room < 1:
            return False
        must_draw = self._search.limit is None and room <= undrawn
        draws = np.random.default_rng([self._sweep.seeds[0], self.runs_spent])
        for choice in race.choices(self._search.sampler, draws, undrawn > 0, not must_draw):
            if isinstance(choice, int):
                self._add_run(self.candidates[choice])
                return True
            known = len(self.candidates)
            candidate = self.candidate_with(choice)
            if len(self.candidates) == known:
                continue  # other values that train the same
            if not candidate.error:
                self._add_run(candidate)
            return True
        return False

    def _pairs_to_keep(self, race: Race, runs_left: float) -> float:
        """Return how many pairs to set aside, which is more while the leader's gain looks small."""
        budget = min(self.runs_spent + runs_left, MOST_RUNS)
        listed = len(self._unused(self._search.confirm_seeds or []))
        risk = risk_of(1 + sum(attempt.has_rival for attempt in self.attempts))
        needed = max(listed, pairs_needed(race.effect_over(self.default), risk))
        return min(needed, most_pairs(budget, listed))

    def _begin_attempt(self, winner: int | None) -> None:
        """An earlier winner goes on where it stopped. A new one gets seeds that judged no other."""
        attempt = next((a for a in self.attempts if a.winner == winner), None)
        if attempt is None:
            number = 1 + sum(attempt.has_rival for attempt in self.attempts)
            attempt = Attempt(winner=winner, number=number)
        attempt.terms = self.terms()
        self.attempts = [*(other for other in self.attempts if other is not attempt), attempt]

    def _confirm_further(self, attempt: Attempt, runs_left: float) -> bool:
        has_rival = attempt.winner not in (None, self.default)
        begun = len(attempt.default)
        wanted = len(self._sweep.confirm_seeds)
        if self._search.limit is not None:
            wanted = len(self._search.confirm_seeds or []) if attempt is self.attempts[0] else 0
            judgement = attempt.judgement(self._statuses, self.goal)
            if judgement.verdict == "unsettled":
                # Pairs that train at once cannot wait for each other, so take at most half again.
                done = begun - len(self._open_seeds(attempt))
                ahead = min(judgement.pairs_to_come, max(1, done // 2)) if has_rival else 0
                wanted = max(wanted, FEWEST_PAIRS, done + ahead)
            if begun and runs_left < 1 + has_rival:
                return False
        if begun >= wanted:
            return False
        seed = self._fresh_seed()
        attempt.default[seed] = self._space.run_id({}, seed)
        if attempt.winner is not None:
            attempt.tuned[seed] = self._space.run_id(self.candidates[attempt.winner].values, seed)
        return True

    def _open_seeds(self, attempt: Attempt) -> set[int]:
        runs = attempt.listed()
        return {seed for run, seed, *_ in runs if self.goal.is_due(self._status(run), True)}

    def _add_run(self, candidate: Candidate) -> None:
        seeds = self._sweep.seeds
        taken = {*candidate.runs, *self._sweep.confirm_seeds}
        taken.update(seed for attempt in self.attempts for seed in attempt.default)
        seed = next(seed for seed in _and_later(seeds) if seed not in taken)
        candidate.runs[seed] = self._space.run_id(candidate.values, seed)

    def _fresh_seed(self) -> int:
        taken = self._seeds_in_use() | set(self._sweep.seeds)
        return next(seed for seed in _and_later(self._sweep.confirm_seeds) if seed not in taken)

    def _unused(self, seeds: list[int]) -> set[int]:
        return set(seeds) - self._seeds_in_use()

    def _seeds_in_use(self) -> set[int]:
        by_seed = [c.runs for c in self.candidates.values()] + [a.default for a in self.attempts]
        return {seed for runs in by_seed for seed in runs}

    def _search_runs(self) -> int:
        return sum(
            len(candidate.runs) - len(candidate.adopted) or bool(candidate.error)
            for candidate in self.candidates.values()
        )

    def _is_only_adopted(self, candidate: Candidate) -> bool:
        return bool(candidate.adopted) and len(candidate.adopted) == len(candidate.runs)

    def _status(self, run_id: str) -> RunStatus:
        return self._statuses.get(run_id, RunStatus())


def _and_later(seeds: list[int]) -> Iterator[int]:
    """Yield the seeds, and then the numbers that follow the largest."""
    yield from seeds
    yield from (seed % 2**32 for seed in itertools.count(max(seeds) + 1))
