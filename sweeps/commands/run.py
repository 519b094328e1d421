"""`blacksmith run`: open a sweep, train and test what is missing, and report it."""

import os
from contextlib import ExitStack
from typing import Literal, TypedDict, Unpack, overload

from blacksmith.common.errors import InputError
from blacksmith.sweeps.commands.dry_run import DryRun, planned_runs
from blacksmith.sweeps.commands.results import Show, SweepResult, write_results
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.execution.stages import Stages
from blacksmith.sweeps.launch.opening import opened
from blacksmith.sweeps.storage.frames import frames_of
from blacksmith.sweeps.sweep_file.reading import Overrides, SweepSource, read_sweep
from blacksmith.sweeps.sweep_file.schema import Sweep
from blacksmith.sweeps.tracking.mirror import Mirror


class _Options(TypedDict, total=False):
    out: str | os.PathLike[str] | None
    address: str | None
    tracking_uri: str | None
    parallel: int | None


@overload
def run(
    sweep: SweepSource,
    overrides: Overrides = (),
    *,
    dry_run: Literal[False] = False,
    **options: Unpack[_Options],
) -> SweepResult: ...


@overload
def run(
    sweep: SweepSource,
    overrides: Overrides = (),
    *,
    dry_run: Literal[True],
    **options: Unpack[_Options],
) -> DryRun: ...


def run(
    sweep: SweepSource,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    parallel: int | None = None,
    dry_run: bool = False,
) -> SweepResult | DryRun:
    """Run a sweep file, a preset or a mapping of the same keys. The same call again resumes.

    `overrides` are KEY=VALUE strings or a mapping. `parallel` is the most runs at once, and by
    default there are as many as fit. The result has the data frames `runs` and `epochs`, the
    `folder`, `failures`, which gives the cause for each run that failed, and `searches`.
    With `dry_run`, nothing is trained or written, and the result's `runs` are those of the plan.
    """
    if parallel is not None and not (isinstance(parallel, int) and parallel >= 1):
        raise InputError(f"parallel = {parallel!r}: expected a whole number from 1")
    if dry_run:
        return planned_runs(read_sweep(sweep, overrides), out, False, parallel)
    return launch(read_sweep(sweep, overrides), out, address, tracking_uri, parallel)


def launch(
    sweep: Sweep,
    out: str | os.PathLike[str] | None,
    address: str | None,
    tracking_uri: str | None,
    parallel: int | None,
    show: Show | None = None,
) -> SweepResult:
    """Run a sweep that has been read. `show` gets the result before MLflow has caught up."""
    console = Console()
    with ExitStack() as stack:
        current = stack.enter_context(opened(sweep, out, console))
        stack.enter_context(console)
        # Ray ends last, when the results are stored and MLflow's thread is done.
        stages = Stages(
            current.state.launch, current.plan.assets, sweep.resources, address, parallel, console
        )
        stack.enter_context(stages)
        mirror = Mirror(current.folder, tracking_uri, console.warn)
        stack.callback(mirror.abandon)
        folder, state = current.folder, current.state
        try:
            stages.train(current, mirror)
            failed_tests = stages.test(folder.runs(), sweep.attacks)
        except KeyboardInterrupt:
            if sweep.search:
                console.say(str(frames_of(folder, folder.runs()).searches))
            raise
        console.clear()
        failures = state.unrecorded_failures | failed_tests
        if not stages.is_paused():
            return write_results(folder, failures, mirror, show)
        result = write_results(folder, failures)
        if result.searches:
            console.say(str(result.searches))
        console.say("Paused. Run the same command again to resume.")
        return result
