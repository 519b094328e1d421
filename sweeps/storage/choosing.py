"""Picks runs of a folder by their recipe and seed, so that nobody has to copy an id."""

import os
from collections.abc import Container, Sequence

from blacksmith.common.errors import InputError
from blacksmith.common.rivals import PROBLEM_COLUMNS
from blacksmith.common.words import first_few
from blacksmith.sweeps.storage.frames import setting_columns
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredRun, SweepFolder
from blacksmith.trainable.run.review import weights_have_learnt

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


def merit(run: StoredRun, robust: float | None = None) -> tuple[bool, float, float]:
    """Rank a final run without its tests. One that does not beat the majority class comes last."""
    weights = run.record.selected_weights
    assert weights is not None
    probed = weights.val_pgd if weights.val_short_cascade is None else weights.val_short_cascade
    has_learnt = weights_have_learnt(run.record, weights)
    return has_learnt, probed if robust is None else robust, weights.val_clean


def problem_of(run: StoredRun) -> dict[str, str]:
    """Return the data and the threat model, within which runs can be ranked."""
    settings = setting_columns(run)
    return {column: str(settings.get(column)) for column in PROBLEM_COLUMNS}


def chosen_models(runs: Sequence[StoredRun], advised: Container[str]) -> dict[str, list[str]]:
    """Choose the best tested run of each problem, and the best of each cell's advised runs.

    Returns why each is chosen, by its id.
    """
    contests: dict[tuple[str, ...], list[StoredRun]] = {}
    for run in runs:
        if run.results and run.entry.role != "search" and not (run.damage or run.record.elsewhere):
            if run.entry.run_id in advised:
                contests.setdefault(("advised", run.entry.cell.name), []).append(run)
            contests.setdefault(("best", *problem_of(run).values()), []).append(run)
    chosen: dict[str, list[str]] = {}
    for (why, *_), rivals in sorted(contests.items()):
        chosen.setdefault(max(rivals, key=merit).entry.run_id, []).append(why)
    return chosen


def _of_recipe(runs: list[StoredRun], wanted: str) -> list[StoredRun]:
    names = list(dict.fromkeys(recipe_of(run.entry) for run in runs))
    words = wanted.casefold().split()
    chosen = [name for name in names if name.casefold().split() == words]
    chosen = chosen or [name for name in names if set(words) <= set(name.casefold().split())]
    if not chosen:
        raise InputError(f"--recipe {wanted}: there is none. Choose from: {first_few(names)}")
    return [run for run in runs if recipe_of(run.entry) in chosen]
