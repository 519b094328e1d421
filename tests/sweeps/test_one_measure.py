"""The cascade ranks a default sweep, decides ASHA's rungs, picks the best run, and confirms."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import blacksmith
from blacksmith.sweeps.sweep_file.reading import read_sweep
from tests.support import command, grid_without_ray, tiny

METHOD = {"name": "masking", "file": str(Path(__file__).with_name("masking_method.py"))}
MASKED = tiny(method=METHOD, epsilon=0.2, epochs=5, data={"train_size": 512, "val_size": 64})
SEARCH = {"space": {"schedule": ["cyclic", "cosine"]}, "candidates": 4}


@pytest.fixture(scope="module")
def masked_and_honest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked")
    base = MASKED | {"select": "last", "on_collapse": "continue"}
    keys = {"base": base, "grid": {"method.hides": [True, False]}}
    return folder, grid_without_ray(keys, folder).runs


def test_a_sweep_without_evaluate_shows_and_ranks_by_the_cascade(masked_and_honest):
    folder, runs = masked_and_honest
    assert (runs["pgd10"].idxmax(), runs["cascade"].idxmax()) == (0, 1)
    assert "hides=False is the best" in blacksmith.report(folder, format="html")


def test_the_best_run_is_exported_by_the_cascade_even_without_any_test(masked_and_honest, tmp_path):
    folder, runs = masked_and_honest
    shutil.copytree(folder, tmp_path / "sweep", ignore=shutil.ignore_patterns("evaluations"))
    assert runs["val_pgd"].idxmax() == 0
    command("export", tmp_path / "sweep", tmp_path / "best", "--best")
    assert json.loads((tmp_path / "best/settings.json").read_text())["run_id"] == runs["run_id"][1]


def test_a_search_is_tested_by_the_attack_that_scored_it():
    sweep = {"base": tiny(), "search": SEARCH, "evaluate": ["pgd50"]}
    assert [attack.name for attack in read_sweep(sweep, ()).attacks] == ["pgd50", "cascade"]


def decisions(*trials):
    """What ASHA says to these configs and results, each at its first rung."""
    scheduler = blacksmith.AshaScheduler(quorum=1)
    said = []
    for number, (changes, pgd, short_cascade) in enumerate(trials):
        trial = SimpleNamespace(config=tiny(**changes), trial_id=str(number))
        result = {"epoch": 0, "epochs": 4, "val_clean": 0.9, "val_pgd": pgd}
        said.append(
            scheduler.on_trial_result(None, trial, result | {"val_short_cascade": short_cascade})
        )
    return said[1:]


def test_rungs_go_by_the_short_cascade():
    assert decisions(({}, 0.535, 0.40), ({}, 0.50, 0.49), ({}, 0.9, 0.1)) == ["CONTINUE", "STOP"]
    assert decisions(({}, 0.05, 0.0), ({}, 0.0, 0.0)) == ["STOP"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"epsilon": 8 / 255, "optimizer": {"lr": 0.3}}, "STOP"),
        ({"model": "small_vit"}, "CONTINUE"),
        ({"schedule": "cosine"}, "CONTINUE"),
    ],
)
def test_rivals_share_their_validated_problem_model_and_schedule(changes, expected):
    base = {"epsilon": "8/255"}
    assert decisions((base, 0.5, 0.5), (base | changes, 0.1, 0.1)) == [expected]


def test_only_candidates_of_one_schedule_share_their_rungs(tmp_path):
    first = [{"schedule": "cyclic"}, {"schedule": "cosine"}]
    first.append({"schedule": {"name": "cosine", "warmup": 0.15}})
    space = SEARCH["space"] | {"schedule.warmup": {"low": 0, "high": 0.2}}
    search = {"space": space, "first": first}
    with blacksmith.open_sweep({"base": tiny(), "search": search}, out=tmp_path) as sweep:
        rungs = []
        for _ in range(3):
            sweep.state.start(run := sweep.queue.next_run())
            rungs.append(run.rungs)
    assert rungs[0] is not rungs[1] is rungs[2]
