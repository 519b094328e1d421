"""One run: train an epoch, probe it, judge it, and commit it to the run folder."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import safetensors.torch
from torch import Tensor

from blacksmith.common.storage.checkpoints import CheckpointWriter
from blacksmith.common.storage.record import Record, Row, StoredFile, Weights
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.trainable.collapse import rescue
from blacksmith.trainable.collapse.alarm import Alarm
from blacksmith.trainable.collapse.detector import (
    Accuracies,
    accuracies_of,
    cascade_confirms,
    has_collapsed,
    is_suspect,
)
from blacksmith.trainable.collapse.probe import Probe
from blacksmith.trainable.data.batches import TrainingBatches
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.models.saved import load_network, packed
from blacksmith.trainable.run import selection
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.natural_start import give_natural_start
from blacksmith.trainable.run.review import could_collapse, was_robust
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.gpu import readings_of
from blacksmith.trainable.runtime.hardware import Hardware

_FEWEST_TO_TELL = 100  # images; a smaller probe cannot tell chance from twice as much


class Run:
    """One run in training. It goes on from whatever its folder holds, which may be nothing."""

    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        assets: Assets,
        device: str = "auto",
        shared_gpu: bool = False,
    ) -> None:
        self.settings = settings
        self._folder = folder
        self._assets = assets
        self._checkpoints = CheckpointWriter(folder)
        self.record, self.warnings = folder.last_intact_record()
        if self.record.is_final:
            return
        self._hardware = Hardware.pick(self.record.precision or settings.precision, device)
        if settings.precision == "auto" and self.record.precision is None:
            shared = folder.shared_precision(self._hardware.precision)
            self._hardware = replace(self._hardware, precision=shared)
        self._environment = self._hardware.describe() | {"shared_gpu": shared_gpu}
        source = assets.source(settings.data)
        self._shape = source.shape
        self._data_digest = source.digest
        train, validation, _ = source.split(settings.data, settings.seed)
        self._batches = TrainingBatches(
            train,
            settings.batch_size,
            settings.data.augment,
            settings.seed,
            self._hardware.device,
            source.shape.classes,
            assets.extra_of(settings, validation),
        )
        self._probe = probe_of(settings, validation, self._hardware)
        self._trainer = self._trainer_at(self.record.resume)

    def advance(self, *, wait: bool = True) -> Row:
        """Train and commit one epoch, and return its row.

        Without `wait`, the commit goes on beside the next epoch, unless the run has ended.
        """
        record = self._next_record()
        settings = self.settings
        epoch = rescue.next_schedule_epoch(record)
        rescuing = rescue.is_rescuing(record, epoch)
        row = self._train_epoch(record, epoch, rescuing)
        self.wait_for_commit()  # judging may read the weights of earlier epochs
        if settings.on_collapse == "rescue":
            row |= {"schedule_epoch": epoch, "rescuing": rescuing}
        record.history.append(row)
        if math.isfinite(row["train_loss"]) and self._trainer.is_finite():
            self._probe_and_save(record, row)
            started = time.perf_counter()
            self._judge(record, epoch)
            row["probe_seconds"] += time.perf_counter() - started
        else:
            self._diverge(record, row)
        row["timestamp"] = time.time()
        if record.is_final:
            record.resume = {}
            record.rollback = None
        self._checkpoints.begin_commit(record, previous=None if record.is_final else self.record)
        if wait or record.is_final:
            self.wait_for_commit()
        self.record = record
        return row

    def wait_for_commit(self) -> None:
        """Wait until the folder holds every epoch that has been trained."""
        self._checkpoints.wait()

    def take_warnings(self) -> list[str]:
        """Return what the user has not been told yet."""
        warnings, self.warnings = self.warnings, []
        return warnings

    def _train_epoch(self, record: Record, schedule_epoch: int, rescuing: bool) -> Row:
        trainer = self._trainer
        earlier_rows = rescue.lineage(record.history)[:schedule_epoch]
        probe_seconds = []

        def probe_confirms() -> bool:
            trainer.engine.hardware.synchronize()
            started = time.perf_counter()
            with trainer.engine.memory.paused():
                seen = [*accuracies_of(earlier_rows), self._probe.measure(trainer.network)]
            probe_seconds.append(time.perf_counter() - started)
            return has_collapsed(seen, self._probe.size, self._shape.classes)

        alarm = None
        # In a guarded run the guard answers a drop, and has the rest of the epoch to mend it.
        if self.settings.probe.alarm and record.collapse_epoch is None and not trainer.is_guarded:
            earlier_level = earlier_rows[-1].get("alignment") if earlier_rows else None
            alarm = Alarm(earlier_level, probe_confirms)
        trained = trainer.train_epoch(schedule_epoch, rescuing, alarm)
        self._note_environment(record)
        row: Row = {"epoch": len(record.history), **trained, **readings_of(self._hardware.device)}
        if "alignment" in row:
            record.alignment_parts[row["epoch"]] = trainer.alignments.by_part()
        if probe_seconds:
            row |= {"alarms": len(probe_seconds), "probe_seconds": sum(probe_seconds)}
            row["train_seconds"] -= row["probe_seconds"]
        return row

    def _note_environment(self, record: Record) -> None:
        cause = self._trainer.eager_because
        environment = self._environment | ({"eager_because": cause} if cause else {})
        if environment not in record.environments:
            record.environments.append(environment)
            if cause:
                self.warnings.append(f"its steps run without CUDA graphs, since {cause}")

    def _trainer_at(self, files: Mapping[str, StoredFile]) -> Trainer:
        network = self._assets.initial_network(self.settings) if files else self._first_network()
        trainer = Trainer(
            self.settings, network, self._batches, self._shape.classes, self._hardware
        )
        if files:
            load = self._folder.load
            trainer.restore({part: safetensors.torch.load(load(f)) for part, f in files.items()})
        return trainer

    def _first_network(self) -> Network:
        """Return the network that the run's first epoch begins with."""
        network = self._assets.initial_network(self.settings)
        if self.settings.natural_epochs:
            give_natural_start(
                network,
                self.settings,
                self._folder,
                self._batches,
                self._shape.classes,
                self._hardware,
                self._assets.published_digest(self.settings),
            )
        return network

    def _next_record(self) -> Record:
        old = self.record
        origin = self._folder.origin
        published = None if old.history else self._assets.published_digest(self.settings)
        return old.model_copy(
            update={
                "outcome": "unfinished",
                "error": None,
                "cause": None,
                "history": list(old.history),
                "alignment_parts": dict(old.alignment_parts),
                "weights": {key: self._judged(held) for key, held in old.weights.items()},
                "rescues": list(old.rescues),
                "stronger_probes": dict(old.stronger_probes),
                "shape": self._shape,
                "adversarial": self._trainer.method.adversarial,
                "precision": self._hardware.precision,
                "pretrained_digest": old.pretrained_digest or published,
                "environments": list(old.environments),
                "origins": old.origins + ([] if origin in (None, *old.origins) else [origin]),
                "data_digest": old.data_digest or self._data_digest,
            }
        )

    def _judged(self, weights: Weights) -> Weights:
        """Give weights of an earlier release their accuracy under the short cascade."""
        if weights.val_short_cascade is not None:
            return weights
        network = load_network(self._folder, self.record, weights, self._assets.code)
        _, robust = self._probe.measure_in_full(self._hardware.place(network))
        return weights.model_copy(update={"val_short_cascade": robust})

    def _probe_and_save(self, record: Record, row: Row) -> None:
        started = time.perf_counter()
        epoch = row["epoch"]
        trainer = self._trainer
        seen = {"raw": self._probe.measure_in_full(trainer.network)}
        if trainer.engine.average:
            seen["averaged"] = self._probe.measure_in_full(trainer.engine.average.network)
        for part, (accuracies, robust) in seen.items():
            prefix = "val" if part == "raw" else "val_avg"
            row |= {f"{prefix}_{name}": value for name, value in accuracies._asdict().items()}
            row[f"{prefix}_short_cascade"] = robust
        if (gamma_star := self._probe.gamma_star(trainer.network)) is not None:
            row["gamma_star"] = gamma_star
        row["val_majority"] = self._probe.majority
        row["probe_size"] = self._probe.size
        row["probe_seconds"] = row.get("probe_seconds", 0.0) + time.perf_counter() - started
        record.resume = {
            part: self._save(f"{part}-{epoch:04d}", tensors)
            for part, tensors in trainer.state().items()
        }
        offered = [_weights(record.resume[part], epoch, part, *seen[part]) for part in seen]
        merit = partial(selection.merit, row=row, trusts_pgd=self._trusts_pgd)
        record.weights["last"] = max(offered, key=merit)  # the raw weights on a tie

    @property
    def _trusts_pgd(self) -> bool:
        return not self.settings.confirm_after_collapse

    def _judge(self, record: Record, schedule_epoch: int) -> None:
        settings = self.settings
        if record.collapse_epoch is None and self._has_collapsed(record):
            if settings.on_collapse == "rescue" and len(record.rescues) < settings.rescue.tries:
                record.selected = record.selected or "last"
                rescue.roll_back(record, settings.rescue, settings.epochs)
                del self._trainer  # so that two never share the device
                self._trainer = self._trainer_at(record.resume)
                return
            # A run may begin with masked gradients, and still become robust if it goes on.
            if settings.on_collapse != "continue" or could_collapse(record):
                record.collapse_epoch = len(record.history) - 1
        selection.keep_if_best(record, self._trusts_pgd)
        if settings.on_collapse == "rescue":
            rescue.keep_rollback_point(record)
        record.selected = settings.select
        collapsed = record.collapse_epoch is not None
        is_stopped = collapsed and settings.on_collapse != "continue"
        if is_stopped or schedule_epoch + 1 >= settings.epochs:
            self._name_outcome(record)
            if not self._trusts_pgd:
                selection.confirm(record, partial(self._under_cascade, record))

    def _name_outcome(self, record: Record) -> None:
        if record.collapse_epoch is not None:
            record.outcome = "collapsed" if could_collapse(record) else "never_robust"
        elif record.adversarial and self._probe.size >= _FEWEST_TO_TELL:
            record.outcome = "finished" if was_robust(record) else "never_robust"
        else:
            record.outcome = "finished"
        if record.outcome == "never_robust":
            record.collapse_epoch = None

    def _under_cascade(self, record: Record, weights: Weights) -> float:
        """Attack weights with the whole cascade, unless the record has that figure already."""
        key = weights.figure_key("cascade")
        if key not in record.stronger_probes:
            network = self._network_with(record, weights)
            record.stronger_probes[key] = self._probe.under_cascade(network)
        return record.stronger_probes[key]

    def _network_with(self, record: Record, weights: Weights) -> Network:
        if weights.epoch != len(record.history) - 1:
            return self._hardware.place(
                load_network(self._folder, record, weights, self._assets.code)
            )
        average = self._trainer.engine.average
        return average.network if average and weights.averaged else self._trainer.network

    def _has_collapsed(self, record: Record) -> bool:
        if not record.adversarial:
            return False
        rows = rescue.lineage(record.history)
        seen = accuracies_of(rows)
        size = self._probe.size
        classes = self._shape.classes
        if "collapse_batch" in rows[-1] or has_collapsed(seen, size, classes):
            return True
        if not is_suspect(rows, classes, is_last=len(rows) >= self.settings.epochs):
            return False
        row = rows[-1]
        raw = _weights(
            record.resume["raw"], row["epoch"], "raw", seen[-1], row["val_short_cascade"]
        )
        now, best = (self._under_cascade(record, w) for w in (raw, record.weights["best"]))
        return cascade_confirms(seen[-1], now, best, size, classes)

    def _diverge(self, record: Record, row: Row) -> None:
        """End the run at its last finite weights, which may be the initial ones."""
        row["train_loss"] = None
        if "last" not in record.weights:
            initial = self._hardware.place(self._first_network())
            file = self._save("initial", initial.state_dict())
            record.weights["last"] = _weights(
                file, -1, "raw", *self._probe.measure_in_full(initial)
            )
        record.weights.setdefault("best", record.weights["last"])
        record.outcome = "diverged"
        record.selected = "last"

    def _save(self, stem: str, tensors: Mapping[str, Tensor]) -> StoredFile:
        return self._checkpoints.stage(stem, packed(tensors))


def probe_of(settings: RunSettings, validation: Labelled, hardware: Hardware) -> Probe:
    """Return the probe that a run with these settings has."""
    return Probe(
        settings.probe,
        validation,
        hardware,
        threat=settings.threat,
        seed=settings.seed,
        training_batch=settings.batch_size,
    )


def _weights(
    file: StoredFile, epoch: int, part: str, seen: Accuracies, short_cascade: float
) -> Weights:
    return Weights(
        file=file,
        epoch=epoch,
        averaged=part != "raw",
        val_clean=seen.clean,
        val_pgd=seen.pgd,
        val_short_cascade=short_cascade,
    )
