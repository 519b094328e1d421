"""A search in words: its candidates, its winner, and what it saved."""

from collections import Counter
from collections.abc import Mapping, Sequence

from blacksmith.sweeps.storage.search_folder import (
    WINNER_FILE,
    Candidate,
    CandidateResult,
    RunStatus,
    pareto_set,
)
from blacksmith.sweeps.storage.sweep_folder import StoredCell, StoredRun, SweepFolder
from blacksmith.sweeps.sweep_file.axes import value_text


def search_summary(folder: SweepFolder, runs: Sequence[StoredRun], in_full: bool = False) -> str:
    """Describe each search. `in_full` lists every candidate, and not only the best."""
    by_id = {run.entry.run_id: run for run in runs}
    return "\n".join(_of_cell(folder, cell, by_id, in_full) for cell in folder.cells if cell.search)


def _of_cell(
    folder: SweepFolder, cell: StoredCell, runs: Mapping[str, StoredRun], in_full: bool
) -> str:
    search = folder.sweep.search
    stored = folder.search_folder(cell)
    assert search is not None
    candidates = stored.candidates()
    confirmation = stored.confirmation()
    statuses = {run_id: RunStatus.of(run.record) for run_id, run in runs.items()}
    results = {candidate.number: candidate.result(statuses) for candidate in candidates}
    states = Counter(result.state for result in results.values())
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    lines = [
        f"Search in {cell.name}: {len(candidates)} of {search.candidates} candidates. {counts}"
    ]
    lines += _cost(candidates, runs)
    front = pareto_set(results, search.objectives) if len(search.objectives) > 1 else []
    best = confirmation.winner if confirmation else None
    for candidate in candidates:
        marks = []
        if candidate.number == best:
            marks.append("winner")
        if candidate.number in front:
            marks.append("Pareto")
        if marks or in_full or candidate.error:
            lines.append(_line(candidate, results[candidate.number], marks, search.objectives))
    if best is not None:
        lines.append(f"  The winner as a sweep file: {stored.store}/{WINNER_FILE}")
    elif confirmation:
        lines.append("  No candidate finished every seed in health, so there is no winner.")
    return "\n".join(lines) + "\n"


def _cost(candidates: Sequence[Candidate], runs: Mapping[str, StoredRun]) -> list[str]:
    planned: dict[str, int] = {}
    for candidate in candidates:
        begun = [runs[run_id] for run_id in candidate.runs.values() if run_id in runs]
        begun = [run for run in begun if run.description]
        if begun:
            planned |= dict.fromkeys(candidate.runs.values(), begun[0].settings["epochs"])
    spent = sum(len(runs[run_id].record.history) for run_id in planned if run_id in runs)
    if not (in_full := sum(planned.values())):
        return []
    share = f"{spent / in_full:.0%}"
    return [f"  Epochs spent: {spent}, against {in_full} for every candidate in full ({share})"]


def _line(
    candidate: Candidate, result: CandidateResult, marks: list[str], objectives: Sequence[str]
) -> str:
    robust = "validation cascade" if candidate.score == "cascade" else "validation PGD"
    words = {"robust": robust + " {:.2%}", "clean": "clean {:.2%}", "seconds": "{:.1f} s"}
    scores = [words[name].format(result.scores[name]) for name in objectives if result.scores]
    values = " ".join(f"{key}={value_text(key, value)}" for key, value in candidate.values.items())
    if not result.has_learnt:
        scores.append("does not beat the majority class")
    line = f"  #{candidate.number} {', '.join(marks + scores) or result.state}: {values}"
    return f"{line} (invalid: {candidate.error})" if candidate.error else line
