"""`blacksmith run`: plan a sweep, train and test what is missing, and report it."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeps.folder import StoredCell, SweepFolder
from sweeps.locking import local_home, sole_driver
from sweeps.outcome import SweepResult, conclude
from sweeps.ownership import check_folder_for_sweep, check_same_sweep
from sweeps.progress import Progress
from sweeps.spec.reading import Overrides, read_sweep
from sweeps.spec.schema import Sweep
from sweeps.tracking.mirror import Mirror
from trainable.garbage import collector_paused
from trainable.storage.launch import Launch
from trainable.storage.run_folder import RunFolder
from trainable.storage.store import Store

if TYPE_CHECKING:
    from sweeps.execution.agenda import Agenda
    from sweeps.spec.plan import Plan

Location = str | os.PathLike[str]


def run(
    sweep: Location | Mapping[str, Any],
    overrides: Overrides = (),
    *,
    out: Location | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> SweepResult:
    """Run a sweep file, a preset or a mapping of the same keys. The same call again resumes."""
    return launch(read_sweep(sweep, overrides), out, address, tracking_uri, lambda _: None)


def launch(
    sweep: Sweep,
    out: Location | None,
    address: str | None,
    tracking_uri: str | None,
    show: Callable[[SweepResult], None],
) -> SweepResult:
    """`show` gets the result as soon as there is one, which is before MLflow has caught up."""
    with collector_paused():
        from sweeps.execution.stages import Stages  # which imports torch, and takes seconds

    store = output_store(sweep, out)
    plan = checked_plan(sweep, store, fetch=True)
    with ExitStack() as stack:
        current = stack.enter_context(sole_driver(store))
        folder, progress = store_plan(plan, current), stack.enter_context(Progress())
        progress.say(f"{sweep.name}: {size_text(plan)}, in {store}")
        for line in plan.notes:
            progress.say(f"{sweep.name}: {line}")
        for warning in plan.warnings:
            progress.warn(warning)
        agenda = agenda_of(plan, folder, current, stack, progress.warn)
        # Ray ends last, when the results are stored and MLflow's thread is done.
        stages = stack.enter_context(
            Stages(current, plan.assets, sweep.resources, address, progress)
        )
        mirror = Mirror(folder, tracking_uri, progress.warn)
        stack.callback(mirror.abandon)
        agenda.board.watchers.append(mirror)
        stages.train(agenda, sweep.attacks)
        failures = stages.test(folder.runs(), sweep.attacks)
        progress.clear()
        return conclude(folder, failures, mirror, show)


def output_store(sweep: Sweep, out: Location | None) -> Store:
    store = Store.at(out or Path("results") / re.sub(r"[^\w.-]+|^\.", "-", sweep.name))
    check_folder_for_sweep(store, is_search=sweep.search is not None)
    return store


def checked_plan(sweep: Sweep, store: Store, fetch: bool) -> "Plan":
    """The plan, after every check that needs no Ray. Nothing is written."""
    from sweeps.spec.plan import make_plan

    plan = make_plan(sweep)
    searched = []
    if sweep.search:
        from sweeps.search.space import check_spaces

        searched = check_spaces(plan)
    plan.check_forge_rates(searched)
    earlier = check_folder_for_sweep(store, is_search=sweep.search is not None)
    if earlier and (dropped := check_same_sweep(earlier, sweep.name, _stored_cells(plan))):
        kind = "searches" if earlier.sweep.search else "runs"
        plan.notes.append(
            f"after this edit, {dropped} earlier {kind} stay stored but are not listed"
        )
    for settings in [*(cell.spec.settings for cell in plan.cells), *searched]:
        if fetch:
            plan.assets.fetch(settings)
        plan.notes += plan.assets.data_summary(settings.data)
        plan.warnings += plan.assets.warnings(settings)
    plan.notes = list(dict.fromkeys(plan.notes))
    plan.warnings = list(dict.fromkeys(plan.warnings))
    return plan


def size_text(plan: "Plan") -> str:
    sweep, cells = plan.sweep, len(plan.cells)
    runs = cells * len(sweep.seeds)
    if sweep.search is None:
        factors = f"{_counted(cells, 'cell')} × {_counted(len(sweep.seeds), 'seed')}"
        return f"{_counted(runs, 'run')} ({factors})"
    most = runs * sweep.search.candidates + 2 * cells * len(sweep.confirm_seeds)
    return (
        f"at most {most} runs ({_counted(cells, 'cell')} × "
        f"{_counted(sweep.search.candidates, 'candidate')} × {_counted(len(sweep.seeds), 'seed')}, "
        f"then each winner and its default on {_counted(len(sweep.confirm_seeds), 'fresh seed')})"
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def store_plan(plan: "Plan", current: Launch) -> SweepFolder:
    store, sweep = current.store, plan.sweep
    earlier = check_folder_for_sweep(store, is_search=False)
    plan.assets.store_code(store)
    for cell in plan.cells if sweep.search is None else ():
        for seed in sweep.seeds:
            spec = cell.spec.with_seed(seed)
            spec.describe_in(RunFolder.of_sweep(store, spec.id))
    code = {path: bundle.stored_path for path, bundle in plan.assets.methods.bundles.items()}
    return SweepFolder.write(store, sweep, _stored_cells(plan), code, earlier)


def _stored_cells(plan: "Plan") -> list[StoredCell]:
    cells = []
    for cell in plan.cells:
        stored = StoredCell(name=cell.name, labels=cell.labels)
        if plan.sweep.search:
            from sweeps.search.space import Space

            stored.search = Space(plan, cell).study_name()
        else:
            stored.runs = " ".join(cell.spec.with_seed(seed).id for seed in plan.sweep.seeds)
        cells.append(stored)
    return cells


def agenda_of(
    plan: "Plan",
    folder: SweepFolder,
    current: Launch,
    stack: ExitStack,
    warn: Callable[[str], None],
) -> "Agenda":
    from sweeps.execution.agenda import Agenda, GridCell
    from sweeps.execution.board import Board

    board, cells = Board(current, warn), list(zip(plan.cells, folder.cells, strict=True))
    if plan.sweep.search is None:
        return Agenda(board, [GridCell(board, plan.sweep, *cell) for cell in cells])
    from sweeps.search.cell import SearchCell
    from sweeps.search.study import fresh_storage

    storage = stack.enter_context(fresh_storage(local_home(current.store)))
    return Agenda(board, [SearchCell(board, plan, *cell, folder, storage) for cell in cells])
