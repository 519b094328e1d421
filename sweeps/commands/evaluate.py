"""`blacksmith evaluate`: more attacks on the runs of a folder."""

import os
from contextlib import ExitStack
from typing import Any

from sweeps.commands.results import Show, SweepResult, write_results
from sweeps.console import Console
from sweeps.execution.evaluation import PendingEvaluations
from sweeps.execution.stages import Stages
from sweeps.storage.locking import driver_lock
from sweeps.storage.sweep_folder import SweepFolder
from sweeps.sweep_file.yaml_text import load_yaml
from sweeps.tracking.mirror import Mirror
from trainable.evaluation.settings import parse_attacks
from trainable.run.assets import Assets
from trainable.settings.blocks import as_mapping


def evaluate(
    folder: str | os.PathLike[str],
    attacks: Any = None,
    *,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> SweepResult:
    """Test a run or a sweep. `attacks` is a list as under `evaluate:`, by default the sweep's."""
    return evaluate_and_show(folder, attacks, address, tracking_uri)


def attacks_from_flags(location: str, names: str | None, flags: dict[str, Any]) -> list[Any]:
    """The command's options apply to each attack that has them."""
    options = {key: value for key, value in flags.items() if value is not None}
    if "epsilon" in options:
        options["epsilon"] = options["epsilon"].split(",")
    if names is None:
        given = SweepFolder.at(location).sweep.evaluate
    else:
        given = load_yaml(names if names.startswith("[") else f"[{names}]", "--attacks")
    pgd_only: dict[str, Any] = {
        key: options.pop(key) for key in ("step", "judge") if key in options
    }
    are_pgd = [parse_attacks([attack])[0].is_pgd for attack in given]
    attacks = []
    for attack, is_pgd in zip(given, are_pgd, strict=True):
        attacks.append(as_mapping(attack) | options)
        if is_pgd or not any(are_pgd):  # with no PGD among them, the options are then refused
            attacks[-1] |= pgd_only
    return attacks


def evaluate_and_show(
    location: str | os.PathLike[str],
    attacks: Any,
    address: str | None,
    tracking_uri: str | None,
    show: Show | None = None,
) -> SweepResult:
    """As `evaluate`. `show` gets the result before MLflow has caught up."""
    folder = SweepFolder.at(location)
    assets = Assets()
    chosen = folder.sweep.attacks if attacks is None else parse_attacks(attacks)
    with ExitStack() as stack:
        launch = stack.enter_context(driver_lock(folder.store))
        console = stack.enter_context(Console())
        runs = folder.runs()
        for run in runs:
            if run.damage:
                console.warn(f"{run.entry.name}: {run.damage[0]}")
            elif run.entry.role != "search" and not run.record.is_final:
                console.warn(f"{run.entry.name} is {run.record.outcome}, so it is not tested")
        if not folder.is_sweep and address is None:
            PendingEvaluations(runs, chosen, assets, launch).run_here(console, "auto")
            failures = {}
        else:
            with Stages(launch, assets, folder.sweep.resources, address, console) as stages:
                failures = stages.test(runs, chosen)
        console.clear()
        mirror = Mirror(folder, tracking_uri, console.warn) if folder.is_sweep else None
        return write_results(folder, failures, mirror, show)
