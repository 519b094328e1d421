"""One cell's Optuna study. It is rebuilt from the stored candidates at every launch."""

import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import Trial, TrialState

from blacksmith.common.settings.identity import digest
from blacksmith.common.settings.merging import Layer
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.search.dimensions import Dimension
from blacksmith.sweeps.search.space import Space
from blacksmith.sweeps.storage.locking import sqlite_uri
from blacksmith.sweeps.storage.search_folder import Candidate, CandidateResult
from blacksmith.sweeps.sweep_file.schema import Search

STUDY_FILE = "optuna.db"
RANDOM_CANDIDATES = 10  # TPE draws at random until so many have ended
_WORST = {"robust": 0.0, "clean": 0.0, "seconds": 1e9}


@contextmanager
def fresh_storage(home: Path) -> Iterator[optuna.storages.BaseStorage]:
    """Hold the launch's studies in memory, and copy them for optuna-dashboard at its end."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = optuna.storages.InMemoryStorage()
    try:
        yield storage
    finally:
        with suppress(OSError, optuna.exceptions.StorageInternalError):  # it is only a copy
            Store.at(home).write(STUDY_FILE, _as_database(storage))


def _as_database(storage: optuna.storages.BaseStorage) -> bytes:
    # It is made on this machine's disk, since SQLite fails on a mount without locks.
    with tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch:
        file = Path(scratch) / STUDY_FILE
        copy = optuna.storages.RDBStorage(sqlite_uri(file))
        with warnings.catch_warnings(action="ignore"):  # of the experimental names of metrics
            for name in optuna.get_all_study_names(storage):
                optuna.copy_study(from_study_name=name, from_storage=storage, to_storage=copy)
        copy.remove_session()
        copy.engine.dispose()
        return file.read_bytes()


class Study:
    """Draws a cell's candidates, and learns from their results."""

    def __init__(
        self, storage: optuna.storages.BaseStorage, name: str, search: Search, space: Space
    ) -> None:
        self._search = search
        self._space = space
        self._open: dict[int, Trial] = {}
        directions: list[Any] = [
            "minimize" if o == "seconds" else "maximize" for o in search.objectives
        ]
        self._study = optuna.create_study(storage=storage, study_name=name, directions=directions)
        with warnings.catch_warnings(action="ignore"):  # Optuna calls it experimental
            self._study.set_metric_names(list(search.objectives))

    def ask(self, number: int, known: Mapping[str, Any] | None = None) -> Layer:
        """Draw the next candidate's values. The cell's own fill the gaps of a `known` recipe."""
        # A reloaded sampler would repeat its first draws, so each candidate seeds its own.
        seed = int(digest([number, [d.key for d in self._space.dimensions]])[:8], 16)
        if self._search.sampler == "tpe":
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_CANDIDATES)
            self._study.sampler = sampler
        else:
            self._study.sampler = optuna.samplers.RandomSampler(seed=seed)
        if known is not None:
            self._study.enqueue_trial(self._fixed_params(known))
        trial = self._open[number] = self._study.ask()
        with warnings.catch_warnings(action="ignore"):  # of ranges that a step does not divide
            return self._space.draw(lambda dimension, among, _: _suggest(trial, dimension, among))

    def tell(self, candidate: Candidate, result: CandidateResult, curve: Sequence[float]) -> None:
        """Pass on a result. TPE ranks pruned candidates by `curve`, their first seed's scores."""
        trial = self._open.pop(candidate.number)
        objectives = self._search.objectives
        trial.set_user_attr("state", result.state)
        if result.state == "failed" and candidate.error is None:
            self._study.tell(trial, state=TrialState.FAIL)
            return
        # TPE ranks a broken constraint below a pruned trial, and no such trial is ever the best.
        is_lost = result.state in ("collapsed", "diverged", "failed") or not result.has_learnt
        trial.set_constraint("lost", float(is_lost))
        if result.state == "pruned":
            if len(objectives) == 1 and curve:  # Optuna takes no curve for several objectives
                trial.report(curve[-1], len(curve) - 1)
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, [(result.scores or _WORST)[name] for name in objectives])

    def _fixed_params(self, known: Mapping[str, Any]) -> dict[str, Any]:
        params = {}

        def pick(dimension: Dimension, among: BaseDistribution, own: Any) -> Any:
            param = dimension.param_of(known.get(dimension.key, own))
            if param is None:  # the sampler will draw it
                return among.choices[0] if isinstance(among, CategoricalDistribution) else among.low  # type: ignore[attr-defined]
            params[dimension.key] = param
            return param

        self._space.draw(pick)
        return params


def _suggest(trial: Trial, dimension: Dimension, among: Any) -> Any:
    if isinstance(among, CategoricalDistribution):
        return trial.suggest_categorical(dimension.key, among.choices)
    suggest = trial.suggest_int if isinstance(among, IntDistribution) else trial.suggest_float
    return suggest(dimension.key, among.low, among.high, step=among.step, log=among.log)
