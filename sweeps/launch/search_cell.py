"""The course of one cell's search: candidates, their seeds, and the winner's confirmation."""

import statistics

from optuna.storages import BaseStorage

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import digest
from blacksmith.common.settings.merging import Layer, merge
from blacksmith.common.storage.record import latest_with_totals
from blacksmith.common.yaml_text import dump_yaml
from blacksmith.sweeps.launch.state import QueuedRun, SweepState
from blacksmith.sweeps.search.asha import Rungs, score_of
from blacksmith.sweeps.search.space import Space
from blacksmith.sweeps.search.study import RANDOM_CANDIDATES, Study
from blacksmith.sweeps.storage.search_folder import (
    WINNER_FILE,
    Candidate,
    CandidateResult,
    Confirmation,
    winner,
)
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredCell, SweepFolder
from blacksmith.sweeps.sweep_file.plan import Cell, Plan
from blacksmith.trainable.run.assets import RunSpec


class SearchCell:
    """A cell whose runs an Optuna study chooses. It goes on from the stored candidates."""

    def __init__(
        self,
        state: SweepState,
        plan: Plan,
        cell: Cell,
        stored: StoredCell,
        folder: SweepFolder,
        storage: BaseStorage,
    ) -> None:
        assert plan.sweep.search is not None
        self.name = cell.name
        self._state = state
        self._plan = plan
        self._cell = cell
        self._stored = stored
        self._search = plan.sweep.search
        self._objective = self._search.objectives[0]
        self._folder = folder.search_folder(stored)
        self._space = Space(plan, cell)
        self._rungs: dict[str, Rungs] = {}  # by the digest of their schedule
        self._study = Study(storage, cell.name, self._search, self._space)
        self._candidates: list[Candidate] = []
        self._results: dict[int, CandidateResult] = {}
        self._open: dict[int, list[QueuedRun]] = {}  # candidates with runs to come or under way
        self._confirming: list[QueuedRun] | None = None
        self._resume()

    def next_run(self) -> QueuedRun | None:
        while True:
            self._take_in_results()
            wanted = [run for number in self._open for run in self._wanted(number)]
            for run in wanted + (self._confirming or []):
                if self._state.can_start(run.id):
                    return run
            if len(self._candidates) == self._search.candidates or self._waits_to_learn():
                return None
            self._state.load_runs(self._add_candidate(self._ask()))

    def is_done(self) -> bool:
        if self._confirming is None:
            return False
        return not any(self._state.is_open(run.id) for run in self._confirming)

    def epochs_left(self) -> float:
        sweep = self._plan.sweep
        epochs = self._cell.spec.settings.epochs
        waiting = self._open_runs() + (self._confirming or [])
        left = sum(self._state.epochs_left(run) for run in waiting if self._state.can_start(run.id))
        spent = [self._epochs_spent_on(self._candidates[number]) for number in self._results]
        per_candidate = statistics.fmean([*spent, epochs * len(sweep.seeds)])
        to_draw = per_candidate * (self._search.candidates - len(self._candidates))
        to_confirm = 2 * epochs * len(sweep.confirm_seeds) if self._confirming is None else 0
        return left + to_draw + to_confirm

    def _resume(self) -> None:
        known = {candidate.number: candidate.values for candidate in self._folder.candidates()}
        for number in range(max(known, default=-1) + 1):
            if number in known:
                self._study.ask(number, known[number])
                self._add_candidate(known[number])
            else:  # its file is lost
                self._add_candidate(self._ask())
        self._state.load_runs(self._open_runs())
        self._take_in_results()
        if self._confirming is None:
            self._folder.confirm(None)  # the winner may yet change

    def _open_runs(self) -> list[QueuedRun]:
        return [run for runs in self._open.values() for run in runs]

    def _epochs_spent_on(self, candidate: Candidate) -> int:
        return sum(self._state.statuses[run_id].epochs_done for run_id in candidate.runs.values())

    def _waits_to_learn(self) -> bool:
        # With many free slots, TPE would draw every candidate before any result, so at random.
        asked = len(self._candidates)
        under_way = asked - len(self._results)
        if self._search.sampler != "tpe" or asked < len(self._search.first) or not under_way:
            return False
        informative = sum(
            result.state != "failed" or self._candidates[number].error is not None
            for number, result in self._results.items()
        )
        if informative < RANDOM_CANDIDATES:
            return informative + under_way >= RANDOM_CANDIDATES
        return under_way >= informative

    def _ask(self) -> Layer:
        number = len(self._candidates)
        recipes = self._search.first
        known = self._space.recipe(recipes[number]) if number < len(recipes) else None
        return self._study.ask(number, known)

    def _add_candidate(self, values: Layer) -> list[QueuedRun]:
        """Store a candidate, with its runs at the sweep's present seeds."""
        number = len(self._candidates)
        runs: list[QueuedRun] = []
        error = None
        try:
            spec = self._spec(values)
            self._plan.assets.fetch(spec.settings)
        except InputError as cause:
            error = " ".join(str(cause).splitlines())
            self._state.warn(f"candidate #{number} of {self.name} is invalid, and fails: {error}")
        else:
            for seed in self._plan.sweep.seeds:
                seeded = spec.with_seed(seed)
                entry = Entry(seeded.id, self._stored, seed, "search", number)
                rungs = None if runs else self._rungs_of(spec)  # only the first seed faces ASHA
                runs.append(QueuedRun(entry, seeded, rungs, self._search.score == "cascade"))
        run_ids = {run.entry.seed: run.id for run in runs}
        self._candidates.append(
            Candidate(
                number=number, values=values, runs=run_ids, error=error, score=self._search.score
            )
        )
        self._folder.save(self._candidates[-1])
        self._open[number] = runs
        return runs

    def _rungs_of(self, spec: RunSpec) -> Rungs | None:
        asha = self._plan.sweep.asha_settings
        if asha is None:
            return None
        schedule = self._space.schedule_of(spec.settings)
        is_searched = any(d.key.startswith("schedule") for d in self._space.dimensions)
        rungs = Rungs(asha, self._objective, schedule if is_searched else None)
        return self._rungs.setdefault(digest(schedule), rungs)

    def _wanted(self, number: int) -> list[QueuedRun]:
        runs = self._open[number]
        statuses = self._state.statuses
        if number in self._results:  # it is lost, but no run is left half done
            return [run for run in runs if statuses[run.id].epochs_done]
        if not runs or runs[0].rungs is None or statuses[runs[0].id].outcome == "finished":
            return runs
        return runs[:1]

    def _take_in_results(self) -> None:
        for number, runs in list(self._open.items()):
            result = self._candidates[number].result(self._state.statuses)
            if result.state == "running":
                continue
            if number not in self._results:
                self._results[number] = result
                curve = self._curve(runs[0]) if result.state == "pruned" else []
                self._study.tell(self._candidates[number], result, curve)
            if not any(self._state.is_open(run.id) for run in self._wanted(number)):
                del self._open[number]
        all_asked = len(self._candidates) == self._search.candidates
        if all_asked and not self._open and self._confirming is None:
            in_order = dict(sorted(self._results.items()))
            self._confirm(winner(in_order, self._search.objectives))

    def _curve(self, run: QueuedRun) -> list[float]:
        """Return the first objective after each epoch, with the sign that the study gives it."""
        history = self._state.folder(run.id).record().history
        sign = -1 if self._objective == "seconds" else 1
        curve = []
        for epochs in range(1, len(history) + 1):
            result = latest_with_totals(history[:epochs], run.spec.settings.epochs)
            curve.append(sign * score_of(result, self._objective))
        return curve

    def _confirm(self, best: int | None) -> None:
        """Queue the winner and the untuned settings on the same fresh seeds."""
        specs: dict[str, RunSpec] = {}

        def on_fresh_seeds(spec: RunSpec) -> dict[int, str]:
            run_ids = {}
            for seed in self._plan.sweep.confirm_seeds:
                seeded = spec.with_seed(seed)
                specs[seeded.id] = seeded
                run_ids[seed] = seeded.id
            return run_ids

        values = None if best is None else self._candidates[best].values
        tuned = {} if values is None else on_fresh_seeds(self._spec(values))
        default = on_fresh_seeds(self._cell.spec)
        confirmation = Confirmation(winner=best, tuned=tuned, default=default)
        self._confirming = []
        for run_id, seed, candidate, tuning in confirmation.listed():
            entry = Entry(run_id, self._stored, seed, "confirm", candidate, tuning)
            self._confirming.append(QueuedRun(entry, specs[run_id]))
            specs[run_id].describe_in(self._state.folder(run_id))
        self._state.load_runs(self._confirming)
        self._folder.confirm(confirmation)
        if values is None:
            self._folder.store.delete(WINNER_FILE)
        else:
            self._folder.store.write(WINNER_FILE, self._winner_file(values).encode())

    def _winner_file(self, values: Layer) -> str:
        sweep = self._plan.sweep
        base = self._space.layer(values)
        for block in ("method", "model"):
            if bundle := self._plan.assets.code.bundles.get(base.get(block, {}).get("file")):
                base = merge(base, {f"{block}.file": f"../../{bundle.stored_path}"})
        own = {"name": f"{sweep.name}-winner", "base": base, "seeds": sweep.confirm_seeds}
        kept = sweep.model_dump(mode="json", include={"evaluate", "resources"}, exclude_none=True)
        return dump_yaml(own | kept)

    def _spec(self, values: Layer) -> RunSpec:
        return self._plan.assets.identify(self._space.settings(values))
