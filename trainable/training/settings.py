"""The part of a run's settings that training reads."""

from dataclasses import dataclass
from typing import Any

from blacksmith.trainable.threat import ThreatModel
from blacksmith.trainable.training.optimizers import OptimizerSettings
from blacksmith.trainable.training.schedules import ScheduleSettings


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """All that a method may know of its run. The data, the probe and the tests are not in it."""

    method: Any  # the method's own settings
    seed: int
    epochs: int
    batch_size: int
    threat: ThreatModel  # at the full training radius, which `epsilon_scale` is part of
    epsilon_ramp: float
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    grad_clip: float | None
    label_smoothing: float
    compile: bool
    guard: bool
    rescue_steps: int  # of the PGD that stands in for the method, in a rescue or under the guard
