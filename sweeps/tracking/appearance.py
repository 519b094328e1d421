"""What a run shows in MLflow's list: its colour, its tags and its summary figures."""

import re
from typing import Any

from blacksmith.analysis.choices import palette
from blacksmith.common.settings.identity import PATH_KEYS
from blacksmith.common.storage.origin import Origin
from blacksmith.common.storage.record import Row
from blacksmith.sweeps.storage.frames import setting_columns
from blacksmith.sweeps.storage.search_folder import advised
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredRun, SweepFolder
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
    "advised",
    "weights_checksum",
)
MOST_CHARACTERS = 5000  # in a tag or a parameter
_SUMMARY_COLUMNS = (
    "score",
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
        self._name = folder.sweep.name
        self._winners = {}
        for cell in folder.cells:
            if cell.search and (attempt := advised(folder.search_folder(cell).attempts())):
                self._winners[cell.name] = attempt.winner

    def tags(self, run: StoredRun, row: Row) -> dict[str, Any]:
        entry, outcome = run.entry, run.record.outcome
        # MLflow has no status for these, and FAILED would drop them from an export's means.
        is_lost = outcome in ("collapsed", "never_robust", "diverged")
        name = f"{entry.name} ({outcome.replace('_', ' ')})" if is_lost else entry.name
        tags = {column: row.get(column) for column in TAG_COLUMNS} | entry.cell.labels
        tags |= {"mlflow.runName": name, "mlflow.runColor": self._colour(entry)}
        tags = {"sweep": self._name} | tags
        if run.record.origins:
            tags |= source_tags(run.record.origins[-1])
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
    figures |= {column: row.get(column) for column in _SUMMARY_COLUMNS}
    return {key: float(value) for key, value in figures.items() if value is not None}


def parameters(run: StoredRun) -> dict[str, str]:
    """Return a run's settings. MLflow never changes a parameter, so those that may move are out."""
    return {
        key_of(key): str(value)[:MOST_CHARACTERS]
        for key, value in setting_columns(run).items()
        if not (key in PATH_KEYS and isinstance(value, str))
    }


def source_tags(origin: Origin) -> dict[str, Any]:
    """Return a launch's origin, in MLflow's own fields where it has them."""
    tags: dict[str, Any] = {
        "mlflow.user": origin.user,
        "mlflow.source.name": origin.command,
        "mlflow.source.type": "LOCAL",
        "package_commit": str(origin.own_commit or ""),
        "package_digest": origin.own_digest,
        "versions": ", ".join(f"{name} {version}" for name, version in origin.versions.items()),
    }
    if commit := origin.commit:
        tags["mlflow.source.git.commit"] = commit.id
        tags["mlflow.source.git.repoURL"] = commit.address
        tags["uncommitted_changes"] = str(commit.has_changes).lower()
    return tags


def key_of(text: str) -> str:
    """Return the name of a metric, a parameter or a tag. MLflow refuses most punctuation in one."""
    return re.sub(r"[^\w.-]+", "_", text.replace("@", "_at_")).strip("_.") or "_"
