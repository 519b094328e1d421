"""What a launch knows of its runs, and the decisions that it takes as their epochs come in."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from sweeps.asha import Rungs, standing_at_rung
from sweeps.folder import Entry
from sweeps.search.stored import Standing
from trainable.assets import RunSpec
from trainable.storage.launch import Launch
from trainable.storage.record import Row
from trainable.storage.run_folder import RunFolder

MOST_DEATHS = 3  # of a run's workers in a row, with no epoch done between them


@dataclass(frozen=True)
class Job:
    entry: Entry
    spec: RunSpec
    rungs: Rungs | None = None  # where the run faces ASHA
    objective: str = "robust"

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
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.standings: dict[str, Standing] = {}
        self.running: dict[str, Running] = {}
        self.orphans: deque[Job] = deque()  # whose workers died
        self.watchers: list[Watcher] = []
        self._deaths: Counter[str] = Counter()

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder.of_sweep(self.launch.store, run_id, self.launch)

    def enrol(self, jobs: Iterable[Job]) -> None:
        """Take up the stored state of one cell's runs, and replay their rungs in time order."""
        arrivals = []
        for job in jobs:
            if job.entry.run_id in self.standings:
                continue
            record = self.folder(job.entry.run_id).record()
            if record.outcome == "failed" or (record.outcome == "pruned" and job.rungs is None):
                record.outcome = "unfinished"
            self.standings[job.entry.run_id] = Standing.of(record)
            if job.rungs is not None:
                arrivals += [
                    (row["timestamp"], row["epoch"], job, record) for row in record.history
                ]
        for _, epoch, job, record in sorted(arrivals, key=lambda arrival: arrival[:2]):
            is_last = epoch + 1 == len(record.history)
            if is_last and record.is_final:
                job.leave_rungs_if_lost(record.outcome)
            elif job.is_stopped_after(record.history[: epoch + 1]) and is_last:
                self._mark(job.entry.run_id, "pruned")  # in case the driver died before it could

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
        if running.job.is_stopped_after(running.history):
            self._mark(run_id, "pruned")
            return True
        for watcher in self.watchers:
            watcher.changed(running.job.entry)
        return False

    def end(self, run_id: str, failure: str | None = None) -> None:
        job = self.running.pop(run_id).job
        if failure is not None:
            self.folder(run_id).mark("failed", failure)
        self.standings[run_id] = Standing.of(self.folder(run_id).record())
        job.leave_rungs_if_lost(self.standings[run_id].outcome)
        for watcher in self.watchers:
            watcher.ended(job.entry)

    def lose_worker(self, run_id: str, cause: str) -> None:
        self._deaths[run_id] += 1
        if self._deaths[run_id] < MOST_DEATHS:
            self.orphans.append(self.running.pop(run_id).job)
        else:
            summary = f"Its worker died {MOST_DEATHS} times in one epoch, perhaps out of memory."
            self.end(run_id, f"{cause}\n{summary}")

    def _mark(self, run_id: str, outcome: str) -> None:
        self.folder(run_id).mark(outcome)  # type: ignore[arg-type]
        self.standings[run_id] = Standing.of(self.folder(run_id).record())
