"""What a launch knows of its runs, and the decisions that it takes as their epochs come in."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from sweeps.asha import Rungs, standing_at_rung
from sweeps.folder import Entry
from sweeps.rung_decisions import Decision, Decisions
from sweeps.search.stored import Standing
from trainable.assets import RunSpec
from trainable.storage.launch import Launch
from trainable.storage.record import Outcome, Record, Row
from trainable.storage.run_folder import RunFolder
from trainable.watchdog import STALL_ENDING

MOST_DEATHS = 3  # of a run's workers in a row, with no epoch done between them


@dataclass(frozen=True)
class Job:
    entry: Entry
    spec: RunSpec
    rungs: Rungs | None = None  # where the run faces ASHA
    objective: str = "robust"

    @property
    def rule(self) -> dict[str, Any]:
        """All that ASHA's decision on this run depends on, beside its rivals."""
        assert self.rungs is not None
        return self.rungs.settings.model_dump() | {"objective": self.objective}

    def is_stopped_after(self, history: list[Row]) -> bool:
        if self.rungs is None or "val_pgd" not in history[-1]:
            return False
        done, score = standing_at_rung(history, self.objective)
        return self.rungs.stops(self.entry.run_id, done, self.spec.settings.epochs, score)

    def leave_rungs_if_lost(self, outcome: str) -> None:
        is_stopped = outcome == "collapsed" and self.spec.settings.on_collapse == "stop"
        if self.rungs is not None and (is_stopped or outcome == "diverged"):
            self.rungs.forget(self.entry.run_id)


@dataclass
class Running:
    job: Job
    history: list[Row] = field(default_factory=list)


class Watcher(Protocol):
    def changed(self, entry: Entry) -> None: ...

    def ended(self, entry: Entry) -> None: ...


class Board:
    def __init__(self, launch: Launch, warn: Callable[[str], None]) -> None:
        self.launch = launch
        self.warn = warn
        self.standings: dict[str, Standing] = {}
        self.running: dict[str, Running] = {}
        self.orphans: deque[Job] = deque()  # whose workers died
        self.watchers: list[Watcher] = []
        self._deaths: Counter[str] = Counter()
        self._stored_decisions = Decisions(launch.store)
        self._decisions: dict[str, Decision | None] = {}  # under the rule in force

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder.of_sweep(self.launch.store, run_id, self.launch)

    def enrol(self, jobs: Iterable[Job]) -> None:
        """Take up the stored state of one cell's runs, and replay their rungs in time order."""
        rivals = []
        for job in jobs:
            if job.entry.run_id not in self.standings:
                record = self._take_up(job)
                if job.rungs is not None:
                    rivals.append((job, record))
        stops = self._replay_rungs(rivals)
        for job, record in rivals:
            run_id, epochs = job.entry.run_id, len(record.history)
            if record.is_final:
                self._decide(job, None)
            # Pruned under another rule, it stays so only if this one stops it too. And one that
            # was stopped in its last epoch is pruned, though the driver died before it could be.
            elif epochs in stops[run_id] or (record.outcome == "pruned" and stops[run_id]):
                self._decide(job, epochs)
                self._mark(run_id, "pruned")
            elif record.outcome == "pruned":
                self._mark(run_id, "unfinished")

    def is_open(self, run_id: str) -> bool:
        return self.standings[run_id].outcome == "unfinished"

    def can_start(self, run_id: str) -> bool:
        is_orphan = any(job.entry.run_id == run_id for job in self.orphans)
        return self.is_open(run_id) and run_id not in self.running and not is_orphan

    def start(self, job: Job) -> None:
        folder = self.folder(job.entry.run_id)
        job.spec.describe_in(folder)
        self.running[job.entry.run_id] = Running(job, folder.record().history)

    def stops_after(self, run_id: str, row: Row) -> bool:
        """Take in an epoch of a run that would go on, and say whether ASHA ends it."""
        running = self.running[run_id]
        running.history[row["epoch"] :] = [row]
        self._deaths.pop(run_id, None)
        self.standings[run_id] = self.standings[run_id]._replace(epochs_done=row["epoch"] + 1)
        if self._is_stopped(running.job, running.history):
            self._decide(running.job, len(running.history))
            self._mark(run_id, "pruned")
            return True
        for watcher in self.watchers:
            watcher.changed(running.job.entry)
        return False

    def end(self, run_id: str, failure: str | None = None) -> None:
        job = self.running.pop(run_id).job
        if failure is not None:
            self.folder(run_id).mark("failed", failure)
        record = self.folder(run_id).record()
        self.standings[run_id] = Standing.of(record)
        if job.rungs is not None and record.is_final:
            self._decide(job, None)
        job.leave_rungs_if_lost(self.standings[run_id].outcome)
        for watcher in self.watchers:
            watcher.ended(job.entry)

    def lose_worker(self, run_id: str, cause: str) -> None:
        self._deaths[run_id] += 1
        record = self.folder(run_id).record()
        stall = record.error if record.error and record.error.endswith(STALL_ENDING) else None
        if self._deaths[run_id] < MOST_DEATHS:
            job = self.running.pop(run_id).job
            self.orphans.append(job)
            if stall:
                self.warn(f"{job.entry.name} is tried again. {stall.splitlines()[-1]}")
                self.folder(run_id).mark("unfinished")
        else:
            summary = f"Its worker died {MOST_DEATHS} times in one epoch, perhaps out of memory."
            self.end(run_id, stall or f"{cause}\n{summary}")

    def _take_up(self, job: Job) -> Record:
        run_id = job.entry.run_id
        folder = self.folder(run_id)
        for warning in folder.mend():
            self.warn(f"{job.entry.name}: {warning}")
        if folder.record().outcome == "pruned" and job.rungs is None:
            folder.mark("unfinished")
        record = folder.record()
        if record.history or record.error:
            job.spec.describe_in(folder)
        if record.outcome == "failed":
            record.outcome = "unfinished"
        self.standings[run_id] = Standing.of(record)
        if job.rungs is not None:
            self._decisions[run_id] = self._stored_decisions.of(run_id, job.rule)
        return record

    def _replay_rungs(self, rivals: list[tuple[Job, Record]]) -> dict[str, list[int]]:
        """For each run, the counts of epochs after which ASHA would stop it."""
        arrivals = [(row, job, record) for job, record in rivals for row in record.history]
        arrivals.sort(key=lambda arrival: (arrival[0]["timestamp"], arrival[0]["epoch"]))
        stops: dict[str, list[int]] = {job.entry.run_id: [] for job, _ in rivals}
        for row, job, record in arrivals:
            epochs = row["epoch"] + 1
            if epochs == len(record.history) and record.is_final:
                job.leave_rungs_if_lost(record.outcome)
            elif self._is_stopped(job, record.history[:epochs]):
                stops[job.entry.run_id].append(epochs)
        return stops

    def _is_stopped(self, job: Job, history: list[Row]) -> bool:
        """Enters the run at its rung. A decision that was taken under this rule before stands."""
        is_stopped = job.is_stopped_after(history)
        decision = self._decisions.get(job.entry.run_id)
        if decision is None or job.rungs is None:
            return is_stopped
        return decision.stopped_after is not None and len(history) >= decision.stopped_after

    def _decide(self, job: Job, stopped_after: int | None) -> None:
        decision = Decision(rule=job.rule, stopped_after=stopped_after)
        if self._decisions.get(job.entry.run_id) != decision:
            self._decisions[job.entry.run_id] = decision
            self._stored_decisions.save(job.entry.run_id, decision)

    def _mark(self, run_id: str, outcome: Outcome) -> None:
        self.folder(run_id).mark(outcome)
        self.standings[run_id] = Standing.of(self.folder(run_id).record())
