"""What a launch knows of its runs, and what it stores as they begin and end."""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from blacksmith.common.errors import StorageError
from blacksmith.common.storage.launch import Launch
from blacksmith.common.storage.record import Cause, Outcome, Record, Row, latest_with_totals
from blacksmith.common.storage.requests import Requests
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.words import last_line
from blacksmith.sweeps.search.asha import Decision, Decisions, Rungs
from blacksmith.sweeps.storage.scores import Goal, RunStatus
from blacksmith.sweeps.storage.sweep_folder import Entry
from blacksmith.trainable.evaluation.results import read_results
from blacksmith.trainable.run.assets import RunSpec
from blacksmith.trainable.runtime.graphs import SPOILT_BEFORE

MOST_DEATHS = 3  # of a run's workers in a row, with no epoch done between them
_LOOK_SECONDS = 1  # between looks at what users have asked for


@dataclass(frozen=True)
class QueuedRun:
    """A run that the sweep asks for."""

    entry: Entry
    spec: RunSpec
    rungs: Rungs | None = None  # where the run faces ASHA
    goal: Goal | None = None  # of its search, which needs the run's figure once it has ended

    @property
    def id(self) -> str:
        return self.entry.run_id


class SweepState:
    """The status of every run that a launch has looked at. The run folders are the record."""

    def __init__(self, launch: Launch, warn: Callable[[str], None]) -> None:
        self.launch = launch
        self.warn = warn
        self.statuses: dict[str, RunStatus] = {}
        self.running: dict[str, QueuedRun] = {}
        self.started: dict[str, Entry] = {}  # in this launch, whether they have ended or not
        self.to_retry: deque[QueuedRun] = deque()  # whose workers died
        self.eager_because: dict[str, str] = {}  # for the runs that are tried again without graphs
        # Those that no run folder shows, such as of a score: the cause, by the name of the run.
        self.unrecorded_failures: dict[str, str] = {}
        self.requests = Requests(launch.store)
        self._looked = time.monotonic()
        self._loaded: dict[str, QueuedRun] = {}
        self._deaths: Counter[str] = Counter()
        self._decisions = Decisions(launch.store)

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder.of_sweep(self.launch.store, run_id, self.launch)

    def load_runs(self, runs: Sequence[QueuedRun]) -> None:
        """Read and mend the folders of one cell's runs, and replay their rungs in time order."""
        rivals = []
        for run in runs:
            self._loaded[run.id] = run
            if run.id not in self.statuses:
                record = self._load(run)
                if run.rungs is not None:
                    rivals.append((run, record))
        stops = _replay_rungs(rivals)
        for run, record in rivals:
            epochs = len(record.history)
            if record.is_final:
                self._decide(run, None)
            # Pruned under another rule, it stays so only if this one stops it too. And one that
            # was stopped in its last epoch is pruned, though the driver died before it could be.
            elif epochs in stops[run.id] or (record.outcome == "pruned" and stops[run.id]):
                self._decide(run, epochs)
                self._mark(run.id, "pruned")
            elif record.outcome == "pruned":
                self._mark(run.id, "unfinished")
        for run in runs:
            self._heed_cancellation(run.id)

    def look_at_requests(self, at_once: bool = False) -> None:
        """Read what users have asked for. A run in training is ended by its own worker."""
        if at_once or time.monotonic() - self._looked >= _LOOK_SECONDS:
            self.requests = Requests(self.launch.store)
            self._looked = time.monotonic()
            for run_id in self.statuses.keys() - self.running.keys():
                self._heed_cancellation(run_id)
            self.to_retry = deque(run for run in self.to_retry if self.is_open(run.id))

    @property
    def is_paused(self) -> bool:
        return self.requests.is_paused(self.launch.id)

    def is_open(self, run_id: str) -> bool:
        """Return whether the run has epochs left to train, or is still to be scored."""
        return self.statuses[run_id].outcome == "unfinished" or self._lacks_score(run_id)

    def can_start(self, run_id: str) -> bool:
        is_to_retry = any(run.id == run_id for run in self.to_retry)
        return self.is_open(run_id) and run_id not in self.running and not is_to_retry

    def epochs_left(self, run: QueuedRun) -> int:
        return max(0, run.spec.settings.epochs - self.statuses[run.id].epochs_done)

    def start(self, run: QueuedRun) -> None:
        if run.id not in self.started:
            run.spec.describe_in(self.folder(run.id))
        self.running[run.id] = run
        self.started[run.id] = run.entry

    def note_epoch(self, run_id: str, result: Row) -> None:
        """Take in an epoch of a run that goes on."""
        self._deaths.pop(run_id, None)
        self.statuses[run_id] = self.statuses[run_id]._replace(epochs_done=result["epoch"] + 1)

    def end(self, run_id: str, failure: str | None = None) -> None:
        """Take in a run's ending. One that is not final and has not failed was pruned."""
        run = self.running.pop(run_id)
        folder = self.folder(run_id)
        if run.rungs is not None and run_id in run.rungs.decisions and failure is None:
            self._decide(run, run.rungs.decisions[run_id])
        folder.mark("pruned" if failure is None else "failed", failure)
        record = folder.record()
        self._note_status(run, record)
        if self._lacks_score(run_id):
            # Its record stays final, so the next launch only scores it again.
            self.statuses[run_id] = self.statuses[run_id]._replace(outcome="failed")
            if failure is not None:  # a test that failed is tried again in the testing stage
                self.unrecorded_failures[f"{run.entry.name} (its score)"] = last_line(failure)
        if run.rungs is not None and record.is_final:
            self._decide(run, None)
            run.rungs.note_ending(run_id, record.outcome, run.spec.settings.on_collapse)
        self.look_at_requests(at_once=True)  # before the launch can take itself to be done

    def halt(self, run_id: str) -> None:
        """Take in a run whose worker has stopped at a user's request. Its folder stays as it is."""
        self._note_status(self.running.pop(run_id), self.folder(run_id).record())
        self.look_at_requests(at_once=True)

    def lose_worker(self, run_id: str) -> None:
        """Queue the run again, or fail it if its workers keep dying in one epoch."""
        record = self.folder(run_id).record()
        stall = record.error if record.cause == Cause.STALLED else None
        if record.cause == Cause.SPOILT_GPU:
            self._lose_gpu(run_id, record.error)
        elif not self._queue_again(run_id, stall):
            summary = f"Its worker died {MOST_DEATHS} times in one epoch, perhaps out of memory."
            self.end(run_id, stall or summary)
        elif stall:
            self.folder(run_id).mark("unfinished")

    def lose_storage(self, run_id: str, cause: str) -> None:
        """Queue the run again. Only an error that the driver meets too ends the launch."""
        self.launch.check_writable()
        if self._queue_again(run_id, cause):
            return
        name = self.running[run_id].entry.name
        try:
            self.end(run_id, cause)
        except StorageError:  # in this run's folder alone
            self.statuses[run_id] = self.statuses[run_id]._replace(outcome="failed")
            self.unrecorded_failures[name] = cause

    def _lose_gpu(self, run_id: str, error: str | None) -> None:
        if run_id in self.eager_because:  # then it is the run's own fault, as any exception is
            self.end(run_id, error)
            return
        self.eager_because[run_id] = SPOILT_BEFORE
        self.folder(run_id).mark("unfinished")
        self.to_retry.append(self.running.pop(run_id))

    def _queue_again(self, run_id: str, cause: str | None) -> bool:
        self._deaths[run_id] += 1
        if self._deaths[run_id] >= MOST_DEATHS:
            return False
        if self._deaths[run_id] == MOST_DEATHS - 1:  # a graph may be what kills them
            self.eager_because.setdefault(run_id, "its earlier workers died")
        run = self.running.pop(run_id)
        self.to_retry.append(run)
        if cause:
            self.warn(f"{run.entry.name} is tried again. {cause.splitlines()[-1]}")
        return True

    def _lacks_score(self, run_id: str) -> bool:
        run, status = self._loaded[run_id], self.statuses[run_id]
        is_due = run.goal is not None and run.goal.is_due(status, run.entry.role == "confirm")
        return is_due and status.outcome != "unfinished"

    def _note_status(self, run: QueuedRun, record: Record) -> None:
        is_tested = record.is_final and run.entry.role == "confirm"
        results = read_results(self.folder(run.id), record)[0] if is_tested else []
        self.statuses[run.id] = RunStatus.of(record, results)

    def _heed_cancellation(self, run_id: str) -> None:
        if self.requests.is_cancelled(run_id):
            self.statuses[run_id] = self.statuses[run_id].cancelled()

    def _load(self, run: QueuedRun) -> Record:
        folder = self.folder(run.id)
        for warning in folder.mend():
            self.warn(f"{run.entry.name}: {warning}")
        record = folder.record()
        if record.history or record.error:
            run.spec.describe_in(folder)
        if record.outcome == "pruned" and run.rungs is None:
            folder.mark("unfinished")
            record.outcome = "unfinished"
        if record.outcome == "failed":
            record.outcome = "unfinished"
        self._note_status(run, record)
        if run.rungs is not None and (decision := self._decisions.of(run.id, run.rungs.rule)):
            run.rungs.decisions[run.id] = decision.stopped_after
        return record

    def _decide(self, run: QueuedRun, stopped_after: int | None) -> None:
        assert run.rungs is not None
        run.rungs.decisions[run.id] = stopped_after
        decision = Decision(rule=run.rungs.rule, stopped_after=stopped_after)
        if self._decisions.of(run.id, run.rungs.rule) != decision:
            self._decisions.save(run.id, decision)

    def _mark(self, run_id: str, outcome: Outcome) -> None:
        self.folder(run_id).mark(outcome)
        self.statuses[run_id] = RunStatus.of(self.folder(run_id).record())


def _replay_rungs(rivals: list[tuple[QueuedRun, Record]]) -> dict[str, list[int]]:
    """Return, for each run, the counts of epochs after which ASHA would stop it."""
    arrivals = []
    for run, record in rivals:
        arrivals += [(row, run, record) for row in record.history]
    arrivals.sort(key=lambda arrival: (arrival[0]["timestamp"], arrival[0]["epoch"]))
    stops: dict[str, list[int]] = {run.id: [] for run, _ in rivals}
    for row, run, record in arrivals:
        assert run.rungs is not None
        settings = run.spec.settings
        epochs = row["epoch"] + 1
        if epochs == len(record.history) and record.is_final:
            run.rungs.note_ending(run.id, record.outcome, settings.on_collapse)
            continue
        result = latest_with_totals(record.history[:epochs], settings.epochs)
        if run.rungs.stops_after(run.id, result):
            stops[run.id].append(epochs)
    return stops
