"""ASHA as a Ray Tune scheduler that knows about collapses."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self, get_args

from pydantic import TypeAdapter
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from blacksmith.common.catalogue import DEFAULT_NORM
from blacksmith.common.errors import InputError, suggest
from blacksmith.common.rivals import RUNG_SETTINGS
from blacksmith.common.settings.blocks import Norm, Number, explained
from blacksmith.common.settings.merging import merge
from blacksmith.sweeps.launch.opening import OpenSweep
from blacksmith.sweeps.launch.state import SweepState
from blacksmith.sweeps.search.asha import Rungs
from blacksmith.sweeps.sweep_file.schema import Asha, Objective
from blacksmith.trainable.data.loading import Data
from blacksmith.trainable.models.settings import ModelSettings
from blacksmith.trainable.training.schedules import Schedule

Grouping = Callable[[Mapping[str, Any]], Hashable | None]
# Each is validated by itself, so that the driver opens none of the files that a trial names.
_VALIDATORS: dict[str, tuple[TypeAdapter[Any], Any]] = {
    "data": (TypeAdapter(Data | None), None),
    "model": (TypeAdapter(ModelSettings | None), None),
    "norm": (TypeAdapter(Norm), DEFAULT_NORM),
    "epsilon": (TypeAdapter(Number | None), None),
    "schedule": (TypeAdapter(Schedule), "cyclic"),
}


def by_problem_and_schedule(config: Mapping[str, Any]) -> Hashable:
    """Name a trial's rivals, which share its data, model, ball and learning-rate schedule."""
    given = merge(config)
    problem = []
    for key in RUNG_SETTINGS:
        validator, default = _VALIDATORS[key]
        problem.append(validator.validate_python(given.get(key, default)))
    return repr(problem)


class AshaScheduler(FIFOScheduler):
    """Stops the weaker runs of `AdversarialTrainable` early, by successive halving.

    A run that is stopped as collapsed, or that diverges, leaves the rungs, so that its earlier
    scores prune no healthy run. A run that does not beat the majority class ranks last.

    `grace` is the share of a run's epochs before the first rung, and one run in `reduction` passes
    each rung. A rung stops nothing until `quorum` runs have reached it. `objective` is "robust",
    "clean" or "seconds". `group` takes a trial's config and names its rivals, or gives None for a
    trial that is never stopped.
    """

    def __init__(
        self,
        *,
        grace: float = 0.25,
        reduction: float = 2.0,
        quorum: int = 3,
        objective: str = "robust",
        group: Grouping = by_problem_and_schedule,
    ) -> None:
        super().__init__()
        with explained():
            self._settings = Asha(grace=grace, reduction=reduction, quorum=quorum)
        if objective not in get_args(Objective):
            hint = suggest(objective, get_args(Objective))
            raise InputError(f"objective = '{objective}': is not one of the choices. {hint}")
        self._objective = objective
        self._group = group
        self._rungs_by_group: dict[Hashable, Rungs] = {}
        self._groups: dict[str, Hashable | None] = {}  # by trial
        self._state: SweepState | None = None

    @classmethod
    def of(cls, sweep: OpenSweep) -> Self:
        """Make the ASHA that a sweep asks for, with the rungs that earlier launches filled."""
        scheduler = cls()
        scheduler._state = sweep.state
        return scheduler

    def on_trial_result(self, tune_controller: object, trial: Trial, result: dict[str, Any]) -> str:
        rungs = self._rungs_of(trial)
        if rungs is None:
            return self.CONTINUE
        run = _run_of(trial)
        if not rungs.stops_after(run, result):
            return self.CONTINUE
        rungs.decisions[run] = result["epoch"] + 1
        return self.STOP

    def on_trial_complete(
        self, tune_controller: object, trial: Trial, result: dict[str, Any]
    ) -> None:
        # A collapse ends its run through `done`, so Tune shows that result here alone.
        rungs = self._rungs_of(trial)
        if rungs is not None:
            on_collapse = trial.config.get("on_collapse", "stop")
            rungs.note_ending(_run_of(trial), result.get("outcome", ""), on_collapse)

    def debug_string(self) -> str:
        return "Using collapse-aware ASHA."

    def __getstate__(self) -> dict[str, Any]:
        # A Tuner pickles its parts, and an open sweep cannot be.
        return vars(self) | {"_state": None}

    def _rungs_of(self, trial: Trial) -> Rungs | None:
        if self._state is not None:
            run = self._state.running.get(trial.config.get("run_id", ""))
            return run.rungs if run else None
        if trial.trial_id not in self._groups:
            self._groups[trial.trial_id] = self._group(trial.config)
        if (group := self._groups[trial.trial_id]) is None:
            return None
        return self._rungs_by_group.setdefault(group, Rungs(self._settings, self._objective))


def _run_of(trial: Trial) -> str:
    # A sweep's run keeps its id when it is tried again, as another trial.
    return trial.config.get("run_id", trial.trial_id)
