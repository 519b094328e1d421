"""How long a live sweep will still train, from the epochs that its folder holds."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from sweeps.storage.sweep_folder import StoredRun, SweepFolder

_SLACK_SECONDS = 20  # beyond two epochs, for which a run counts as recent


def seconds_left(folder: SweepFolder, runs: Sequence[StoredRun], now: float) -> float | None:
    """If no further run is stopped early. None before any epoch has been stored."""
    runs = [run for run in runs if run.description]
    durations = defaultdict(list)
    for run in runs:
        for row in run.record.history:
            durations[run.entry.cell.name].append(
                row["train_seconds"] + row.get("probe_seconds", 0)
            )
    if not durations:
        return None
    paces = {cell: statistics.fmean(seconds) for cell, seconds in durations.items()}
    usual = statistics.fmean(paces.values())
    work = sum(
        epochs * paces.get(cell, usual) for cell, epochs in _epochs_left(folder, runs).items()
    )
    recent = [
        run
        for run in runs
        if run.record.history
        and now - run.record.history[-1]["timestamp"]
        < 2 * paces[run.entry.cell.name] + _SLACK_SECONDS
    ]
    return work / _most_at_once(recent)


def _epochs_left(folder: SweepFolder, runs: Sequence[StoredRun]) -> dict[str, int]:
    left: dict[str, int] = defaultdict(int)
    for run in runs:
        if run.record.outcome == "unfinished":
            left[run.entry.cell.name] += max(0, run.settings["epochs"] - len(run.record.history))
    sweep = folder.sweep
    planned = {run.entry.cell.name: run.settings["epochs"] for run in runs}
    for cell in folder.cells:
        if sweep.search and not (search := folder.search_folder(cell)).confirmation():
            undrawn = sweep.search.candidates - len(search.candidates())
            to_come = undrawn * len(sweep.seeds) + 2 * len(sweep.confirm_seeds)
            left[cell.name] += to_come * planned.get(cell.name, max(planned.values()))
    return left


def _most_at_once(runs: Sequence[StoredRun]) -> int:
    spans = [
        (run.record.history[0]["timestamp"], run.record.history[-1]["timestamp"]) for run in runs
    ]
    return max(
        (sum(start <= moment <= end for start, end in spans) for moment, _ in spans), default=1
    )
