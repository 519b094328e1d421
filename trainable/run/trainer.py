"""The one training loop."""

import time
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from trainable.data.batches import Batches
from trainable.methods.registry import method_class
from trainable.models.network import Network
from trainable.run.settings import RunSettings
from trainable.runtime.hardware import Hardware
from trainable.runtime.heap import freed_memory_kept
from trainable.runtime.randomness import Randomness, seeded_globally
from trainable.runtime.watchdog import note_progress
from trainable.training.average import Average, automatic_decay
from trainable.training.engine import WHOLE_NETWORK, Engine

State = dict[str, dict[str, Tensor]]


class Trainer:
    """Its state at the end of an epoch, with the epoch's number, fixes all that follows."""

    def __init__(
        self,
        settings: RunSettings,
        network: Network,
        batches: Batches,
        classes: int,
        hardware: Hardware,
        randomness: Randomness | None = None,
    ) -> None:
        self.network = hardware.place(network)
        self._batches = batches
        randomness = randomness or Randomness(settings.seed, hardware.device)
        self.engine = Engine(
            settings.training, self.network, batches, classes, hardware, randomness
        )
        with seeded_globally(settings.seed, "method", device=hardware.device):
            self.method = method_class(settings.method)(settings.method, self.engine)
        if (decay := settings.average_decay) == "auto":
            decay = automatic_decay(settings.epochs * self.method.epoch_worth, len(batches))
        if decay is not None:
            self.engine.average = Average(self.network, float(decay))

    def train_epoch(self, epoch: int, rescuing: bool = False) -> dict[str, float]:
        """Train on every batch once. The rates returned are those of the last batch."""
        engine = self.engine
        hardware = self.engine.hardware
        engine.forward_passes = engine.backward_passes = 0.0
        engine.clock = replace(engine.clock, epoch=epoch, batch=0)
        engine.randomness.start_epoch(epoch)
        loss_sum = torch.zeros((), device=hardware.device)
        images = 0
        step = self.method.stronger_step if rescuing else self.method.step
        hardware.synchronize()
        started = time.perf_counter()
        with (
            seeded_globally(engine.settings.seed, "dropout", epoch, device=hardware.device),
            freed_memory_kept(hardware.device),
        ):
            self.method.start_epoch(epoch)
            for batch in self._batches.of_epoch(epoch):
                engine.clock = replace(engine.clock, batch=batch.number)
                engine.batch_size = len(batch.labels)
                with engine.one_step():
                    step(batch)
                loss_sum = loss_sum + engine.loss * engine.batch_size
                images += engine.batch_size
                note_progress()
        train_loss = float(loss_sum) / images  # the epoch's only wait for the device
        return {
            "train_loss": train_loss,
            "train_seconds": time.perf_counter() - started,
            "forward_passes": round(engine.forward_passes, 6),
            "backward_passes": round(engine.backward_passes, 6),
            "train_epsilon": engine.threat.epsilon,
            **self._rates(),
            **self.method.report(),
        }

    def is_finite(self) -> bool:
        checks = [value.isfinite().all() for value in self.network.state_dict().values()]
        return bool(torch.stack(checks).all())

    def state(self) -> State:
        """By part, so that the weights can be stored as a file of their own."""
        training = _prefixed("method", self.method.state_dict())
        for name, group in self.engine.groups.items():
            training |= _prefixed(f"optimizer.{name}", group.state())
        state = {"raw": self.network.state_dict(), "training": training}
        if self.engine.average:
            state["averaged"] = self.engine.average.network.state_dict()
        return state

    def restore(self, state: State) -> None:
        self.network.load_state_dict(state["raw"])
        if self.engine.average:
            self.engine.average.network.load_state_dict(state["averaged"])
            self.engine.average.started = True
        self.method.load_state_dict(_under("method", state["training"]))
        for name, group in self.engine.groups.items():
            group.restore(_under(f"optimizer.{name}", state["training"]))

    def _rates(self) -> dict[str, float]:
        rates = {}
        for name, group in self.engine.groups.items():
            prefix = "" if name == WHOLE_NETWORK else f"{name}_"
            for rate, value in group.rates(self.engine.clock).items():
                rates[prefix + rate] = value
        return rates


def _prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{key}": value for key, value in tensors.items()}


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        key.removeprefix(f"{prefix}/"): value
        for key, value in tensors.items()
        if key.startswith(f"{prefix}/")
    }
