"""Where a search stands, in words: its budget, its leader and its candidates."""

import statistics
from collections import Counter

from blacksmith.common.words import counted
from blacksmith.sweeps.console import duration
from blacksmith.sweeps.storage.stored_search import StoredSearch
from blacksmith.sweeps.sweep_file.schema import Objective


def search_summary(search: StoredSearch, in_full: bool = False) -> str:
    """Describe a search. `in_full` lists every candidate, and not only the notable ones."""
    states = Counter(result.state for result in search.results.values())
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    size = counted(len(search.candidates), "candidate")
    lines = [f"Search in {search.cell.name}: {size} ({counts or 'none yet'}). {_spending(search)}"]
    figures = {number: _figures(search, number) for number in search.candidates}
    front = _pareto_set({n: figures[n] for n in search.ranking if len(figures[n]) > 1})
    for number, candidate in search.candidates.items():
        marks = {
            "leader": search.ranking[:1] == [number],
            "Pareto": number in front,
            "cancelled": number in search.cancelled,
        }
        is_guess = candidate.is_given and bool(candidate.values)
        if in_full or is_guess or candidate.error or any(marks.values()):
            shown = [mark for mark, applies in marks.items() if applies]
            lines.append(_line(search, number, shown, figures[number]))
    return "\n".join(lines) + "\n"


def _spending(search: StoredSearch) -> str:
    standing, limit = search.standing, search.settings.limit
    spent = counted(standing.runs_spent, "run")
    if limit is None:
        return f"It has asked for {spent}."
    left = "" if standing.runs_left is None else f"{standing.runs_left:.0f} more"
    if limit.unit == "runs":
        return f"Budget: {limit}, of which {max(0, limit.amount - standing.runs_spent):.0f} left."
    seconds = standing.clock_seconds if limit.unit == "hours" else standing.device_seconds
    buys = f" What is left buys about {left}." if left else ""
    return f"Budget: {limit}, of which {duration(seconds)} went on {spent}.{buys}"


def _figures(search: StoredSearch, number: int) -> dict[Objective, float]:
    """Return a candidate's mean for each objective. More is better, so a time is negative."""
    candidate = search.candidates[number]
    runs = [search.statuses[run] for run in candidate.runs.values() if run in search.statuses]
    figures = {}
    for objective in search.settings.objectives:
        goal = search.goal._replace(objective=objective, score=candidate.score)
        if scores := [score for run in runs if (score := goal.validated(run)) is not None]:
            figures[objective] = statistics.fmean(scores)
    return figures


def _pareto_set(figures: dict[int, dict[Objective, float]]) -> list[int]:
    """Return the candidates that no other beats on every objective at once."""

    def beats(one: dict[Objective, float], other: dict[Objective, float]) -> bool:
        return one != other and all(key in one and one[key] >= other[key] for key in other)

    return [n for n, own in figures.items() if not any(beats(f, own) for f in figures.values())]


def _line(
    search: StoredSearch, number: int, marks: list[str], figures: dict[Objective, float]
) -> str:
    candidate, result = search.candidates[number], search.results[number]
    robust = "validation cascade" if candidate.score == "cascade" else "validation PGD"
    words = {"robust": robust + " {:.1%}", "clean": "clean {:.1%}", "seconds": "{:.1f} s"}
    parts = [*marks, *(words[name].format(abs(mean)) for name, mean in figures.items())]
    if figures:
        parts[-1] += f" on {counted(result.seeds, 'seed')}"
    if result.unlearnt:
        parts.append(f"{result.unlearnt} no better than the majority class")
    if result.collapses:
        parts.append(f"{result.collapses} collapsed")
    elif result.state != "complete":
        parts.append(result.state)
    values = search.values_text(number) if candidate.values else "the defaults"
    line = f"  #{number} {', '.join(dict.fromkeys(parts))}: {values}"
    return f"{line} (invalid: {candidate.error})" if candidate.error else line
