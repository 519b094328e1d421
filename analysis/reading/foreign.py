"""Checks a table of runs from elsewhere, which may have been typed by hand or exported."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from blacksmith.analysis.reading.columns import RESULTS, columns_of, roles_of, settings_among
from blacksmith.analysis.reading.headers import PROGRESS, RUN_STATES, Header, state_column
from blacksmith.common.errors import InputError, unknown
from blacksmith.common.facts import Facts
from blacksmith.common.storage.record import FINAL_OUTCOMES, OUTCOMES
from blacksmith.common.words import first_few

_STATISTIC = "mean|average|avg|median|std|stdev|sd|std dev|min|max|sum|(grand |sub)?totals?|overall"
_SUMMARY_ROW = re.compile(rf"\W*({_STATISTIC})(\W+({_STATISTIC}))?\W*", re.IGNORECASE)
_MOST_LINES = 10
_LABELS = ("method", "model", "dataset", "name", "run")
_RUN_NAMES = ("name", "run_name", "run", "checkpoint")  # of one run, or of all seeds of a recipe
_RUN_IDS = ("seed", "run_id", "id", "run_uuid", "trial_id", "trial_name", "number", *_RUN_NAMES)


def checked_runs(runs: pd.DataFrame, file: Path) -> pd.DataFrame:
    """Return the runs alone, with their outcomes, and with notes on the rows that were left out."""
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
    roles |= dict.fromkeys(_names_of_recipes(runs, settings_among(roles)), "setting")
    _refuse_logged_steps(runs, settings_among(roles), file)
    for column in settings_among(roles):
        if pd.api.types.is_string_dtype(runs[column]):  # FGSM and fgsm are one method
            plain = runs[column].str.normalize("NFKC").str.casefold()
            runs[column] = runs[column].groupby(plain).transform("first")
    if "epsilon_255" in runs and "epsilon" not in runs:
        runs["epsilon"] = runs.pop("epsilon_255") / 255
    Facts(name=file.stem, roles=roles, notes=notes).attach_to(runs)
    return runs


def _names_of_recipes(runs: pd.DataFrame, settings: list[str]) -> Iterator[str]:
    """Yield the columns of names that tell recipes apart, and not only their seeds."""
    for column in (name for name in _RUN_NAMES if name in runs and name not in settings):
        names = runs[column].dropna()
        rest = [runs[setting].astype("str").fillna("") for setting in settings] or [runs.index * 0]
        if not len(names) or runs.groupby(rest)[column].nunique().max() < 2:
            continue
        is_only_numbered = names.astype("str").str.replace(r"\d+", "", regex=True).nunique() == 1
        if "seed" not in runs:
            says_more = "method" not in runs or (column == "checkpoint" and not is_only_numbered)
        elif column == "checkpoint" or ("method" not in runs and "outcome" not in runs):
            says_more = runs.duplicated([*settings, "seed"]).any() or names.duplicated().any()
        else:  # a tracker's run may have been tried again, under the same name or another
            says_more = bool(runs.groupby(column)["seed"].nunique().max() > 1)
        if says_more:
            settings = [*settings, column]
            yield column


def _refuse_logged_steps(runs: pd.DataFrame, settings: list[str], file: Path) -> None:
    keys = list(dict.fromkeys([*settings, *(name for name in _RUN_IDS if name in runs)]))
    counted = runs[runs["outcome"].isin(FINAL_OUTCOMES)] if "outcome" in runs else runs
    same_run = [counted[key].astype("str").fillna("") for key in keys] or [counted.index * 0]
    for column in (name for name in PROGRESS if name in runs and name not in keys):
        if (counted.groupby(same_run)[column].nunique() > 1).any():
            raise InputError(
                f"{file}: has a row for each {column} of a run, and a table needs one row per run. "
                "Keep each run's last row, or add a column such as seed that tells the runs apart"
            )


def _with_outcomes(runs: pd.DataFrame, file: Path) -> pd.DataFrame:
    for column in {"outcome", "role"}.intersection(runs.columns):
        runs[column] = runs[column].astype("str").str.strip().str.lower()
    for outcome in runs["outcome"].dropna().unique() if "outcome" in runs else ():
        if outcome not in OUTCOMES:
            raise InputError(f"{file}: {unknown('outcome', outcome, OUTCOMES)}")
    name = state_column([Header(*header) for header in roles_of(runs).items()])
    if name is None and "done" in runs and "outcome" not in runs:  # as Ray Tune has it
        is_done = runs["done"].astype("str").str.lower().isin(["true", "1", "1.0"])
        states = is_done.map({True: "finished", False: "unfinished"})
        return runs.assign(outcome=states, outcome_is_state=True)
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
    # A row with a number as its seed is a run, even of a method that is called Average.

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
        lines = first_few((f"line {line}" for line in runs.index[rows]), _MOST_LINES)
        notes.append(f"Left out of {which}: {lines}.")
    return runs[~rows]
