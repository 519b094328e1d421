"""A run as a Ray Tune Trainable: one epoch a step."""

import gc
import tempfile
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune

from trainable.errors import Damaged, InputError, StorageError
from trainable.evaluation.measure import count_test_images, measure_chunk
from trainable.evaluation.results import Evaluation, rounds_needed, stored_results
from trainable.evaluation.scoring import score_by_cascade
from trainable.evaluation.settings import column_names, parse_attacks
from trainable.redaction import redacted
from trainable.run.assets import Assets
from trainable.run.run import Run
from trainable.runtime.watchdog import ended_if_stalled
from trainable.storage.launch import Launch
from trainable.storage.record import Row, latest_with_totals
from trainable.storage.run_folder import RunFolder
from trainable.storage.store import Store

# Tune's schedulers need their metric in every result, also where nothing could be probed.
_UNMEASURED = {"val_clean": 0.0, "val_fgsm": 0.0, "val_pgd": 0.0}


@dataclass(frozen=True)
class SweepContext:
    """What the runs of one launch share. It reaches the workers through Ray's object store."""

    assets: Assets
    launch: Launch
    device: str
    stall_minutes: float


class AdversarialTrainable(tune.Trainable):
    """Trains one run for Ray Tune, an epoch at each step.

    The config is a sweep file's `base`, and may add `seed`, `evaluate` and `score`. Each result is
    a flat row of `epochs.parquet`, with `run_id`, `outcome`, the planned `epochs` and the
    `total_train_seconds` so far. With `score: cascade`, a finished run's last result also has
    `val_cascade`. A checkpoint is a run folder, which `load_model` reads.

    In a sweep, the run is trained in the sweep's folder, which makes checkpoints needless, and an
    error is reported as a last result with the outcome `failed`.
    """

    def setup(self, config: dict[str, Any], sweep: SweepContext | None = None) -> None:
        self._sweep = sweep
        self._assets = sweep.assets if sweep else Assets()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._run: Run | None = None
        self._take_up(config)
        if sweep:
            gc.freeze()  # or each collection between runs would walk all of torch, for 0.3 s

    def step(self) -> Row:
        if self._sweep is None:
            return self._train_epoch()
        with ended_if_stalled(self._sweep.stall_minutes, partial(self._folder.mark, "failed")):
            try:
                return self._train_epoch()
            except (InputError, Damaged) as error:
                return self._ending("failed", error=str(error))
            except StorageError as error:  # every other run would meet it too
                return self._ending("unfinished", storage_error=str(error))
            except Exception:  # a user's method may raise anything
                return self._ending("failed", error=traceback.format_exc())

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        if self._sweep is None:
            self._folder.copy_to(RunFolder(Store.at(checkpoint_dir)))

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        """The config in force stays, so that a scheduler such as PBT can change it."""
        if self._sweep is None:
            RunFolder(Store.at(Path(checkpoint_dir))).copy_to(self._folder)
            self._spec.describe_in(self._folder)
        self._run = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """A reused actor keeps the data that it has read, and nothing else."""
        self.cleanup()
        self._take_up(new_config)
        return True

    def cleanup(self) -> None:
        self._release_run()
        if self._scratch is not None:
            self._scratch.cleanup()

    def _take_up(self, config: dict[str, Any]) -> None:
        self._settings = dict(config)
        self._attacks = None
        if "evaluate" in config:
            self._attacks = parse_attacks(self._settings.pop("evaluate"))
        self._score = self._settings.pop("score", "pgd")
        if self._score not in ("pgd", "cascade"):
            raise InputError(f"score = {self._score!r}: expected cascade or pgd")
        run_id = self._settings.pop("run_id", None)
        if self._sweep is not None:
            # The driver's id is trusted, since a worker has none of the files that it covers.
            self._run_id = run_id
            self._folder = RunFolder.of_sweep(self._sweep.launch.store, run_id, self._sweep.launch)
            return
        self._spec = self._assets.identify(self._assets.parse(self._settings))
        self._run_id = self._spec.id
        self._scratch = tempfile.TemporaryDirectory(prefix="blacksmith-")
        self._folder = RunFolder(Store.at(self._scratch.name))
        self._spec.describe_in(self._folder)

    @property
    def _device(self) -> str:
        return self._sweep.device if self._sweep else "auto"

    def _train_epoch(self) -> Row:
        result: Row = {**_UNMEASURED, "run_id": self._run_id}
        if self._run is None:
            self._run = self._open_run()
            if self._run.warnings:
                result["warning"] = "; ".join(self._run.warnings)
        if not self._run.record.is_final:
            self._run.advance()
        record = self._run.record
        settings = self._run.settings
        result |= latest_with_totals(record.history, settings.epochs)
        if result["train_loss"] is None:
            result["train_loss"] = float("nan")
        is_to_score = record.outcome == "finished" and self._score == "cascade"
        is_to_test = record.is_final and self._attacks is not None
        if is_to_score or is_to_test:
            self._release_run()
        if is_to_score:
            score = score_by_cascade(self._folder, settings, self._assets, self._device)
            result["val_cascade"] = score
        if is_to_test:
            result |= self._test()
        return result | {"outcome": record.outcome, "done": record.is_final}

    def _open_run(self) -> Run:
        self._folder.check_fence()
        resources = self.trial_resources.required_resources if self.trial_resources else {}
        return Run(
            self._assets.parse(self._settings),
            self._folder,
            self._assets,
            self._device,
            shared_gpu=0 < resources.get("GPU", 0) < 1,
        )

    def _test(self) -> Row:
        """The test accuracies. A sweep leaves slow attacks, and any fault, to its own stage."""
        if self._sweep is None:
            return self._measure(slow_too=True)
        with suppress(Exception):
            return self._measure(slow_too=False)
        return {}

    def _measure(self, slow_too: bool) -> Row:
        test_size = count_test_images(self._folder, self._assets)
        attacks = self._attacks or []
        for _ in range(rounds_needed(attacks)):
            evaluation = Evaluation(self._folder, attacks, test_size)
            for chunk in evaluation.missing():
                if slow_too or not chunk.attack.is_slow:
                    measure_chunk(self._folder, chunk, self._assets, self._device)
            evaluation.collect()
        accuracies = {result.attack: result.accuracy for result in stored_results(self._folder)}
        return {name: accuracies[attack] for attack, name in column_names(accuracies).items()}

    def _ending(self, outcome: str, **causes: str) -> Row:
        told = {key: redacted(cause) for key, cause in causes.items()}
        return {**_UNMEASURED, **told, "run_id": self._run_id, "outcome": outcome, "done": True}

    def _release_run(self) -> None:
        self._run = None
        gc.collect()  # a method and its engine refer to each other
