"""Optimisers, and the groups of weights that they update."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

import torch
from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator
from torch import Tensor, nn

from blacksmith.common.settings.blocks import (
    BelowOne,
    Named,
    NonNegative,
    Positive,
    choose,
    key_error,
)
from blacksmith.trainable.runtime.graphs import GRAPHS
from blacksmith.trainable.runtime.host_numbers import HostNumber
from blacksmith.trainable.training.layer_decay import by_rate
from blacksmith.trainable.training.loss_scale import LossScale
from blacksmith.trainable.training.schedules import Clock, Rates, ScheduleSettings

Groups = list[dict[str, Any]]  # torch's groups of weights


class OptimizerSettings(Named):
    """The `optimizer` block, which also builds the optimiser."""

    lr: Positive  # the schedule's peak
    weight_decay: NonNegative  # on every weight, biases and norms too
    # Each of a ViT's layers gets this share of the rate of the one above it.
    layer_decay: Annotated[Positive, Field(le=1)] | None = None

    def build(self, groups: Groups) -> torch.optim.Optimizer:
        raise NotImplementedError

    def in_force(self, rates: Rates) -> dict[str, float]:
        return {"lr": self.lr * rates.lr_share}


class SGD(OptimizerSettings):
    """Stochastic gradient descent with momentum."""

    name: str = "sgd"
    lr: Positive = 0.1
    weight_decay: NonNegative = 5e-4
    momentum: BelowOne = 0.9  # some schedules move it from here
    nesterov: bool = False

    def build(self, groups: Groups) -> torch.optim.Optimizer:
        options: dict[str, Any] = {"weight_decay": self.weight_decay, "nesterov": self.nesterov}
        return _FusedSgd(groups, self.lr, self.momentum, **options, fused=True)

    @model_validator(mode="after")
    def _refuse_idle_nesterov(self) -> Self:
        if self.nesterov and not self.momentum:
            raise key_error("nesterov", "needs a momentum above 0")
        return self

    def in_force(self, rates: Rates) -> dict[str, float]:
        # No momentum stays none. Any other stays inside (0, 1), so that its buffers live on.
        shifted = min(max(self.momentum + rates.momentum_shift, 1e-6), max(0.999, self.momentum))
        return super().in_force(rates) | {"momentum": shifted if self.momentum else 0.0}


class _FusedSgd(torch.optim.SGD):
    """torch's fused SGD, which here also takes a tensor as its momentum."""

    def step(self) -> None:  # type: ignore[override]
        corrections = []
        for group in self.param_groups:
            momentum = group["momentum"]
            if not isinstance(momentum, Tensor):
                continue
            if (overflowed := getattr(self, "found_inf", None)) is not None:  # the step is left out
                momentum = torch.where(overflowed > 0, 1.0, momentum)
            moving = [weight for weight in group["params"] if weight.grad is not None]
            # The kernel gets a momentum of 1, and buffers that are already scaled.
            if buffers := self._buffers_of(moving):
                torch._foreach_mul_(buffers, momentum)
            group["momentum"] = 1.0
            if group["nesterov"] and moving:  # its look ahead is then too long by this much
                corrections.append((moving, group["lr"] * (1 - momentum)))
        super().step()
        with torch.no_grad():
            for moving, size in corrections:
                torch._foreach_add_(moving, torch._foreach_mul(self._buffers_of(moving), size))

    def _buffers_of(self, weights: list[Tensor]) -> list[Tensor]:
        return [
            self.state[weight]["momentum_buffer"] for weight in weights if self.state.get(weight)
        ]


class AdamW(OptimizerSettings):
    """Adam with decoupled weight decay."""

    name: str = "adamw"
    lr: Positive = 1e-3
    weight_decay: NonNegative = 0.01
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)

    def build(self, groups: Groups) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            groups, self.lr, self.betas, weight_decay=self.weight_decay, fused=True
        )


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
        layers = by_rate(self.weights, optimizer.layer_decay)
        self._optimizer = optimizer.build(
            [{"params": own, "share": share} for share, own in layers.items()]
        )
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
        rates = self.rates(clock)
        for group in self._optimizer.param_groups:
            own = rates | {"lr": rates["lr"] * group["share"]}
            group.update(own | {name: self._as_needed(own[name]) for name in self._changing_rates})
            group["capturable"] = isinstance(clock.batch, HostNumber)  # or Adam refuses the capture

    def _as_needed(self, rate: Any) -> Tensor | float:
        """Put a rate into a tensor wherever there are graphs, so that eager steps round alike."""
        weight = self.weights[0]
        if isinstance(rate, HostNumber):
            return rate.like(weight)
        return weight.new_full((), rate) if weight.device.type in GRAPHS else rate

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
