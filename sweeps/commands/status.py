"""`blacksmith status`: where a live or finished sweep stands."""

import os
import time
from collections import Counter
from typing import NamedTuple

import rich.console
from rich.live import Live
from rich.text import Text

from blacksmith.common.storage.launch import last_heartbeat
from blacksmith.sweeps.console import duration, probe_text
from blacksmith.sweeps.search.summary import search_summary
from blacksmith.sweeps.storage.answers import advice_of
from blacksmith.sweeps.storage.locking import has_driver
from blacksmith.sweeps.storage.scores import RunStatus
from blacksmith.sweeps.storage.stored_search import stored_searches
from blacksmith.sweeps.storage.sweep_folder import StoredRun, SweepFolder

_WATCH_SECONDS = 3


def status(location: str | os.PathLike[str]) -> str:
    """Return a sweep's progress, outcomes and errors, as the command prints them."""
    return _look(location).text


def watch(location: str) -> None:
    """Show the status until the sweep's launch ends. Only a terminal gets every run meanwhile."""
    console = rich.console.Console(markup=False, highlight=False, emoji=False)
    shown = None
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while (look := _look(location)).is_live:
            if console.is_terminal:
                live.update(Text(look.text, no_wrap=True), refresh=True)
            elif look.headline != shown:
                print(shown := look.headline, flush=True)
            time.sleep(_WATCH_SECONDS)
    print(look.text, end="")


class _Look(NamedTuple):
    is_live: bool
    headline: str
    text: str


def _look(location: str | os.PathLike[str]) -> _Look:
    folder = SweepFolder.at(location)
    is_live = has_driver(folder.store)  # first, so that a look at an ended sweep is complete
    runs = folder.runs()
    searches = stored_searches(folder, runs)
    outcomes = Counter(map(_outcome, runs))
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    state = "done"
    if is_live:
        state = "running"
    elif _has_work(folder, runs) or not all(search.standing.has_ended for search in searches):
        state = "stopped; run it again to go on"
    lines = [f"{folder.sweep.name}: {state}. {len(runs)} runs: {counts or 'none yet'}", ""]
    if is_live and (beat := last_heartbeat(folder.store)) and (seconds := beat.seconds_left):
        lines[0] += f". About {duration(seconds)} of training left"
    damage = folder.damage(runs)
    width = max((len(run.entry.name) for run in runs), default=0)
    lines += [f"{run.entry.run_id}  {run.entry.name:{width}}  {_state(run)}" for run in runs]
    for search in searches:
        lines += ["", search_summary(search, in_full=True).rstrip()]
        if not is_live:
            lines += ["", str(advice_of(search, folder.store))]
    if damage:
        lines += ["", "Damaged or missing, which running it again mends:", *damage]
    for run in runs:
        if run.record.outcome == "failed":
            lines += ["", f"{run.entry.name} failed:", (run.record.error or "").rstrip()]
    return _Look(is_live, lines[0], "\n".join(lines) + "\n")


def _has_work(folder: SweepFolder, runs: list[StoredRun]) -> bool:
    wanted = {"clean"}
    if folder.is_sweep:
        wanted.update(attack.name for attack in folder.sweep.attacks)
    for run in runs:
        if run.damage or run.record.outcome in ("unfinished", "failed"):
            return True
        is_to_be_tested = run.record.is_final and run.entry.role != "search"
        if is_to_be_tested and not wanted <= {result.attack.name for result in run.results}:
            return True
    return False


def _outcome(run: StoredRun) -> str:
    if run.is_cancelled:
        return "cancelled"
    return "missing" if run.damage and not run.record.history else run.record.outcome


def _state(run: StoredRun) -> str:
    record = run.record
    if record.elsewhere:
        return f"trained elsewhere, and copied from {record.elsewhere.origin}"
    words = [f"{_outcome(run):12}"]
    if run.description and not run.description.is_from_elsewhere:
        words.append(f"{len(record.history):3}/{run.settings['epochs']} epochs")
    if record.history:
        words.append(probe_text(record.history[-1]))
    if record.collapse_epoch is not None:
        words.append(f"(collapsed in epoch {record.collapse_epoch})")
    if record.is_final and not RunStatus.of(record).has_learnt:
        words.append("(does not beat the majority class)")
    if run.damage and record.history:
        words.append("(damaged)")
    if record.rescues:
        words.append(f"(rescues: {len(record.rescues)})")
    return "  ".join(words)
