"""Turns a sweep into a checked plan, and compares that with the folder that it goes into."""

import re
from collections.abc import Callable
from itertools import product
from pathlib import Path

from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.store import Store
from blacksmith.common.words import counted
from blacksmith.sweeps.launch.upgrading import keep_sound_runs
from blacksmith.sweeps.storage.ownership import check_folder_for_sweep, check_same_sweep, work_of
from blacksmith.sweeps.storage.sweep_folder import StoredCell, SweepFolder
from blacksmith.sweeps.sweep_file.plan import Plan, make_plan
from blacksmith.sweeps.sweep_file.reading import Location
from blacksmith.sweeps.sweep_file.schema import Search, Sweep
from blacksmith.trainable.data.extra import check_path


def output_store(sweep: Sweep, out: Location | None) -> Store:
    """Return the sweep's folder, by default results/NAME, and refuse one that is not its own."""
    store = Store.at(out or Path("results") / re.sub(r"[^\w.-]+|^\.", "-", sweep.name))
    check_folder_for_sweep(store, is_search=sweep.search is not None)
    return store


def checked_plan(sweep: Sweep, store: Store, fetch: bool) -> Plan:
    """Make the plan, with every check that needs no Ray. `fetch` allows downloads."""
    plan = make_plan(sweep)
    searched = []
    if sweep.search:
        from blacksmith.sweeps.search.space import check_spaces  # a grid needs no Optuna

        searched = check_spaces(plan)
    plan.check_method_keys(searched)
    if earlier := check_folder_for_sweep(store, is_search=sweep.search is not None):
        check_same_sweep(earlier, sweep.name, _work_ids(plan, earlier))
    if sweep.search and sweep.search.warm_start:
        _take_warm_start(plan, earlier)
    tried = [*(cell.spec.settings for cell in plan.cells), *searched]
    for settings in tried if fetch else ():  # before any download
        check_path(settings.data)
    for settings in tried:
        if fetch:
            plan.assets.fetch(settings)
        plan.notes += plan.assets.data_summary(settings.data)
        plan.warnings += plan.assets.warnings(settings)
    for cell, seed in product(plan.cells, [*sweep.seeds, *sweep.confirm_seeds]):
        if cell.spec.settings.init:
            plan.assets.check_parents(cell.spec.with_seed(seed).settings)
    plan.warnings = list(dict.fromkeys(plan.warnings))
    return plan


def compare_with_folder(plan: Plan, store: Store, say: Callable[[str], None] | None) -> None:
    """Note what becomes of the stored runs. With `say`, those of earlier releases are measured."""
    if earlier := check_folder_for_sweep(store, is_search=False):
        keep_sound_runs(plan, earlier, stored_cells(plan, earlier), say)
        plan.notes += plan.replaced.values()
        if dropped := work_of(earlier.cells) - _work_ids(plan, earlier) - plan.replaced.keys():
            what = counted(len(dropped), "earlier study" if earlier.sweep.search else "earlier run")
            plan.notes.append(f"this edit no longer lists {what}. Nothing stored is deleted")
    plan.notes = list(dict.fromkeys(plan.notes))


def stored_cells(plan: Plan, earlier: SweepFolder | None) -> list[StoredCell]:
    """List the cells as sweep.yaml does, each with its runs' ids or its search's folder."""
    cells = []
    for cell in plan.cells:
        stored = StoredCell(name=cell.name, labels=cell.labels)
        if plan.sweep.search:
            stored.base = cell.spec.base_id
            stored.search = _search_name(stored.base, plan.sweep.search, earlier)
        else:
            stored.runs = " ".join(cell.spec.with_seed(seed).id for seed in plan.sweep.seeds)
        cells.append(stored)
    return cells


def _search_name(base_id: str, search: Search, earlier: SweepFolder | None) -> str:
    """Name a search's folder. It stays the same through any edit of the space."""
    if earlier is not None and (before := earlier.sweep.search):
        for cell in earlier.cells:
            # Release 0.2 stored no `base`.
            if cell.search and (
                cell.base == base_id or cell.search == digest([base_id, before.space])
            ):
                return cell.search
    return digest([base_id, search.space])


def _take_warm_start(plan: Plan, earlier: SweepFolder | None) -> None:
    """Give each cell its guesses. A search that has had them needs their folder no longer."""
    from blacksmith.sweeps.search.earlier_results import warm_guesses

    search = plan.sweep.search
    assert search is not None
    before = earlier.sweep.search if earlier else None
    for cell, stored in zip(plan.cells, stored_cells(plan, earlier), strict=True):
        has_begun = earlier is not None and earlier.search_folder(stored).standing() is not None
        if not (has_begun and before and before.warm_start == search.warm_start):
            cell.guesses.extend(warm_guesses(search, cell.name))


def size_text(plan: Plan) -> str:
    """Say how many runs the sweep has, and why so many."""
    sweep = plan.sweep
    cells = counted(len(plan.cells), "cell")
    seeds = counted(len(sweep.seeds), "seed")
    runs = len(plan.cells) * len(sweep.seeds)
    if sweep.search is None:
        return f"{counted(runs, 'run')} ({cells} × {seeds})"
    limit = sweep.search.limit
    if limit and limit.unit != "runs":
        return f"{cells} to search within {limit}, confirmation included"
    each = sweep.most_runs_in_a_cell
    return f"at most {len(plan.cells) * each} runs ({cells} × {each} runs, confirmation included)"


def _work_ids(plan: Plan, earlier: SweepFolder) -> set[str]:
    """Return the plan's searches and runs, under their ids of any release."""
    specs = [cell.spec.with_seed(seed) for cell in plan.cells for seed in plan.sweep.seeds]
    return work_of(stored_cells(plan, earlier)) | {spec.base_id for spec in specs}
