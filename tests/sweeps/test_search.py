"""The course of a search, with real training and Optuna, and a plain loop in Tune's place."""

import sqlite3
from types import SimpleNamespace

import optuna
import pytest

import blacksmith
from blacksmith.common.storage.record import Cause, latest_with_totals
from blacksmith.sweeps.search.asha import score_of
from blacksmith.sweeps.storage.frames import frames_of
from blacksmith.sweeps.storage.locking import sqlite_uri
from blacksmith.sweeps.storage.search_folder import (
    Candidate,
    CandidateResult,
    RunStatus,
    pareto_set,
    winner,
)
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.sweep_file.plan import make_plan
from blacksmith.sweeps.sweep_file.reading import read_sweep
from blacksmith.trainable.messages import RunEnding
from blacksmith.trainable.run.run import Run
from tests.support import command, tiny
from tests.sweeps.helpers import faulty

RATES = {"optimizer.lr": {"low": 1e-4, "high": 0.3, "log": True}}


def drive(out, most_epochs=10**6, **keys):
    """Returns the run and epoch of all that it trained."""
    trained = []
    if "search" in keys:
        keys["search"] = {"score": "pgd"} | keys["search"]  # test_scores.py has the other
    with blacksmith.open_sweep({"base": tiny(epochs=4), "seeds": [0, 1]} | keys, out=out) as sweep:
        searcher, scheduler = blacksmith.SweepSearcher(sweep), blacksmith.AshaScheduler.of(sweep)
        while (config := searcher.suggest("trial")) != searcher.FINISHED:
            trial, run_id = SimpleNamespace(trial_id="trial", config=config), config["run_id"]
            settings = sweep.state.running[run_id].spec.settings
            run = Run(settings, sweep.state.folder(run_id), sweep.plan.assets)
            while not run.record.is_final:
                try:
                    trained.append((run_id, run.advance()["epoch"]))
                except ZeroDivisionError as error:
                    result = RunEnding(Cause.ERROR, repr(error)).as_result()
                    break
                if len(trained) == most_epochs:
                    return trained
                result = latest_with_totals(run.record.history, settings.epochs)
                if run.record.is_final or scheduler.on_trial_result(None, trial, result) == "STOP":
                    break
                searcher.on_trial_result("trial", result)
            searcher.on_trial_complete("trial", result)
    return trained


def candidates(out):
    folder = SweepFolder.at(out)
    return folder.search_folder(folder.cells[0]).candidates()


def states(out):
    folder = SweepFolder.at(out)
    statuses = {run.entry.run_id: RunStatus.of(run.record) for run in folder.runs()}
    searches = map(folder.search_folder, folder.cells)
    return [[one.result(statuses).state for one in search.candidates()] for search in searches]


def study(out):
    storage = sqlite_uri(out / "optuna.db")
    return optuna.load_study(study_name=optuna.get_all_study_names(storage)[0], storage=storage)


@pytest.mark.slow
def test_a_search_stopped_at_any_time_ends_as_an_unbroken_one(tmp_path):
    keys = {"search": {"candidates": 12, "space": RATES}, "asha": {"quorum": 2}}
    whole, pieces = drive(tmp_path / "whole", **keys), []
    while piece := drive(tmp_path / "broken", most_epochs=7, **keys):
        pieces += piece
    assert pieces == whole
    assert candidates(tmp_path / "broken") == candidates(tmp_path / "whole")
    assert len({c.values["optimizer.lr"] for c in candidates(tmp_path / "whole")}) == 12
    (found,) = states(tmp_path / "broken")
    assert set(found) == {"complete", "pruned"}
    assert [trial.state.name.lower() for trial in study(tmp_path / "broken").trials] == found


def test_the_winner_and_the_default_are_confirmed_on_the_same_fresh_seeds(tmp_path):
    keys = {
        "base": tiny(epochs=4, optimizer={"lr": 1e-4}),
        "search": {"candidates": 4, "space": RATES, "first": [{}]},
    }
    drive(tmp_path, **keys)
    folder = SweepFolder.at(tmp_path)
    runs = frames_of(folder, folder.runs()).runs
    assert candidates(tmp_path)[0].values == {"optimizer.lr": 1e-4}
    means = runs.query("candidate_state == 'complete'").groupby("candidate")["val_pgd"].mean()
    assert study(tmp_path).best_value == pytest.approx(means.max())
    confirming = runs.query("role == 'confirm'").groupby("tuning")
    assert confirming["seed"].apply(list).to_dict() == {
        "default": [1000, 1001],
        "tuned": [1000, 1001],
    }
    tuned = confirming.get_group("tuned")
    assert set(tuned["candidate"]) == {means.idxmax()}

    (file,) = tmp_path.glob("search/*/winner.yaml")
    (cell,) = make_plan(read_sweep(file, ())).cells
    assert cell.spec.with_seed(1000).id == tuned["run_id"].iloc[0]
    assert f"#{means.idxmax()} winner" in command("status", tmp_path).out

    earlier = candidates(tmp_path)
    drive(tmp_path, **keys | {"search": keys["search"] | {"candidates": 5}})
    assert candidates(tmp_path)[:4] == earlier
    assert len(study(tmp_path).trials) == 5


def test_lost_and_crashed_seeds_reach_optuna_as_what_they_are(tmp_path):
    base = faulty(tmp_path / "control", schedule="constant")
    recipes = [{"optimizer.lr": 1e30}, {"optimizer.lr": 0.1}]
    search = {"candidates": 2, "space": {"optimizer.lr": [1e30, 0.1]}, "first": recipes}
    (tmp_path / "control/fault-1-1").write_text("raise")
    drive(tmp_path / "out", base=base, search=search)
    diverged, crashed = study(tmp_path / "out").trials
    assert (diverged.value, diverged.user_attrs["state"], crashed.state.name) == (
        0,
        "diverged",
        "FAIL",
    )
    assert "no winner" in command("status", tmp_path / "out").out

    (tmp_path / "control/fault-1-1").unlink()
    drive(tmp_path / "out", base=base, search=search)
    assert states(tmp_path / "out") == [["diverged", "complete"]]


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
    drawn = [candidate.values for candidate in candidates(tmp_path)]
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
    drawn = [candidate.values[key] for candidate in candidates(tmp_path)]
    assert {type(value) for value in drawn} == {kind}
    assert len(set(drawn)) > 1


def test_an_invalid_draw_costs_one_candidate(tmp_path):
    key = "model.args.num_heads"  # the width, 32, does not divide by 3
    recipes = [{key: heads} for heads in (2, 3, 4)]
    search = {"candidates": 3, "first": recipes, "space": {key: {"low": 2, "high": 4}}}
    for _ in range(2):
        drive(tmp_path, base=tiny(model="small_vit", epochs=1), seeds=[0], search=search)
        assert states(tmp_path) == [["complete", "failed", "complete"]]
    assert "#1 failed: model.args.num_heads=3 (invalid: " in command("status", tmp_path).out


def test_with_many_free_slots_tpe_still_waits_for_results(tmp_path):
    search = {"candidates": 40, "space": RATES, "score": "pgd"}
    waves = []
    with blacksmith.open_sweep({"base": tiny(epochs=1), "search": search}, out=tmp_path) as sweep:
        while len(waves) < 3:
            waves.append([])
            while run := sweep.queue.next_run():
                sweep.state.start(run)
                waves[-1].append(run)
            for run in waves[-1]:
                Run(run.spec.settings, sweep.state.folder(run.id), sweep.plan.assets).advance()
                sweep.state.end(run.id)
    assert list(map(len, waves)) == [10, 10, 20]


def test_pruned_runs_are_judged_again_only_under_another_rule(tmp_path):
    keys = {"seeds": [0], "search": {"candidates": 5, "space": RATES}}
    drive(tmp_path, **keys, asha={"quorum": 1})
    assert "pruned" in states(tmp_path)[0]
    assert drive(tmp_path, **keys, asha={"quorum": 1}) == []
    drive(tmp_path, **keys, asha={"quorum": 5})
    assert states(tmp_path) == [["complete"] * 5]


def test_a_constant_classifier_neither_wins_nor_sets_the_bar():
    constant = CandidateResult("complete", {"robust": 0.9}, has_learnt=False)
    assert winner({0: constant, 1: CandidateResult("complete", {"robust": 0.6})}, ["robust"]) == 1
    row = {"epoch": 0, "val_majority": 0.9, "probe_size": 150}
    constant_score = score_of(row | {"val_clean": 0.9, "val_pgd": 0.9}, "robust")
    assert constant_score < score_of(row | {"val_clean": 0.98, "val_pgd": 0}, "robust")


def test_each_cell_has_its_own_budget_and_rungs_with_several_objectives(tmp_path):
    search = {"candidates": 2, "space": RATES, "objectives": ["robust", "clean", "seconds"]}
    drive(tmp_path, seeds=[0], grid={"epsilon": [0.01, 0.5]}, search=search, asha={"quorum": 2})
    assert states(tmp_path) == [["complete"] * 2] * 2
    assert [direction.name for direction in study(tmp_path).directions] == [
        "MAXIMIZE",
        "MAXIMIZE",
        "MINIMIZE",
    ]
    assert "Pareto" in command("status", tmp_path).out


def test_a_pruned_run_goes_on_when_a_later_launch_needs_it_in_full(tmp_path):
    first = drive(tmp_path, seeds=list(range(5)), asha={"quorum": 1})
    assert "pruned" in {run.record.outcome for run in SweepFolder.at(tmp_path).runs()}
    later = drive(tmp_path, seeds=list(range(5)))
    assert len(set(first + later)) == len(first + later) == 20


@pytest.mark.parametrize("lost", ["collapsed", "diverged", "pruned", "failed"])
def test_one_lost_seed_decides_a_candidate(lost):
    statuses = {"a": RunStatus("finished", 9, 0.9), "b": RunStatus(lost, 3, 0.9)}
    result = Candidate(number=0, values={}, runs={0: "a", 1: "b"}).result(statuses)
    assert result == CandidateResult(lost, {})
    assert winner({0: result, 1: CandidateResult("complete", {"robust": 0.01})}, ["robust"]) == 1


def test_the_first_objective_picks_the_winner_from_the_pareto_set():
    points = [(0.5, 9), (0.4, 2), (0.3, 3)]
    results = {
        n: CandidateResult("complete", {"robust": r, "seconds": s})
        for n, (r, s) in enumerate(points)
    }
    assert pareto_set(results, ["robust", "seconds"]) == [0, 1]
    assert (winner(results, ["robust", "seconds"]), winner(results, ["seconds", "robust"])) == (
        0,
        1,
    )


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
