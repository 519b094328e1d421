"""runs.parquet and epochs.parquet, rebuilt from the run folders."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from blacksmith.analysis.reading.loading import Results
from blacksmith.common.columns import EPOCHS_FILE, RUNS_FILE, VALIDATED, Role
from blacksmith.common.errors import StorageError
from blacksmith.common.facts import Facts
from blacksmith.common.settings.merging import flattened
from blacksmith.common.storage.copies import either_exists
from blacksmith.common.storage.record import Record, Row
from blacksmith.common.storage.run_folder import SETTINGS_FILE
from blacksmith.common.storage.store import Store
from blacksmith.common.words import last_line
from blacksmith.sweeps.storage.answers import advice_of
from blacksmith.sweeps.storage.stored_search import StoredSearch, stored_searches
from blacksmith.sweeps.storage.sweep_folder import StoredRun, SweepFolder
from blacksmith.sweeps.sweep_file.stored_text import SWEEP_FILE
from blacksmith.trainable.attacks.settings import Attack, column_names
from blacksmith.trainable.evaluation.results import with_clean
from blacksmith.trainable.evaluation.summary import is_test_accuracy, result_columns
from blacksmith.trainable.run import review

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
_WHOLE_NUMBERS = (
    "candidate",
    "candidate_rank",
    "collapse_epoch",
    "collapse_batch",
    "selected_epoch",
    "classes",
)


def write_frames(frames: Results, store: Store) -> None:
    """Write a sweep's two tables as Parquet files."""
    store.write(RUNS_FILE, frames.runs.to_parquet(index=False))
    store.write(EPOCHS_FILE, frames.epochs.to_parquet(index=False))


def current_frames(location: str) -> Results | None:
    """Read a sweep's or a run's folder as it is now, and bring its Parquet files up to date.

    None for any other folder. `analysis.load` calls this, by its name.
    """
    store = Store.at(location)
    if not (either_exists(store, SWEEP_FILE) or either_exists(store, SETTINGS_FILE)):
        return None
    folder = SweepFolder.at(location)
    frames = frames_of(folder, folder.runs())
    with suppress(StorageError):  # someone else's folder can still be reported on
        write_frames(frames, store)
    return frames


def frames_of(folder: SweepFolder, runs: Sequence[StoredRun]) -> Results:
    """Return the tables of these runs, with the facts that a report must know of the sweep."""
    damage = folder.damage(runs)
    searches = stored_searches(folder, runs)
    runs = [run for run in runs if run.description]
    table = _frame(run_rows(folder, runs), _LEADING)
    for column in _WHOLE_NUMBERS:
        if column in table:
            table[column] = table[column].astype("Int64")
    notes = [f"Damaged or missing, which `blacksmith run` mends: {text}." for text in damage]
    for run in runs:
        for warning in run.record.elsewhere.warnings if run.record.elsewhere else ():
            notes.append(f"{run.settings['model']['name']}: {warning}.")
        if review.has_unchecked_fall(run.record):
            notes.append(
                f"{run.entry.name} may have collapsed in part, which release 0.1 did not look "
                "for. `blacksmith run` checks it."
            )
    sweep = folder.sweep
    environments = {json.dumps(e): e for run in runs for e in run.record.environments}
    Facts(
        name=sweep.name,
        axes=list(dict.fromkeys(axis for cell in folder.cells for axis in cell.labels)),
        roles=_roles(table, runs),
        notes=notes,
        searched=_searched_columns(searches),
        objectives=sweep.search.objectives if sweep.search else [],
        searches=[advice_of(search, folder.store) for search in searches],
        sweep_file="" if any(run.record.elsewhere for run in runs) else folder.text(),
        environments=list(environments.values()),
        origins=list({origin.id: origin for run in runs for origin in run.record.origins}.values()),
    ).attach_to(table)
    epochs = [row for run in runs for row in _epoch_rows(run)]
    return Results(table, _frame(epochs, _EPOCH_LEADING))


def attack_columns(folder: SweepFolder, runs: Sequence[StoredRun]) -> dict[Attack, str]:
    """Return the column of each attack that the sweep asks for, or that a run has a result for."""
    stored = [result.attack for run in runs for result in run.results]
    return column_names([attack.variant for attack in with_clean(folder.sweep.attacks)] + stored)


def run_rows(folder: SweepFolder, runs: Sequence[StoredRun]) -> list[Row]:
    """Return the rows of runs.parquet."""
    columns = attack_columns(folder, runs)
    of_candidates = _candidate_columns(folder, runs)
    rows = [run_row(run, columns) for run in runs]
    for run, row in zip(runs, rows, strict=True):
        if run.entry.role == "search":
            row |= of_candidates.get((run.entry.cell.name, run.entry.candidate), {})
    return rows


def _candidate_columns(
    folder: SweepFolder, runs: Sequence[StoredRun]
) -> dict[tuple[str, int | None], Row]:
    """Return what each candidate adds to its runs' rows, by its cell's name and its number."""
    columns: dict[tuple[str, int | None], Row] = {}
    for search in stored_searches(folder, runs):
        ranks = {number: rank for rank, number in enumerate(search.ranking, 1)}
        for number, result in search.results.items():
            columns[search.cell.name, number] = {
                "candidate_state": result.state,
                "candidate_score": None if result.score is None else abs(result.score),
                "candidate_scored_by": search.candidates[number].score,
                "candidate_rank": ranks.get(number),
            }
    return columns


def run_row(run: StoredRun, columns: Mapping[Attack, str]) -> Row:
    """Return one run's settings, outcome and results. `columns` names each attack's column."""
    entry = run.entry
    settings = setting_columns(run)
    # An axis of variants that is named as a setting takes its column.
    displaced = {f"{axis}.name": settings[axis] for axis in entry.cell.labels if axis in settings}
    is_misjudged = review.passed_over_learning(run.record) or review.misjudgement(
        run.record, run.settings
    )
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
    """Return a run's settings by their columns' names, with the digests of its files."""
    description = run.description
    assert description is not None
    columns = {column_of(key): value for key, value in flattened(description.settings).items()}
    if label := columns.pop("data.label", None):
        columns |= {"dataset": label, "data.name": columns["dataset"]}
    if description.parent:
        columns["parent"] = description.parent
    return columns | {f"{key}_digest": value for key, value in description.contents.items()}


def _epoch_rows(run: StoredRun) -> Iterator[Row]:
    for row in run.record.history:
        parts = run.record.alignment_parts.get(row["epoch"])
        # As text, since pandas cannot compare or deduplicate rows that hold lists.
        finer = {"alignment_parts": json.dumps(parts)} if parts else {}
        yield {"run_id": run.entry.run_id, **row, **finer}


def _roles(table: pd.DataFrame, runs: Sequence[StoredRun]) -> dict[str, Role]:
    """Return what each column is, so that no reader has to go by its name."""
    settings = {"dataset", "model", "method", "epsilon", "tuning", "selected_by"}
    for run in runs:
        settings.update(setting_columns(run), run.entry.cell.labels)
        settings.update(f"{axis}.name" for axis in run.entry.cell.labels)
    roles: dict[str, Role] = {}
    for column in table.columns:
        if column in settings and column != "seed":
            roles[column] = "setting"
        elif column in VALIDATED or is_test_accuracy(column, table):
            roles[column] = "accuracy"
        elif column.endswith(("_seconds", "_passes", "_memory_gb")) or column == "guard_share":
            roles[column] = "cost"
        else:
            roles[column] = "fact"
    return roles


def column_of(key: str) -> str:
    """Return the column of a setting's dotted key."""
    if key.startswith("model.args."):
        return key
    return "dataset" if key in ("data", "data.name") else key.removesuffix(".name")


def _searched_columns(searches: Iterable[StoredSearch]) -> list[str]:
    candidates = (candidate for search in searches for candidate in search.candidates.values())
    return list(dict.fromkeys(column_of(key) for c in candidates for key in flattened(c.values)))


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
        "weights_checksum": weights.file.checksum_text if weights else None,
        "data_digest": record.data_digest,
        "git_commit": _listed(str(origin.commit or "none") for origin in record.origins),
        "launched_as": _listed(origin.id for origin in record.origins),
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
        "device": _listed(environment["device"] for environment in record.environments),
        "shared_gpu": any(environment["shared_gpu"] for environment in record.environments),
        "precision_used": record.precision,
        "classes": record.shape.classes if record.shape else None,
        "selected_epoch": weights.epoch if weights else None,
        "selected_averaged": weights.averaged if weights else None,
        "aims_for_robustness": record.adversarial,
        "beats_majority": review.weights_have_learnt(record, weights) if weights else None,
        "val_majority": (review.latest_probe(record) or {}).get("val_majority"),
        "error": last_line(record.error) if record.error else None,
        "val_clean": weights.val_clean if weights else None,
        "val_pgd": weights.val_pgd if weights else None,
        **{name: value for name, value in optional.items() if value is not None},
    }


def _listed(texts: Iterable[str]) -> str | None:
    return " + ".join(dict.fromkeys(texts)) or None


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
    # Parquet has one type a column, and a setting such as `augment` may be true or a word.
    kinds = {type(value) for value in values if value is not None}
    if not kinds:
        return pd.Series(values, dtype=float)
    if kinds == {int} and None in values:
        return pd.array(values, "Int64")
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        return values
    return [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
