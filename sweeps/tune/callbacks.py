"""What `blacksmith run` adds to its Tuner: interrupts, warnings, and MLflow."""

from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from sweeps.interrupts import check_interrupt
from sweeps.launch.state import SweepState
from sweeps.tracking.mirror import Mirror
from trainable.redaction import redacted


class LaunchCallback(tune.Callback):
    """A callback that holds parts of a launch, which stay out of the Tuner's pickle of it."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class SweepCallback(LaunchCallback):
    """Ends the launch on an interrupt, and passes on what workers and Ray say of a run."""

    def __init__(self, state: SweepState) -> None:
        self._state = state

    def on_step_end(self, **_: Any) -> None:
        check_interrupt()

    def on_trial_result(self, result: dict[str, Any], **_: Any) -> None:
        if "warning" in result:
            self._state.warn(result["warning"])

    def on_trial_error(self, trial: Trial, **_: Any) -> None:
        """The searcher is told that a worker died, but only callbacks are told why."""
        run_id = trial.config["run_id"]
        # `trial.get_error` reads a copy of this file that Tune makes only later.
        file = Path(trial.local_path) / "error.txt"
        if self._state.statuses[run_id].outcome == "failed" and file.is_file():
            folder = self._state.folder(run_id)
            cause = redacted(file.read_text("utf-8").strip())
            folder.mark("failed", f"{cause}\n{folder.record().error}")


class MlflowCallback(LaunchCallback):
    """Tells MLflow's thread which runs have changed, so it never blocks or raises."""

    def __init__(self, state: SweepState, mirror: Mirror) -> None:
        self._state = state
        self._mirror = mirror

    def on_trial_result(self, trial: Trial, **_: Any) -> None:
        self._mirror.changed(self._state.started[trial.config["run_id"]])

    on_trial_complete = on_trial_result
    on_trial_error = on_trial_result
