"""The documented examples: our Trainable, scheduler and searcher in a stock Tuner."""

import re
from types import SimpleNamespace

import pytest
from ray import tune

import blacksmith
from blacksmith.common.yaml_text import dump_yaml
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.collapse.detector import Accuracies, first_collapse, shows_partial_fall
from tests.support import ROOT, tiny

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
SPACE = {"optimizer.lr": {"low": 1e-4, "high": 0.3, "log": True}}


@pytest.fixture
def here(tmp_path, monkeypatch, local_ray):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray.train.constants.DEFAULT_STORAGE_PATH", str(tmp_path / "ray_results"))
    return tmp_path


@pytest.mark.slow
def test_a_collapsing_run_stops_in_that_epoch_and_weak_ones_are_pruned(here):
    names = {}
    assert len(EXAMPLES[0].splitlines()) <= 20
    exec(EXAMPLES[0], names)
    by_rate = {result.config["optimizer"]["lr"]: result for result in names["results"]}
    curve = by_rate[0.2].metrics_dataframe[["val_clean", "val_fgsm", "val_pgd"]]
    probes = [Accuracies(*row) for row in curve.to_numpy()]
    assert by_rate[0.2].metrics["outcome"] == "collapsed"
    last = by_rate[0.2].metrics["epoch"]
    assert last == len(probes) - 1 < 14
    assert first_collapse(probes[:-1], 256, 10) is None
    assert first_collapse(probes, 256, 10) == last or shows_partial_fall(probes, 256, 10)
    for rate in (1e-4, 1e-5):
        assert (by_rate[rate].metrics["outcome"], by_rate[rate].metrics["epoch"]) == (
            "unfinished",
            1,
        )
    assert by_rate[0.2].path.startswith(str(here))


@pytest.mark.slow
def test_a_search_in_a_stock_tuner_is_stored_as_ours_are(here):
    search = {"candidates": 6, "space": SPACE}
    keys = {"base": tiny(epochs=4), "seeds": [0, 1], "search": search, "asha": {"quorum": 1}}
    (here / "search.yaml").write_text(dump_yaml(keys))
    exec(EXAMPLES[1], {})
    runs = blacksmith.load("results/search").runs
    assert {"pruned", "finished"} == set(runs["outcome"])
    assert runs.query("role == 'confirm'")["pgd10"].notna().tolist() == [True] * 4
    assert runs.query("role == 'search'")["pgd10"].isna().all()
    before = blacksmith.load("results/search").epochs
    assert blacksmith.run("search.yaml", out="results/search").epochs.equals(before)


def test_what_another_scheduler_stops_is_pruned_and_a_plain_trainable_is_refused(here):
    def fit(trainable_of):
        with blacksmith.open_sweep({"base": tiny()}, out="out") as sweep:
            searcher = blacksmith.SweepSearcher(sweep)
            config = tune.TuneConfig(search_alg=searcher, num_samples=-1)
            stopping = tune.RunConfig(stop={"epoch": 1}, verbose=0)
            tune.Tuner(trainable_of(searcher), tune_config=config, run_config=stopping).fit()

    with pytest.raises(blacksmith.InputError, match=r"searcher\.trainable\(\)"):
        fit(lambda _: blacksmith.AdversarialTrainable)
    fit(blacksmith.SweepSearcher.trainable)
    (run,) = SweepFolder.at("out").runs()
    assert (run.record.outcome, len(run.record.history)) == ("pruned", 2)


def decisions(scheduler, scores, **config):
    found = []
    for score in scores:
        trial = SimpleNamespace(trial_id=object(), config=config)
        result = {"epoch": 0, "epochs": 4, "val_clean": 0.9, "val_pgd": score}
        found.append(scheduler.on_trial_result(None, trial, result))
    return found, trial


@pytest.mark.parametrize(("on_collapse", "decision"), [("stop", "CONTINUE"), ("continue", "STOP")])
def test_a_run_that_is_stopped_as_collapsed_sets_no_bar(on_collapse, decision):
    scheduler = blacksmith.AshaScheduler(quorum=1)
    _, trial = decisions(scheduler, [0.9], on_collapse=on_collapse)
    scheduler.on_trial_complete(None, trial, {"outcome": "collapsed"})
    assert decisions(scheduler, [0.3])[0] == [decision]


def test_only_trials_of_one_group_are_rivals():
    scheduler = blacksmith.AshaScheduler(quorum=1)
    assert decisions(scheduler, [0.9, 0.3], epsilon=0.1)[0] == ["CONTINUE", "STOP"]
    assert decisions(scheduler, [0.2], epsilon=0.3)[0] == ["CONTINUE"]
    exempting = blacksmith.AshaScheduler(quorum=1, group=lambda config: None)
    assert decisions(exempting, [0.9, 0.3])[0] == ["CONTINUE", "CONTINUE"]


def test_the_example_of_testing_a_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(EXAMPLES[2], names)
    held = names["model"](names["attacked"]).argmax(1) == names["labels"]
    assert held.equal(names["found"].robust["pgd10"])
