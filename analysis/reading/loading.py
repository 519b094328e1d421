"""Runs and their curves, from sweep folders or from files with a row per run."""

import io
import os
from dataclasses import dataclass, field
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from blacksmith.analysis.reading.columns import (
    CONDITIONS,
    RESULTS,
    Roles,
    columns_of,
    label,
    roles_of,
    settings_among,
)
from blacksmith.analysis.reading.foreign import checked_runs
from blacksmith.analysis.reading.spreadsheets import read_table
from blacksmith.common.catalogue import DEFAULT_NORM, usual_norm
from blacksmith.common.columns import EPOCHS_FILE, RUNS_FILE, Role
from blacksmith.common.errors import InputError, unknown
from blacksmith.common.facts import Facts, Searches
from blacksmith.common.storage.record import FINAL_OUTCOMES
from blacksmith.common.storage.store import Store


@dataclass(frozen=True)
class Results:
    """Runs and their curves, as data frames."""

    runs: pd.DataFrame  # a row per run; accuracies are fractions
    epochs: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row per run and epoch

    @property
    def facts(self) -> Facts:
        """What the source says of itself, such as its name and its notes."""
        return Facts.of(self.runs)

    @property
    def searches(self) -> Searches:
        """The answer of each cell's search."""
        return Searches(self.facts.searches)

    @property
    def searched_columns(self) -> list[str]:
        """The columns that a search varied. A block such as `optimizer` stands for all of its."""
        columns: list[str] = []
        for key in self.facts.searched:
            parts = [column for column in self.runs if column.startswith(f"{key}.")]
            columns += [key] if key in self.runs else parts
        return list(dict.fromkeys(columns))


UNITS = ("percent", "fraction")
Source = str | os.PathLike[str] | Results


def load(*sources: Source, unit: str | None = None) -> Results:
    """Join sweep folders, run folders, and CSV or Parquet files. A run given twice counts once.

    `unit` is "percent" or "fraction", for a file whose accuracies could be either.
    """
    if not sources:
        raise InputError("give at least one sweep folder or file")
    if unit not in (None, *UNITS):
        raise unknown("unit", unit, UNITS)
    parts: list[Results] = []
    for source in sources:
        part = source if isinstance(source, Results) else _read(os.fspath(source), unit)
        if not any(part.runs.equals(earlier.runs) for earlier in parts):
            parts.append(_told_apart(part, parts))
    runs = pd.concat([part.runs for part in parts], ignore_index=True)
    roles = _joined_roles(parts)
    runs.attrs = {}  # pandas copies them at every step
    if "norm" in runs:
        runs["norm"] = runs["norm"].fillna(DEFAULT_NORM).map(usual_norm)
    runs = _once_each(runs, roles).reset_index(drop=True)
    facts = parts[0].facts if len(parts) == 1 else _joined_facts([part.facts for part in parts])
    facts.attach_to(runs, roles=roles)
    epochs = pd.concat([part.epochs for part in parts], ignore_index=True)
    return Results(runs, epochs.drop_duplicates(["run_id", "epoch"]) if len(epochs) else epochs)


def _read(source: str, unit: str | None) -> Results:
    path = Path(source).expanduser()
    if "://" in source or path.is_dir():
        return _read_folder(source)
    runs = read_table(path, unit)
    return Results(runs if Facts.of(runs).is_of_a_sweep else checked_runs(runs, path))


def _read_folder(location: str) -> Results:
    # The run folders are the record. Only `sweeps` can read them, and it stands on this package.
    frames = import_module("blacksmith.sweeps.storage.frames").current_frames(location)
    if frames is not None:
        return frames
    store = Store.at(location)
    try:
        files = map(store.read, (RUNS_FILE, EPOCHS_FILE))
        return Results(*(pd.read_parquet(io.BytesIO(file)) for file in files))
    except (OSError, ValueError):
        raise InputError(
            f"{store} is not the folder of a sweep or a run, and has no readable {RUNS_FILE} and "
            f"{EPOCHS_FILE}"
        ) from None


def _joined_roles(parts: list[Results]) -> dict[str, Role]:
    joined: dict[str, Role] = {}
    for part in parts:
        for column, role in roles_of(part.runs).items():
            earlier = joined.setdefault(column, role)
            if earlier == "fact":
                joined[column] = role
            elif role not in (earlier, "fact"):
                raise InputError(
                    f"the column '{column}' is a {role} in {part.facts.name}, and a {earlier} in "
                    "an earlier source. Rename one of them"
                )
    return joined


def _once_each(runs: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """Drop repeated runs. Of two copies, the one that is tabled and has more results stays."""
    ids = runs.get("run_id", pd.Series(None, runs.index))
    results = columns_of(roles, RESULTS)
    counts = runs[results].notna().sum(axis=1)
    rank = counts.mask(_is_search(runs), counts - len(results))
    ordered = runs.loc[rank.sort_values(ascending=False, kind="stable").index]
    if "seed" not in runs:
        return ordered[ids[ordered.index].isna() | ~ids[ordered.index].duplicated()].sort_index()
    settings = settings_among(roles)
    # Our ids are digests of the settings. Other people's may restart from 1 in each file.
    is_ours = (
        ordered.get("cell", pd.Series(None, ordered.index)).notna() & ids[ordered.index].notna()
    )
    ours = _without_copies(ordered[is_ours], settings) if is_ours.any() else ordered[:0]
    others = ordered[~is_ours].drop_duplicates([*settings, "seed", *results])
    counted = others
    if "outcome" in others:  # a seed may well have failed once and finished later
        counted = others[others["outcome"].isna() | others["outcome"].isin(FINAL_OUTCOMES)]
    if (twice := counted.duplicated([*settings, "seed"])).any():
        run = counted[twice].iloc[0][[*settings, "seed"]].dropna()
        named = ", ".join(f"{key} {label(key, value)}" for key, value in run.items())
        raise InputError(
            f"two rows have different results for {named}. "
            "Remove one, or add a column that says how they differ"
        )
    return runs.loc[ours.index.union(others.index).sort_values()]


def _without_copies(runs: pd.DataFrame, settings: list[str]) -> pd.DataFrame:
    """Drop the copies among our own runs, to which two releases may have given two ids."""
    runs = runs.drop_duplicates("run_id")
    is_trained = runs.get("epochs_done", pd.Series(None, runs.index)).notna() & ~_is_search(runs)
    same_run = runs[is_trained].groupby([*settings, "seed"], dropna=False).ngroup()
    # A copy that does not state a condition agrees with the first that does.
    stated = runs[is_trained].reindex(columns=CONDITIONS)
    conditions = stated.fillna(stated.groupby(same_run).transform("first"))
    is_copy = conditions.assign(same_run=same_run).duplicated()
    return runs.drop(is_copy.index[is_copy])


def _told_apart(part: Results, earlier: list[Results]) -> Results:
    """Rename each run that met other CONDITIONS than an earlier run of the same id."""
    for other, column in product(earlier, CONDITIONS):
        if all({"run_id", column} <= set(results.runs) for results in (part, other)):
            theirs = other.runs.dropna(subset=column).set_index("run_id")[column].to_dict()
            ours = part.runs.dropna(subset=column).set_index("run_id")[column].to_dict()
            renamed = {
                run_id: f"{run_id} {value}"
                for run_id, value in ours.items()
                if theirs.get(run_id, value) != value
            }
            frames = (frame.replace({"run_id": renamed}) for frame in (part.runs, part.epochs))
            part = Results(*frames) if renamed else part
    return part


def _is_search(runs: pd.DataFrame) -> pd.Series:
    return runs["role"].eq("search") if "role" in runs else pd.Series(False, runs.index)


def _joined_facts(parts: list[Facts]) -> Facts:
    def joined(key: str) -> list[Any]:
        return list({repr(item): item for part in parts for item in getattr(part, key)}.values())

    searches = {
        advice.model_dump_json(): advice.model_copy(update={"sweep": advice.sweep or part.name})
        for part in parts
        for advice in part.searches
    }
    return Facts(
        name=" + ".join(dict.fromkeys(part.name for part in parts)),
        axes=joined("axes"),
        searched=joined("searched"),
        objectives=joined("objectives"),
        searches=list(searches.values()),
        origins=joined("origins"),
        environments=joined("environments"),
        notes=joined("notes"),
        sweep_files=joined("all_sweep_files"),
    )
