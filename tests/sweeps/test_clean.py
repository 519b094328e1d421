"""`blacksmith clean` deletes only what can be made again, or what the user names."""

import blacksmith
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.storage.locking import driver_lock
from tests.support import GRID, command, grid_without_ray


def test_clean_asks_first_and_keeps_listed_runs_parents_and_the_user_s_files(sweep, monkeypatch):
    assert "nothing to free" in command("clean", sweep).out
    ids = blacksmith.load(sweep).runs["run_id"].tolist()
    variants = {"A": {}, "B": {"init": str(sweep / "runs" / ids[3])}}
    child = grid_without_ray(GRID | {"grid": {"recipe": variants}, "seeds": [0]}, sweep).runs[
        "run_id"
    ][1]
    (sweep / "runs/notes").mkdir()
    table = command("report", sweep).out
    monkeypatch.setattr("typer.confirm", lambda _: False)
    named = ("--run", ids[1], "--run", ids[2])
    asked = command("clean", sweep, *named).out
    assert f"{ids[1]}  fgsm_rs seed=1 (finished)" in asked
    assert len(list((sweep / "runs").iterdir())) == 6
    assert command("clean", sweep, "--run", ids[3], "--yes").code == 2
    assert "Freed" in command("clean", sweep, *named, "--yes").out
    assert {path.name for path in (sweep / "runs").iterdir()} == {ids[0], ids[3], child, "notes"}
    assert command("report", sweep).out == table


def test_clean_refuses_a_live_or_a_damaged_sweep(sweep):
    with driver_lock(Store.at(sweep)):
        assert "in use" in command("clean", sweep, "--yes").err
    next(sweep.glob("runs/*/raw-*")).unlink()
    assert "Mend that" in command("clean", sweep, "--yes").err
