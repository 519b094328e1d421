"""`blacksmith inspect classes`: the stored test results, class by class. Nothing is attacked."""

from typing import Any

import numpy as np
import pandas as pd

from sweeps.own_analysis import analysis
from sweeps.storage.choosing import runs_in
from sweeps.storage.frames import attack_columns, frames_of
from sweeps.storage.sweep_folder import SweepFolder
from trainable.errors import InputError
from trainable.evaluation.stored_data import held_out_split
from trainable.evaluation.summary import is_test_accuracy
from trainable.run.assets import Assets

CLASS = "test_class"


def by_class(location: str, recipe: str | None, seed: int | None) -> Any:
    """Results with a row for each run and class, which `report` tables like any others."""
    runs = [run for run in runs_in(location, recipe, seed) if run.results]
    if not runs:
        raise InputError(f"{location} has no test results yet. `blacksmith evaluate` measures them")
    folder = SweepFolder.at(location)
    whole = frames_of(folder, runs).runs
    columns = attack_columns(folder, runs)
    assets = Assets()
    rows = []
    for run, row in zip(runs, whole.to_dict("records"), strict=True):
        assert run.record.shape is not None
        labels = held_out_split(run.folder, assets).labels
        for number in np.unique(labels):
            name = f"{run.record.shape.class_names[number]} ({(labels == number).sum()} images)"
            of_class = {column: None for column in row if is_test_accuracy(column, row)}
            for result in run.results:
                held = np.array(list(result.flags["robust"]), int)[
                    labels[: result.images] == number
                ]
                of_class[columns[result.attack]] = held.mean() if len(held) else None
            rows.append(row | of_class | {CLASS: name, "run_id": f"{row['run_id']} {number}"})
    table = pd.DataFrame(rows)
    roles = {
        column: "fact" if role == "cost" else role for column, role in whole.attrs["roles"].items()
    }
    table.attrs = whole.attrs | {"roles": roles | {CLASS: "setting"}}
    return analysis.Results(table)


def class_table(
    location: str, recipe: str | None, seed: int | None, format: str, bold: bool
) -> str:
    """A section for each class, with a row for each recipe."""
    return analysis.report(by_class(location, recipe, seed), format=format, bold=bold, rows=[CLASS])
