"""A search is scored by the cascade, so that a masked candidate cannot win."""

import shutil
from pathlib import Path

import pytest

import blacksmith
from blacksmith.common.errors import InputError
from blacksmith.common.storage.record import Cause
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.sweep_file.reading import read_sweep
from blacksmith.trainable.messages import RunEnding
from tests.support import tiny
from tests.sweeps.helpers import weights_by_id

METHOD = {"name": "masking", "file": str(Path(__file__).with_name("masking_method.py"))}
SEARCH = {
    "candidates": 2,
    "space": {"method.hides": [True, False]},
    "first": [{"method.hides": True}, {"method.hides": False}],
}
BASE = tiny(method=METHOD, epsilon=0.2, epochs=5, data={"train_size": 512, "val_size": 64})
BASE["confirm_after_collapse"] = False  # or the run itself would pass over its masked epoch
HONEST, MASKED = 0, 1


def search(out, **keys):
    sweep = {"name": "scores", "base": BASE, "search": SEARCH | keys, "evaluate": []}
    return blacksmith.run(sweep, out=out)


def searched(result):
    return result.runs.query("role == 'search'").set_index("candidate")


@pytest.fixture(scope="module")
def by_pgd(tmp_path_factory, local_ray):
    out = tmp_path_factory.mktemp("by-pgd")
    return out, search(out, score="pgd")


@pytest.mark.slow
def test_a_new_study_does_not_crown_the_masked_candidate(tmp_path, local_ray):
    result = search(tmp_path)
    runs = searched(result)
    assert runs["val_pgd"].idxmax() == MASKED
    assert runs.loc[MASKED, "val_cascade"] < runs.loc[MASKED, "val_pgd"] / 4
    assert runs["candidate_score"].equals(runs["val_cascade"])
    assert f"#{HONEST} leader, validation cascade" in result.progress
    assert set(result.runs.query("role == 'confirm'")["method.hides"]) == {False}


@pytest.mark.slow
def test_a_stored_study_is_scored_by_the_cascade_without_training_again(by_pgd, tmp_path):
    stored, first = by_pgd
    assert f"#{MASKED} leader, validation PGD" in first.progress
    out = shutil.copytree(stored, tmp_path / "out")
    weights = weights_by_id(out)
    rescored = search(out)
    assert f"#{HONEST} leader, validation cascade" in rescored.progress
    assert weights.items() <= weights_by_id(out).items()
    assert set(searched(first)["train_seconds"]) <= set(searched(rescored)["train_seconds"])


@pytest.mark.slow
def test_a_score_that_fails_costs_its_candidate_and_is_tried_at_the_next_launch(by_pgd, tmp_path):
    out = shutil.copytree(by_pgd[0], tmp_path / "out")
    sweep = {"name": "scores", "base": BASE, "search": SEARCH | {"score": "cascade"}}
    ending = RunEnding(Cause.ERROR, "Traceback\nOutOfMemoryError")
    for _ in range(2):
        with blacksmith.open_sweep(sweep, out=out) as opened:
            searcher = blacksmith.SweepSearcher(opened)
            scored = []
            while (config := searcher.suggest("trial")) != searcher.FINISHED:
                scored.append(config["score"])
                searcher.on_trial_complete("trial", ending.as_result())
            assert scored == ["cascade"] * 4  # two candidates, and a fresh pair
            assert set(opened.state.unrecorded_failures.values()) == {"OutOfMemoryError"}
    assert {run.record.outcome for run in SweepFolder.at(out).runs()} == {"finished"}


@pytest.mark.parametrize("preset", ["forge-rate", "forge-rate-demo"])
def test_the_search_presets_are_scored_by_the_cascade(preset):
    assert read_sweep(preset, ()).search.score == "cascade"
    with pytest.raises(InputError, match=r"search\.score"):
        read_sweep(preset, ["search.score=autoattack"])
