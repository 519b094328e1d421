"""Which run starts next."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

from sweeps.launch.state import QueuedRun, SweepState
from sweeps.search.asha import Rungs
from sweeps.storage.sweep_folder import Entry, StoredCell
from sweeps.sweep_file.plan import Cell
from sweeps.sweep_file.schema import Sweep


class CellQueue(Protocol):
    """The runs of one cell: a grid's seeds, or a search's candidates."""

    name: str

    def next_run(self) -> QueuedRun | None:
        """None while it waits for runs that have started, and when it is done."""

    def is_done(self) -> bool:
        """Whether it will never hand out another run."""

    def epochs_left(self) -> float:
        """An estimate, for the runs that have not started."""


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
        return self._waiting.popleft() if self._waiting else None

    def is_done(self) -> bool:
        return not self._waiting

    def epochs_left(self) -> float:
        return sum(map(self._state.epochs_left, self._waiting))


class RunQueue:
    """Hands out runs. Cells take turns, so a table fills evenly and each search learns between."""

    def __init__(self, state: SweepState, cells: Sequence[CellQueue]) -> None:
        self.state = state
        self._cells = deque(cell for cell in cells if not cell.is_done())

    def next_run(self) -> QueuedRun | None:
        """None when no run can start until another has ended."""
        if self.state.to_retry:
            return self.state.to_retry.popleft()
        for _ in range(len(self._cells)):
            cell = self._cells.popleft()
            run = cell.next_run()
            if run is not None or not cell.is_done():
                self._cells.append(cell)
            if run is not None:
                return run
        return None

    def is_done(self) -> bool:
        return not (self._cells or self.state.to_retry or self.state.running)

    def epochs_left(self) -> dict[str, float]:
        """An estimate, by the name of the cell."""
        left = {cell.name: cell.epochs_left() for cell in self._cells}
        for run in [*self.state.to_retry, *self.state.running.values()]:
            name = run.entry.cell.name
            left[name] = left.get(name, 0) + self.state.epochs_left(run)
        return left
