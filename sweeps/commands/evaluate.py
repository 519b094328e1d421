"""`blacksmith evaluate`: more attacks on the runs of a folder."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import as_mapping
from blacksmith.common.yaml_text import load_yaml
from blacksmith.sweeps.commands.results import Show, SweepResult, write_results
from blacksmith.sweeps.commands.trusting import trusted_copies, trusted_tests
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.execution.evaluation import evaluate_here
from blacksmith.sweeps.execution.stages import Stages
from blacksmith.sweeps.storage.locking import driver_lock
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.tracking.mirror import Mirror
from blacksmith.trainable.attacks.settings import Attack, AttackEntries, parse_attacks
from blacksmith.trainable.run.assets import Assets

# The command's flags, by what they apply to.
_OF_ATTACKS = ("images", "epsilon", "step", "judge", "weights", "audit")
_OF_MODELS = ("settings", "out")
_OF_FOLDERS = ("weights", "address", "tracking_uri", "parallel")


def evaluate(
    folder: str | os.PathLike[str],
    attacks: AttackEntries | None = None,
    *,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> SweepResult:
    """Test the runs in the folder of a sweep or a run. It returns what `run` does.

    `attacks` is a list as under `evaluate:` in a sweep file, and by default the sweep's own.
    """
    return evaluate_and_show(folder, attacks, address, tracking_uri)


def names_a_model(target: str, flags: dict[str, Any]) -> bool:
    """Return whether the target is a model from elsewhere, and refuse flags that do not apply."""
    path = Path(target).expanduser()
    has_options = any(flags[key] for key in _OF_MODELS)
    is_model = "://" not in target and not path.is_dir() and (has_options or path.is_file())
    kind = "a model from elsewhere" if is_model else "the folder of a run or a sweep"
    for key in filter(flags.get, _OF_FOLDERS if is_model else _OF_MODELS):
        option = "KEY=VALUE" if key == "settings" else f"--{key.replace('_', '-')}"
        raise InputError(f"{option} does not apply to {target}, which is {kind}")
    return is_model


def attacks_from_flags(location: str | None, names: str | None, flags: dict[str, Any]) -> list[Any]:
    """Return the attacks to run, with each flag applied to those that have that option.

    Without `names`, the attacks are those of the sweep at `location`, or else the cascade.
    """
    options = {key: flags[key] for key in _OF_ATTACKS if flags[key] is not None}
    if "epsilon" in options:
        options["epsilon"] = options["epsilon"].split(",")
    if names is not None:
        given = load_yaml(names if names.startswith("[") else f"[{names}]", "--attacks")
    elif location is not None:
        given = trusted_tests(SweepFolder.at(location))
    else:
        given = ["cascade"]
    parsed = [parse_attacks([attack])[0] for attack in given]
    attacks = [as_mapping(attack) for attack in given]
    for key, value in options.items():
        takers = [_takes_option(attack, key) for attack in parsed]
        for place, is_taker in enumerate(takers):
            if is_taker or not any(takers):  # an option that fits no attack is then refused
                attacks[place] = attacks[place] | {key: value}
    return attacks


def _takes_option(attack: Attack, key: str) -> bool:
    if key in ("step", "judge"):
        return attack.is_pgd
    return key != "audit" or attack.name == "cascade"


def evaluate_and_show(
    location: str | os.PathLike[str],
    attacks: AttackEntries | None,
    address: str | None,
    tracking_uri: str | None,
    parallel: int | None = None,
    show: Show | None = None,
) -> SweepResult:
    """Do what `evaluate` does. `show` gets the result before MLflow has caught up."""
    folder = SweepFolder.at(location)
    assets = Assets()
    assets.code.bundles |= trusted_copies(folder)
    chosen = parse_attacks(trusted_tests(folder) if attacks is None else attacks)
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
            evaluate_here(runs, chosen, assets, launch, console)
            failures = {}
        else:
            resources = folder.sweep.resources
            with Stages(launch, assets, resources, address, parallel, console) as stages:
                failures = stages.test(runs, chosen)
        console.clear()
        mirror = Mirror(folder, tracking_uri, console.warn) if folder.is_sweep else None
        return write_results(folder, failures, mirror, show)
