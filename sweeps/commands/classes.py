"""`blacksmith inspect classes`: the stored test results, class by class. Nothing is attacked."""

import numpy as np
import pandas as pd

from blacksmith.analysis.reading.loading import Results
from blacksmith.analysis.reporting import report
from blacksmith.common.errors import InputError
from blacksmith.common.facts import Facts
from blacksmith.sweeps.storage.choosing import runs_in
from blacksmith.sweeps.storage.frames import attack_columns, frames_of
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.evaluation.stored_data import held_out_split
from blacksmith.trainable.evaluation.summary import is_test_accuracy
from blacksmith.trainable.run.assets import Assets

CLASS = "test_class"


def by_class(location: str, recipe: str | None, seed: int | None) -> Results:
    """Return results with a row for each run and class, which `report` tables like any others."""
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
    facts = Facts.of(whole)
    roles = {column: "fact" if role == "cost" else role for column, role in facts.roles.items()}
    facts.attach_to(table, roles=roles | {CLASS: "setting"})
    return Results(table)


def class_table(
    location: str, recipe: str | None, seed: int | None, format: str, bold: bool
) -> str:
    """Write a table with a section for each class, and a row for each recipe."""
    return report(by_class(location, recipe, seed), format=format, bold=bold, rows=[CLASS])
