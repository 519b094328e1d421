"""Recorded probe curves, from a sweep's folder or from a file with a row per run and epoch."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sweeps.own_analysis import columns, spreadsheets
from sweeps.storage.sweep_folder import SweepFolder
from trainable.collapse.detector import Accuracies, accuracies_of
from trainable.collapse.rescue import lineage
from trainable.errors import InputError
from trainable.storage.store import Store

_PROBES = Accuracies._fields
_PER_EPOCH = ("epoch", "probe_size", "classes")
_NAMING_COLUMNS = ("run_id", "run", "name", "dataset", "model", "method", "norm", "epsilon", "seed")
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
    epochs: list[int]  # as recorded
    probes: list[Accuracies]
    probe_size: int
    classes: int
    planned_epochs: int
    adversarial: bool
    ending: str = "finished"  # the outcome if no rule stops it


def read_curves(
    source: str, probe_size: int | None, classes: int | None, unit: str | None
) -> list[Curve]:
    """The curves in a folder or a file. The other arguments fill in what a file does not say."""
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
                accuracies_of(rows),
                rows[0]["probe_size"],
                record.shape.classes,
                run.settings["epochs"],
                method != "natural" and record.adversarial is not False,
                record.outcome if record.outcome in ("finished", "diverged") else "unfinished",
            )


def _of_file(file: Path, given: dict[str, int | None], unit: str | None) -> Iterator[Curve]:
    table = spreadsheets.read_table(file, unit)
    table = table.rename(columns=_probe_columns(table, file))
    table = table.assign(**{name: value for name, value in given.items() if value is not None})
    _check(table, file)
    table = table.assign(**{probe: math.nan for probe in _PROBES if probe not in table})
    keys = _run_keys(table)
    for _, rows in table.groupby(keys, sort=False, dropna=False) if keys else [((), table)]:
        rows = rows.drop_duplicates(["epoch", *_PROBES]).sort_values("epoch")
        if (twice := rows["epoch"].duplicated()).any():
            raise InputError(
                f"{file}, line {rows.index[twice][0]}: epoch {rows['epoch'][twice].iloc[0]:g} is "
                "there twice. Add a column that tells the runs apart, such as seed or run_id"
            )
        first = rows.iloc[:1].to_dict("records")[0]
        yield Curve(
            {key: columns.label(key, first[key]) for key in keys},
            " ".join(
                columns.label(key, first[key]) for key in columns.PROBLEM_COLUMNS if key in first
            ),
            rows["epoch"].astype(int).tolist(),
            [Accuracies(*probe) for probe in rows[list(_PROBES)].to_numpy().tolist()],
            int(first["probe_size"]),
            int(first["classes"]),
            len(rows),
            str(first.get("method")).lower() != "natural",
        )


def _probe_columns(table: pd.DataFrame, file: Path) -> dict[str, str]:
    """The probe that each column holds, for names such as `val_pgd` and `pgd10_acc`."""
    renamed = {}
    for probe, words in _PROBE_WORDS.items():
        pattern = rf"((val|valid|validation|eval|test)_)?({words})(_acc|_accuracy)?"
        found = [column for column in table if re.fullmatch(pattern, column)]
        plainest = [column for column in (probe, f"val_{probe}") if column in found]
        if len(found) > 1 and not plainest:
            raise InputError(
                f"{file}: both {found[0]} and {found[1]} could be the probe's {probe} accuracy. "
                f"Name one of them '{probe}'"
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
        if (bad := ~(pd.to_numeric(table[column], errors="coerce") >= least)).any():
            raise InputError(
                f"{file}, line {table.index[bad][0]}: {column} must be a number, {least} or more"
            )


def _run_keys(table: pd.DataFrame) -> list[str]:
    """The columns that name a run, and then any setting that is needed to tell two apart."""
    keys = [column for column in table if column in _NAMING_COLUMNS]
    distinct = len(table.drop_duplicates([*keys, "epoch"]))
    for column in columns.settings_among(columns.roles_of(table)):
        if column in (*keys, *_PER_EPOCH):
            continue
        distinct_with_it = len(table.drop_duplicates([*keys, column, "epoch"]))
        # A value that changes every epoch, such as a learning rate, has too many to name runs.
        has_few_values = table[column].nunique() * table["epoch"].nunique() <= 2 * len(table)
        if distinct_with_it > distinct and has_few_values:
            keys.append(column)
            distinct = distinct_with_it
    return keys
