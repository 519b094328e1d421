"""One cell's search within a launch: it queues what the course asks for, and stores the course."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

from optuna.exceptions import StorageInternalError
from optuna.trial import FrozenTrial

from blacksmith.common.errors import Damaged
from blacksmith.common.settings.identity import digest
from blacksmith.common.settings.merging import Layer, flattened, merge
from blacksmith.common.storage.description import Description
from blacksmith.common.storage.store import Store
from blacksmith.common.yaml_text import dump_yaml
from blacksmith.sweeps.launch.state import QueuedRun, SweepState
from blacksmith.sweeps.search.asha import Rungs
from blacksmith.sweeps.search.budget import Ledger
from blacksmith.sweeps.search.course import Course
from blacksmith.sweeps.search.earlier_results import runs_within
from blacksmith.sweeps.search.space import Space
from blacksmith.sweeps.search.study import STUDY_FILE, as_database, trial_at
from blacksmith.sweeps.storage.locking import local_home
from blacksmith.sweeps.storage.search_folder import (
    WINNER_FILE,
    Candidate,
    Standing,
    advised,
    advised_winner,
)
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredCell, SweepFolder
from blacksmith.sweeps.sweep_file.plan import Cell, Plan

_SAVE_SECONDS = 15  # between writes of the time spent, while no run ends


class SearchCell:
    """A cell whose runs a search chooses. It goes on from all that the folder holds."""

    def __init__(
        self,
        state: SweepState,
        plan: Plan,
        cell: Cell,
        stored: StoredCell,
        folder: SweepFolder,
        stored_runs: Sequence[Description],
    ) -> None:
        assert plan.sweep.search is not None
        self.name = cell.name
        self._state = state
        self._plan = plan
        self._cell = cell
        self._stored = stored
        self._search = plan.sweep.search
        self._folder = folder.search_folder(stored)
        self._space = Space(plan, cell)
        self._course = Course(plan.sweep, self._space, state.statuses)
        self._standing = self._folder.standing() or Standing()
        self._ledger = Ledger(plan.sweep, len(plan.cells), self._standing)
        self._rungs: dict[str, Rungs] = {}  # by the digest of their schedule
        self._runs: dict[str, QueuedRun] = {}  # by their ids
        self._saved: dict[int | str, str] = {}  # the stored text of each candidate and the attempts
        self._saved_at = time.monotonic()
        self._guess_files: set[str] = set()
        self._idle_since: list[str] | None = None  # the open runs, when none could be added
        self._resume(stored_runs)

    def next_run(self) -> QueuedRun | None:
        self._heed_requests()
        while True:
            under_way = self._course.runs_under_way()
            for run_id in under_way:
                if self._state.can_start(run_id):
                    return self._runs[run_id]
            # Tune asks many times a second, and the model has news only when a run has ended.
            if self._idle_since == under_way:
                return None
            if not self._advance():
                self._idle_since = under_way
                return None

    def is_done(self) -> bool:
        return self.next_run() is None and not self._course.runs_under_way()

    def epochs_left(self) -> float:
        waiting = [run for run in self._course.runs_under_way() if self._state.can_start(run)]
        left = sum(self._state.epochs_left(self._runs[run_id]) for run_id in waiting)
        to_come = self._standing.runs_left
        if to_come is None:
            to_come = max(0, self._plan.sweep.most_runs_in_a_cell - self._standing.runs_spent)
        return left + (not self._standing.has_ended) * to_come * self._cell.spec.settings.epochs

    def note_time(self, seconds: float, epochs: int) -> None:
        self._ledger.note_time(seconds, epochs)
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._save_standing()

    def trials(self) -> list[FrozenTrial]:
        """Return the candidates that count as Optuna's trials, each with its mean score."""
        trials = []
        for number, place in self._course.places.items():
            result = self._course.candidates[number].result(self._state.statuses, self._course.goal)
            score = math.nan if result.score is None else abs(result.score)
            notes = {"candidate": number, "state": result.state, "seeds": result.seeds}
            trials.append(trial_at(self._space.lattice, place.point, score, **notes))
        return trials

    def _resume(self, stored_runs: Sequence[Description]) -> None:
        course = self._course
        begun = {run.run_id for run in stored_runs}
        candidates = self._folder.candidates()
        course.attempts = self._folder.attempts()
        is_as_stored = all(candidate.score == course.goal.score for candidate in candidates)
        for candidate in candidates:
            is_as_stored &= self._take_in(candidate, begun)
        # A lost file takes its candidate with it, though its runs are adopted below.
        course.attempts = [a for a in course.attempts if a.winner in (None, *course.candidates)]
        for attempt in course.attempts:
            attempt.default = self._present_ids({}, attempt.default)
            if attempt.winner is not None and not course.candidates[attempt.winner].error:
                values = course.candidates[attempt.winner].values
                attempt.tuned = self._present_ids(values, attempt.tuned)

        last = course.attempts[-1] if course.attempts else None
        if last and last.terms is None and is_as_stored and self._asks_for_no_more():
            last.terms = course.terms()
        self._adopt(stored_runs)
        if not course.attempts or self._search.budget:
            course.give({})
        for values in [*map(flattened, self._search.first), *self._cell.guesses]:
            course.give(values)
        self._heed_requests()
        self._queue_and_save()

    def _take_in(self, candidate: Candidate, begun: set[str]) -> bool:
        """Add a stored candidate with its runs' present ids. Return whether those are the same."""
        # Release 0.2 listed every seed of a candidate, also those that it never began.
        first = next(iter(candidate.runs), None)
        stored = {
            seed: run for seed, run in candidate.runs.items() if run in begun or seed == first
        }
        self._course.take_in(candidate)
        candidate.runs = stored
        if candidate.number in self._course.places:
            candidate.runs = self._present_ids(candidate.values, stored)
            candidate.score = self._course.goal.score
        return candidate.runs == stored

    def _present_ids(self, values: Layer, runs: dict[int, str]) -> dict[int, str]:
        return {seed: self._space.run_id(values, seed) for seed in runs}

    def _asks_for_no_more(self) -> bool:
        """Return whether a search that release 0.2 ended is launched again as it was."""
        search = self._search
        is_same_space = self._stored.search == digest([self._cell.spec.base_id, search.space])
        has_all = (search.candidates or 0) <= len(self._course.candidates)
        return search.budget is None and is_same_space and has_all

    def _adopt(self, stored_runs: Sequence[Description]) -> None:
        """Let each final run that lies in the space count, whatever asked for it."""
        course = self._course
        known = {run for candidate in course.candidates.values() for run in candidate.runs.values()}
        known.update(run for attempt in course.attempts for run, *_ in attempt.listed())
        unknown = [run for run in stored_runs if run.run_id not in known]
        for values, run in runs_within(self._space, unknown):
            if self._state.folder(run.run_id).record().is_final:
                candidate = course.candidate_with(values)
                candidate.runs[run.seed] = run.run_id
                candidate.adopted.append(run.seed)

    def _heed_requests(self) -> None:
        requests, course = self._state.requests, self._course
        files = [file for file in requests.guess_files() if file not in self._guess_files]
        for file in files:
            self._guess_files.add(file)
            try:
                course.give(requests.guess_in(file))
            except Damaged as error:
                self._state.warn(str(error))
        cancelled = requests.cancelled_candidates(str(self._stored.search)) - course.cancelled
        course.cancelled |= cancelled
        for number, run_id, _ in course.counted_runs() if cancelled else ():
            if number in cancelled and not requests.is_cancelled(run_id):
                requests.cancel_run(run_id)  # it was asked for after the user's command
        if files or cancelled:
            self._idle_since = None
            self._state.look_at_requests(at_once=True)
            self._queue_and_save()

    def _advance(self) -> bool:
        course = self._course
        self._ledger.note_time()
        has_added = course.advance(self._runs_left())
        self._idle_since = None
        self._queue_and_save()
        self._standing.has_ended = not (has_added or course.runs_under_way())
        self._standing.ranking = course.ranking()
        self._save_standing()
        return has_added

    def _runs_left(self) -> float:
        under_way = (self._runs[run_id] for run_id in self._course.runs_under_way())
        epochs = sum(map(self._state.epochs_left, under_way))
        planned = self._cell.spec.settings.epochs
        return self._ledger.runs_left(self._course.runs_spent, planned, epochs)

    def _queue_and_save(self) -> None:
        course = self._course
        new = []
        for number in course.places:
            candidate = course.candidates[number]
            for place, (seed, run_id) in enumerate(candidate.runs.items()):
                if run_id not in self._runs:
                    entry = Entry(run_id, self._stored, seed, "search", number)
                    faces_asha = place == 0 and seed not in candidate.adopted
                    new.append(self._queued(entry, candidate.values, faces_asha))
        for attempt in course.attempts:
            for run_id, seed, winner, tuning in attempt.listed():
                if run_id not in self._runs:
                    entry = Entry(run_id, self._stored, seed, "confirm", winner, tuning)
                    values = {} if winner is None else course.candidates[winner].values
                    new.append(self._queued(entry, values, faces_asha=False))
        self._state.load_runs(new)
        self._save()

    def _queued(self, entry: Entry, values: Layer, faces_asha: bool) -> QueuedRun:
        spec = self._space.spec(values).with_seed(entry.seed)
        self._plan.assets.fetch(spec.settings)
        spec.describe_in(self._state.folder(entry.run_id))
        rungs = None
        if faces_asha and (asha := self._plan.sweep.asha_settings):
            schedule = self._space.schedule_of(spec.settings)
            is_searched = any(d.key.startswith("schedule") for d in self._space.dimensions)
            fresh = Rungs(asha, self._course.goal.objective, schedule if is_searched else None)
            rungs = self._rungs.setdefault(digest(schedule), fresh)
        self._runs[entry.run_id] = QueuedRun(entry, spec, rungs, self._course.goal)
        return self._runs[entry.run_id]

    def _save(self) -> None:
        course = self._course
        for number, candidate in course.candidates.items():
            if self._has_changed(number, candidate.model_dump_json()):
                self._folder.save(candidate)
                if candidate.error:
                    self._state.warn(
                        f"candidate #{number} of {self.name} is invalid: {candidate.error}"
                    )
        if not course.attempts:
            return
        if self._has_changed("attempts", repr(course.attempts)):
            self._folder.save_attempts(course.attempts)
        _, winner = advised_winner(course.attempts, self._state.statuses, course.goal)
        text = self._winner_file({} if winner is None else course.candidates[winner].values)
        if self._has_changed(WINNER_FILE, text):
            self._folder.store.write(WINNER_FILE, text.encode())

    def _has_changed(self, key: int | str, text: str) -> bool:
        has_changed = self._saved.get(key) != text
        self._saved[key] = text
        return has_changed

    def _save_standing(self) -> None:
        left = self._runs_left()
        self._standing.runs_spent = self._course.runs_spent
        self._standing.runs_left = max(0, left) if math.isfinite(left) else None
        self._folder.save_standing(self._standing)
        self._saved_at = time.monotonic()

    def _winner_file(self, values: Layer) -> str:
        sweep = self._plan.sweep
        base = self._space.layer(values)
        for block in ("method", "model"):
            if bundle := self._plan.assets.code.bundles.get(base.get(block, {}).get("file")):
                base = merge(base, {f"{block}.file": f"../../{bundle.stored_path}"})
        attempt = advised(self._course.attempts)
        seeds = list(attempt.default if attempt else []) or sweep.confirm_seeds
        own = {"name": f"{sweep.name}-winner", "base": base, "seeds": seeds}
        kept = sweep.model_dump(mode="json", include={"evaluate", "resources"}, exclude_none=True)
        return dump_yaml(own | kept)


def write_studies(cells: Sequence[SearchCell], folder: SweepFolder) -> None:
    """Copy the searches into a file for optuna-dashboard. Nothing depends on that copy."""
    assert folder.sweep.search is not None
    is_time = folder.sweep.search.objectives[0] == "seconds"
    with suppress(OSError, StorageInternalError):
        database = as_database({cell.name: cell.trials() for cell in cells}, is_time)
        Store.at(local_home(folder.store)).write(STUDY_FILE, database)
