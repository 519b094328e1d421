"""Loss scaling, without which small gradients underflow in fp16. The host never waits for it."""

from functools import partial

import torch
from torch import Tensor

from blacksmith.trainable.runtime.hardware import Hardware


class LossScale:
    """PyTorch's dynamic scale, which also serves input gradients. Outside fp16, it does nothing."""

    def __init__(self, hardware: Hardware) -> None:
        self.is_on = hardware.precision == "fp16"
        self._new_scaler = partial(torch.amp.GradScaler, hardware.device.type, enabled=self.is_on)
        self._scaler = self._new_scaler()

    def scaled(self, loss: Tensor) -> Tensor:
        return self._scaler.scale(loss)

    def unscaled(self, gradient: Tensor) -> Tensor:
        """Return a scaled loss's input gradient at its true size, and 0 where it overflowed."""
        if not self.is_on:
            return gradient
        scale = self._scaler.scale(gradient.new_ones(()))
        return (gradient / scale).nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)

    def unscale_weight_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        self._scaler.unscale_(optimizer)

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """Step the optimiser, or halve the scale instead if the gradients overflowed."""
        self._scaler.step(optimizer)
        self._scaler.update()

    def tensors(self) -> list[Tensor]:
        """Return the scale and its count of good steps, which a step changes in place."""
        return [value for value in vars(self._scaler).values() if isinstance(value, Tensor)]

    def abandon_step(self) -> None:
        """Forget that gradients were unscaled, after a step that broke off."""
        state = self._scaler.state_dict()
        self._scaler = self._new_scaler()
        self._scaler.load_state_dict(state)

    def state(self) -> Tensor:
        state = self._scaler.state_dict()
        return torch.tensor([state["scale"], state["_growth_tracker"]], dtype=torch.float64)

    def restore(self, state: Tensor) -> None:
        scale, good_steps = state.tolist()
        stored = {"scale": scale, "_growth_tracker": int(good_steps)}
        self._scaler.load_state_dict(self._scaler.state_dict() | stored)
