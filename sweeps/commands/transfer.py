"""`blacksmith inspect transfer`: attack each run, and test all of them on its images."""

from typing import Any

import pandas as pd

from blacksmith.analysis.tables import formats
from blacksmith.analysis.tables.layout import Table, TableCell
from blacksmith.common.errors import InputError
from blacksmith.sweeps.storage.sweep_folder import StoredRun
from blacksmith.trainable.attacks.settings import parse_attacks
from blacksmith.trainable.evaluation.subject import Subject
from blacksmith.trainable.run.assets import Assets

NO_ATTACK = "no attack"


def transfer_table(
    runs: dict[str, StoredRun], attack: Any, images: int, weights: str, format: str
) -> str:
    """Write a table with a row for each attacked run, and a column for each tested one."""
    kind = formats.checked_format(format, formats.FORMATS[:-1])
    if len(runs) < 2:
        raise InputError("transfer needs two runs or more. Name more folders, or use --recipe")
    attack_name = ", ".join(entry.name for entry in parse_attacks([attack]))
    assets = Assets()
    subjects = {name: Subject(run.folder, weights, images, assets) for name, run in runs.items()}
    first = _first_of_one_problem(subjects)
    rows = {NO_ATTACK: [100 * tested.accuracy_on(first.images) for tested in subjects.values()]}
    for name, attacked in subjects.items():
        points = attacked.attacked_images(attack)
        rows[name] = [100 * tested.accuracy_on(points) for tested in subjects.values()]
    if kind == "csv":
        figures = [
            (attacked, tested, "clean" if attacked == NO_ATTACK else attack_name, accuracy)
            for attacked, row in rows.items()
            for tested, accuracy in zip(subjects, row, strict=True)
        ]
        return formats.as_csv(
            pd.DataFrame(figures, columns=["attacked", "tested", "metric", "accuracy"])
        )
    caption = (
        f"Accuracy in % of each run (column) on the first {len(first.labels)} test images, after "
        f"{attack_name} on another (row), at {first.threat}. "
        f"The weights are the {weights} ones."
    )
    body = [
        [TableCell(text) for text in (name, *(f"{x:.2f}" for x in row))]
        for name, row in rows.items()
    ]
    table = Table(caption, [["attacked", *subjects]], body, 1, {1}, _notes(rows))
    return formats.as_kind(table, kind)


def _first_of_one_problem(subjects: dict[str, Subject]) -> Subject:
    (first_name, first), *others = subjects.items()
    for name, other in others:
        if not (other.images.equal(first.images) and other.labels.equal(first.labels)):
            raise InputError(f"{first_name} and {name} are not tested on the same images")
        if other.threat != first.threat:
            raise InputError(f"{first_name} and {name} differ in their norm or their ε")
    return first


def _notes(rows: dict[str, list[float]]) -> list[str]:
    notes = []
    for column, name in enumerate(list(rows)[1:]):
        strongest = min(rows, key=lambda attacked: rows[attacked][column])
        if rows[strongest][column] < rows[name][column]:
            notes.append(
                f"{name} loses more to the attack on {strongest} than to its own. "
                "Its gradients may mislead, so test it with cascade."
            )
    return notes
