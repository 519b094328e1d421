"""A search in words: its candidates, its winner, and what it saved."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sweeps.folder import StoredCell, StoredRun, SweepFolder
from sweeps.search.stored import WINNER_FILE, Candidate, Standing, Verdict, pareto_set
from sweeps.spec.words import value_text


def search_summary(folder: SweepFolder, runs: Sequence[StoredRun], in_full: bool = False) -> str:
    """`in_full` lists every candidate, and not only the best."""
    by_id = {run.entry.run_id: run for run in runs}
    return "\n".join(_of_cell(folder, cell, by_id, in_full) for cell in folder.cells if cell.search)


def _of_cell(
    folder: SweepFolder, cell: StoredCell, runs: Mapping[str, StoredRun], in_full: bool
) -> str:
    search, stored = folder.sweep.search, folder.search_folder(cell)
    assert search is not None
    candidates, confirmation = stored.candidates(), stored.confirmation()
    standings = {run_id: Standing.of(run.record) for run_id, run in runs.items()}
    verdicts = {candidate.number: candidate.verdict(standings) for candidate in candidates}
    states = Counter(verdict.state for verdict in verdicts.values())
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    lines = [
        f"Search in {cell.name}: {len(candidates)} of {search.candidates} candidates. {counts}"
    ]
    lines += _cost(candidates, runs)
    front = pareto_set(verdicts, search.objectives) if len(search.objectives) > 1 else []
    best = confirmation.winner if confirmation else None
    for candidate in candidates:
        marks = ["winner"] * (candidate.number == best) + ["Pareto"] * (candidate.number in front)
        if marks or in_full or candidate.error:
            lines.append(_line(candidate, verdicts[candidate.number], marks, search.objectives))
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
        planned |= (
            dict.fromkeys(candidate.runs.values(), begun[0].settings["epochs"]) if begun else {}
        )
    spent = sum(len(runs[run_id].record.history) for run_id in planned if run_id in runs)
    if not (in_full := sum(planned.values())):
        return []
    share = f"{spent / in_full:.0%}"
    return [f"  Epochs spent: {spent}, against {in_full} for every candidate in full ({share})"]


def _line(
    candidate: Candidate, verdict: Verdict, marks: list[str], objectives: Sequence[str]
) -> str:
    words = {"robust": "validation PGD {:.2%}", "clean": "clean {:.2%}", "seconds": "{:.1f} s"}
    scores = [words[name].format(verdict.scores[name]) for name in objectives if verdict.scores]
    values = " ".join(f"{key}={value_text(key, value)}" for key, value in candidate.values.items())
    if not verdict.has_learnt:
        scores.append("does not beat the majority class")
    line = f"  #{candidate.number} {', '.join(marks + scores) or verdict.state}: {values}"
    return f"{line} (invalid: {candidate.error})" if candidate.error else line
