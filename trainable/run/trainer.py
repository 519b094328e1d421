"""The one training loop."""

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from blacksmith.common.errors import InputError
from blacksmith.common.storage.record import DataShape
from blacksmith.common.words import first_line
from blacksmith.trainable.collapse.alarm import Alarm
from blacksmith.trainable.collapse.guard import Guard
from blacksmith.trainable.data.batches import Batches, Epoch, TrainingBatches
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.methods.registry import method_class
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.run.alignment_log import AlignmentLog
from blacksmith.trainable.run.replay import Replayer
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.runtime.exact import exact_fp32
from blacksmith.trainable.runtime.graphs import GRAPHS, graphs_for, why_switched_off
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.heap import freed_memory_kept
from blacksmith.trainable.runtime.randomness import CPU, Randomness, seeded_globally
from blacksmith.trainable.runtime.watchdog import note_progress
from blacksmith.trainable.training.average import Average, automatic_decay
from blacksmith.trainable.training.engine import WHOLE_NETWORK, Engine
from blacksmith.trainable.training.schedules import Clock

State = dict[str, dict[str, Tensor]]


class Trainer:
    """Trains a network. Its state after an epoch, with the epoch's number, fixes all the rest."""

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
        self.method.to(hardware.device)  # a user's `setup` may make its buffers anywhere
        if (decay := settings.average_decay) == "auto":
            decay = automatic_decay(settings.epochs * self.method.epoch_worth, len(batches))
        if decay is not None:
            self.engine.average = Average(self.network, float(decay))
        shares = self.method.guard_shares
        self._guard = Guard(*shares) if shares else None
        self._goes_on_after_collapse = settings.on_collapse == "continue"
        self.alignments = AlignmentLog(len(batches), hardware.device)  # of the latest epoch
        self.eager_because: str | None = None  # in the latest epoch, on a device that has graphs

    @property
    def is_guarded(self) -> bool:
        return self._guard is not None

    def train_epoch(
        self, epoch: int, rescuing: bool = False, alarm: Alarm | None = None
    ) -> dict[str, float]:
        """Train on every batch once, or until a collapse that `alarm` has had confirmed.

        The rates returned are those of the last batch.
        """
        engine = self.engine
        hardware = self.engine.hardware
        self._start_epoch(epoch)
        events: dict[str, float] = {}
        hardware.synchronize()
        started = time.perf_counter()
        with (
            seeded_globally(engine.settings.seed, "dropout", epoch, device=hardware.device),
            exact_fp32(),
            freed_memory_kept(hardware.device),
            self._replaying() as replayer,
        ):
            self.method.start_epoch(epoch)
            batches = self._batches.of_epoch(epoch)
            for number in range(len(batches)):
                self._train_on(batches, number, rescuing, replayer)
                note_progress()
                self._pass_on(self.alignments.arrivals(), alarm)
                if alarm and alarm.is_confirmed:
                    events.setdefault("collapse_batch", number)
                    if not self._goes_on_after_collapse:
                        break
        images = number * engine.settings.batch_size + engine.batch_size
        train_loss = float(engine.loss_sum) / images
        if replayer:
            events["replayed_share"] = replayer.replayed / (number + 1)
        self._pass_on(self.alignments.arrivals(everything=True), alarm=None)
        self._refuse_blind_guard(epoch)
        return {
            "train_loss": train_loss,
            "train_seconds": time.perf_counter() - started,
            "forward_passes": round(engine.forward_passes, 6),
            "backward_passes": round(engine.backward_passes, 6),
            "peak_memory_gb": engine.memory.gib(),
            "train_epsilon": engine.threat.epsilon,
            **self._rates(),
            **self._alignment_columns(),
            **events,
            **self.method.report(),
        }

    def is_finite(self) -> bool:
        checks = [value.isfinite().all() for value in self.network.state_dict().values()]
        return bool(torch.stack(checks).all())

    def state(self) -> State:
        """Return the state by part, so that the weights can be stored as a file of their own."""
        training = _prefixed("method", self.method.state_dict())
        for name, group in self.engine.groups.items():
            training |= _prefixed(f"optimizer.{name}", group.state())
        if self._guard:
            training["guard"] = self._guard.state()
        if self.engine.loss_scale.is_on:
            training["loss_scale"] = self.engine.loss_scale.state()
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
        if self._guard:
            self._guard.restore(state["training"]["guard"])
        if self.engine.loss_scale.is_on:
            self.engine.loss_scale.restore(state["training"]["loss_scale"])

    def _start_epoch(self, epoch: int) -> None:
        engine = self.engine
        engine.forward_passes = engine.backward_passes = 0.0
        engine.loss_sum.zero_()
        engine.memory.reset()
        engine.clock = replace(engine.clock, epoch=epoch, batch=0)
        engine.randomness.start_epoch(epoch)
        self.alignments = AlignmentLog(len(self._batches), engine.hardware.device)
        self._guarded_batches = 0

    @contextmanager
    def _replaying(self) -> Iterator[Replayer | None]:
        device = self.engine.hardware.device
        self.eager_because = why_switched_off() if device.type in GRAPHS else None
        if (graphs := graphs_for(device)) is None:
            yield None
            return
        with graphs.in_use(), closing(Replayer(graphs, self.method)) as replayer:
            yield replayer
        self.eager_because = replayer.eager_because

    def _train_on(
        self, batches: Epoch, number: int, rescuing: bool, replayer: Replayer | None
    ) -> None:
        engine = self.engine
        engine.clock = clock = replace(engine.clock, batch=number)
        if rescuing:
            kind = "stronger_step"
        elif self._guard_takes(clock):
            kind = "guarded_step"
            self._guarded_batches += 1
        else:
            kind = "step"
        step = partial(self._step, kind, batches)
        alignment = replayer.take(kind, step, number) if replayer else step(number)
        engine.clock = clock  # a capture leaves its own
        if alignment is not None:
            self.alignments.add(number, alignment)

    def _step(self, kind: str, batches: Epoch, number: int) -> Tensor | None:
        """Do all that a graph may hold, and return the step's alignment."""
        engine = self.engine
        batch = batches[number]
        engine.clock = replace(engine.clock, batch=number)
        engine.batch_size = len(batch.labels)
        is_measured = kind == "step" and self.method.has_alignment()
        engine.alignment.start_step(batch.images if is_measured else None)
        with engine.one_step():
            getattr(self.method, kind)(batch)
        return engine.alignment.reading

    def _guard_takes(self, clock: Clock) -> bool:
        # An epoch's first batch is the method's own, which may prepare the others in it.
        if self._guard is None or clock.batch == 0:
            return False
        return self._guard.wants_stronger_step(clock.progress)

    def _pass_on(self, alignments: list[float], alarm: Alarm | None) -> None:
        for alignment in alignments:
            if self._guard:
                self._guard.see(alignment)
            if alarm:
                alarm.see(alignment)

    def _refuse_blind_guard(self, epoch: int) -> None:
        # A method may begin with epochs that have no attack, so it is given some time.
        settings = self.engine.settings
        if self._guard and not self._guard.has_readings and epoch + 1 > settings.epochs / 3:
            raise InputError(
                f"guard: no step of {settings.method.name} has given an alignment to steer by. "
                "A step must take a gradient at the batch's images, and then pass the attacked "
                "images to `forward` by themselves, through the whole network"
            )

    def _alignment_columns(self) -> dict[str, float]:
        columns = {}
        if (alignment := self.alignments.mean()) is not None:
            columns["alignment"] = alignment
        if self._guard:
            columns["guard_share"] = self._guarded_batches / len(self._batches)
        return columns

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


def rehearse(settings: RunSettings, network: Network, shape: DataShape) -> None:
    """Raise InputError if the step fails. `network` stays as it is."""
    pixels = np.random.RandomState(0).randint(256, size=(2, shape.side, shape.side, shape.channels))
    images = Labelled(pixels.astype(np.uint8), np.array([0, 1]))
    batches = TrainingBatches(images, 2, augment=False, seed=0, device=CPU)
    plain = settings.model_copy(update={"compile": False, "guard": False, "average_decay": None})
    try:
        with torch.enable_grad():
            hardware = Hardware(CPU, "fp32")
            Trainer(plain, copy.deepcopy(network), batches, shape.classes, hardware).train_epoch(0)
    except InputError:
        raise
    except Exception as error:  # timm's models fail with every kind of exception
        cause = first_line(error) or type(error).__name__
        raise InputError(
            f"model: {settings.method.name} cannot train {settings.model.name} on "
            f"{shape.side}×{shape.side} images: {cause}"
        ) from None
