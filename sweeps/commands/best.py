"""`blacksmith export --best`: the most robust run, judged without its test results."""

from collections.abc import Callable, Sequence

from blacksmith.common.errors import InputError
from blacksmith.common.rivals import PROBLEM_COLUMNS
from blacksmith.common.storage.record import Weights
from blacksmith.sweeps.storage.frames import setting_columns
from blacksmith.sweeps.storage.sweep_folder import StoredRun
from blacksmith.trainable.evaluation.measure import score_by_cascade
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.review import weights_have_learnt


def best_run(runs: Sequence[StoredRun], say: Callable[[str], None]) -> StoredRun:
    """Choose a run by the cascade on validation images, since the test would flatter itself.

    Runs that do not beat the majority class come last.
    """
    if any(run.record.elsewhere for run in runs):
        raise InputError("--best: a model from elsewhere has no validation results")
    settings = [setting_columns(run) for run in runs]
    for column in PROBLEM_COLUMNS:
        if len({str(row.get(column)) for row in settings}) > 1:
            raise InputError(f"--best: the runs differ in {column}. Narrow them with --recipe")
    robust = [_selected(run).val_short_cascade for run in runs]
    if None in robust and len(runs) > 1:  # runs of earlier releases have no such figure
        say(f"Attacking the validation images of {len(runs)} runs with the cascade")
        assets = Assets()
        robust = [score_by_cascade(run.folder, assets) for run in runs]
    merits = [
        (weights_have_learnt(run.record, _selected(run)), figure or 0, _selected(run).val_clean)
        for run, figure in zip(runs, robust, strict=True)
    ]
    return runs[merits.index(max(merits))]


def _selected(run: StoredRun) -> Weights:
    assert run.record.selected_weights is not None
    return run.record.selected_weights
