"""Trains a sweep's runs in a Ray Tuner, built from the parts that a user's own Tuner can take.

Each launch is a fresh Tune experiment. The run folders are the record, so Tune restores nothing.
"""

import tempfile
import warnings
from collections.abc import Callable
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from blacksmith.common.storage.launch import Launch
from blacksmith.common.storage.requests import Requests
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.execution.cluster import Allocation, WaitNotice
from blacksmith.sweeps.execution.ray_session import environment
from blacksmith.sweeps.interrupts import sigterm_as_notice
from blacksmith.sweeps.launch.opening import OpenSweep
from blacksmith.sweeps.tracking.mirror import Mirror
from blacksmith.sweeps.tune.callbacks import LaunchCallback, SweepCallback
from blacksmith.sweeps.tune.progress import ProgressCallback
from blacksmith.sweeps.tune.scheduler import AshaScheduler
from blacksmith.sweeps.tune.searcher import LaunchSearcher

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would return as if the sweep had finished
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # a worker waits for ASHA's word after every epoch
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _WaitCallback(LaunchCallback):
    def __init__(self, notice: WaitNotice) -> None:
        self._notice = notice
        self._placed: set[str] = set()  # the ids of trials

    def on_trial_start(self, trial: Trial, **_: Any) -> None:
        self._placed.add(trial.trial_id)

    def on_trial_complete(self, trial: Trial, **_: Any) -> None:
        self._placed.discard(trial.trial_id)

    on_trial_error = on_trial_complete

    def on_step_end(self, **_: Any) -> None:
        self._notice.update(has_a_place=bool(self._placed))


class _NoticeCallback(LaunchCallback):
    """Pauses the launch once a notice of pre-emption has come."""

    def __init__(self, has_come: Callable[[], bool], launch: Launch, console: Console) -> None:
        self._has_come = has_come
        self._launch = launch
        self._console = console
        self._has_paused = False

    def on_step_end(self, **_: Any) -> None:
        if self._has_come() and not self._has_paused:
            self._has_paused = True
            Requests(self._launch.store).pause(self._launch.id)
            self._console.say("SIGTERM: ending once the epochs in training are stored")


def train_all(sweep: OpenSweep, allocation: Allocation, mirror: Mirror, console: Console) -> None:
    """Train until the sweep's queue is empty and every run has ended."""
    # One run waits beyond the slots, because Tune keeps an idle actor only for a waiting run.
    spare = int(allocation.is_full_at_slots)
    searcher = LaunchSearcher(sweep)
    resources = {"cpu": allocation.cpu, "gpu": allocation.gpu}
    tune_config = tune.TuneConfig(
        search_alg=searcher,
        scheduler=AshaScheduler.of(sweep),
        num_samples=-1,
        max_concurrent_trials=allocation.slots + spare,
        reuse_actors=True,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    callbacks = [
        SweepCallback(sweep.state, mirror),
        ProgressCallback(sweep.queue, console),
        _WaitCallback(WaitNotice(allocation, console)),
    ]
    most_waiting = allocation.most_waiting + spare
    with (
        environment(_TUNE_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(most_waiting)}),
        tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch,
        warnings.catch_warnings(action="ignore"),
        sigterm_as_notice(sweep.plan.sweep.resources.notice_minutes) as has_come,
    ):
        callbacks.append(_NoticeCallback(has_come, sweep.state.launch, console))
        run_config = tune.RunConfig(
            storage_path=scratch,
            callbacks=callbacks,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        )
        trainable = tune.with_resources(searcher.trainable(allocation.device), resources)
        tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()
