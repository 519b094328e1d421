"""`blacksmith export --best`: the most robust run, judged without its test results."""

from collections.abc import Callable, Sequence

from blacksmith.common.errors import InputError
from blacksmith.common.rivals import PROBLEM_COLUMNS
from blacksmith.sweeps.storage.choosing import merit, problem_of
from blacksmith.sweeps.storage.sweep_folder import StoredRun
from blacksmith.trainable.evaluation.measure import score_by_cascade
from blacksmith.trainable.run.assets import Assets


def best_run(runs: Sequence[StoredRun], say: Callable[[str], None]) -> StoredRun:
    """Choose a run by the cascade on validation images, since the test would flatter itself.

    Runs that do not beat the majority class come last.
    """
    if any(run.record.elsewhere for run in runs):
        raise InputError("--best: a model from elsewhere has no validation results")
    problems = [problem_of(run) for run in runs]
    for column in PROBLEM_COLUMNS:
        if len({problem[column] for problem in problems}) > 1:
            raise InputError(f"--best: the runs differ in {column}. Narrow them with --recipe")
    selected = (run.record.selected_weights for run in runs)
    if len(runs) == 1 or all(w and w.val_short_cascade is not None for w in selected):
        return max(runs, key=merit)
    # Runs of earlier releases have no figure under the short cascade.
    say(f"Attacking the validation images of {len(runs)} runs with the cascade")
    assets = Assets()
    return max(runs, key=lambda run: merit(run, score_by_cascade(run.folder, assets)))
