"""A search's results as an Optuna study: for its own samplers, and for optuna-dashboard."""

import json
import math
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from blacksmith.sweeps.search.lattice import Axis, Lattice
from blacksmith.sweeps.storage.locking import sqlite_uri

STUDY_FILE = "optuna.db"
_DRAWS = 8  # so that one is left where the first have been tried already
optuna.logging.set_verbosity(optuna.logging.ERROR)


def trial_at(lattice: Lattice, point: np.ndarray, score: float, **notes: Any) -> FrozenTrial:
    """Return a point as a trial that has ended. One without a score counts as pruned."""
    params = {}
    for axis, at in zip(lattice.axes, point.tolist(), strict=True):
        if not math.isnan(at) and axis.numbers:
            params[axis.key] = float(np.interp(at, range(len(axis.numbers)), axis.numbers))
        elif not math.isnan(at):
            params[axis.key] = _label(axis.levels[round(at)])
    return optuna.trial.create_trial(
        state=TrialState.PRUNED if math.isnan(score) else TrialState.COMPLETE,
        value=None if math.isnan(score) else score,
        params=params,
        distributions={a.key: _distribution(a) for a in lattice.axes if a.key in params},
        user_attrs=notes,
    )


def drawn_by_optuna(
    sampler: str, lattice: Lattice, points: np.ndarray, scores: np.ndarray, seed: int
) -> np.ndarray:
    """Return points from the sampler `tpe` or `random`, which has been told each run's score."""
    kind = optuna.samplers.TPESampler if sampler == "tpe" else optuna.samplers.RandomSampler
    distributions = {axis.key: _distribution(axis) for axis in lattice.axes}
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(direction="maximize", sampler=kind(seed=seed))
        study.add_trials(trial_at(lattice, *run) for run in zip(points, scores, strict=True))
        draws = [study.ask(distributions).params for _ in range(_DRAWS)]
    drawn = [[_position(axis, params[axis.key]) for axis in lattice.axes] for params in draws]
    return lattice.existing(np.array(drawn, float).round())


def as_database(studies: Mapping[str, Sequence[FrozenTrial]], is_time: bool) -> bytes:
    """Return a SQLite file with a study of these trials under each name."""
    direction = StudyDirection.MINIMIZE if is_time else StudyDirection.MAXIMIZE
    # It is made on this machine's disk, since SQLite fails on a mount without locks.
    with tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch:
        file = Path(scratch) / STUDY_FILE
        storage = optuna.storages.RDBStorage(sqlite_uri(file))
        for name, trials in studies.items():
            study = optuna.create_study(storage=storage, study_name=name, direction=direction)
            study.add_trials(trials)
        storage.remove_session()
        storage.engine.dispose()
        return file.read_bytes()


def _distribution(axis: Axis) -> BaseDistribution:
    if axis.numbers:
        return FloatDistribution(axis.numbers[0], axis.numbers[-1], log=axis.is_log)
    return CategoricalDistribution([_label(level) for level in axis.levels])


def _position(axis: Axis, param: Any) -> float:
    return axis.position_of(param) if axis.numbers else list(map(_label, axis.levels)).index(param)


def _label(choice: Any) -> Any:
    # Optuna stores plain values only.
    return json.dumps(choice) if isinstance(choice, Mapping | list | None) else choice
