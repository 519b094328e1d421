"""Shows a launch's training: a line as each run ends, a live table, and the time left."""

import statistics
import time
from collections import Counter, defaultdict, deque
from typing import Any

from ray.tune.experiment import Trial
from rich.table import Table
from rich.text import Text

from sweeps.console import Console, duration
from sweeps.launch.queue import RunQueue
from sweeps.tune.callbacks import LaunchCallback
from trainable.storage.record import Row

_MOST_ROWS = 16
_PROBE_COLUMNS = ("val_clean", "val_fgsm", "val_pgd", "val_short_cascade")
_RECENT_EPOCHS = 50  # of a cell, whose times give its pace


class ProgressCallback(LaunchCallback):
    """Follows the results that Tune hands over, and writes to the console."""

    def __init__(self, queue: RunQueue, console: Console) -> None:
        self._queue = queue
        self._state = queue.state
        self._console = console
        self._most_at_once = 0
        self._outcomes: Counter[str] = Counter()
        self._latest: dict[str, Row] = {}  # by run
        self._arrived: dict[str, float] = {}  # when that result came in
        self._paces: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT_EPOCHS))

    def on_trial_result(self, trial: Trial, result: Row, **_: Any) -> None:
        run_id = trial.config["run_id"]
        now = time.monotonic()
        if run_id in self._arrived:
            cell = self._state.started[run_id].cell.name
            self._paces[cell].append(now - self._arrived[run_id])
        self._latest[run_id] = result
        self._arrived[run_id] = now
        self._most_at_once = max(self._most_at_once, len(self._arrived))

    def on_trial_complete(self, trial: Trial, **_: Any) -> None:
        run_id = trial.config["run_id"]
        self._latest.pop(run_id, None)
        self._arrived.pop(run_id, None)
        if self._state.is_open(run_id):  # it will be tried again
            return
        status = self._state.statuses[run_id]
        self._outcomes[status.outcome] += 1
        name = self._state.started[run_id].name
        line = f"{name}: {status.outcome} after {status.epochs_done} epochs"
        if status.outcome != "failed":
            line += f"; validation clean {status.clean:.1%}, PGD {status.pgd:.1%}"
            if status.short_cascade is not None:
                line += f", short cascade {status.short_cascade:.1%}"
        self._console.say(line)

    on_trial_error = on_trial_complete

    def on_step_end(self, **_: Any) -> None:
        if self._console.is_due():
            self._console.show(self._summary(), self._table())

    def _summary(self) -> str:
        training = min(self._most_at_once, len(self._state.running))
        counts = {"training": training, **self._outcomes}
        states = ", ".join(f"{count} {state}" for state, count in counts.items())
        left = self._queue.epochs_left()
        eta = "not yet known"
        if paces := {cell: statistics.fmean(seen) for cell, seen in self._paces.items()}:
            usual = statistics.fmean(paces.values())
            work = sum(epochs * paces.get(cell, usual) for cell, epochs in left.items())
            eta = duration(work / max(1, training))
        return f"{states}; {sum(left.values()):.0f} epochs left, ETA {eta}"

    def _table(self) -> Table:
        table = Table(box=None)
        table.add_column("run", overflow="ellipsis", no_wrap=True)
        for title in ("epoch", "clean", "FGSM", "PGD", "cascade"):
            table.add_column(title, justify="right", min_width=5)
        for run in list(self._state.running.values())[:_MOST_ROWS]:
            row = self._latest.get(run.id, {})
            probe = [f"{row[key]:.1%}" for key in _PROBE_COLUMNS if key in row]
            epochs = f"{self._state.statuses[run.id].epochs_done}/{run.spec.settings.epochs}"
            table.add_row(Text(run.entry.name), epochs, *probe)
        return table
