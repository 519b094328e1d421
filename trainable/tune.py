"""A run as a Ray Tune Trainable: one epoch a step."""

import gc
import math
import tempfile
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune

from blacksmith.common.errors import Damaged, InputError, StorageError, StorageFull
from blacksmith.common.storage.launch import Launch
from blacksmith.common.storage.record import Cause, Record, Row, latest_with_totals
from blacksmith.common.storage.requests import Requests
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.attacks.settings import column_names, parse_attacks
from blacksmith.trainable.collapse.rescue import next_schedule_epoch
from blacksmith.trainable.evaluation.measure import Tester, score_by_cascade
from blacksmith.trainable.evaluation.own_attacks import checked_attacks
from blacksmith.trainable.evaluation.results import Evaluation, rounds_needed, stored_results
from blacksmith.trainable.evaluation.stored_data import count_test_images
from blacksmith.trainable.messages import RunEnding, RunOrder
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.run import Run
from blacksmith.trainable.runtime.gpu import has_spoilt_gpu, hide_gpus
from blacksmith.trainable.runtime.graphs import eager_because
from blacksmith.trainable.runtime.watchdog import ended_if_stalled

# Tune's schedulers need their metric in every result, also where nothing could be probed.
_UNMEASURED = dict.fromkeys(("val_clean", "val_fgsm", "val_pgd", "val_short_cascade"), math.nan)
_SPOILT = "(after that, its process could not use the GPU)"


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
        if self._device == "cpu" and self.trial_resources:  # only a worker's process is its own
            hide_gpus()
        self._take_up(config)

    def step(self) -> Row:
        if self._sweep is None:
            return self._train_epoch()
        note_stall = partial(self._folder.mark, "failed", cause=Cause.STALLED)
        with (
            ended_if_stalled(self._sweep.stall_minutes, note_stall),
            eager_because(self._order.eager_because),
        ):
            try:
                requests = Requests(self._sweep.launch.store)
                if requests.is_paused(self._sweep.launch.id) or requests.is_cancelled(self._run_id):
                    return self._ending(Cause.ASKED, "")
                return self._train_epoch()
            except (InputError, Damaged) as error:
                return self._ending(Cause.ERROR, str(error))
            except StorageFull as error:
                return self._ending(Cause.STORAGE_FULL, str(error))
            except StorageError as error:  # the driver finds out whether it is this node's alone
                return self._ending(Cause.STORAGE_LOST, str(error))
            except Exception:  # a user's method may raise anything
                ending = self._ending(Cause.ERROR, traceback.format_exc())
                if has_spoilt_gpu():
                    text = f"{ending['error'].rstrip()} {_SPOILT}"
                    self._folder.mark("failed", text, Cause.SPOILT_GPU)
                    raise  # so that Tune gives this process no other run
                return ending

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        if self._sweep is None:
            self._folder.copy_to(RunFolder(Store.at(checkpoint_dir)))

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        """Take a checkpoint's state, but keep the config, which a scheduler like PBT may change."""
        if self._sweep is None:
            RunFolder(Store.at(Path(checkpoint_dir))).copy_to(self._folder)
            self._spec.describe_in(self._folder)
        self._run = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take up another run. The actor keeps the data that it has read, and nothing else."""
        self.cleanup()
        self._take_up(new_config)
        return True

    def cleanup(self) -> None:
        self._release_run()
        if self._scratch is not None:
            self._scratch.cleanup()

    def _take_up(self, config: dict[str, Any]) -> None:
        self._order = order = RunOrder.of(config)
        self._attacks = None if order.evaluate is None else parse_attacks(order.evaluate)
        if self._sweep is not None:
            assert order.run_id is not None
            self._run_id = run_id = order.run_id
            self._folder = RunFolder.of_sweep(self._sweep.launch.store, run_id, self._sweep.launch)
            return
        self._spec = self._assets.identify(self._assets.parse(self._order.settings))
        checked_attacks(self._attacks or [], self._spec.settings.norm, self._assets.code)
        self._run_id = self._spec.id
        self._scratch = tempfile.TemporaryDirectory(prefix="blacksmith-")
        self._folder = RunFolder(Store.at(self._scratch.name))
        self._spec.describe_in(self._folder)

    @property
    def _gpu_share(self) -> float:
        resources = self.trial_resources.required_resources if self.trial_resources else {}
        return resources.get("GPU", 0)

    @property
    def _device(self) -> str:
        asked = self._sweep.device if self._sweep else "auto"
        if asked != "auto" or not self.trial_resources:
            return asked
        return "gpu" if self._gpu_share else "cpu"

    def _may_be_stopped_after_next_epoch(self, record: Record) -> bool:
        # The driver marks a stopped run in its folder, so the epoch must be there by then.
        counts = {len(record.history) + 1, next_schedule_epoch(record) + 1}
        return self._order.stop_epochs is None or not counts.isdisjoint(self._order.stop_epochs)

    def _train_epoch(self) -> Row:
        result: Row = {**_UNMEASURED, "run_id": self._run_id}
        # A worker's first epoch is committed at once, so that every new try keeps some progress.
        is_first = self._run is None
        if self._run is None:
            self._run = self._open_run()
        if not self._run.record.is_final:
            may_be_stopped = self._may_be_stopped_after_next_epoch(self._run.record)
            self._run.advance(wait=is_first or may_be_stopped)
        if warnings := self._run.take_warnings():
            result["warning"] = "; ".join(warnings)
        record = self._run.record
        settings = self._run.settings
        result |= latest_with_totals(record.history, settings.epochs)
        if result["train_loss"] is None:
            result["train_loss"] = math.nan
        is_to_score = record.outcome == "finished" and self._order.score == "cascade"
        is_to_test = record.is_final and self._attacks is not None
        if is_to_score or is_to_test:
            self._release_run()
        if is_to_score:
            score = score_by_cascade(self._folder, self._assets, self._device)
            result["val_cascade"] = score
        if is_to_test:
            result |= self._test()
        return result | {"outcome": record.outcome, "done": record.is_final}

    def _open_run(self) -> Run:
        self._folder.check_fence()
        if self._folder.record().outcome == "failed":  # or that error could pass for this try's
            self._folder.mark("unfinished")
        return Run(
            self._assets.parse(self._order.settings),
            self._folder,
            self._assets,
            self._device,
            shared_gpu=0 < self._gpu_share < 1,
        )

    def _test(self) -> Row:
        """Test the run. A sweep leaves slow attacks, and any fault, to its own stage."""
        if self._sweep is None:
            return self._measure(slow_too=True)
        try:
            return self._measure(slow_too=False)
        except Exception:
            if has_spoilt_gpu():
                raise
            return {}

    def _measure(self, slow_too: bool) -> Row:
        test_size = count_test_images(self._folder, self._assets)
        norm = self._folder.description().norm
        attacks = checked_attacks(self._attacks or [], norm, self._assets.code)
        tester = Tester(self._assets, self._device)
        for _ in range(rounds_needed(attacks)):
            evaluation = Evaluation(self._folder, attacks, test_size)
            for chunk in evaluation.missing():
                if slow_too or not chunk.attack.kind.is_slow:
                    tester.measure(self._folder, chunk)
            evaluation.collect()
        accuracies = {result.attack: result.accuracy for result in stored_results(self._folder)}
        return {name: accuracies[attack] for attack, name in column_names(accuracies).items()}

    def _ending(self, cause: Cause, error: str) -> Row:
        self._release_run()
        told = RunEnding(cause, error).as_result()
        return {**_UNMEASURED, **told, "run_id": self._run_id, "done": True}

    def _release_run(self) -> None:
        if self._run is not None:
            with suppress(OSError):  # that epoch is trained again
                self._run.wait_for_commit()
        self._run = None
        gc.collect()  # a method and its engine refer to each other
        if self._sweep:
            gc.freeze()  # or each later collection would walk all of torch, for 0.3 s
