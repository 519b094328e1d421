"""Optimisers, and the groups of weights that they update."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator, SerializeAsAny
from torch import Tensor, nn

from blacksmith.common.settings.blocks import BelowOne, Named, NonNegative, Positive, choose
from blacksmith.trainable.runtime.graphs import GRAPHS
from blacksmith.trainable.runtime.host_numbers import HostNumber
from blacksmith.trainable.training.loss_scale import LossScale
from blacksmith.trainable.training.schedules import Clock, Rates, ScheduleSettings


class OptimizerSettings(Named):
    """The `optimizer` block, which also builds the optimiser."""

    lr: Positive  # the schedule's peak
    weight_decay: NonNegative  # on every weight, biases and norms too

    def build(self, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        raise NotImplementedError

    def in_force(self, rates: Rates) -> dict[str, float]:
        return {"lr": self.lr * rates.lr_share}


class SGD(OptimizerSettings):
    """Stochastic gradient descent with momentum."""

    name: str = "sgd"
    lr: Positive = 0.1
    weight_decay: NonNegative = 5e-4
    momentum: BelowOne = 0.9  # some schedules move it from here

    def build(self, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        sgd = torch.optim.SGD(
            weights, self.lr, self.momentum, weight_decay=self.weight_decay, fused=True
        )
        sgd.register_step_pre_hook(_apply_momentum_on_device)
        return sgd

    def in_force(self, rates: Rates) -> dict[str, float]:
        # No momentum stays none. Any other stays inside (0, 1), so that its buffers live on.
        shifted = min(max(self.momentum + rates.momentum_shift, 1e-6), max(0.999, self.momentum))
        return super().in_force(rates) | {"momentum": shifted if self.momentum else 0.0}


def _apply_momentum_on_device(sgd: Any, *_: object) -> None:
    """Scale the buffers by a momentum in a tensor, which fused SGD does not take."""
    (group,) = sgd.param_groups
    momentum = group["momentum"]
    if not isinstance(momentum, Tensor):
        return
    if (overflowed := getattr(sgd, "found_inf", None)) is not None:  # then the step is left out
        momentum = torch.where(overflowed > 0, 1.0, momentum)
    moving = [sgd.state.get(weight) for weight in group["params"] if weight.grad is not None]
    if buffers := [state["momentum_buffer"] for state in moving if state]:
        torch._foreach_mul_(buffers, momentum)
    group["momentum"] = 1.0


class AdamW(OptimizerSettings):
    """Adam with decoupled weight decay."""

    name: str = "adamw"
    lr: Positive = 1e-3
    weight_decay: NonNegative = 0.01

    def build(self, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(weights, self.lr, weight_decay=self.weight_decay, fused=True)


OPTIMIZERS: dict[str, type[OptimizerSettings]] = {"sgd": SGD, "adamw": AdamW}

Optimizer = Annotated[
    SerializeAsAny[OptimizerSettings],
    BeforeValidator(partial(choose, kinds=OPTIMIZERS, default="sgd")),
]


class ParameterGroup:
    """Weights that are updated together, with their own optimiser and schedule."""

    def __init__(
        self,
        weights: Iterable[nn.Parameter],
        optimizer: OptimizerSettings,
        schedule: ScheduleSettings,
        grad_clip: float | None = None,
    ) -> None:
        self.weights = [weight for weight in weights if weight.requires_grad]
        self._settings = optimizer
        self._schedule = schedule
        self._grad_clip = grad_clip
        self._optimizer = optimizer.build(self.weights)
        self._changing_rates = [
            name for name, peak in optimizer.in_force(Rates(1.0)).items() if peak
        ]

    def rates(self, clock: Clock) -> dict[str, float]:
        number: Any = clock.batch
        if not isinstance(number, HostNumber):
            return self._settings.in_force(self._schedule.at(clock))

        def rate(name: str, batch: int) -> float:
            return self.rates(replace(clock, batch=batch))[name]

        changing = {name: number.mapped(partial(rate, name)) for name in self._changing_rates}
        return self.rates(replace(clock, batch=0)) | changing

    def sgd_move(self, weight: Tensor, gradient: Tensor, clock: Clock) -> Tensor:
        """Return what SGD would add to the weight now. Its momentum is left as it is."""
        rates = self.rates(clock)
        direction = gradient.add(weight.detach(), alpha=self._settings.weight_decay)
        momentum = self._optimizer.state.get(weight, {}).get("momentum_buffer")
        if momentum is not None:
            direction.add_(momentum, alpha=rates["momentum"])
        return direction.mul_(-rates["lr"])

    def step(self, clock: Clock, scale: LossScale) -> None:
        """Apply the gradients that the weights hold, and release them."""
        scale.unscale_weight_gradients(self._optimizer)
        if self._grad_clip is not None:
            nn.utils.clip_grad_norm_(self.weights, self._grad_clip)
        self._set_rates(clock)
        if scale.is_on and not self._optimizer.state:
            self._start_momentum()
        scale.step(self._optimizer)
        self._optimizer.zero_grad()

    def _set_rates(self, clock: Clock) -> None:
        (group,) = self._optimizer.param_groups
        weight = self.weights[0]
        for name, rate in self.rates(clock).items():
            if isinstance(rate, HostNumber):
                group[name] = rate.like(weight)
            elif weight.device.type in GRAPHS and name in self._changing_rates:
                group[name] = weight.new_full((), rate)  # so that it rounds as a replayed step does
            else:
                group[name] = rate
        group["capturable"] = isinstance(clock.batch, HostNumber)  # or Adam refuses the capture

    def _start_momentum(self) -> None:
        # Fused SGD leaves its buffers as uninitialised memory if its first step is left out.
        if self._optimizer.param_groups[0].get("momentum"):
            for weight in self.weights:
                self._optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)

    def state(self) -> dict[str, Tensor]:
        state = {}
        for position, weight in enumerate(self.weights):
            for name, value in self._optimizer.state.get(weight, {}).items():
                if value is not None:
                    state[f"{position}.{name}"] = value
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._optimizer.state.clear()
        for key, value in state.items():
            position, name = key.split(".")
            weight = self.weights[int(position)]
            # Fused kernels walk raw memory, so a buffer must be laid out as its weight is.
            like = value.to(weight.device) if name == "step" else weight
            self._optimizer.state[weight][name] = torch.empty_like(like).copy_(value)
