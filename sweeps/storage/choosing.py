"""Picks runs of a folder by their recipe and seed, so that nobody has to copy an id."""

import os
from collections.abc import Sequence

from blacksmith.common.errors import InputError
from blacksmith.common.words import first_few
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredRun, SweepFolder

MOST_COMPARED = 32  # runs; all of their models may be in memory at once


def recipe_of(entry: Entry) -> str:
    """Return a run's name without its seed."""
    return " ".join(filter(None, [entry.cell.name, entry.tuning]))


def runs_in(
    location: str | os.PathLike[str], recipe: str | None = None, seed: int | None = None
) -> list[StoredRun]:
    """Return the final runs that a table would show. `recipe` is a name, or words of one."""
    folder = SweepFolder.at(location)
    runs = [run for run in folder.runs() if run.entry.role != "search"]
    if recipe is not None:
        runs = _of_recipe(runs, recipe)
    if seed is not None:
        seeds = sorted({run.entry.seed for run in runs})
        if seed not in seeds:
            raise InputError(f"--seed {seed}: the runs have the seeds {', '.join(map(str, seeds))}")
        runs = [run for run in runs if run.entry.seed == seed]
    final = [run for run in runs if run.record.is_final]
    if not final:
        raise InputError(f"{folder.store} has no such run that has ended. See `blacksmith status`")
    return final


def first_of_each_recipe(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Return the first run of each recipe, in the order of the sweep."""
    first: dict[str, StoredRun] = {}
    for run in runs:
        first.setdefault(recipe_of(run.entry), run)
    return list(first.values())


def runs_to_compare(
    locations: Sequence[str], recipe: str | None, seed: int | None
) -> dict[str, StoredRun]:
    """Return every seed of `recipe`, or else the first seed of each recipe, by their names."""
    found = []
    for location in dict.fromkeys(locations):
        runs = runs_in(location, recipe, seed)
        found += [(location, run) for run in (runs if recipe else first_of_each_recipe(runs))]
    if len(found) > MOST_COMPARED:
        raise InputError(
            f"these are {len(found)} runs, over the limit of {MOST_COMPARED}. Choose with --recipe"
        )
    by_name = {run.entry.name: run for _, run in found}
    if len(by_name) == len(found):
        return by_name
    return {f"{location}: {run.entry.name}": run for location, run in found}


def only_run(runs: Sequence[StoredRun], advice: str) -> StoredRun:
    """Return the one run that is left, or refuse several with `advice` on how to choose."""
    if len(runs) > 1:
        names = first_few([run.entry.name for run in runs])
        raise InputError(f"{len(runs)} runs fit: {names}. Choose one with {advice}")
    return runs[0]


def _of_recipe(runs: list[StoredRun], wanted: str) -> list[StoredRun]:
    names = list(dict.fromkeys(recipe_of(run.entry) for run in runs))
    words = wanted.casefold().split()
    chosen = [name for name in names if name.casefold().split() == words]
    chosen = chosen or [name for name in names if set(words) <= set(name.casefold().split())]
    if not chosen:
        raise InputError(f"--recipe {wanted}: there is none. Choose from: {first_few(names)}")
    return [run for run in runs if recipe_of(run.entry) in chosen]
