"""Progress on standard error: a live table on a terminal, and plain lines elsewhere."""

import statistics
import time
from collections import Counter, defaultdict, deque
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from trainable.storage.record import Row

if TYPE_CHECKING:
    from sweeps.execution.agenda import Agenda
    from sweeps.folder import Entry

_PLAIN_SECONDS, _LIVE_SECONDS = 30, 0.5  # between updates
_MOST_ROWS = 16


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def probe_text(row: Row) -> str:
    if "val_pgd" not in row:
        return "the loss or the weights are not finite"
    return f"clean {row['val_clean']:.1%}, FGSM {row['val_fgsm']:.1%}, PGD {row['val_pgd']:.1%}"


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = Live(
            console=self._console, transient=True, auto_refresh=False, redirect_stdout=False
        )
        self._started = self._shown = time.monotonic()
        self._agenda: Agenda | None = None
        self._most_at_once = 0
        self._outcomes: Counter[str] = Counter()
        self._last_epoch: dict[str, float] = {}  # when it came in, by run
        self._paces: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=50))  # s, by cell

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        self._live.stop()

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def warn(self, line: str) -> None:
        self.say(f"warning: {line}")

    def follow(self, agenda: "Agenda") -> None:
        self._agenda = agenda
        agenda.board.watchers.append(self)

    def changed(self, entry: "Entry") -> None:
        now = time.monotonic()
        if entry.run_id in self._last_epoch:
            self._paces[entry.cell.name].append(now - self._last_epoch[entry.run_id])
        self._last_epoch[entry.run_id] = now
        self._most_at_once = max(self._most_at_once, len(self._last_epoch))

    def ended(self, entry: "Entry") -> None:
        assert self._agenda is not None
        self.changed(entry)
        del self._last_epoch[entry.run_id]
        standing = self._agenda.board.standings[entry.run_id]
        self._outcomes[standing.outcome] += 1
        line = f"{entry.name}: {standing.outcome} after {standing.epochs_done} epochs"
        if standing.outcome != "failed":
            line += f"; validation clean {standing.clean:.1%}, PGD {standing.robust:.1%}"
        self.say(line)

    def tick(self) -> None:
        if self._is_due():
            self._show(self._summary(), self._table() if self._console.is_terminal else "")

    def testing(self, done: int, total: int) -> None:
        if self._is_due() or done == total:
            self._show(f"{self._elapsed()}  tested {done} of {total} chunks of images", "")

    def _is_due(self) -> bool:
        interval = _LIVE_SECONDS if self._console.is_terminal else _PLAIN_SECONDS
        return time.monotonic() - self._shown >= interval

    def _show(self, summary: str, table: RenderableType) -> None:
        self._shown = time.monotonic()
        if self._console.is_terminal:
            self._live.update(Group(table, Text(summary, "bold")), refresh=True)
        else:
            self.say(summary)

    def _elapsed(self) -> str:
        return duration(time.monotonic() - self._started)

    def _summary(self) -> str:
        assert self._agenda is not None
        training = min(self._most_at_once, len(self._agenda.board.running))
        counts = {"training": training, **self._outcomes}
        left, eta = self._agenda.epochs_left(), "not yet known"
        if paces := {cell: statistics.fmean(seen) for cell, seen in self._paces.items()}:
            usual = statistics.fmean(paces.values())
            work = sum(epochs * paces.get(cell, usual) for cell, epochs in left.items())
            eta = duration(work / max(1, training))
        states = ", ".join(f"{count} {state}" for state, count in counts.items())
        return f"{self._elapsed()}  {states}; {sum(left.values()):.0f} epochs left, ETA {eta}"

    def _table(self) -> Table:
        assert self._agenda is not None
        table = Table(box=None)
        table.add_column("run", overflow="ellipsis", no_wrap=True)
        for title in ("epoch", "clean", "FGSM", "PGD"):
            table.add_column(title, justify="right", min_width=5)
        for running in list(self._agenda.board.running.values())[:_MOST_ROWS]:
            row = running.history[-1] if running.history else {}
            probe = [
                f"{row[key]:.1%}" for key in ("val_clean", "val_fgsm", "val_pgd") if key in row
            ]
            epochs = f"{len(running.history)}/{running.job.spec.settings.epochs}"
            table.add_row(Text(running.job.entry.name), epochs, *probe)
        return table
