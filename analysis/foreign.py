"""Checks a table of runs from elsewhere, which may have been typed by hand or exported."""

import re
from pathlib import Path

import pandas as pd

from .columns import OUTCOMES, RESULTS, columns_of, roles_of, settings_among
from .errors import InputError, unknown
from .headers import RUN_STATES, Header, state_column

_STATISTIC = "mean|average|avg|median|std|stdev|sd|std dev|min|max|sum|(grand |sub)?totals?|overall"
_SUMMARY_ROW = re.compile(rf"\W*({_STATISTIC})(\W+({_STATISTIC}))?\W*", re.IGNORECASE)
_MOST_LINES = 10
_LABELS = ("method", "model", "dataset", "name", "run")


def checked_runs(runs: pd.DataFrame, file: Path) -> pd.DataFrame:
    """The runs alone, with their outcomes, and with notes on the rows that were left out."""
    if not len(runs):
        raise InputError(f"{file}: has no runs")
    if {"metric", "mean"} <= set(runs.columns):
        raise InputError(f"{file}: holds means, not a row per run. Give it to --compare")
    if "epoch" in runs and "seed" in runs and runs["epoch"].nunique() > 1 and "pgd" in runs:
        raise InputError(f"{file}: has a row per epoch, not per run. `blacksmith replay` reads it")
    roles = roles_of(runs)
    notes: list[str] = []
    runs = _with_outcomes(runs, file)
    if "outcome_is_state" in runs:
        roles |= {"outcome": "fact", "outcome_is_state": "fact"}
        is_idle = runs["outcome"].ne("finished") | runs[columns_of(roles, RESULTS)].isna().all(
            axis=1
        )
        is_unnamed = runs.filter(["method", "seed"]).isna().any(axis=1)
        runs = _without(
            runs, is_idle & is_unnamed, f"{file.name}, for lack of settings and results", notes
        )
    for column in {"method", "seed"}.intersection(runs.columns):
        if (blank := runs[column].isna()).any():
            raise InputError(
                f"{file}, line {runs.index[blank][0]}: has no {column}. Each row must be one "
                "run, with no totals and no merged cells"
            )
    runs = _without(runs, _is_summary(runs), f"{file.name}, as totals or means", notes)
    if not len(runs):
        raise InputError(f"{file}: has no runs")
    if "seed" in runs and pd.to_numeric(runs["seed"], errors="coerce").notna().all():
        runs["seed"] = pd.to_numeric(runs["seed"]).astype(float)
    for column in settings_among(roles):
        if pd.api.types.is_string_dtype(runs[column]):  # FGSM and fgsm are one method
            plain = runs[column].str.normalize("NFKC").str.casefold()
            runs[column] = runs[column].groupby(plain).transform("first")
    if "epsilon_255" in runs and "epsilon" not in runs:
        runs["epsilon"] = runs.pop("epsilon_255") / 255
    runs.attrs = {"name": file.stem, "roles": roles, "notes": notes}
    return runs


def _with_outcomes(runs: pd.DataFrame, file: Path) -> pd.DataFrame:
    for column in {"outcome", "role"}.intersection(runs.columns):
        runs[column] = runs[column].astype("str").str.strip().str.lower()
    for outcome in runs["outcome"].dropna().unique() if "outcome" in runs else ():
        if outcome not in OUTCOMES:
            raise InputError(f"{file}: {unknown('outcome', outcome, OUTCOMES)}")
    name = state_column([Header(*header) for header in roles_of(runs).items()])
    if name is None:
        return runs
    states = runs[name].astype("str").str.strip().str.lower()
    known = dict(zip(OUTCOMES, OUTCOMES, strict=True)) | RUN_STATES
    if (is_unknown := states.notna() & ~states.isin(known)).any():
        raise InputError(
            f"{file}, line {runs.index[is_unknown][0]}: {name} = '{states[is_unknown].iloc[0]}' "
            "does not say whether the run counts. Write finished, failed or running"
        )
    stated = runs.get("outcome", pd.Series(None, runs.index, dtype="str"))
    # A tracker's "finished" does not say that the run never collapsed.
    is_state = stated.isna() & (not states.eq("collapsed").any())
    return runs.assign(outcome=stated.fillna(states.map(known)), outcome_is_state=is_state)


def _is_summary(runs: pd.DataFrame) -> pd.Series:
    """A row with a number as its seed is a run, even of a method that is called Average."""

    def says_so(column: str) -> pd.Series:
        return runs[column].astype("str").str.fullmatch(_SUMMARY_ROW).fillna(False).astype(bool)

    is_summary = says_so(runs.columns[0]) & (runs.index == runs.index[-1])
    for column in (*_LABELS, "seed"):
        if column in runs:
            is_summary |= says_so(column)
    if "seed" in runs:
        is_summary &= pd.to_numeric(runs["seed"], errors="coerce").isna()
    return is_summary


def _without(runs: pd.DataFrame, rows: pd.Series, which: str, notes: list[str]) -> pd.DataFrame:
    if rows.any():
        lines = ", ".join(f"line {line}" for line in runs.index[rows][:_MOST_LINES])
        more = " and more" if rows.sum() > _MOST_LINES else ""
        notes.append(f"Left out of {which}: {lines}{more}.")
    return runs[~rows]
