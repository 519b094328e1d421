"""`blacksmith status`: where a live or finished sweep stands."""

import os
from collections import Counter

from sweeps.folder import StoredRun, SweepFolder
from sweeps.locking import has_driver
from sweeps.progress import probe_text
from sweeps.search.stored import Standing
from sweeps.search.summary import search_summary


def status(location: str | os.PathLike[str]) -> str:
    """Progress, outcomes and errors, as the command prints them."""
    folder = SweepFolder.at(location)
    runs, is_live = folder.runs(), has_driver(folder.store)
    outcomes = Counter(map(_outcome, runs))
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    state = (
        "running"
        if is_live
        else "stopped; run it again to go on"
        if _has_work(folder, runs)
        else "done"
    )
    lines = [f"{folder.sweep.name}: {state}. {len(runs)} runs: {counts or 'none yet'}", ""]
    damage = folder.damage(runs)
    width = max((len(run.entry.name) for run in runs), default=0)
    lines += [f"{run.entry.run_id}  {run.entry.name:{width}}  {_state(run)}" for run in runs]
    if searches := search_summary(folder, runs, in_full=True):
        lines += ["", searches.rstrip()]
    if damage:
        lines += ["", "Damaged or missing, which running it again mends:", *damage]
    for run in runs:
        if run.record.outcome == "failed":
            lines += ["", f"{run.entry.name} failed:", (run.record.error or "").rstrip()]
    return "\n".join(lines) + "\n"


def _has_work(folder: SweepFolder, runs: list[StoredRun]) -> bool:
    searching = any(
        cell.search and not folder.search_folder(cell).confirmation() for cell in folder.cells
    )
    wanted = {attack.name for attack in folder.sweep.attacks if folder.is_sweep} | {"clean"}
    return searching or any(
        run.record.outcome in ("unfinished", "failed")
        or run.damage
        or (
            run.record.is_final
            and run.entry.role != "search"
            and not wanted <= {result.attack.name for result in run.results}
        )
        for run in runs
    )


def _outcome(run: StoredRun) -> str:
    return "missing" if run.damage and not run.record.history else run.record.outcome


def _state(run: StoredRun) -> str:
    record = run.record
    words = [f"{_outcome(run):10}"]
    if run.description:
        words.append(f"{len(record.history):3}/{run.settings['epochs']} epochs")
    if record.history:
        words.append(probe_text(record.history[-1]))
    if record.collapse_epoch is not None:
        words.append(f"(collapsed in epoch {record.collapse_epoch})")
    if record.is_final and not Standing.of(record).has_learnt:
        words.append("(does not beat the majority class)")
    if run.damage and record.history:
        words.append("(damaged)")
    if record.rescues:
        words.append(f"(rescues: {len(record.rescues)})")
    return "  ".join(words)
