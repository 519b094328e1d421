"""Opens a sweep for a launch: takes its folder, stores its plan, and queues what is missing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from blacksmith.common.storage.origin import Origin
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.launch import planning
from blacksmith.sweeps.launch.queue import CellQueue, GridCell, RunQueue
from blacksmith.sweeps.launch.state import SweepState
from blacksmith.sweeps.storage.locking import driver_lock
from blacksmith.sweeps.storage.ownership import check_folder_for_sweep
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.sweep_file.plan import Plan
from blacksmith.sweeps.sweep_file.reading import Location, Overrides, SweepSource, read_sweep
from blacksmith.sweeps.sweep_file.schema import Sweep


@dataclass(frozen=True)
class OpenSweep:
    """A sweep whose folder this process holds. `SweepSearcher` and `AshaScheduler.of` take it."""

    plan: Plan
    folder: SweepFolder
    state: SweepState
    queue: RunQueue


def open_sweep(
    sweep: SweepSource, overrides: Overrides = (), *, out: Location | None = None
) -> AbstractContextManager[OpenSweep]:
    """Open a sweep file, a preset or a mapping, to train it in a Tuner of your own.

    The arguments are those of `run`. Whatever the folder already holds is not trained again.
    """
    return opened(read_sweep(sweep, overrides), out, Console())


@contextmanager
def opened(sweep: Sweep, out: Location | None, console: Console) -> Iterator[OpenSweep]:
    """Check the sweep, and hold its folder until the block ends."""
    store = planning.output_store(sweep, out)
    plan = planning.checked_plan(sweep, store, fetch=True)
    with ExitStack() as stack:
        launch = stack.enter_context(driver_lock(store))
        launch.origin = Origin.here(sweep.provenance.file)
        planning.compare_with_folder(plan, store, console.say)
        folder = _store_plan(plan, store)
        console.say(f"{sweep.name}: {planning.size_text(plan)}, in {store}")
        for note in plan.notes:
            console.say(f"{sweep.name}: {note}")
        for warning in plan.warnings:
            console.warn(warning)
        state = SweepState(launch, console.warn)
        queue = RunQueue(
            state, _cell_queues(plan, folder, state, stack), sweep.resources.stated_gpu or 1
        )
        yield OpenSweep(plan, folder, state, queue)


def _store_plan(plan: Plan, store: Store) -> SweepFolder:
    sweep = plan.sweep
    earlier = check_folder_for_sweep(store, is_search=False)
    plan.assets.code.store_in(store)
    if sweep.search is None:
        for cell in plan.cells:
            for seed in sweep.seeds:
                spec = cell.spec.with_seed(seed)
                spec.describe_in(RunFolder.of_sweep(store, spec.id))
    code = {path: bundle.stored_path for path, bundle in plan.assets.code.bundles.items()}
    return SweepFolder.write(store, sweep, planning.stored_cells(plan, earlier), code, earlier)


def _cell_queues(
    plan: Plan, folder: SweepFolder, state: SweepState, stack: ExitStack
) -> list[CellQueue]:
    cells = zip(plan.cells, folder.cells, strict=True)
    if plan.sweep.search is None:
        return [GridCell(state, plan.sweep, cell, stored) for cell, stored in cells]
    # A grid needs neither Optuna nor scikit-learn.
    from blacksmith.sweeps.launch.search_cell import SearchCell, write_studies
    from blacksmith.sweeps.search.earlier_results import stored_runs

    runs = stored_runs(folder)
    searches = [SearchCell(state, plan, cell, stored, folder, runs) for cell, stored in cells]
    stack.callback(write_studies, searches, folder)
    return list(searches)
