"""Shows a launch's training: a line as each run ends, a live table, and the time left."""

from collections import Counter
from typing import Any

from ray.tune.experiment import Trial
from rich.table import Table
from rich.text import Text

from blacksmith.common.storage.record import Row
from blacksmith.sweeps.console import Console, duration
from blacksmith.sweeps.launch.queue import RunQueue
from blacksmith.sweeps.tune.callbacks import LaunchCallback

_MOST_ROWS = 16
_PROBE_COLUMNS = ("val_clean", "val_fgsm", "val_pgd", "val_short_cascade")


class ProgressCallback(LaunchCallback):
    """Follows the results that Tune hands over, and writes to the console."""

    def __init__(self, queue: RunQueue, console: Console) -> None:
        self._queue = queue
        self._state = queue.state
        self._console = console
        self._outcomes: Counter[str] = Counter()
        self._latest: dict[str, Row] = {}  # by run

    def on_trial_result(self, trial: Trial, result: Row, **_: Any) -> None:
        self._latest[trial.config["run_id"]] = result

    def on_trial_complete(self, trial: Trial, **_: Any) -> None:
        run_id = trial.config["run_id"]
        self._latest.pop(run_id, None)
        if self._state.is_open(run_id):  # it will be tried again
            return
        status = self._state.statuses[run_id]
        outcome = "cancelled" if status.is_cancelled else status.outcome
        self._outcomes[outcome] += 1
        name = self._state.started[run_id].name
        line = f"{name}: {outcome} after {status.epochs_done} epochs"
        if outcome not in ("failed", "cancelled"):
            line += f"; validation clean {status.clean:.1%}, PGD {status.pgd:.1%}"
            if status.short_cascade is not None:
                line += f", short cascade {status.short_cascade:.1%}"
        self._console.say(line)

    on_trial_error = on_trial_complete

    def on_step_end(self, trials: list[Trial], **_: Any) -> None:
        if self._console.is_due():
            training = sum(trial.status == Trial.RUNNING for trial in trials)
            self._console.show(self._summary(training), self._table())

    def _summary(self, training: int) -> str:
        counts = {"training": training, **self._outcomes}
        states = ", ".join(f"{count} {state}" for state, count in counts.items())
        left = self._queue.epochs_left()
        seconds = self._state.launch.seconds_left
        eta = "not yet known" if seconds is None else duration(seconds)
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
