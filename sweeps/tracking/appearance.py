"""What a run shows in MLflow's list: its colour, its tags and its summary figures."""

from collections.abc import Sequence
from typing import Any

from blacksmith.analysis.choices import palette
from blacksmith.common.catalogue import STRONGEST_FIRST
from blacksmith.common.storage.record import Row
from blacksmith.sweeps.storage.search_folder import advised
from blacksmith.sweeps.storage.sweep_folder import Entry, SweepFolder
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.evaluation.summary import is_test_accuracy

TAG_COLUMNS = (
    "outcome",
    "role",
    "candidate",
    "candidate_state",
    "tuning",
    "device",
    "masking",
    "error",
)
_SUMMARY_COLUMNS = (
    "candidate_score",
    "candidate_rank",
    "val_cascade",
    "collapse_epoch",
    "selected_epoch",
    "rescues",
    "peak_memory_gb",
)
_VALIDATED = ("val_clean", "val_pgd", "val_short_cascade")
# The list of runs shows each curve's last value, so these curves hold the total so far.
TOTALS = ("train_seconds", "probe_seconds", "forward_passes", "backward_passes")
METRICS_NOTE = (
    "Sort by a `test_` metric to rank runs as the report's table does. The `test_` and `selected_` "
    "metrics are of the weights that each run selected. `val_pgd` and the other curves are listed "
    "at their last epoch."
)


class Appearance:
    """The seeds of a recipe or of a candidate share a colour, which is that of the report."""

    def __init__(self, folder: SweepFolder) -> None:
        self._numbers = {cell.name: number for number, cell in enumerate(folder.cells)}
        self._candidates = folder.sweep.most_runs_in_a_cell  # a cell has no more
        self._winners = {}
        for cell in folder.cells:
            if cell.search and (attempt := advised(folder.search_folder(cell).attempts())):
                self._winners[cell.name] = attempt.winner

    def tags(self, entry: Entry, row: Row) -> dict[str, Any]:
        tags = {column: row.get(column) for column in TAG_COLUMNS} | entry.cell.labels
        tags |= {"mlflow.runName": entry.name, "mlflow.runColor": self._colour(entry)}
        if entry.candidate is not None:
            tags["winner"] = str(entry.candidate == self._winners.get(entry.cell.name)).lower()
        return tags

    def _colour(self, entry: Entry) -> str:
        number = self._numbers[entry.cell.name]
        if entry.role == "grid":
            return palette.colour(number)
        if entry.candidate is None:  # the untuned settings
            return palette.GREY
        return palette.colour(number * self._candidates + entry.candidate)


def summary_metrics(row: Row) -> dict[str, float]:
    """Return the figures of a run's selected weights, from its row of runs.parquet."""
    figures = {f"test_{column}": row[column] for column in row if is_test_accuracy(column, row)}
    figures |= {f"selected_{column}": row.get(column) for column in _VALIDATED}
    figures |= {column: row.get(column) for column in (*_SUMMARY_COLUMNS, *TOTALS)}
    return {key: float(value) for key, value in figures.items() if value is not None}


def ranking_metric(attacks: Sequence[Attack]) -> str:
    """Name the metric of the strongest attack on the selected weights, at the run's own ε."""
    names = [
        attack.name for attack in attacks if attack.epsilon is None and attack.weights == "selected"
    ]
    strong = [name for name in STRONGEST_FIRST if name in names]
    return f"test_{[*strong, *reversed(names), 'clean'][0]}"
