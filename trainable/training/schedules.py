"""Learning-rate schedules: the share of the peak rate, and the shift of SGD's momentum."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, SerializeAsAny

from blacksmith.common.settings.blocks import BelowOne, Count, Named, Positive, Share, choose


@dataclass(frozen=True)
class Clock:
    """Where in the run a batch falls."""

    epoch: int
    epochs: int
    batch: int
    batches: int  # in an epoch

    @property
    def step(self) -> int:
        return self.epoch * self.batches + self.batch

    @property
    def progress(self) -> float:
        """The share of the batches that are done: 0 at the first step, under 1 at the last."""
        return self.step / (self.epochs * self.batches)


class Rates(NamedTuple):
    """What a schedule gives for one batch."""

    lr_share: float
    momentum_shift: float = 0.0


def cosine_between(start: float, end: float, progress: float) -> float:
    """Follow half a cosine from `start` to `end`, as `progress` goes from 0 to 1."""
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def has_reached(epoch: int, epochs: int, share: float) -> bool:
    """Return whether `share` of the epochs are done. 25/30 of 30 must not round past 25."""
    return epoch >= share * epochs - 1e-9


class ScheduleSettings(Named):
    """The `schedule` block. By itself, it is the constant schedule."""

    def at(self, clock: Clock) -> Rates:
        return Rates(1.0)


class Cyclic(ScheduleSettings):
    """A triangle from 0 to the peak and back, with momentum 0.1 lower at the peak."""

    name: str = "cyclic"

    def at(self, clock: Clock) -> Rates:
        height = min(2 * clock.progress, 2 - 2 * clock.progress)
        return Rates(height, -0.1 * height)


class Triangle(ScheduleSettings):
    """A schedule like `cyclic`, with a choice of both end rates and of the momentum's swing."""

    floor: BelowOne = 0.0  # the rate at both ends, as a share of the peak
    momentum_drop: BelowOne = 0.1  # at the peak

    def at(self, clock: Clock) -> Rates:
        height = Cyclic().at(clock).lr_share
        return Rates(self.floor + (1 - self.floor) * height, -self.momentum_drop * height)


class Trapezoid(ScheduleSettings):
    """At the peak from a sixth of the run to its half. Momentum is lowest at a quarter."""

    name: str = "trapezoid"

    def at(self, clock: Clock) -> Rates:
        done = clock.progress
        return Rates(min(6 * done, 1, 2 - 2 * done), -0.1 * min(4 * done, 4 * (1 - done) / 3))


class Multistep(ScheduleSettings):
    """A rate that is multiplied by `factor` at each milestone."""

    milestones: tuple[Share, ...] = (25 / 30, 28 / 30)  # shares of the epochs
    factor: Positive = 0.1

    def at(self, clock: Clock) -> Rates:
        passed = sum(has_reached(clock.epoch, clock.epochs, share) for share in self.milestones)
        return Rates(self.factor**passed)


class Cosine(ScheduleSettings):
    """Half a cosine from the peak to 0, after an optional warm-up."""

    warmup: BelowOne = 0.0  # the share of the steps over which the rate first rises from 0

    def at(self, clock: Clock) -> Rates:
        if clock.progress < self.warmup:
            return Rates(clock.progress / self.warmup)
        return Rates(cosine_between(1, 0, (clock.progress - self.warmup) / (1 - self.warmup)))


class OneCycle(ScheduleSettings):
    """PyTorch's OneCycleLR with its defaults. Momentum swings 0.05 to either side."""

    per: Literal["epoch", "batch"] = "epoch"  # runs of up to 3 epochs always step per batch
    stretch: Count = 1  # the cycle is this many times as long as the run

    def at(self, clock: Clock) -> Rates:
        step = clock.epoch
        steps = clock.epochs * self.stretch
        if self.per == "batch" or steps <= 3:
            step = clock.step
            steps = steps * clock.batches
        peak = 0.3 * steps - 1
        if step <= peak:
            rise = step / peak
            return Rates(cosine_between(1 / 25, 1, rise), cosine_between(0.05, -0.05, rise))
        fall = (step - peak) / (steps - 1 - peak)
        return Rates(cosine_between(1, 1 / 25e4, fall), cosine_between(-0.05, 0.05, fall))


SCHEDULES: dict[str, type[ScheduleSettings]] = {
    "cyclic": Cyclic,
    "triangle": Triangle,
    "trapezoid": Trapezoid,
    "multistep": Multistep,
    "one_cycle": OneCycle,
    "cosine": Cosine,
    "constant": ScheduleSettings,
}

Schedule = Annotated[
    SerializeAsAny[ScheduleSettings],
    BeforeValidator(partial(choose, kinds=SCHEDULES, default="cyclic")),
]
