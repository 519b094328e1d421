"""`blacksmith train`: one run, in this process, without Ray."""

import os
import traceback
from pathlib import Path

from sweeps.execution.testing import Tests
from sweeps.folder import SingleRun
from sweeps.locking import sole_driver
from sweeps.outcome import SweepResult, conclude
from sweeps.ownership import check_folder_for_run
from sweeps.progress import Progress, probe_text
from sweeps.spec.reading import Overrides, anchored, parse_overrides
from trainable.assets import Assets, RunSpec
from trainable.errors import InputError, StorageError
from trainable.evaluation.settings import DEFAULT_ATTACKS, parse_attacks
from trainable.methods.forge_rate import check_keys_take_effect
from trainable.methods.registry import method_class
from trainable.redaction import redacted
from trainable.run import Run
from trainable.settings.merging import merge
from trainable.storage.run_folder import RunFolder
from trainable.storage.store import Store
from trainable.training.hardware import Hardware
from trainable.user_code.fingerprint import state_changes_ignored


def train(settings: Overrides, *, out: str | os.PathLike[str], device: str = "auto") -> SweepResult:
    """Train and test one run. `settings` are a sweep file's `base`, with `seed` and `evaluate`."""
    given = parse_overrides(settings)
    attacks = parse_attacks(given.pop("evaluate", DEFAULT_ATTACKS))
    layers = [{key: value} for key, value in anchored(given, Path.cwd()).items()]
    store, assets, progress = Store.at(out), Assets(), Progress()
    spec = assets.identify(assets.parse(merge(*layers)))
    warnings = check_keys_take_effect([layers], [getattr(spec.settings.method, "forge_rate", None)])
    Hardware.pick(device=device)
    check_folder_for_run(store, spec.id)
    assets.fetch(spec.settings)
    for line in assets.data_summary(spec.settings.data):
        progress.say(f"data: {line}")
    for warning in warnings + assets.warnings(spec.settings):
        progress.warn(warning)
    with sole_driver(store) as launch:
        folder = RunFolder(store, launch)
        spec.describe_in(folder)
        assets.store_code(store)
        for warning in folder.mend():
            progress.warn(warning)
        try:
            with state_changes_ignored(method_class(spec.settings.method)):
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
