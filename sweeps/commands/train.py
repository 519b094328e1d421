"""`blacksmith train`: one run, in this process, without Ray."""

import os
import traceback
from pathlib import Path

from blacksmith.common.errors import InputError, StorageError
from blacksmith.common.settings.merging import merge
from blacksmith.common.storage.origin import Origin
from blacksmith.common.storage.record import Cause
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.common.words import redacted
from blacksmith.sweeps.commands.results import SweepResult, write_results
from blacksmith.sweeps.console import Console, probe_text
from blacksmith.sweeps.execution.evaluation import evaluate_here
from blacksmith.sweeps.interrupts import NOTICE_MINUTES, sigterm_as_notice
from blacksmith.sweeps.storage.locking import driver_lock
from blacksmith.sweeps.storage.ownership import check_folder_for_run
from blacksmith.sweeps.storage.sweep_folder import SingleRun
from blacksmith.sweeps.sweep_file.reading import Overrides, anchored, parse_overrides
from blacksmith.trainable.attacks.settings import DEFAULT_ATTACKS, parse_attacks
from blacksmith.trainable.evaluation.own_attacks import checked_attacks
from blacksmith.trainable.methods.parts.forge_rate import check_keys_take_effect
from blacksmith.trainable.methods.registry import method_class
from blacksmith.trainable.run.assets import Assets, RunSpec
from blacksmith.trainable.run.earlier import review
from blacksmith.trainable.run.run import Run
from blacksmith.trainable.runtime.gpu import has_spoilt_gpu
from blacksmith.trainable.runtime.graphs import SPOILT_BEFORE, eager_because
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.user_code.fingerprint import state_changes_ignored


def train(settings: Overrides, *, out: str | os.PathLike[str], device: str = "auto") -> SweepResult:
    """Train and test one run in this process, without Ray. It returns what `run` does.

    `settings` are those of a sweep file's `base`, and may add `seed` and `evaluate`.
    """
    given = parse_overrides(settings)
    attacks = parse_attacks(given.pop("evaluate", DEFAULT_ATTACKS))
    layers = [{key: value} for key, value in anchored(given, Path.cwd()).items()]
    store = Store.at(out)
    assets = Assets()
    console = Console()
    spec = assets.identify(assets.parse(merge(*layers)))
    warnings = check_keys_take_effect([layers], [spec.settings.method])
    checked_attacks(attacks, spec.settings.norm, assets.code)
    Hardware.pick(device=device)
    _keep_earlier_run(store, spec, assets)
    check_folder_for_run(store, spec.id)
    assets.fetch(spec.settings)
    for line in assets.data_summary(spec.settings.data):
        console.say(f"data: {line}")
    for warning in warnings + assets.warnings(spec.settings):
        console.warn(warning)
    with driver_lock(store) as launch:
        launch.origin = Origin.here()
        folder = RunFolder(store, launch)
        spec.describe_in(folder)
        assets.code.store_in(store)
        for warning in folder.mend():
            console.warn(warning)
        with eager_because(SPOILT_BEFORE if folder.record().cause == Cause.SPOILT_GPU else None):
            _train_or_fail(spec, folder, assets, device, console)
            evaluate_here(SingleRun(store).runs(), attacks, assets, launch, console, device)
        return write_results(SingleRun(store), other_failures={})


def _keep_earlier_run(store: Store, spec: RunSpec, assets: Assets) -> None:
    """Go on with the same run of an earlier release, unless today's rules would change it."""
    folder = RunFolder(store)
    description = folder.read_description().content
    if description is None or description.run_id != spec.base_id:
        return
    with driver_lock(store):
        cause = review(folder, spec.settings, assets)
    if cause is not None:
        raise InputError(
            f"{store} holds this run as an earlier release trained it, but {cause}. Give --out "
            "another folder to train it again"
        )
    assets.kept_ids.add(spec.base_id)


def _train_or_fail(
    spec: RunSpec, folder: RunFolder, assets: Assets, device: str, console: Console
) -> None:
    try:
        with state_changes_ignored(method_class(spec.settings.method)):
            _train(Run(spec.settings, folder, assets, device), spec, console)
    except (InputError, StorageError):
        raise
    except Exception:  # a user's method may raise anything
        is_spoilt = device != "cpu" and has_spoilt_gpu()
        folder.mark(
            "failed", redacted(traceback.format_exc()), Cause.SPOILT_GPU if is_spoilt else None
        )
        if is_spoilt:
            console.warn(
                "this process can no longer use the GPU. In a new one, the run goes on from its "
                "last epoch, without CUDA graphs"
            )


def _train(run: Run, spec: RunSpec, console: Console) -> None:
    with sigterm_as_notice(NOTICE_MINUTES) as has_come:
        try:
            while not (run.record.is_final or has_come()):
                row = run.advance(wait=False)
                for warning in run.take_warnings():
                    console.warn(warning)
                console.say(f"epoch {row['epoch'] + 1}/{spec.settings.epochs}: {probe_text(row)}")
        finally:
            run.wait_for_commit()
    console.say(f"{run.record.outcome} after {len(run.record.history)} epochs")
