"""runs.parquet and epochs.parquet, rebuilt from the run folders."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from sweeps.storage.search_folder import Candidate, CandidateResult, RunStatus
from sweeps.storage.sweep_folder import StoredRun, SweepFolder
from sweeps.sweep_file.stored_text import SWEEP_FILE
from trainable.errors import StorageError
from trainable.evaluation.results import with_clean
from trainable.evaluation.settings import Attack, column_names
from trainable.evaluation.summary import is_test_accuracy, result_columns
from trainable.run.review import (
    has_unchecked_fall,
    latest_probe,
    misjudgement,
    passed_over_learning,
    weights_have_learnt,
)
from trainable.settings.blocks import to_number
from trainable.settings.merging import flattened
from trainable.storage.copies import either_exists
from trainable.storage.record import Record, Row
from trainable.storage.run_folder import SETTINGS_FILE
from trainable.storage.store import Store

RUNS_FILE = "runs.parquet"
EPOCHS_FILE = "epochs.parquet"
_LEADING = ("run_id", "dataset", "model", "method", "epsilon", "seed")
_EPOCH_LEADING = (
    "run_id",
    "epoch",
    "val_clean",
    "val_fgsm",
    "val_pgd",
    "train_loss",
    "train_seconds",
)
_VALIDATED = ("val_clean", "val_pgd", "val_short_cascade", "val_cascade")
_WHOLE_NUMBERS = ("candidate", "collapse_epoch", "collapse_batch", "selected_epoch", "classes")
# Older runs do not state these settings, and must still share a mean with later runs.
_LATER_DEFAULTS = {"compile": False, "natural_epochs": 0, "guard": False, "probe.alarm": True}


class Frames(NamedTuple):
    """A sweep as two tables: a row per run, and a row per run and epoch."""

    runs: pd.DataFrame
    epochs: pd.DataFrame

    def write(self, store: Store) -> None:
        for name, frame in ((RUNS_FILE, self.runs), (EPOCHS_FILE, self.epochs)):
            content = io.BytesIO()
            frame.to_parquet(content, index=False)
            store.write(name, content.getvalue())


def current_frames(location: str) -> Frames | None:
    """A sweep's or a run's folder as it is now. Its Parquet files are brought up to date too.

    None for any other folder. `analysis.load` calls this, by its name.
    """
    store = Store.at(location)
    if not (either_exists(store, SWEEP_FILE) or either_exists(store, SETTINGS_FILE)):
        return None
    folder = SweepFolder.at(location)
    frames = frames_of(folder, folder.runs())
    with suppress(StorageError):  # someone else's folder can still be reported on
        frames.write(store)
    return frames


def frames_of(folder: SweepFolder, runs: Sequence[StoredRun]) -> Frames:
    """The tables of these runs, with what a report must know of the sweep in `runs.attrs`."""
    damage = folder.damage(runs)
    runs = [run for run in runs if run.description]
    table = _frame(run_rows(folder, runs), _LEADING)
    for column in _WHOLE_NUMBERS:
        if column in table:
            table[column] = table[column].astype("Int64")
    notes = [f"Damaged or missing, which `blacksmith run` mends: {text}." for text in damage]
    for run in runs:
        for warning in run.record.elsewhere.warnings if run.record.elsewhere else ():
            notes.append(f"{run.settings['model']['name']}: {warning}.")
        if has_unchecked_fall(run.record):
            notes.append(
                f"{run.entry.name} may have collapsed in part, which release 0.1 did not look "
                "for. `blacksmith run` checks it."
            )
    sweep = folder.sweep
    table.attrs = {
        "name": sweep.name,
        "axes": list(dict.fromkeys(axis for cell in folder.cells for axis in cell.labels)),
        "roles": _roles(table, runs),
        "notes": notes,
        "searched": list(_searched_columns(folder)),
        "objectives": sweep.search.objectives if sweep.search else [],
        "seeds": len(sweep.seeds),
        **_search_facts(folder),
        "sweep_file": "" if any(run.record.elsewhere for run in runs) else folder.text(),
        "environments": list(
            {json.dumps(e): e for run in runs for e in run.record.environments}.values()
        ),
    }
    epochs = [row for run in runs for row in _epoch_rows(run)]
    return Frames(table, _frame(epochs, _EPOCH_LEADING))


def attack_columns(folder: SweepFolder, runs: Sequence[StoredRun]) -> dict[Attack, str]:
    """The column of each attack that the sweep asks for, or that a run has a result for."""
    stored = [result.attack for run in runs for result in run.results]
    return column_names([attack.variant for attack in with_clean(folder.sweep.attacks)] + stored)


def run_rows(folder: SweepFolder, runs: Sequence[StoredRun]) -> list[Row]:
    """The rows of runs.parquet."""
    columns = attack_columns(folder, runs)
    results = candidate_results(folder, runs)
    rows = [run_row(run, columns) for run in runs]
    for run, row in zip(runs, rows, strict=True):
        if run.entry.role == "search":
            candidate, result = results[run.entry.cell.name][run.entry.candidate or 0]
            objective = folder.sweep.search.objectives[0]  # type: ignore[union-attr]
            row |= {
                "candidate_state": result.state,
                "candidate_score": result.scores.get(objective),
                "candidate_scored_by": candidate.score,
            }
    return rows


def candidate_results(
    folder: SweepFolder, runs: Iterable[StoredRun]
) -> dict[str, dict[int, tuple[Candidate, CandidateResult]]]:
    """By the name of the cell, then by the candidate's number."""
    statuses = {run.entry.run_id: RunStatus.of(run.record) for run in runs}
    results = {}
    for cell in folder.cells:
        if cell.search:
            candidates = folder.search_folder(cell).candidates()
            results[cell.name] = {c.number: (c, c.result(statuses)) for c in candidates}
    return results


def run_row(run: StoredRun, columns: Mapping[Attack, str]) -> Row:
    """One run's settings, outcome and results. `columns` names each attack's column."""
    entry = run.entry
    settings = setting_columns(run)
    # An axis of variants that is named as a setting takes its column.
    displaced = {f"{axis}.name": settings[axis] for axis in entry.cell.labels if axis in settings}
    is_misjudged = passed_over_learning(run.record) or misjudgement(run.record, run.settings)
    place = {"cell": entry.cell.name, "role": entry.role, "candidate": entry.candidate}
    return {
        "run_id": entry.run_id,
        **settings,
        **entry.cell.labels,
        **displaced,
        **place,
        **({"tuning": entry.tuning} if entry.cell.search else {}),
        # Such a run's weights are not those that its settings select now, so it shares no mean.
        **({"selected_by": "PGD alone"} if is_misjudged else {}),
        **_record_columns(run.record),
        **result_columns(run.results, columns),
    }


def setting_columns(run: StoredRun) -> Row:
    """A run's settings by their columns' names, with the digests of its files."""
    columns = {_column(key): value for key, value in flattened(run.settings).items()}
    columns.setdefault("norm", "linf")
    if label := columns.pop("data.label", None):
        columns |= {"dataset": label, "data.name": columns["dataset"]}
    if "parent" in run.description:
        columns["parent"] = run.description["parent"]
    if not run.record.elsewhere:
        columns |= {key: value for key, value in _LATER_DEFAULTS.items() if key not in columns}
    return columns | {f"{key}_digest": value for key, value in run.description["contents"].items()}


def _epoch_rows(run: StoredRun) -> Iterator[Row]:
    for row in run.record.history:
        parts = run.record.alignment_parts.get(row["epoch"])
        # As text, since pandas cannot compare or deduplicate rows that hold lists.
        finer = {"alignment_parts": json.dumps(parts)} if parts else {}
        yield {"run_id": run.entry.run_id, **row, **finer}


def _roles(table: pd.DataFrame, runs: Sequence[StoredRun]) -> dict[str, str]:
    """What each column is, so that no reader has to go by its name."""
    settings = {"dataset", "model", "method", "epsilon", "tuning", "selected_by"}
    for run in runs:
        settings.update(setting_columns(run), run.entry.cell.labels)
        settings.update(f"{axis}.name" for axis in run.entry.cell.labels)
    roles = {}
    for column in table.columns:
        if column in settings and column != "seed":
            roles[column] = "setting"
        elif column in _VALIDATED or is_test_accuracy(column, table):
            roles[column] = "accuracy"
        elif column.endswith(("_seconds", "_passes", "_memory_gb")) or column == "guard_share":
            roles[column] = "cost"
        else:
            roles[column] = "fact"
    return roles


def _column(key: str) -> str:
    if key.startswith("model.args."):
        return key
    return "dataset" if key in ("data", "data.name") else key.removesuffix(".name")


def _search_facts(folder: SweepFolder) -> dict[str, Any]:
    """What a search's answer needs beside its runs."""
    sweep = folder.sweep
    if sweep.search is None:
        return {}
    space = flattened(sweep.search.space)
    ranges = {}
    for key in (key.removesuffix(".low") for key in space if key.endswith(".low")):
        low, high = (to_number(space[f"{key}.{end}"]) for end in ("low", "high"))
        ranges[_column(key)] = [low, high, bool(space.get(f"{key}.log"))]
    return {
        "folder": str(folder.store),
        "confirm_seeds": sweep.confirm_seeds,
        "score": sweep.search.score,
        "ranges": ranges,
    }


def _searched_columns(folder: SweepFolder) -> Iterable[str]:
    columns: list[str] = []
    for cell in folder.cells:
        if cell.search:
            for candidate in folder.search_folder(cell).candidates():
                columns += map(_column, flattened(candidate.values))
    return dict.fromkeys(columns)


def _record_columns(record: Record) -> Row:
    if record.elsewhere and record.shape:  # nothing is known of its training
        return {"classes": record.shape.classes}
    history = record.history
    weights = record.selected_weights

    def total(*keys: str) -> float | None:
        return sum(row.get(key, 0) for row in history for key in keys) if history else None

    optional = {
        "val_short_cascade": weights.val_short_cascade if weights else None,
        "val_cascade": record.val_cascade,
        "pretrained_digest": record.pretrained_digest,
    }
    return {
        "outcome": record.outcome,
        "epochs_done": len(history),
        "collapse_epoch": record.collapse_epoch,
        "rescues": len(record.rescues),
        "rescue_passes": sum(
            r["forward_passes"] + r["backward_passes"] for r in history if r.get("rescuing")
        ),
        "train_seconds": total("train_seconds"),
        "probe_seconds": total("probe_seconds"),
        "forward_passes": total("forward_passes"),
        "backward_passes": total("backward_passes"),
        "train_passes": total("forward_passes", "backward_passes"),
        **_guard_and_alarm_columns(record),
        "peak_memory_gb": max((row["peak_memory_gb"] for row in history), default=None),
        "device": " + ".join(dict.fromkeys(e["device"] for e in record.environments)) or None,
        "shared_gpu": any(environment["shared_gpu"] for environment in record.environments),
        "precision_used": record.precision,
        "classes": record.shape.classes if record.shape else None,
        "selected_epoch": weights.epoch if weights else None,
        "selected_averaged": weights.averaged if weights else None,
        "aims_for_robustness": record.adversarial,
        "beats_majority": weights_have_learnt(record, weights) if weights else None,
        "val_majority": (latest_probe(record) or {}).get("val_majority"),
        "error": record.error.strip().rpartition("\n")[2] if record.error else None,
        "val_clean": weights.val_clean if weights else None,
        "val_pgd": weights.val_pgd if weights else None,
        **{name: value for name, value in optional.items() if value is not None},
    }


def _guard_and_alarm_columns(record: Record) -> Row:
    columns = {}
    history = record.history
    if shares := [row["guard_share"] for row in history if "guard_share" in row]:
        columns["guard_share"] = sum(shares) / len(shares)
    if record.collapse_epoch is not None and "collapse_batch" in history[record.collapse_epoch]:
        columns["collapse_batch"] = history[record.collapse_epoch]["collapse_batch"]
    return columns


def _frame(rows: list[Row], leading: Sequence[str]) -> pd.DataFrame:
    names = dict.fromkeys([*leading, *(name for row in rows for name in row)])
    return pd.DataFrame({name: _of_one_type([row.get(name) for row in rows]) for name in names})


def _of_one_type(values: list[Any]) -> Any:
    """Parquet has one type a column, and a setting such as `augment` may be true or a word."""
    kinds = {type(value) for value in values if value is not None}
    if not kinds:
        return pd.Series(values, dtype=float)
    if kinds == {int} and None in values:
        return pd.array(values, "Int64")
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        return values
    return [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
