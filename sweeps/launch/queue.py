"""The queue of a launch, which says which run starts next and how much time is left."""

import math
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Protocol

from blacksmith.common.storage.record import Row
from blacksmith.sweeps.launch.state import QueuedRun, SweepState
from blacksmith.sweeps.search.asha import Rungs
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredCell
from blacksmith.sweeps.sweep_file.plan import Cell
from blacksmith.sweeps.sweep_file.schema import Sweep

_RECENT_EPOCHS = 50  # of a cell, whose times give its pace
_ESTIMATE_SECONDS = 1  # between estimates of the time left, since each visits every waiting run


class CellQueue(Protocol):
    """The runs of one cell: a grid's seeds, or a search's candidates."""

    name: str

    def next_run(self) -> QueuedRun | None:
        """Return the next run, or None while the cell waits for others and when it is done."""

    def is_done(self) -> bool:
        """Return whether the cell will never hand out another run."""

    def epochs_left(self) -> float:
        """Estimate the epochs of the runs that have not started."""

    def note_time(self, seconds: float, epochs: int) -> None:
        """Take in the time that a device has spent on one of the cell's runs."""


class GridCell:
    """A cell that runs once for each seed."""

    def __init__(self, state: SweepState, sweep: Sweep, cell: Cell, stored: StoredCell) -> None:
        self.name = cell.name
        self._state = state
        rungs = Rungs(sweep.asha_settings) if sweep.asha_settings else None
        runs = []
        for seed in sweep.seeds:
            spec = cell.spec.with_seed(seed)
            runs.append(QueuedRun(Entry(spec.id, stored, seed), spec, rungs))
        state.load_runs(runs)
        self._waiting = deque(run for run in runs if state.is_open(run.id))

    def next_run(self) -> QueuedRun | None:
        while self._waiting:
            if self._state.is_open((run := self._waiting.popleft()).id):  # unless it is cancelled
                return run
        return None

    def is_done(self) -> bool:
        return not self._waiting

    def epochs_left(self) -> float:
        return sum(map(self._state.epochs_left, self._waiting))

    def note_time(self, seconds: float, epochs: int) -> None:
        pass  # a grid has no budget


class RunQueue:
    """Hands out runs. Cells take turns, so a table fills evenly and each search learns between."""

    def __init__(self, state: SweepState, cells: Sequence[CellQueue], device_share: float) -> None:
        self.state = state
        self.device_share = device_share  # that one run has
        self._cells = deque(cells)
        self._by_name = {cell.name: cell for cell in cells}
        self._paces: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT_EPOCHS))
        self._arrived: dict[str, float] = {}  # by run, when its latest epoch came in
        self._estimated = -math.inf
        self.most_at_once = 0  # runs that have been seen to train

    def next_run(self) -> QueuedRun | None:
        """Return the next run, or None if none can start until another has ended."""
        self.state.look_at_requests()
        if self.state.is_paused:
            return None
        if self.state.to_retry:
            self._arrived.pop(self.state.to_retry[0].id, None)
            return self.state.to_retry.popleft()
        for _ in range(len(self._cells)):
            self._cells.rotate(-1)
            if (run := self._cells[-1].next_run()) is not None:
                return run
        return None

    def is_done(self) -> bool:
        if self.state.running:
            return False
        has_work = self.state.to_retry or not all(cell.is_done() for cell in self._cells)
        return self.state.is_paused or not has_work

    def note_time(self, run_id: str, result: Row) -> None:
        """Charge what a result of the Trainable took to the run's cell."""
        cell = self._by_name[self.state.started[run_id].cell.name]
        is_new = result.get("epoch", -1) >= self.state.statuses[run_id].epochs_done
        cell.note_time(result.get("time_this_iter_s", 0.0) * self.device_share, int(is_new))

    def epochs_left(self) -> dict[str, float]:
        """Estimate the epochs that are left, by the name of the cell."""
        left = {cell.name: cell.epochs_left() for cell in self._cells}
        for run in [*self.state.to_retry, *self.state.running.values()]:
            name = run.entry.cell.name
            left[name] = left.get(name, 0) + self.state.epochs_left(run)
        return left

    def note_epoch(self, run_id: str, result: Row) -> None:
        """Take in an epoch, and update the time left that the launch announces."""
        state = self.state
        self.note_time(run_id, result)
        state.note_epoch(run_id, result)
        now = time.monotonic()
        if run_id in self._arrived:
            self._paces[state.started[run_id].cell.name].append(now - self._arrived[run_id])
        self._arrived[run_id] = now
        self.most_at_once = max(self.most_at_once, sum(r in self._arrived for r in state.running))
        if self._paces and now - self._estimated >= _ESTIMATE_SECONDS:
            self._estimated = now
            paces = {cell: statistics.fmean(seen) for cell, seen in self._paces.items()}
            usual = statistics.fmean(paces.values())
            work = sum(left * paces.get(cell, usual) for cell, left in self.epochs_left().items())
            state.launch.seconds_left = work / max(1, min(self.most_at_once, len(state.running)))
