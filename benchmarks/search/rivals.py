"""The searches that ours is compared with. Each starts at the defaults, and picks its best mean."""

import json
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import optuna
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler

from benchmarks.search import problems
from benchmarks.search.problems import Problem, Values
from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.store import Store, cache_folder


def best_mean(
    sampler: Callable[..., BaseSampler],
    seeds: int,
    problem: Problem,
    runs: int,
    drops_collapsed: bool = False,
) -> Values:
    """Spend all the runs on candidates that each get the same seeds."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tried = []
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(direction="maximize", sampler=sampler(seed=problem.repeat))
        study.enqueue_trial({k: problem.levels[k].index(v) for k, v in problem.defaults.items()})
        for _ in range(runs // seeds):
            trial = study.ask()
            values = _suggested(trial, problem)
            outcomes = [problem.run(values, seed) for seed in range(seeds)]
            is_lost = drops_collapsed and any(outcome.has_collapsed for outcome in outcomes)
            score = 0.0 if is_lost else statistics.fmean(outcome.score for outcome in outcomes)
            if drops_collapsed:
                trial.set_constraint("lost", float(is_lost))
            study.tell(trial, score)
            tried.append((score, values))
    return max(tried, key=lambda pair: pair[0])[1]


def release_0_2(problem: Problem, runs: int) -> Values:
    """Search as release 0.2 did, which keeps four runs to confirm, but advises its winner."""
    return best_mean(TPESampler, 2, problem, runs - 4, drops_collapsed=True)


def _suggested(trial: optuna.Trial, problem: Problem) -> Values:
    """Draw numbers by their rank, so that a sampler knows which of them are neighbours."""
    values = dict(problem.defaults)
    for key, levels in problem.levels.items():
        if key not in problem.keys_with(values):
            continue
        if isinstance(levels[0], str):
            values[key] = levels[trial.suggest_categorical(key, range(len(levels)))]
        else:
            values[key] = levels[trial.suggest_int(key, 0, len(levels) - 1)]
    return values


RIVALS: dict[str, Callable[[Problem, int], Values]] = {
    "release 0.2": release_0_2,
    **{
        f"{name} ×{seeds}": partial(best_mean, sampler, seeds)
        for name, sampler in (("random", RandomSampler), ("TPE", TPESampler), ("GP", GPSampler))
        for seeds in (1, 2)
    },
}


def true_scores(rival: str, name: str, repeats: range, runs: int) -> list[float]:
    """Return the true score of a rival's advice in each repeat.

    The rivals take most of an hour, so their figures are kept until their code or Optuna changes.
    """
    code = [Path(file).read_text("utf-8") for file in (__file__, problems.__file__)]
    file = digest([code, optuna.__version__, rival, name, str(repeats), runs]) + ".json"
    cache = Store.at(cache_folder() / "benchmarks")
    if (scores := cache.read_as(file, json.loads)) is None:
        searches = (problems.problem_named(name, repeat) for repeat in repeats)
        scores = [problem.true_score(RIVALS[rival](problem, runs)) for problem in searches]
        cache.write_json(file, scores)
    return scores
