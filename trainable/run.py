"""One run: train an epoch, probe it, judge it, and commit it to the run folder."""

import math
import time
from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from trainable.assets import Assets
from trainable.data.batches import TrainingBatches
from trainable.detector import Accuracies, has_collapsed
from trainable.errors import StorageError
from trainable.probe import Probe
from trainable.settings.run import RunSettings
from trainable.storage.record import Record, Row, StoredFile, Weights
from trainable.storage.run_folder import RunFolder
from trainable.training.hardware import Hardware
from trainable.training.trainer import Trainer


class Run:
    """Takes up whatever its folder holds, so starting and resuming are the same act."""

    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        assets: Assets,
        device: str = "auto",
        shared_gpu: bool = False,
    ) -> None:
        self._settings, self._folder, self._assets = settings, folder, assets
        self.record, self.warnings = _last_intact_record(folder)
        if self.record.is_final:
            return
        self._hardware = Hardware.pick(self.record.precision or settings.precision, device)
        self._environment = self._hardware.describe() | {"shared_gpu": shared_gpu}
        source = assets.source(settings.data)
        self._shape = source.shape
        train, validation, _ = source.split(settings.data, settings.seed)
        batches = TrainingBatches(
            train, settings.batch_size, settings.data.augment, settings.seed, self._hardware.device
        )
        network = assets.initial_network(settings)
        self._trainer = Trainer(settings, network, batches, source.shape.classes, self._hardware)
        self._probe = Probe(settings, validation, self._hardware)
        if self.record.resume:
            self._restore(self.record.resume)

    def advance(self) -> Row:
        """Train and commit one epoch, and return its row."""
        record = self._next_record()
        epoch = len(record.history)
        row: Row = {"epoch": epoch, **self._trainer.train_epoch(epoch)}
        if math.isfinite(row["train_loss"]) and self._trainer.is_finite():
            self._probe_and_save(record, row)
            self._judge(record, row)
        else:
            self._diverge(record, row)
        row |= {"peak_memory_gb": self._trainer.engine.memory.gib(), "timestamp": time.time()}
        if record.is_final:
            record.resume = {}
        self._folder.commit(record, previous=None if record.is_final else self.record)
        self.record = record
        return row

    def _next_record(self) -> Record:
        old = self.record
        moved = self._environment not in old.environments
        return old.model_copy(
            update={
                "outcome": "unfinished",
                "error": None,
                "history": list(old.history),
                "weights": dict(old.weights),
                "shape": self._shape,
                "precision": self._hardware.precision,
                "environments": old.environments + [self._environment] * moved,
            }
        )

    def _probe_and_save(self, record: Record, row: Row) -> None:
        started, epoch = time.perf_counter(), row["epoch"]
        seen = self._probe.measure(self._trainer.network)
        row |= {"val_clean": seen.clean, "val_fgsm": seen.fgsm, "val_pgd": seen.pgd}
        if (gamma_star := self._probe.gamma_star(self._trainer.network)) is not None:
            row["gamma_star"] = gamma_star
        row |= {"probe_size": self._probe.size, "probe_seconds": time.perf_counter() - started}
        record.history.append(row)
        record.resume = {
            part: self._save(f"{part}-{epoch:04d}", tensors)
            for part, tensors in self._trainer.state().items()
        }
        record.weights["last"] = _weights(record.resume["raw"], epoch, seen)

    def _judge(self, record: Record, row: Row) -> None:
        settings, last = self._settings, record.weights["last"]
        if record.collapse_epoch is None and self._has_collapsed(record):
            record.collapse_epoch = row["epoch"]
        for key in ["best"] + ["best_before_collapse"] * (record.collapse_epoch is None):
            if key not in record.weights or last.score > record.weights[key].score:
                record.weights[key] = last
        record.selected = settings.select
        collapsed = record.collapse_epoch is not None
        if row["epoch"] + 1 >= settings.epochs or (collapsed and settings.on_collapse == "stop"):
            record.outcome = "collapsed" if collapsed else "finished"

    def _has_collapsed(self, record: Record) -> bool:
        seen = [Accuracies(r["val_clean"], r["val_fgsm"], r["val_pgd"]) for r in record.history]
        return self._trainer.method.adversarial and has_collapsed(
            seen, self._probe.size, self._shape.classes
        )

    def _diverge(self, record: Record, row: Row) -> None:
        """The run counts at its last finite weights, which may be the initial ones."""
        row["train_loss"] = None
        record.history.append(row)
        if "last" not in record.weights:
            initial = self._hardware.place(self._assets.initial_network(self._settings))
            file = self._save("initial", initial.state_dict())
            weights = _weights(file, -1, self._probe.measure(initial))
            record.weights = {"last": weights, "best": weights}
        record.outcome, record.selected = "diverged", "last"

    def _save(self, stem: str, tensors: Mapping[str, Tensor]) -> StoredFile:
        packed = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
        return self._folder.save(stem, safetensors.torch.save(packed))

    def _restore(self, files: Mapping[str, StoredFile]) -> None:
        self._trainer.restore(
            {part: safetensors.torch.load(self._folder.load(file)) for part, file in files.items()}
        )


def _weights(file: StoredFile, epoch: int, seen: Accuracies, averaged: bool = False) -> Weights:
    return Weights(
        file=file, epoch=epoch, averaged=averaged, val_clean=seen.clean, val_pgd=seen.pgd
    )


def _last_intact_record(folder: RunFolder) -> tuple[Record, list[str]]:
    """The newest record whose files are whole, and what was wrong with any newer ones."""
    damage: list[str] = []
    for record in folder.records():
        try:
            for file in record.files():
                folder.load(file)
        except StorageError as error:
            damage.append(str(error))
            continue
        return record, [f"{cause}. Going on from epoch {len(record.history)}" for cause in damage]
    return Record(), [f"{cause}. Training from the start" for cause in damage[:1]]
