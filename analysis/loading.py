"""Runs and their curves, from sweep folders or from files with a row per run."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import fs

from analysis.columns import OUTCOMES, is_result, label, settings_among
from analysis.errors import InputError, unknown
from analysis.spreadsheets import read_table


@dataclass(frozen=True)
class Results:
    runs: pd.DataFrame  # a row per run; accuracies are fractions
    epochs: pd.DataFrame = field(default_factory=pd.DataFrame)  # a row per run and epoch

    @property
    def name(self) -> str:
        return str(self.runs.attrs.get("name", "results"))

    def listed(self, key: str) -> list[Any]:
        """What a sweep has noted of itself: `axes`, `searched`, `objectives`, `environments`."""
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
            parts.append(part)
    runs = pd.concat([part.runs for part in parts], ignore_index=True)
    runs = _once_each(runs).reset_index(drop=True)
    runs.attrs = parts[0].runs.attrs if len(parts) == 1 else _joined_notes(parts)
    epochs = pd.concat([part.epochs for part in parts], ignore_index=True)
    return Results(runs, epochs.drop_duplicates(["run_id", "epoch"]) if len(epochs) else epochs)


def _read(source: str, unit: str | None) -> Results:
    path = Path(source).expanduser()
    if "://" in source or path.is_dir():
        return _read_folder(source if "://" in source else str(path.resolve()))
    runs = read_table(path, unit)
    if "axes" not in runs.attrs:
        runs = _checked(runs, path)
        runs.attrs = {"name": path.stem}
    return Results(runs)


def _read_folder(location: str) -> Results:
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    shown = re.sub(r"(?<=://)\S*@|\?.*", "", location)  # without credentials
    try:
        system, path = fs.FileSystem.from_uri(location) if "://" in location else (None, location)
        files = (f"{path.rstrip('/')}/{name}.parquet" for name in ("runs", "epochs"))
        return Results(*(pd.read_parquet(file, filesystem=system) for file in files))
    except (OSError, ValueError):
        raise InputError(
            f"{shown} has no readable runs.parquet and epochs.parquet. In a sweep's folder, "
            "`blacksmith report` writes them"
        ) from None


def _checked(runs: pd.DataFrame, file: Path) -> pd.DataFrame:
    """A file from elsewhere, which may have been typed by hand."""
    if not len(runs):
        raise InputError(f"{file}: has no runs")
    if {"metric", "mean"} <= set(runs.columns):
        raise InputError(f"{file}: holds means, not a row per run. Give it to --compare")
    if "epoch" in runs and "seed" in runs and runs["epoch"].nunique() > 1 and "pgd" in runs:
        raise InputError(f"{file}: has a row per epoch, not per run. `blacksmith replay` reads it")
    for column in {"method", "seed"}.intersection(runs.columns):
        if (blank := runs[column].isna()).any():
            raise InputError(
                f"{file}, line {runs.index[blank][0]}: has no {column}. Each row must be one "
                "run, with no totals and no merged cells"
            )
    if "epsilon_255" in runs and "epsilon" not in runs:
        runs["epsilon"] = runs.pop("epsilon_255") / 255
    for column in settings_among(runs):
        if pd.api.types.is_string_dtype(runs[column]):  # FGSM and fgsm are one method
            runs[column] = (
                runs[column]
                .groupby(runs[column].str.normalize("NFKC").str.casefold())
                .transform("first")
            )
    for column in {"outcome", "role"}.intersection(runs.columns):
        runs[column] = runs[column].astype("str").str.strip().str.lower()
    for outcome in runs["outcome"].dropna().unique() if "outcome" in runs else ():
        if outcome not in OUTCOMES:
            raise InputError(f"{file}: {unknown('outcome', outcome, OUTCOMES)}")
    return runs


def _once_each(runs: pd.DataFrame) -> pd.DataFrame:
    """Of two copies of a run, the one that is tabled and has more results stays."""
    ids = runs.get("run_id", pd.Series(None, runs.index))
    results = [column for column in runs.columns if is_result(column)]
    rank = runs[results].notna().sum(axis=1) - len(results) * _is_search(runs)
    ordered = runs.loc[rank.sort_values(ascending=False, kind="stable").index]
    if "seed" not in runs:
        return ordered[ids[ordered.index].isna() | ~ids[ordered.index].duplicated()].sort_index()
    settings = settings_among(runs)
    # Our ids are digests of the settings. Other people's may restart from 1 in each file.
    is_ours = (
        ordered.get("cell", pd.Series(None, ordered.index)).notna() & ids[ordered.index].notna()
    )
    ours = ordered[is_ours].drop_duplicates("run_id") if is_ours.any() else ordered[:0]
    others = ordered[~is_ours].drop_duplicates([*settings, "seed", *results])
    if (twice := others.duplicated([*settings, "seed"])).any():
        run = others[twice].iloc[0][[*settings, "seed"]].dropna()
        named = ", ".join(f"{key} {label(key, value)}" for key, value in run.items())
        raise InputError(
            f"two rows have different results for {named}. "
            "Remove one, or add a column that says how they differ"
        )
    return runs.loc[ours.index.union(others.index).sort_values()]


def _is_search(runs: pd.DataFrame) -> pd.Series:
    return runs["role"].eq("search") if "role" in runs else pd.Series(False, runs.index)


def _joined_notes(parts: list[Results]) -> dict[str, Any]:
    notes: dict[str, Any] = {"name": " + ".join(dict.fromkeys(part.name for part in parts))}
    for key in ("axes", "searched", "objectives", "environments"):
        items = [item for part in parts for item in part.listed(key)]
        notes[key] = list({repr(item): item for item in items}.values())
    files = [part.runs.attrs.get("sweep_file") for part in parts]
    return notes | {"sweep_file": "---\n".join(filter(None, files))}
