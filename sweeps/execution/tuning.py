"""Lets Ray Tune place and step the runs that the agenda hands out.

Each launch is a fresh Tune experiment. The run folders are the record, so Tune restores nothing.
"""

import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweeps.execution.agenda import Agenda
from sweeps.execution.cluster import Allocation
from sweeps.interrupts import check_interrupt
from trainable.assets import Assets
from trainable.errors import StorageError
from trainable.evaluation.settings import Attack
from trainable.redaction import redacted
from trainable.tune import SweepTrainable

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would return as if the sweep had finished
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # a worker waits for ASHA's word after every epoch
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Searcher(Searcher):
    def __init__(self, agenda: Agenda, slots: int) -> None:
        super().__init__(metric="val_pgd", mode="max")
        self._agenda, self._slots = agenda, slots

    def suggest(self, trial_id: str) -> Any:
        # One run waits beyond the slots, because Tune keeps an idle actor only for a waiting run.
        job = self._agenda.next_job() if len(self._agenda.board.running) <= self._slots else None
        if job is None:
            return Searcher.FINISHED if self._agenda.is_done() else None
        self._agenda.board.start(job)
        return {"run_id": job.entry.run_id, "is_tested": job.entry.role != "search"}

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """The scheduler hears of it too, and with the cause."""

    def save(self, checkpoint_path: str) -> None:
        raise NotImplementedError  # which Tune takes to mean that there is nothing to save


class _Scheduler(FIFOScheduler):
    def __init__(self, agenda: Agenda, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._board, self._warn = agenda.board, warn

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        for warning in result["warnings"]:
            self._warn(warning)
        is_stopped = self._board.stops_after(trial.config["run_id"], dict(result["row"]))
        return self.STOP if is_stopped else self.CONTINUE


class _Events(tune.Callback):
    def __init__(self, agenda: Agenda, tick: Callable[[], None]) -> None:
        self._board, self._tick = agenda.board, tick
        self.halt: str | None = None

    def on_step_end(self, **_: Any) -> None:
        check_interrupt()
        if self.halt:
            raise StorageError(self.halt)
        self._tick()

    def on_trial_complete(self, trial: Trial, **_: Any) -> None:
        self.halt = self.halt or trial.last_result.get("halt")
        if not self.halt:
            self._board.end(trial.config["run_id"], trial.last_result.get("failure"))

    def on_trial_error(self, trial: Trial, **_: Any) -> None:
        if trial.config["run_id"] in self._board.running:
            self._board.lose_worker(trial.config["run_id"], redacted(str(trial.get_error())))


def train_all(
    agenda: Agenda,
    assets: Assets,
    attacks: Sequence[Attack],
    allocation: Allocation,
    tick: Callable[[], None],
    warn: Callable[[str], None],
) -> None:
    shared = {"assets": assets, "launch": agenda.board.launch, "device": allocation.device}
    shared["stall_minutes"] = allocation.stall_minutes
    pending = {"TUNE_MAX_PENDING_TRIALS_PG": str(allocation.slots + 1)}
    with (
        mock.patch.dict(os.environ, _TUNE_SETTINGS | pending),
        tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch,
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            # Tuner would pickle the searcher, which holds the whole launch.
            tune.run(
                tune.with_parameters(SweepTrainable, attacks=attacks, **shared),
                search_alg=_Searcher(agenda, allocation.slots),
                scheduler=_Scheduler(agenda, warn),
                callbacks=[_Events(agenda, tick)],
                num_samples=-1,
                resources_per_trial={"cpu": allocation.cpu, "gpu": allocation.gpu},
                reuse_actors=True,
                storage_path=scratch,
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            )
        except tune.TuneError as error:  # it wraps what the scheduler raises
            raise error.__context__ or error from None
