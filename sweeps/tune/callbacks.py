"""What `blacksmith run` adds to its Tuner: interrupts, warnings, and MLflow."""

from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from blacksmith.common.words import redacted
from blacksmith.sweeps.interrupts import check_interrupt
from blacksmith.sweeps.launch.state import SweepState
from blacksmith.sweeps.tracking.mirror import Mirror


class LaunchCallback(tune.Callback):
    """A callback that holds parts of a launch, which stay out of the Tuner's pickle of it."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class SweepCallback(LaunchCallback):
    """Ends the launch on an interrupt, and passes on each run's news to the user and to MLflow."""

    def __init__(self, state: SweepState, mirror: Mirror) -> None:
        self._state = state
        self._mirror = mirror

    def on_step_end(self, **_: Any) -> None:
        check_interrupt()

    def on_trial_result(self, trial: Trial, result: dict[str, Any], **_: Any) -> None:
        self._mirror.changed(self._state.started[trial.config["run_id"]])
        if "warning" in result:
            self._state.warn(result["warning"])

    def on_trial_complete(self, trial: Trial, **_: Any) -> None:
        self._mirror.changed(self._state.started[trial.config["run_id"]])

    def on_trial_error(self, trial: Trial, **_: Any) -> None:
        """Store why a worker died, which Tune tells callbacks and does not tell the searcher."""
        run_id = trial.config["run_id"]
        # `trial.get_error` reads a copy of this file that Tune makes only later.
        file = Path(trial.local_path) / "error.txt"
        if self._state.statuses[run_id].outcome == "failed" and file.is_file():
            folder = self._state.folder(run_id)
            cause = redacted(file.read_text("utf-8").strip())
            folder.mark("failed", f"{cause}\n{folder.record().error}")
        self._mirror.changed(self._state.started[trial.config["run_id"]])
