"""How a launch ends: its Parquet files, its report, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd

from blacksmith.analysis.reading.loading import Results
from blacksmith.analysis.reporting import report
from blacksmith.common.facts import Searches
from blacksmith.common.words import last_line
from blacksmith.sweeps.search.summary import search_summary
from blacksmith.sweeps.storage.frames import frames_of, write_frames
from blacksmith.sweeps.storage.stored_search import stored_searches
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.sweep_file.stored_text import SWEEP_FILE
from blacksmith.sweeps.tracking.mirror import Mirror
from blacksmith.sweeps.tracking.store import ANSWER_FILE, REPORT_FILE


@dataclass(frozen=True)
class SweepResult:
    """What `run`, `train` and `evaluate` return."""

    folder: str
    runs: pd.DataFrame  # as runs.parquet
    epochs: pd.DataFrame
    failures: dict[str, str]  # the cause, by the name of each run that failed
    searches: Searches  # the answer of each cell's search
    progress: str  # each search's spending and its notable candidates, in words


Show = Callable[[SweepResult], None]


def write_results(
    folder: SweepFolder,
    other_failures: Mapping[str, str],
    mirror: Mirror | None = None,
    show: Show | None = None,
) -> SweepResult:
    """Write the Parquet files. With a `mirror`, also write the report and complete MLflow."""
    runs = folder.runs()
    results = frames_of(folder, runs)
    write_frames(results, folder.store)
    failures = {}
    for run in runs:
        if run.record.outcome == "failed":
            failures[run.entry.name] = last_line(run.record.error or "")
    failures |= other_failures
    progress = "".join(map(search_summary, stored_searches(folder, runs)))
    result = SweepResult(
        str(folder.store), results.runs, results.epochs, failures, results.searches, progress
    )
    if show is not None:
        show(result)
    if mirror is not None:
        files = files_of_sweep(folder, results)
        folder.store.write(REPORT_FILE, files[REPORT_FILE])
        mirror.finish("FAILED" if failures else "FINISHED", runs, files)
    return result


def bring_up_to_date(folder: SweepFolder, mirror: Mirror) -> None:
    """Mirror all that the folder holds, outside a launch."""
    runs = folder.runs()
    outcomes = {run.record.outcome for run in runs}
    status = (
        "KILLED" if "unfinished" in outcomes else "FAILED" if "failed" in outcomes else "FINISHED"
    )
    mirror.finish(status, runs, files_of_sweep(folder, frames_of(folder, runs)))


def files_of_sweep(folder: SweepFolder, results: Results) -> dict[str, bytes]:
    """Return the artifacts of MLflow's parent run."""
    files = {REPORT_FILE: report(results, format="html"), SWEEP_FILE: folder.text()}
    if results.searches:
        files[ANSWER_FILE] = f"{results.searches}\n"
    return {name: text.encode() for name, text in files.items()}
