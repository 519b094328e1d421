"""What MLflow shows of a search: a score for every run, and the advice on the parent run."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from blacksmith.common.facts import Advice
from blacksmith.common.settings.merging import flattened
from blacksmith.common.storage.record import Row
from blacksmith.sweeps.storage.answers import advice_of
from blacksmith.sweeps.storage.frames import column_of
from blacksmith.sweeps.storage.stored_search import StoredSearch, stored_searches
from blacksmith.sweeps.storage.sweep_folder import StoredRun, SweepFolder

SCORE = "score"


class SearchView:
    """The searches of a sweep, if it has any."""

    def __init__(self, folder: SweepFolder, runs: Sequence[StoredRun]) -> None:
        self._searches = [(s, advice_of(s, folder.store)) for s in stored_searches(folder, runs)]
        self.columns: dict[str, Row] = {}  # by the run's id
        for search, advice in self._searches:
            self.columns |= _columns(search, advice)
        self.advised = {run_id for run_id, row in self.columns.items() if row["advised"] == "true"}

    @property
    def searched(self) -> list[str]:
        """The settings that the searches varied, by their parameters' names."""
        candidates = (c for _, advice in self._searches for c in advice.candidates)
        return list(dict.fromkeys(column_of(key) for c in candidates for key in c.values))

    def advised_values(self) -> dict[str, object]:
        """Return the advice of the searches that have ended, each under its cell's name."""
        values: dict[str, object] = {}
        for search, advice in self._searches:
            prefix = f"{advice.cell}." if len(self._searches) > 1 else ""
            if search.standing.has_ended:
                advised = flattened(advice.values) or advice.defaults
                values |= {prefix + column_of(key): value for key, value in advised.items()}
        return values

    def parent_score(self) -> float | None:
        """Return the advised runs' score, or the parent would be drawn above them all."""
        return max((self.columns[run_id][SCORE] for run_id in self.advised), default=None)

    def note(self, experiment_id: str, sweep_filter: str) -> str:
        """Return the advice as Markdown, with a link to the advised runs."""
        paragraphs = []
        for _, advice in self._searches:
            first, *rest = map(_escaped, advice.sentences)
            paragraphs += [f"**In {_escaped(advice.cell)}: {first}**", " ".join(rest)]
        if self.advised:
            query = quote(f"tags.advised = 'true' and {sweep_filter}")
            page = f"#/experiments/{experiment_id}/runs?workflowType=machine_learning"
            # In MLflow's own order, the runs would be folded away under their parent.
            order = f"orderByKey={quote(f'metrics.`{SCORE}`')}&orderByAsc=false"
            link = f"{page}&searchFilter={query}&{order}"
            paragraphs.insert(1, f"[The runs with the advised values]({link})")
        return "\n\n".join(paragraphs)


def _columns(search: StoredSearch, advice: Advice) -> dict[str, Row]:
    """Give every run a score and a rank, since MLflow's charts draw a missing value at the top."""
    means = {n: result.score for n, result in search.results.items() if result.score is not None}
    # A lost run counts as twice the longest time, as on a fresh seed.
    worst = 2 * min(means.values(), default=0.0) if search.goal.objective == "seconds" else 0.0
    ranks = {number: rank for rank, number in enumerate(search.ranking, 1)}
    defaults = next((n for n, candidate in search.candidates.items() if not candidate.values), -1)
    side = "tuned" if advice.values else "default"
    columns = {}
    for run_id, run in search.runs.items():
        number = defaults if run.entry.candidate is None else run.entry.candidate
        is_healthy = run.record.outcome == "finished" and not run.status.is_lost
        columns[run_id] = {
            SCORE: abs(means.get(number, worst) if is_healthy else worst),
            "candidate_score": abs(means.get(number, worst)),
            "candidate_rank": ranks.get(number, len(search.candidates) + 1),
            "advised": str(side in (run.entry.tuning or "")).lower(),
        }
    return columns


def _escaped(text: str) -> str:
    # Some of MLflow's Markdown takes no backslash, but all of it takes a character's number.
    return re.sub(r"[\\`*_\[\]<>&#|~!:@\n]", lambda match: f"&#{ord(match[0])};", text)
