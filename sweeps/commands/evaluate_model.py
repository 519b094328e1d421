"""`blacksmith evaluate MODEL`: test a model that was trained elsewhere, in this process."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.commands.results import Show, SweepResult, write_results
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.execution.evaluation import evaluate_here
from blacksmith.sweeps.storage.locking import driver_lock
from blacksmith.sweeps.storage.ownership import check_folder_for_run
from blacksmith.sweeps.storage.sweep_folder import SingleRun
from blacksmith.sweeps.sweep_file.reading import Overrides, anchored, parse_overrides
from blacksmith.trainable.attacks.settings import parse_attacks
from blacksmith.trainable.data.settings import LocalImages
from blacksmith.trainable.evaluation.elsewhere import take_in
from blacksmith.trainable.evaluation.own_attacks import checked_attacks
from blacksmith.trainable.run.assets import Assets


def evaluate_from_elsewhere(
    model: str, settings: Overrides, attacks: Any, out: str | None, show: Show | None = None
) -> SweepResult:
    """Test a model. With `out`, the results are kept as a run's are, and a second call resumes."""
    chosen = parse_attacks(attacks)
    assets = Assets()
    taken = take_in(model, anchored(parse_overrides(settings), Path.cwd()), assets)
    checked_attacks(chosen, taken.description.norm, assets.code)
    with ExitStack() as stack:
        store = Store.at(out or stack.enter_context(tempfile.TemporaryDirectory("-blacksmith")))
        check_folder_for_run(store, taken.description.run_id)
        launch = stack.enter_context(driver_lock(store))
        console = stack.enter_context(Console())
        for line in assets.data_summary(taken.data):
            console.say(f"data: {line}")
        if assets.source(taken.data).is_test_held_out and isinstance(taken.data, LocalImages):
            console.say("data: to test all of the images, set data.splits={train: false}")
        for warning in taken.elsewhere.warnings:
            console.warn(warning)
        taken.store_in(RunFolder(store, launch))
        evaluate_here(SingleRun(store).runs(), chosen, assets, launch, console)
        console.clear()
        return write_results(SingleRun(store), other_failures={}, show=show)
