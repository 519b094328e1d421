"""`blacksmith evaluate`: more attacks on the runs of a folder."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from sweeps.execution.stages import Stages
from sweeps.execution.testing import Tests
from sweeps.folder import SweepFolder
from sweeps.locking import sole_driver
from sweeps.outcome import SweepResult, conclude
from sweeps.progress import Progress
from sweeps.spec.yaml_text import load_yaml
from sweeps.tracking.mirror import Mirror
from trainable.assets import Assets
from trainable.evaluation.settings import parse_attacks
from trainable.settings.blocks import as_mapping


def evaluate(
    folder: str | os.PathLike[str],
    attacks: Any = None,
    *,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> SweepResult:
    """Test a run or a sweep. `attacks` is a list as under `evaluate:`, by default the sweep's."""
    return evaluate_and_show(folder, attacks, address, tracking_uri, lambda _: None)


def attacks_from_flags(location: str, names: str | None, flags: dict[str, Any]) -> list[Any]:
    """The command's options apply to each attack that has them."""
    options = {key: value for key, value in flags.items() if value is not None}
    if "epsilon" in options:
        options["epsilon"] = options["epsilon"].split(",")
    if names is None:
        given = SweepFolder.at(location).sweep.evaluate
    else:
        given = load_yaml(names if names.startswith("[") else f"[{names}]", "--attacks")
    pgd_only = {key: options.pop(key) for key in ("step", "judge") if key in options}
    is_pgd = [parse_attacks([attack])[0].is_pgd for attack in given]
    return [
        as_mapping(attack) | options | (pgd_only if own or not any(is_pgd) else {})
        for attack, own in zip(given, is_pgd, strict=True)
    ]


def evaluate_and_show(
    location: str | os.PathLike[str],
    attacks: Any,
    address: str | None,
    tracking_uri: str | None,
    show: Callable[[SweepResult], None],
) -> SweepResult:
    folder, assets = SweepFolder.at(location), Assets()
    chosen = folder.sweep.attacks if attacks is None else parse_attacks(attacks)
    with ExitStack() as stack:
        launch = stack.enter_context(sole_driver(folder.store))
        progress, runs = stack.enter_context(Progress()), folder.runs()
        for run in runs:
            if run.damage:
                progress.warn(f"{run.entry.name}: {run.damage[0]}")
            elif run.entry.role != "search" and not run.record.is_final:
                progress.warn(f"{run.entry.name} is {run.record.outcome}, so it is not tested")
        if not folder.is_sweep and address is None:
            Tests(runs, chosen, assets, launch).run_here(progress, "auto")
            failures = {}
        else:
            with Stages(launch, assets, folder.sweep.resources, address, progress) as stages:
                failures = stages.test(runs, chosen)
        progress.clear()
        mirror = Mirror(folder, tracking_uri, progress.warn) if folder.is_sweep else None
        return conclude(folder, failures, mirror, show)
