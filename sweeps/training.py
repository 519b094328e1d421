"""`blacksmith train`: one run, in this process, without Ray."""

import os
import traceback
from pathlib import Path

from sweeps.execution.testing import Tests
from sweeps.folder import SWEEP_FILE, SingleRun
from sweeps.locking import sole_driver
from sweeps.outcome import SweepResult, conclude
from sweeps.progress import Progress, probe_text
from sweeps.spec.reading import Overrides, anchored, parse_overrides
from trainable.assets import Assets, RunSpec
from trainable.errors import InputError, StorageError
from trainable.evaluation.settings import DEFAULT_ATTACKS, parse_attacks
from trainable.methods.registry import method_class
from trainable.redaction import redacted
from trainable.run import Run
from trainable.settings.merging import merge
from trainable.settings.run import parse_settings
from trainable.storage.run_folder import SETTINGS_FILE, RunFolder
from trainable.storage.store import Store
from trainable.training.hardware import Hardware


def train(settings: Overrides, *, out: str | os.PathLike[str], device: str = "auto") -> SweepResult:
    """Train and test one run. `settings` are a sweep file's `base`, with `seed` and `evaluate`."""
    given = parse_overrides(settings)
    attacks = parse_attacks(given.pop("evaluate", DEFAULT_ATTACKS))
    layer = merge(*({key: value} for key, value in anchored(given, Path.cwd()).items()))
    store, assets, progress = Store.at(out), Assets(), Progress()
    spec = assets.identify(parse_settings(layer))
    Hardware.pick(device=device)
    _refuse_other_contents(store, spec)
    assets.fetch(spec.settings)
    for warning in method_class(spec.settings.method).warnings(spec.settings):
        progress.warn(warning)
    with sole_driver(store) as launch:
        folder = RunFolder(store, launch)
        spec.describe_in(folder)
        try:
            _train(Run(spec.settings, folder, assets, device), spec, progress)
        except (InputError, StorageError):
            raise
        except Exception:  # a user's method may raise anything
            folder.mark("failed", redacted(traceback.format_exc()))
        Tests(SingleRun(store).runs(), attacks, assets, launch).run_here(progress, device)
        return conclude(SingleRun(store), {}, None, lambda _: None)


def _train(run: Run, spec: RunSpec, progress: Progress) -> None:
    for warning in run.warnings:
        progress.warn(warning)
    while not run.record.is_final:
        row = run.advance()
        progress.say(f"epoch {row['epoch'] + 1}/{spec.settings.epochs}: {probe_text(row)}")
    progress.say(f"{run.record.outcome} after {len(run.record.history)} epochs")


def _refuse_other_contents(store: Store, spec: RunSpec) -> None:
    if store.exists(SWEEP_FILE):
        raise InputError(f"{store} has a {SWEEP_FILE}. Give the run a folder of its own with --out")
    if store.exists(SETTINGS_FILE) and RunFolder(store).description()["run_id"] != spec.id:
        raise InputError(f"{store} holds a run with other settings. Give --out another folder")
    if not store.exists(SETTINGS_FILE):
        # A run folder's commits delete the weights that no manifest names.
        for name in store.names():
            if name.endswith(".safetensors"):
                raise InputError(
                    f"{store} holds {name}. Give the run a folder of its own with --out"
                )
