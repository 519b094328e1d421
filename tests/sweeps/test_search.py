"""What a search trains, with real training."""

import json
import shutil
import sqlite3

import optuna
import pytest

import blacksmith
from blacksmith.common.yaml_text import load_yaml
from blacksmith.sweeps.search.asha import score_of
from blacksmith.sweeps.storage.locking import sqlite_uri
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.sweep_file.plan import make_plan
from blacksmith.sweeps.sweep_file.reading import read_sweep
from tests.support import ROOT, command, tiny
from tests.sweeps.helpers import faulty
from tests.sweeps.searching import RATES, advice, candidates, drive, searches, states


def study(out):
    storage = sqlite_uri(out / "optuna.db")
    return optuna.load_study(study_name=optuna.get_all_study_names(storage)[0], storage=storage)


@pytest.mark.slow
def test_a_search_stopped_at_any_time_trains_nothing_twice_and_keeps_its_budget(tmp_path):
    keys = {"search": {"budget": 16, "space": RATES}, "asha": {"quorum": 2}}
    pieces = []
    while piece := drive(tmp_path, most_epochs=7, **keys):
        pieces += piece
        assert advice(tmp_path).sentences[0].startswith(("Use", "Keep the", "Not settled"))
    assert len(pieces) == len(set(pieces))
    assert len({run_id for run_id, _ in pieces}) <= 16
    assert searches(tmp_path)[0].standing.has_ended
    assert [t.user_attrs["state"] for t in study(tmp_path).trials] == states(tmp_path)[0]


def test_the_advised_values_are_confirmed_on_fresh_seeds_and_written_as_a_sweep(tmp_path):
    base = tiny(epochs=3, optimizer={"lr": 1e-4}, data={"train_size": 256})
    search = {"budget": 4, "space": RATES, "first": [{"optimizer.lr": 0.1}]}
    drive(tmp_path, base=base, search=search)
    found = advice(tmp_path)
    assert (found.verdict, found.values) == ("unsettled", {"optimizer.lr": 0.1})
    assert found.sentences[0] == (
        f"Not settled. Meanwhile, use optimizer.lr=0.1. To settle it, run: {found.command}"
    )

    budget = int(found.command.partition("search.budget=")[2].split()[0])
    drive(tmp_path, base=base, search=search | {"budget": budget})
    found = advice(tmp_path)
    assert (found.verdict, found.sentences[0]) == ("use", "Use optimizer.lr=0.1.")
    fresh = blacksmith.load(tmp_path).runs.query("role == 'confirm'").set_index(["tuning", "seed"])
    gains = fresh.loc["tuned", "pgd10"] - fresh.loc["default", "pgd10"]
    assert gains.index.tolist() == list(range(1000, 1000 + len(gains)))
    assert found.gain == pytest.approx(100 * gains.mean())
    assert 0 < found.interval[0] < found.gain

    (file,) = tmp_path.glob("search/*/winner.yaml")
    (cell,) = make_plan(read_sweep(file, ())).cells
    assert cell.spec.with_seed(1000).id == fresh.loc[("tuned", 1000), "run_id"]
    assert "#1 leader" in command("status", tmp_path).out


def test_a_crashed_run_is_tried_again_at_the_next_launch(tmp_path):
    base = faulty(tmp_path / "control", schedule="constant", optimizer={"lr": 1e30})
    search = {"candidates": 2, "space": {"optimizer.lr": [1e30, 0.1]}}
    (tmp_path / "control/fault-0-1").write_text("raise")
    drive(tmp_path / "out", base=base, search=search)
    assert states(tmp_path / "out") == [["diverged", "failed"]]
    assert "No candidate has a run that ended in health" in command("status", tmp_path / "out").out

    (tmp_path / "control/fault-0-1").unlink()
    drive(tmp_path / "out", base=base, search=search)
    assert states(tmp_path / "out") == [["diverged", "complete"]]


def test_a_widened_range_and_a_grid_in_the_folder_lose_no_run(tmp_path):
    base = tiny(epochs=1)
    of_grid = drive(tmp_path, base=base, grid={"optimizer.lr": [0.02, 0.1, 0.25]})
    narrow = {"budget": 4, "space": {"optimizer.lr": {"low": 0.01, "high": 0.2}}}
    first = drive(tmp_path, base=base, search=narrow)
    before = candidates(tmp_path)
    assert sorted(c.values.get("optimizer.lr", 0.1) for c in before if c.adopted) == [0.02, 0.1]

    wide = {"budget": 8, "space": {"optimizer.lr": {"low": 0.01, "high": 0.3}}}
    later = drive(tmp_path, base=base, search=wide | {"first": [{"optimizer.lr": 0.123}]})
    after = candidates(tmp_path)
    assert [c.values for c in after[: len(before)]] == [c.values for c in before]
    assert {0.25, 0.123} <= {c.values.get("optimizer.lr") for c in after if c.runs}
    assert len(set(of_grid + first + later)) == len(of_grid + first + later) <= 3 + 8


def test_a_plain_forge_rate_is_a_recipe_and_a_warm_start_lends_guesses_only(tmp_path):
    base = tiny(epochs=1, model="small_vit", method="blacksmith")
    space = {"method.forge_rate.start": {"low": 0.1, "high": 0.9}}
    search = {"budget": 4, "space": space, "first": [{"method.forge_rate": 0.3}]}
    drive(tmp_path / "cheap", base=base, search=search)
    (cheap,) = searches(tmp_path / "cheap")
    guess = cheap.runs[cheap.candidates[1].runs[0]].settings["method"]["forge_rate"]
    assert (guess["schedule"], guess["start"]) == ("constant", 0.3)

    warm = {"budget": 4, "space": RATES, "warm_start": str(tmp_path / "source")}
    learning = tiny(epochs=2, data={"train_size": 512}, optimizer={"lr": 1e-4})
    source = {"budget": 4, "space": RATES, "first": [{"optimizer.lr": 0.123}]}
    drive(tmp_path / "source", base=learning, search=source)
    trained = drive(tmp_path / "dear", base=tiny(epochs=1), search=warm)
    taken = candidates(tmp_path / "dear")[1]
    assert (taken.values, taken.adopted) == ({"optimizer.lr": 0.123}, [])
    assert (taken.runs[0], 0) in trained


def test_device_hours_end_a_search_and_more_let_it_go_on(tmp_path):
    keys = {"base": tiny(epochs=1)}  # and `drive` charges a minute for each epoch
    first = drive(tmp_path, **keys, search={"budget": "0.1 device-hours", "space": RATES})
    assert 4 <= len(first) <= 6
    later = drive(tmp_path, **keys, search={"budget": "0.2 device-hours", "space": RATES})
    assert 6 < len(set(first + later)) == len(first + later) <= 12


@pytest.mark.parametrize("budget", [0, 3, 7.5, "2 days", "-1h", True])
def test_a_budget_that_buys_nothing_or_has_no_known_unit_is_refused(budget):
    with pytest.raises(blacksmith.InputError, match=r"search\.budget"):
        read_sweep("forge-rate-demo", {"search.budget": budget})


def test_a_dry_run_says_what_the_budget_buys():
    said = command("run", "forge-rate-demo", "search.budget=60", "--dry-run").out
    assert "At least 30 runs go to candidates, and up to 15 pairs to fresh seeds" in said


def test_conditional_and_integer_dimensions(tmp_path):
    space = {
        "schedule": ["cyclic", "cosine"],
        "schedule.warmup": {"low": 0.1, "high": 0.4},
        "batch_size": {"low": 40, "high": 96},
        "method.project": [True, False],
        "method.step_ratio": {"low": 1, "high": 2, "when": {"method.project": True}},
    }
    drive(
        tmp_path,
        base=tiny(epochs=1),
        seeds=[0],
        search={"candidates": 8, "space": space, "sampler": "random"},
    )
    drawn = [candidate.values for candidate in candidates(tmp_path)[1:]]
    assert len({(values["schedule"], values["method.project"]) for values in drawn}) > 2
    for values in drawn:
        assert ("schedule.warmup" in values) == (values["schedule"] == "cosine")
        assert ("method.step_ratio" in values) == values["method.project"]
        assert type(values["batch_size"]) is int
    assert any(values.get("method.step_ratio", 1) % 1 for values in drawn)


@pytest.mark.parametrize(
    ("base", "key", "span", "kind"),
    [
        (
            {"model": {"name": "small_vit", "args": {"drop_path_rate": 0}}},
            "model.args.drop_path_rate",
            (0, 0.3),
            float,
        ),
        ({"model": "small_vit"}, "model.args.mlp_ratio", (1.0, 2.0), float),
        ({"model": {"args": {"width": 4}}}, "model.args.width", (2, 9), int),
        ({"method": "fgsm_pgi"}, "method.reset_period", (1, 5), int),
        ({}, "grad_clip", (1, 5), float),
    ],
)
def test_a_range_has_the_declared_type_or_else_the_written_one(tmp_path, base, key, span, kind):
    search = {"candidates": 3, "space": {key: {"low": span[0], "high": span[1]}}}
    drive(tmp_path, base=tiny(epochs=1, **base), seeds=[0], search=search)
    drawn = [candidate.values[key] for candidate in candidates(tmp_path)[1:]]
    assert {type(value) for value in drawn} == {kind}
    assert len(set(drawn)) > 1


def test_an_invalid_draw_costs_one_candidate(tmp_path):
    key = "model.args.num_heads"  # the width, 32, does not divide by 3
    recipes = [{key: heads} for heads in (2, 3, 4)]
    search = {"candidates": 3, "first": recipes, "space": {key: {"low": 2, "high": 4}}}
    for _ in range(2):
        drive(tmp_path, base=tiny(model="small_vit", epochs=1), seeds=[0], search=search)
        assert states(tmp_path) == [["complete", "complete", "failed", "complete"]]
    assert "#2 failed: model.args.num_heads=3 (invalid: " in command("status", tmp_path).out


def test_pruned_runs_are_judged_again_only_under_another_rule(tmp_path):
    keys = {"seeds": [0], "search": {"candidates": 5, "space": RATES}}
    drive(tmp_path, **keys, asha={"quorum": 1})
    assert "pruned" in states(tmp_path)[0]
    assert drive(tmp_path, **keys, asha={"quorum": 1}) == []
    drive(tmp_path, **keys, asha={"quorum": 5})
    assert set(states(tmp_path)[0]) == {"complete"}


def test_a_constant_classifier_does_not_set_the_bar_at_a_rung():
    row = {"epoch": 0, "val_majority": 0.9, "probe_size": 150}
    constant_score = score_of(row | {"val_clean": 0.9, "val_pgd": 0.9}, "robust")
    assert constant_score < score_of(row | {"val_clean": 0.98, "val_pgd": 0}, "robust")


def test_each_cell_has_its_own_budget_and_rungs_with_several_objectives(tmp_path):
    search = {"candidates": 2, "space": RATES, "objectives": ["robust", "clean", "seconds"]}
    drive(tmp_path, seeds=[0], grid={"epsilon": [0.01, 0.5]}, search=search, asha={"quorum": 2})
    assert states(tmp_path) == [["complete"] * 2] * 2
    assert "Pareto" in command("status", tmp_path).out


def test_a_pruned_run_goes_on_when_a_later_launch_needs_it_in_full(tmp_path):
    first = drive(tmp_path, seeds=list(range(5)), asha={"quorum": 1})
    assert "pruned" in {run.record.outcome for run in SweepFolder.at(tmp_path).runs()}
    later = drive(tmp_path, seeds=list(range(5)))
    assert len(set(first + later)) == len(first + later) == 20


def test_a_search_needs_no_locks_in_its_folder_as_a_mock_mount_shows(tmp_path, monkeypatch):
    connect = sqlite3.dbapi2.connect

    def without_locks(database, *arguments, **options):
        if str(tmp_path) in str(database):
            raise sqlite3.OperationalError("disk I/O error")
        return connect(database, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3.dbapi2, "connect", without_locks)
        with blacksmith.open_sweep(
            {"base": tiny(), "search": {"space": {"epochs": [1, 2]}}}, out=tmp_path
        ) as sweep:
            sweep.queue.next_run()
    (study,) = optuna.get_all_study_summaries(f"sqlite:///{tmp_path}/optuna.db")
    assert study.n_trials == 1


def test_a_stored_search_with_two_attempts_and_requests_keeps_its_answer(tmp_path):
    """Never write this fixture again."""
    folder = shutil.copytree(ROOT / "tests/stored/format-1-raced-search", tmp_path / "stored")
    expected = json.loads((folder / "expected.json").read_text())
    keys = load_yaml(SweepFolder.at(folder).text(), "the stored sweep")
    assert drive(folder, **keys) == []
    assert advice(folder).model_dump(include=set(expected)) == expected
    assert "Another attempt, with #2" in str(advice(folder))
    assert searches(folder)[0].cancelled == {2}
