"""One cell's search as its folder holds it. Reading it needs neither its model nor its space."""

from collections.abc import Sequence

from blacksmith.common.settings.merging import Layer, flattened, value_at
from blacksmith.common.storage.requests import Requests
from blacksmith.sweeps.storage.scores import Goal
from blacksmith.sweeps.storage.search_folder import Standing
from blacksmith.sweeps.storage.sweep_folder import StoredCell, StoredRun, SweepFolder
from blacksmith.sweeps.sweep_file.axes import value_text


class StoredSearch:
    """A search's candidates with their results, and its attempts to confirm a winner."""

    def __init__(self, folder: SweepFolder, cell: StoredCell, runs: Sequence[StoredRun]) -> None:
        assert folder.sweep.search is not None
        stored = folder.search_folder(cell)
        self.cell = cell
        self.store = stored.store
        self.settings = folder.sweep.search
        self.goal = Goal.of(folder.sweep)
        self.candidates = {candidate.number: candidate for candidate in stored.candidates()}
        self.attempts = stored.attempts()
        self.cancelled = Requests(folder.store).cancelled_candidates(str(cell.search))
        own = {entry.run_id for entry in folder.entries_of(cell)}
        self.runs = {run.entry.run_id: run for run in runs if run.entry.run_id in own}
        self.statuses = {run_id: run.status for run_id, run in self.runs.items()}
        self.results = {
            number: candidate.result(self.statuses, self.goal)
            for number, candidate in self.candidates.items()
        }
        self.standing = stored.standing() or self._standing_by_means()

    @property
    def ranking(self) -> list[int]:
        """The candidates that may win, the leader first."""
        listed = (number for number in self.standing.ranking if number in self.candidates)
        return [number for number in listed if number not in self.cancelled]

    def values_of(self, number: int | None) -> Layer:
        """Return a candidate's searched values. For None, they are the defaults'."""
        if number is not None and self.candidates[number].values:
            return self.candidates[number].values
        unchanged = [c.runs for c in self.candidates.values() if not c.values]
        by_seed = [*unchanged, *(attempt.default for attempt in self.attempts)]
        runs = (self.runs.get(run_id) for runs in by_seed for run_id in runs.values())
        settings = next((run.settings for run in runs if run and run.description), {})
        keys = dict.fromkeys(key for c in self.candidates.values() for key in c.values)
        values = {key: value_at(settings, key) for key in keys}
        named = {k: v.get("name", v) if isinstance(v, dict) else v for k, v in values.items()}
        return flattened({key: value for key, value in named.items() if value is not None})

    def values_text(self, number: int | None) -> str:
        """Return the same values as KEY=VALUE words."""
        values = sorted(self.values_of(number).items())
        return " ".join(f"{key}={value_text(key, value)}" for key, value in values)

    def _standing_by_means(self) -> Standing:
        """Make up for the file that release 0.2 did not write, or that is damaged."""
        scores = {
            number: result.score
            for number, result in self.results.items()
            if result.state == "complete" and result.score is not None
        }
        ranking = sorted(scores, key=lambda number: -scores[number])
        outcomes = {run.outcome for run in self.statuses.values()}
        is_open = not self.attempts or "unfinished" in outcomes
        return Standing(ranking=ranking, runs_spent=len(self.runs), has_ended=not is_open)


def stored_searches(folder: SweepFolder, runs: Sequence[StoredRun]) -> list[StoredSearch]:
    """Return the search of each cell that has one."""
    return [StoredSearch(folder, cell, runs) for cell in folder.cells if cell.search]
