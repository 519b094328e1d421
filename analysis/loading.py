"""Runs and their curves, from sweep folders or from files with a row per run."""

import os
import re
from dataclasses import dataclass, field
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import fs

from .columns import (
    CONDITIONS,
    COUNTED_OUTCOMES,
    RESULTS,
    Role,
    Roles,
    columns_of,
    label,
    roles_of,
    settings_among,
)
from .errors import InputError, unknown
from .foreign import checked_runs
from .spreadsheets import read_table


@dataclass(frozen=True)
class Results:
    """Runs and their curves, as data frames."""

    runs: pd.DataFrame  # a row per run; accuracies are fractions
    epochs: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row per run and epoch

    @property
    def name(self) -> str:
        return str(self.runs.attrs.get("name", "results"))

    def listed(self, key: str) -> list[Any]:
        """What a sweep has noted of itself: `axes`, `searched`, `objectives` and the like."""
        return list(self.runs.attrs.get(key, []))


Source = str | os.PathLike[str] | Results


def load(*sources: Source, unit: str | None = None) -> Results:
    """Join sweep folders, run folders, and CSV or Parquet files. A run given twice counts once.

    `unit` is "percent" or "fraction", for a file whose accuracies could be either.
    """
    if not sources:
        raise InputError("give at least one sweep folder or file")
    if unit not in (None, "percent", "fraction"):
        raise unknown("unit", unit, ["percent", "fraction"])
    parts: list[Results] = []
    for source in sources:
        part = source if isinstance(source, Results) else _read(os.fspath(source), unit)
        if not any(part.runs.equals(earlier.runs) for earlier in parts):
            parts.append(_told_apart(part, parts))
    runs = pd.concat([part.runs for part in parts], ignore_index=True)
    roles = _joined_roles(parts)
    runs.attrs = {}  # pandas copies them at every step
    if "norm" in runs:
        runs["norm"] = runs["norm"].map(_norm_name)
    runs = _once_each(runs, roles).reset_index(drop=True)
    runs.attrs = (parts[0].runs.attrs if len(parts) == 1 else _joined_notes(parts)) | {
        "roles": roles
    }
    epochs = pd.concat([part.epochs for part in parts], ignore_index=True)
    return Results(runs, epochs.drop_duplicates(["run_id", "epoch"]) if len(epochs) else epochs)


def _read(source: str, unit: str | None) -> Results:
    path = Path(source).expanduser()
    if "://" in source or path.is_dir():
        return _read_folder(source if "://" in source else str(path.resolve()))
    runs = read_table(path, unit)
    return Results(runs if "axes" in runs.attrs else checked_runs(runs, path))


def _read_folder(location: str) -> Results:
    # The run folders are the record. Only `sweeps` can read them, and it stands on this package.
    frames = import_module("sweeps.storage.frames").current_frames(location)
    if frames is not None:
        return Results(*frames)
    shown = re.sub(r"(?<=://)\S*@|\?.*", "", location)  # without credentials
    try:
        system, path = fs.FileSystem.from_uri(location) if "://" in location else (None, location)
        files = (f"{path.rstrip('/')}/{name}.parquet" for name in ("runs", "epochs"))
        return Results(*(_read_parquet(file, system) for file in files))
    except (OSError, ValueError):
        raise InputError(
            f"{shown} is not the folder of a sweep or a run, and has no readable runs.parquet and "
            "epochs.parquet"
        ) from None


def _read_parquet(file: str, system: fs.FileSystem | None) -> pd.DataFrame:
    try:
        return pd.read_parquet(file, filesystem=system)
    except (OSError, ValueError):  # a bucket tears the read of a file that is being replaced
        return pd.read_parquet(file, filesystem=system)


def _norm_name(stated: Any) -> Any:
    """A source that states no norm is of L∞, as all runs of release 0.1 are."""
    bare = "inf" if pd.isna(stated) else re.sub(r"^[lℓ]?[_-]?|\.0$", "", str(stated).lower())
    return {"inf": "linf", "∞": "linf", "2": "l2"}.get(bare, stated)


def _joined_roles(parts: list[Results]) -> dict[str, Role]:
    joined: dict[str, Role] = {}
    for part in parts:
        for column, role in roles_of(part.runs).items():
            earlier = joined.setdefault(column, role)
            if earlier == "fact":
                joined[column] = role
            elif role not in (earlier, "fact"):
                raise InputError(
                    f"the column '{column}' is a {role} in {part.name}, and a {earlier} in an "
                    "earlier source. Rename one of them"
                )
    return joined


def _once_each(runs: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """Of two copies of a run, the one that is tabled and has more results stays."""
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
        counted = others[others["outcome"].isna() | others["outcome"].isin(COUNTED_OUTCOMES)]
    if (twice := counted.duplicated([*settings, "seed"])).any():
        run = counted[twice].iloc[0][[*settings, "seed"]].dropna()
        named = ", ".join(f"{key} {label(key, value)}" for key, value in run.items())
        raise InputError(
            f"two rows have different results for {named}. "
            "Remove one, or add a column that says how they differ"
        )
    return runs.loc[ours.index.union(others.index).sort_values()]


def _without_copies(runs: pd.DataFrame, settings: list[str]) -> pd.DataFrame:
    """Of our own runs. Two releases give one run two ids."""
    runs = runs.drop_duplicates("run_id")
    is_trained = runs.get("epochs_done", pd.Series(None, runs.index)).notna() & ~_is_search(runs)
    same_run = runs[is_trained].groupby([*settings, "seed"], dropna=False).ngroup()
    # A copy that does not state a condition agrees with the first that does.
    stated = runs[is_trained].reindex(columns=CONDITIONS)
    conditions = stated.fillna(stated.groupby(same_run).transform("first"))
    is_copy = conditions.assign(same_run=same_run).duplicated()
    return runs.drop(is_copy.index[is_copy])


def _told_apart(part: Results, earlier: list[Results]) -> Results:
    """An id does not cover CONDITIONS. A run that met others than its namesake gets another id."""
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


def _joined_notes(parts: list[Results]) -> dict[str, Any]:
    notes: dict[str, Any] = {"name": " + ".join(dict.fromkeys(part.name for part in parts))}
    for key in ("axes", "searched", "objectives", "environments", "notes"):
        items = [item for part in parts for item in part.listed(key)]
        notes[key] = list({repr(item): item for item in items}.values())
    files = [file for part in parts for file in sweep_files_of(part)]
    return notes | {"sweep_files": list(dict.fromkeys(files))}


def sweep_files_of(results: Results) -> list[str]:
    """The text of a sweep file for each sweep among the results."""
    return list(
        filter(None, [results.runs.attrs.get("sweep_file"), *results.listed("sweep_files")])
    )
