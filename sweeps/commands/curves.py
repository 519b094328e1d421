"""Recorded probe curves, from a sweep's folder or from a file with a row per run and epoch."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from blacksmith.analysis.reading.columns import label, roles_of, settings_among
from blacksmith.analysis.reading.spreadsheets import read_table
from blacksmith.common.errors import InputError
from blacksmith.common.rivals import PROBLEM_COLUMNS
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.collapse.detector import Accuracies, accuracies_of
from blacksmith.trainable.collapse.rescue import lineage

_PROBES = Accuracies._fields
_PER_EPOCH = ("epoch", "probe_size", "classes")
_NAMING_COLUMNS = ("run_id", "run", "name", "dataset", "model", "method", "norm", "epsilon", "seed")
_SPLITS = ("(?:val|valid|validation)_", "eval_", "test_", "")  # on a tie, the earlier one is read
_PROBE_WORDS = {
    "clean": "clean|nat|natural|acc|accuracy",
    "fgsm": "fgsm",
    "pgd": r"pgd_?\d*|robust|adv",
}


@dataclass(frozen=True)
class Curve:
    """One run's probe, epoch by epoch."""

    identity: dict[str, Any]
    cell: str  # the runs of one cell are rivals under ASHA
    epochs: list[int]  # of each probe, as recorded
    epochs_done: list[int]  # at each probe
    probes: list[Accuracies]
    probe_size: int
    classes: int
    recorded_epochs: int
    planned_epochs: int
    adversarial: bool
    ending: str = "finished"  # the outcome if no rule stops it
    rung_scores: list[float] | None = None  # at each probe; by default its PGD accuracy


def read_curves(
    source: str, probe_size: int | None, classes: int | None, unit: str | None
) -> list[Curve]:
    """Read the curves of a folder or a file. The other arguments fill in what a file lacks."""
    store = Store.at(source)
    if store.is_local and not Path(store.path).is_dir():
        curves = list(
            _of_file(Path(store.path), {"probe_size": probe_size, "classes": classes}, unit)
        )
    else:
        curves = list(_of_sweep(SweepFolder.at(source)))
    if not curves:
        raise InputError(f"{store} holds no epochs to replay")
    return curves


def _of_sweep(folder: SweepFolder) -> Iterator[Curve]:
    for run in folder.runs():
        record = run.record
        entry = run.entry
        # A rescued run is replayed as it went before its first rescue.
        history = (
            record.history[: record.rescues[0].epoch + 1] if record.rescues else record.history
        )
        if rows := [row for row in lineage(history) if "val_pgd" in row]:
            assert record.shape is not None
            method = run.settings["method"]["name"]
            yield Curve(
                {"run_id": entry.run_id, "name": entry.name, "method": method, "seed": entry.seed},
                f"{entry.cell.name} (confirmation)" if entry.role == "confirm" else entry.cell.name,
                [row["epoch"] for row in rows],
                list(range(1, len(rows) + 1)),
                accuracies_of(rows),
                rows[0]["probe_size"],
                record.shape.classes,
                len(rows),
                run.settings["epochs"],
                method != "natural" and record.adversarial is not False,
                record.outcome if record.outcome in ("finished", "diverged") else "unfinished",
                [row.get("val_short_cascade", float(row["val_pgd"])) for row in rows],
            )


def _of_file(file: Path, given: dict[str, int | None], unit: str | None) -> Iterator[Curve]:
    table = read_table(file, unit)
    renamed = _probe_columns(table, file)
    table = table.drop(
        columns=[probe for probe in _PROBES if probe not in renamed], errors="ignore"
    )
    table = table.rename(columns=renamed)
    table = table.assign(**{name: value for name, value in given.items() if value is not None})
    _check(table, file)
    table = table.assign(**{probe: math.nan for probe in _PROBES if probe not in table})
    keys = _run_keys(table)
    for _, rows in table.groupby(keys, sort=False, dropna=False) if keys else [((), table)]:
        _refuse_repeated_epochs(rows, file)
        # A logger may write an epoch's figures on several rows, and attack only in some epochs.
        by_epoch = rows.groupby("epoch")[list(_PROBES)].first()
        epochs = by_epoch.index.to_numpy(int)
        done = epochs + (0 if _counts_from_one(epochs) else 1)
        is_probed = by_epoch["pgd"].notna().to_numpy()
        if not is_probed.any():
            raise InputError(f"{file}, line {rows.index[0]}: this run has no PGD accuracy")
        first = rows.iloc[:1].to_dict("records")[0]
        yield Curve(
            {key: label(key, first[key]) for key in keys},
            " ".join(label(key, first[key]) for key in PROBLEM_COLUMNS if key in first),
            epochs[is_probed].tolist(),
            done[is_probed].tolist(),
            [Accuracies(*probe) for probe in by_epoch[is_probed].to_numpy().tolist()],
            int(first["probe_size"]),
            int(first["classes"]),
            int(done[-1]),
            int(done[-1]),
            str(first.get("method")).lower() != "natural",
        )


def _refuse_repeated_epochs(rows: pd.DataFrame, file: Path) -> None:
    for probe in _PROBES:
        stated = rows.dropna(subset=probe).drop_duplicates(["epoch", probe])
        if (twice := stated["epoch"].duplicated()).any():
            raise InputError(
                f"{file}, line {stated.index[twice][0]}: epoch {stated['epoch'][twice].iloc[0]:g} "
                "is there twice. Add a column that tells the runs apart, such as seed or run_id"
            )


def _counts_from_one(epochs: np.ndarray) -> bool:
    """Return whether epochs count as 1, 2, 3 or 10, 20, 30 do, and not as 0, 1, 2 or 9, 19."""
    spacing = np.diff(epochs).min() if len(epochs) > 1 else 1
    return bool(epochs[0] > 0 and epochs[0] % spacing == 0)


def _probe_columns(table: pd.DataFrame, file: Path) -> dict[str, str]:
    """Return the probe that each column holds, for names such as `val_pgd` and `pgd10_acc`.

    The three must be of the same images, so the split with the most of them is preferred.
    """

    def named(probe: str, split: str) -> list[str]:
        pattern = rf"{split}({_PROBE_WORDS[probe]})(_acc|_accuracy)?"
        return [column for column in table if re.fullmatch(pattern, column)]

    fullest = max(_SPLITS, key=lambda split: sum(bool(named(probe, split)) for probe in _PROBES))
    renamed = {}
    for probe in _PROBES:
        found = named(probe, fullest) or [name for s in _SPLITS for name in named(probe, s)]
        plainest = [column for column in found if re.fullmatch(f"{fullest}{probe}", column)]
        if len(found) > 1 and not plainest:
            raise InputError(
                f"{file}: both {found[0]} and {found[1]} could be the probe's {probe} accuracy. "
                "Remove one of them"
            )
        if found:
            renamed[(plainest or found)[0]] = probe
    return renamed


def _check(table: pd.DataFrame, file: Path) -> None:
    for column in (*_PROBES, *_PER_EPOCH):
        if column not in table and column in ("clean", "fgsm"):
            continue
        if column not in table:
            message = f"{file}: has no column '{column}'."
            if column in ("probe_size", "classes"):
                message += f" Add it, or give --{column.replace('_', '-')}"
            raise InputError(message)
        least = {"probe_size": 1, "classes": 2}.get(column, 0)
        bad = ~(pd.to_numeric(table[column], errors="coerce") >= least)
        if column in _PROBES:
            bad &= table[column].notna()
        if bad.any():
            raise InputError(
                f"{file}, line {table.index[bad][0]}: {column} must be a number, {least} or more"
            )


def _run_keys(table: pd.DataFrame) -> list[str]:
    """Return the columns that name a run, and then any setting that is needed to tell two apart."""
    keys = [column for column in table if column in _NAMING_COLUMNS]
    distinct = len(table.drop_duplicates([*keys, "epoch"]))
    for column in settings_among(roles_of(table)):
        if column in (*keys, *_PER_EPOCH):
            continue
        distinct_with_it = len(table.drop_duplicates([*keys, column, "epoch"]))
        # A value that changes every epoch, such as a learning rate, has too many to name runs.
        has_few_values = table[column].nunique() * table["epoch"].nunique() <= 2 * len(table)
        if distinct_with_it > distinct and has_few_values:
            keys.append(column)
            distinct = distinct_with_it
    return keys
