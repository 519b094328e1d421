"""The course of one cell's search: candidates, their seeds, and the winner's confirmation."""

import statistics

from optuna.storages import BaseStorage

from sweeps.asha import Rungs, standing_at_rung
from sweeps.execution.agenda import epochs_left
from sweeps.execution.board import Board, Job
from sweeps.folder import Entry, StoredCell, SweepFolder
from sweeps.search.space import Space
from sweeps.search.stored import WINNER_FILE, Candidate, Confirmation, Verdict, winner
from sweeps.search.study import RANDOM_CANDIDATES, Study
from sweeps.spec.plan import Cell, Plan
from sweeps.spec.yaml_text import dump_yaml
from trainable.assets import RunSpec
from trainable.errors import InputError
from trainable.settings.merging import Layer, merge


class SearchCell:
    def __init__(
        self,
        board: Board,
        plan: Plan,
        cell: Cell,
        stored: StoredCell,
        folder: SweepFolder,
        storage: BaseStorage,
    ) -> None:
        assert plan.sweep.search is not None
        self.name, self._board, self._plan = cell.name, board, plan
        self._cell, self._stored, self._search = cell, stored, plan.sweep.search
        self._folder, self._space = folder.search_folder(stored), Space(plan, cell)
        self._rungs = Rungs(plan.sweep.halving) if plan.sweep.halving else None
        self._study = Study(storage, cell.name, self._search, self._space)
        self._candidates: list[Candidate] = []
        self._verdicts: dict[int, Verdict] = {}
        self._open: dict[int, list[Job]] = {}  # candidates with runs to come or under way
        self._confirming: list[Job] | None = None
        known = {candidate.number: candidate.values for candidate in self._folder.candidates()}
        for number in range(max(known, default=-1) + 1):
            if number in known:
                self._study.ask(number, known[number])
            # One whose file is lost is drawn again.
            self._admit(known[number] if number in known else self._ask())
        board.enrol(job for jobs in self._open.values() for job in jobs)
        self._settle()
        if self._confirming is None:
            self._folder.confirm(None)  # the winner may yet change

    def next_job(self) -> Job | None:
        while True:
            self._settle()
            wanted = [job for number in self._open for job in self._wanted(number)]
            for job in wanted + (self._confirming or []):
                if self._board.can_start(job.entry.run_id):
                    return job
            if len(self._candidates) == self._search.candidates or self._waits_to_learn():
                return None
            self._board.enrol(self._admit(self._ask()))

    def is_done(self) -> bool:
        return self._confirming is not None and not any(
            self._board.is_open(job.entry.run_id) for job in self._confirming
        )

    def epochs_left(self) -> float:
        sweep, epochs = self._plan.sweep, self._cell.spec.settings.epochs
        waiting = [job for jobs in self._open.values() for job in jobs] + (self._confirming or [])
        left = sum(
            epochs_left(self._board, job)
            for job in waiting
            if self._board.can_start(job.entry.run_id)
        )
        spent = [
            sum(self._board.standings[run].epochs_done for run in self._candidates[n].runs.values())
            for n in self._verdicts
        ]
        each = statistics.fmean([*spent, epochs * len(sweep.seeds)])
        confirming = 2 * epochs * len(sweep.confirm_seeds) * (self._confirming is None)
        return left + each * (self._search.candidates - len(self._candidates)) + confirming

    def _waits_to_learn(self) -> bool:
        """With many free slots, TPE would draw every candidate before any result, so at random."""
        asked = len(self._candidates)
        under_way = asked - len(self._verdicts)
        if self._search.sampler != "tpe" or asked < len(self._search.first) or not under_way:
            return False
        results = sum(
            verdict.state != "failed" or self._candidates[number].error is not None
            for number, verdict in self._verdicts.items()
        )
        if results < RANDOM_CANDIDATES:
            return results + under_way >= RANDOM_CANDIDATES
        return under_way >= results

    def _ask(self) -> Layer:
        number, recipes = len(self._candidates), self._search.first
        known = self._space.recipe(recipes[number]) if number < len(recipes) else None
        return self._study.ask(number, known)

    def _admit(self, values: Layer) -> list[Job]:
        """Store a candidate, with its runs at the sweep's present seeds."""
        number = len(self._candidates)
        specs, error = [], None
        try:
            spec = self._spec(values)
            self._plan.assets.fetch(spec.settings)
            specs = [spec.with_seed(seed) for seed in self._plan.sweep.seeds]
        except InputError as cause:
            error = " ".join(str(cause).splitlines())
            self._board.warn(f"candidate #{number} of {self.name} is invalid, and fails: {error}")
        self._open[number] = [
            Job(
                Entry(spec.id, self._stored, spec.settings.seed, "search", number),
                spec,
                self._rungs if spec is specs[0] else None,
                self._search.objectives[0],
            )
            for spec in specs
        ]
        runs = {job.entry.seed: job.entry.run_id for job in self._open[number]}
        self._candidates.append(Candidate(number=number, values=values, runs=runs, error=error))
        self._folder.save(self._candidates[-1])
        return self._open[number]

    def _wanted(self, number: int) -> list[Job]:
        jobs, standings = self._open[number], self._board.standings
        if number in self._verdicts:  # it is lost, but no run is left half done
            return [job for job in jobs if standings[job.entry.run_id].epochs_done]
        if not jobs:
            return []
        first_is_in = standings[jobs[0].entry.run_id].outcome == "finished"
        return jobs if first_is_in or self._rungs is None else jobs[:1]

    def _settle(self) -> None:
        for number, jobs in list(self._open.items()):
            verdict = self._candidates[number].verdict(self._board.standings)
            if verdict.state == "running":
                continue
            if number not in self._verdicts:
                self._verdicts[number] = verdict
                curve = self._curve(jobs[0]) if verdict.state == "pruned" else []
                self._study.tell(self._candidates[number], verdict, curve)
            if not any(self._board.is_open(job.entry.run_id) for job in self._wanted(number)):
                del self._open[number]
        all_asked = len(self._candidates) == self._search.candidates
        if all_asked and not self._open and self._confirming is None:
            self._confirm(winner(dict(sorted(self._verdicts.items())), self._search.objectives))

    def _curve(self, job: Job) -> list[float]:
        history = self._board.folder(job.entry.run_id).record().history
        scores = [standing_at_rung(history[: n + 1], job.objective)[1] for n in range(len(history))]
        return [-score for score in scores] if job.objective == "seconds" else scores

    def _confirm(self, best: int | None) -> None:
        sweep, specs = self._plan.sweep, dict[str, RunSpec]()

        def on_fresh_seeds(spec: RunSpec) -> dict[int, str]:
            seeded = {seed: spec.with_seed(seed) for seed in sweep.confirm_seeds}
            specs.update({spec.id: spec for spec in seeded.values()})
            return {seed: spec.id for seed, spec in seeded.items()}

        values = None if best is None else self._candidates[best].values
        tuned = {} if values is None else on_fresh_seeds(self._spec(values))
        confirmation = Confirmation(
            winner=best, tuned=tuned, default=on_fresh_seeds(self._cell.spec)
        )
        self._confirming = [
            Job(Entry(run_id, self._stored, seed, "confirm", candidate, tuning), specs[run_id])
            for run_id, seed, candidate, tuning in confirmation.listed()
        ]
        for job in self._confirming:
            job.spec.describe_in(self._board.folder(job.entry.run_id))
        self._board.enrol(self._confirming)
        self._folder.confirm(confirmation)
        if values is None:
            self._folder.store.delete(WINNER_FILE)
            return
        kept = sweep.model_dump(mode="json", include={"evaluate", "resources"}, exclude_none=True)
        base = self._space.layer(values)
        if bundle := self._plan.assets.methods.bundles.get(base["method"].get("file")):
            base = merge(base, {"method.file": f"../../{bundle.stored_path}"})
        ready = {"name": f"{sweep.name}-winner", "base": base}
        text = dump_yaml(ready | {"seeds": sweep.confirm_seeds} | kept)
        self._folder.store.write(WINNER_FILE, text.encode())

    def _spec(self, values: Layer) -> RunSpec:
        return self._plan.assets.identify(self._space.settings(values))
