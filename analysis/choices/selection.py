"""Finds the columns and the values that a user names, and leaves out the runs not asked for."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from blacksmith.analysis.reading.columns import label, tidy_name
from blacksmith.analysis.reading.loading import Results
from blacksmith.common.errors import InputError, unknown
from blacksmith.common.settings.blocks import to_number

_NO_COLUMNS = ("n", "collapsed", "marks", "epoch")  # but they have titles too


def column_named(runs: pd.DataFrame, typed: str) -> str:
    """Find the column that a user means. `forge_rate` is enough for method.forge_rate.start."""
    for name in (
        typed,
        tidy_name(typed),
        f"method.{typed}",
        f"{typed}.start",
        f"method.{typed}.start",
    ):
        if name in runs:
            return name
    raise unknown("column", typed, runs.columns)


def places_among(values: pd.Series, wanted: Sequence[str]) -> np.ndarray:
    """Return each value's position in `wanted`, or else its length. `none` is a missing value."""
    column = str(values.name)
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    labels = [(label(column, value) or "none").casefold() for value in distinct.tolist()]
    places = np.full(len(labels), len(wanted))
    for place, typed in enumerate(wanted):
        spellings = {typed.casefold(), label(column, _as_number(typed)).casefold()}
        matches = [text in spellings for text in labels]
        if not any(matches):
            raise unknown(column, typed, labels)
        places[matches] = place
    return places[codes]


def selected(
    results: Results, only: Mapping[str, Sequence[str]], order: Mapping[str, Sequence[str]]
) -> Results:
    """Return the runs that `only` allows, sorted as asked."""
    runs = results.runs
    if not (only or order):
        return results
    is_kept = np.ones(len(runs), bool)
    for typed, wanted in only.items():
        is_kept &= places_among(runs[column_named(runs, typed)], wanted) < len(wanted)
    if not is_kept.any():
        raise InputError("only: no run has all of these settings")
    asked = {column_named(runs, typed): wanted for typed, wanted in {**only, **order}.items()}
    places = {column: places_among(runs[column], wanted) for column, wanted in asked.items()}
    rows = np.lexsort(list(places.values())[::-1])
    kept = runs.iloc[rows[is_kept[rows]]].reset_index(drop=True)
    ranks = {}
    for column, own in places.items():
        labels = (label(column, value) for value in runs[column].tolist())
        ranks[column] = dict(zip(labels, own.tolist(), strict=True))
    cells = set(kept["cell"]) if "cell" in kept else set()
    searches = [advice.model_dump() for advice in results.searches if advice.cell in cells]
    results.facts.attach_to(kept, ranks=ranks, searches=searches)
    return Results(kept, results.epochs)


def check_names(results: Results, names: Mapping[str, str]) -> None:
    """Refuse a name for something that the runs do not have, which is most likely a typo."""
    if not names:
        return
    runs = results.runs
    known = [*_NO_COLUMNS, *results.epochs.columns]
    for column in runs.columns:
        known += [column, column.removeprefix("method.")]
        for text in (label(column, value) for value in runs[column].drop_duplicates().tolist()):
            known += [text, f"{column}={text}"]
    for key in names.keys() - set(known):
        raise unknown("column or value", key, known)


def _as_number(typed: str) -> float | str:
    try:
        return to_number(typed)
    except ValueError:
        return typed
