"""What made each row of a report: its settings, and each run's epoch, weights, data and code."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.reading.columns import label

_RUN_COLUMNS = {
    "seed": "seed",
    "outcome": "outcome",
    "selected_epoch": "tested epoch",
    "epochs_done": "epochs trained",
    "run_id": "run id",
    "weights_checksum": "weights (CRC-32)",
    "data_digest": "data",
    "git_commit": "commit",
    "launched_as": "launch",
}


class Recipe(NamedTuple):
    """One row of the results, in full."""

    name: str
    header: list[str]
    runs: list[list[str]]
    settings: dict[str, str]


def recipes(summary: Summary) -> Iterator[Recipe]:
    """Yield each row of a sweep's runs. A file from elsewhere says nothing of what made it."""
    if "run_id" not in summary.runs or "cell" not in summary.runs:
        return
    numbers = {origin.id: str(n) for n, origin in enumerate(summary.facts.origins, 1)}
    shown = summary.runs.reindex(columns=list(_RUN_COLUMNS)).astype(object)
    texts = shown.map(lambda value: "not recorded" if pd.isna(value) else label("", value))
    texts["launched_as"] = [
        ", ".join(numbers.get(one, one) for one in ids.split(" + ")) for ids in texts["launched_as"]
    ]
    epochs = texts["selected_epoch"]
    is_averaged = summary.fact("selected_averaged").isin([True])
    texts["selected_epoch"] = epochs.mask(is_averaged, epochs + ", averaged")
    for group, name in enumerate(summary.names()):
        is_own = (summary.group == group) & summary.runs["cell"].notna()
        if is_own.any():
            rows = texts[is_own].to_numpy().tolist()
            settings = _settings(summary.runs.loc[is_own, [*summary.settings, *summary.pooled]])
            yield Recipe(name, list(_RUN_COLUMNS.values()), rows, settings)


def _settings(runs: pd.DataFrame) -> dict[str, str]:
    """Return each setting's value. Pooled runs may have several."""
    stated = {str(key): runs[key].dropna().unique().tolist() for key in runs}
    return {
        key: " or ".join(label(key, value) for value in values)
        for key, values in stated.items()
        if values
    }
