"""A run as a Ray Tune Trainable: one epoch a step."""

import gc
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune

from trainable.garbage import collector_paused

with collector_paused():  # every new worker waits for these
    from trainable.assets import Assets
    from trainable.errors import Damaged, InputError, StorageError
    from trainable.evaluation.measure import count_test_images, measure_chunk
    from trainable.evaluation.results import Evaluation
    from trainable.evaluation.settings import Attack
    from trainable.redaction import redacted
    from trainable.run import Run
    from trainable.storage.launch import Launch
    from trainable.storage.record import Row
    from trainable.storage.run_folder import RunFolder
    from trainable.storage.store import Store
    from trainable.watchdog import ended_if_stalled


class AdversarialTrainable(tune.Trainable):
    """Its config is a sweep file's `base`, and each result is a row of `epochs.parquet`.

    A checkpoint is a run folder, which `load_model` and `blacksmith evaluate` read.
    """

    _assets: Assets | None = None
    _run: Run | None = None

    def setup(self, config: dict[str, Any]) -> None:
        self._assets = self._assets or Assets()  # a reused actor keeps the data that it has read
        self._spec = self._assets.identify(self._assets.parse(config))
        self._scratch = tempfile.TemporaryDirectory(prefix="blacksmith-")
        self._folder = RunFolder(Store.at(self._scratch.name))
        self._spec.describe_in(self._folder)

    def step(self) -> Row:
        assert self._assets is not None
        self._run = self._run or Run(self._spec.settings, self._folder, self._assets)
        return {"run_id": self._spec.id, **_advance(self._run)}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self._folder.copy_to(RunFolder(Store.at(checkpoint_dir)))

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        """The config in force stays, so that a scheduler such as PBT can change it."""
        RunFolder(Store.at(Path(checkpoint_dir))).copy_to(self._folder)
        self._spec.describe_in(self._folder)
        self._run = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._run = None
        self._scratch.cleanup()
        _release_memory()


class SweepTrainable(tune.Trainable):
    """A run of a sweep. Its config names the run, whose settings are in its folder."""

    def setup(  # the other arguments come through the object store
        self,
        config: dict[str, Any],
        assets: Assets,
        launch: Launch,
        device: str,
        attacks: Sequence[Attack],
        stall_minutes: float,
    ) -> None:
        self._assets, self._launch, self._device, self._attacks = assets, launch, device, attacks
        self._run: Run | None = None
        self._stall_minutes = stall_minutes
        gc.freeze()  # or each collection between runs would walk all of torch, for 0.3 s

    def step(self) -> Row:
        folder = RunFolder.of_sweep(self._launch.store, self.config["run_id"], self._launch)
        with ended_if_stalled(self._stall_minutes, partial(folder.mark, "failed")):
            return self._step(folder)

    def _step(self, folder: RunFolder) -> Row:
        try:
            warnings = [] if self._run else self._open(folder)
            assert self._run is not None
            result = _advance(self._run)
            if result["done"] and self.config["is_tested"]:
                self._test_quickly(folder)
            # As pairs, because Tune flattens mappings and overwrites `timestamp`.
            return {"done": result["done"], "row": list(result.items()), "warnings": warnings}
        except Damaged as error:
            return {"done": True, "failure": str(error)}
        except StorageError as error:
            return {"done": True, "halt": str(error)}  # every other run would meet it too
        except Exception as error:  # a user's method may raise anything
            cause = str(error) if isinstance(error, InputError) else traceback.format_exc()
            return {"done": True, "failure": redacted(cause)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._run = None
        _release_memory()
        return True

    def _test_quickly(self, folder: RunFolder) -> None:
        """So that a table fills while the sweep runs. Slow attacks wait for their own stage."""
        self._run = None
        _release_memory()
        with suppress(Exception):  # that stage meets the same fault, and reports it
            evaluation = Evaluation(folder, self._attacks, count_test_images(folder, self._assets))
            for chunk in evaluation.missing():
                if not chunk.attack.is_slow:
                    measure_chunk(folder, chunk, self._assets, self._device)
            evaluation.collect()

    def _open(self, folder: RunFolder) -> list[str]:
        folder.check_fence()
        settings = self._assets.parse(folder.description()["settings"])
        shared = 0 < self.trial_resources.required_resources.get("GPU", 0) < 1
        self._run = Run(settings, folder, self._assets, self._device, shared_gpu=shared)
        return self._run.warnings


def _advance(run: Run) -> Row:
    row = run.record.history[-1] if run.record.is_final else run.advance()
    # Tune's schedulers need their metric in every result, also in a diverged run's.
    unmeasured = dict.fromkeys(("val_clean", "val_fgsm", "val_pgd"), 0.0)
    loss = {"train_loss": float("nan")} if row["train_loss"] is None else {}
    return {**unmeasured, **row, **loss, "outcome": run.record.outcome, "done": run.record.is_final}


def _release_memory() -> None:
    gc.collect()  # a method and its engine refer to each other
