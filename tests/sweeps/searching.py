"""Searches with real training, and a plain loop in Tune's place."""

from types import SimpleNamespace

import blacksmith
from blacksmith.sweeps.storage.stored_search import stored_searches
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.tune import SweepContext
from tests.support import tiny

RATES = {"optimizer.lr": {"low": 1e-4, "high": 0.3, "log": True}}


def drive(out, most_epochs=10**6, after_epoch=lambda trained: None, **keys):
    """Returns the run and epoch of all that it trained."""
    trained = []
    if "search" in keys:
        keys["search"] = {"score": "pgd"} | keys["search"]  # test_scores.py has the other
    keys = {"base": tiny(epochs=4), "evaluate": []} | keys
    with blacksmith.open_sweep(keys, out=out) as sweep:
        searcher, scheduler = blacksmith.SweepSearcher(sweep), blacksmith.AshaScheduler.of(sweep)
        while (config := searcher.suggest("trial")) != searcher.FINISHED:
            trial, worker = SimpleNamespace(trial_id="trial", config=config), _worker(sweep, config)
            done = sweep.state.statuses[config["run_id"]].epochs_done
            while True:
                result = worker.step() | {"time_this_iter_s": 60}
                if result.get("epoch", -1) >= done:
                    trained.append((config["run_id"], result["epoch"]))
                    after_epoch(trained)
                if len(trained) == most_epochs:
                    return trained
                if result["done"] or scheduler.on_trial_result(None, trial, result) == "STOP":
                    break
                searcher.on_trial_result("trial", result)
            searcher.on_trial_complete("trial", result)
    return trained


def _worker(sweep, config):
    worker = object.__new__(blacksmith.AdversarialTrainable)  # its constructor needs Ray
    worker._trial_info = None
    worker.setup(config, SweepContext(sweep.plan.assets, sweep.state.launch, "cpu", 60))
    return worker


def searches(out):
    folder = SweepFolder.at(out)
    return stored_searches(folder, folder.runs())


def candidates(out):
    return list(searches(out)[0].candidates.values())


def states(out):
    return [[result.state for result in search.results.values()] for search in searches(out)]


def advice(out):
    (found,) = blacksmith.load(out).searches
    return found
