"""`pause`, `cancel` and `try`, while a sweep trains and between its launches."""

import pytest

import blacksmith
from tests.support import command, tiny
from tests.sweeps.searching import RATES, advice, candidates, drive, searches, states

SEARCH = {"budget": 5, "space": RATES}


def after(epochs, *arguments):
    def steer(trained):
        if len(trained) == epochs:
            assert command(*arguments).code == 0

    return steer


def test_a_paused_search_keeps_its_epochs_and_gives_its_answer_so_far(tmp_path):
    first = drive(tmp_path, search=SEARCH, after_epoch=after(6, "pause", tmp_path))
    assert len(first) == 6
    assert "The search has not ended" in str(advice(tmp_path))
    assert "Budget: 5 runs, of which 3 left" in blacksmith.status(tmp_path)
    assert "no launch is at work" in command("pause", tmp_path).err

    later = drive(tmp_path, search=SEARCH)
    assert later[0] == (first[-1][0], 2)
    assert blacksmith.status(tmp_path).startswith("sweep: done")


def test_a_cancelled_candidate_stops_for_good_and_cannot_win(tmp_path):
    trained = drive(tmp_path, search=SEARCH, after_epoch=after(6, "cancel", tmp_path, "#1"))
    (run_id,) = candidates(tmp_path)[1].runs.values()
    assert [epoch for run, epoch in trained if run == run_id] == [0, 1]
    assert states(tmp_path)[0][1] == "cancelled"
    assert 1 not in searches(tmp_path)[0].ranking
    assert drive(tmp_path, search=SEARCH) == []


def test_a_cancelled_run_of_a_grid_is_missed_in_its_row_and_an_ended_one_counts(tmp_path):
    keys = {"base": tiny(epochs=2), "seeds": [0, 1]}
    (ended, _), _, (begun, _) = drive(tmp_path, most_epochs=3, **keys)
    assert "has ended already" in command("cancel", tmp_path, begun, ended).err
    assert "cancelled" not in blacksmith.status(tmp_path)
    assert command("cancel", tmp_path, begun[:6]).code == 0
    assert drive(tmp_path, **keys) == []
    assert "done. 2 runs: 1 finished, 1 cancelled" in blacksmith.status(tmp_path)
    assert "1/2" in blacksmith.report(tmp_path)


def test_a_guess_is_trained_during_a_launch_and_after_the_budget_has_ended(tmp_path):
    keys = {"base": tiny(epochs=1), "search": SEARCH}
    drive(tmp_path, **keys, after_epoch=after(1, "try", tmp_path, "optimizer.lr=0.123"))
    assert command("try", tmp_path, "optimizer.lr=0.456").code == 0
    assert len(drive(tmp_path, **keys)) == 1
    given = [c.values for c in candidates(tmp_path) if c.is_given and c.runs]
    assert given == [{}, {"optimizer.lr": 0.123}, {"optimizer.lr": 0.456}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["try", "optimizer.rl=0.1"], "Did you mean 'optimizer.lr'"),
        (["try", "epsilon=0.01"], "epsilon is not in search.space"),
        (["cancel", "99"], "is no candidate's number"),
        (["cancel", "not-a-run"], "names 0 runs"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(tmp_path, arguments, cause):
    with blacksmith.open_sweep({"base": tiny(), "search": SEARCH}, out=tmp_path):
        done = command(arguments[0], tmp_path, *arguments[1:])
    assert done.code == 2
    assert cause in done.err
    assert not (tmp_path / "requests").exists()


def test_requests_reach_a_launch_through_its_bucket(bucket):
    first = drive(bucket, search=SEARCH, after_epoch=after(2, "pause", bucket))
    assert len(first) == 2
    assert "YOUR_SWEEP_FILE" in advice(bucket).command
