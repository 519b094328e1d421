"""Which run starts next."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

from sweeps.asha import Rungs
from sweeps.execution.board import Board, Job
from sweeps.folder import Entry, StoredCell
from sweeps.spec.plan import Cell
from sweeps.spec.schema import Sweep


class CellWork(Protocol):
    name: str

    def next_job(self) -> Job | None:
        """None while it waits for runs that have started, and when it is done."""

    def is_done(self) -> bool: ...

    def epochs_left(self) -> float:
        """An estimate."""


class GridCell:
    def __init__(self, board: Board, sweep: Sweep, cell: Cell, stored: StoredCell) -> None:
        self.name, self._board = cell.name, board
        rungs = Rungs(sweep.halving) if sweep.halving else None
        specs = [cell.spec.with_seed(seed) for seed in sweep.seeds]
        jobs = [Job(Entry(spec.id, stored, spec.settings.seed), spec, rungs) for spec in specs]
        board.enrol(jobs)
        self._waiting = deque(job for job in jobs if board.is_open(job.entry.run_id))

    def next_job(self) -> Job | None:
        return self._waiting.popleft() if self._waiting else None

    def is_done(self) -> bool:
        return not self._waiting

    def epochs_left(self) -> float:
        return sum(epochs_left(self._board, job) for job in self._waiting)


def epochs_left(board: Board, job: Job) -> int:
    return max(0, job.spec.settings.epochs - board.standings[job.entry.run_id].epochs_done)


class Agenda:
    """Cells take turns, so that a table fills evenly and each search learns between its draws."""

    def __init__(self, board: Board, cells: Sequence[CellWork]) -> None:
        self.board = board
        self._cells = deque(cell for cell in cells if not cell.is_done())

    def next_job(self) -> Job | None:
        if self.board.orphans:
            return self.board.orphans.popleft()
        for _ in range(len(self._cells)):
            cell = self._cells.popleft()
            job = cell.next_job()
            if job is not None or not cell.is_done():
                self._cells.append(cell)
            if job is not None:
                return job
        return None

    def is_done(self) -> bool:
        return not (self._cells or self.board.orphans or self.board.running)

    def epochs_left(self) -> dict[str, float]:
        """By cell."""
        left = {cell.name: cell.epochs_left() for cell in self._cells}
        for job in [*self.board.orphans, *(running.job for running in self.board.running.values())]:
            name = job.entry.cell.name
            left[name] = left.get(name, 0) + epochs_left(self.board, job)
        return left
