"""Result files as people and their tools write them. Rows share a mean only as seeds."""

import pytest

import blacksmith
from tests.support import command

RAY = """clean,pgd10,timestamp,checkpoint_dir_name,done,training_iteration,trial_id,date,\
time_this_iter_s,time_total_s,pid,hostname,node_ip,time_since_restore,iterations_since_restore,\
config/method,config/seed,logdir
0.85,0.50,1700000100,,True,10,a_0,2025-01-01_10-00-00,6.1,61.0,101,box,127.0.0.1,61.0,10,strong,0,a_0
0.83,0.48,1700000200,,True,10,a_1,2025-01-01_10-02-00,6.2,62.0,102,box,127.0.0.1,62.0,10,strong,1,a_1
0.20,0.10,1700000300,,False,2,a_2,2025-01-01_10-04-00,5.9,12.0,103,box,127.0.0.1,12.0,2,strong,2,a_2
"""
RAY_STATUS = """Trial name,status,method,seed,iter,total time (s),clean,pgd10
a_0,TERMINATED,strong,0,10,61,85,50
a_1,TERMINATED,strong,1,9,62,83,48
a_2,ERROR,strong,2,2,9,40,10
"""
OPTUNA = """,number,value,datetime_start,duration,params_method,params_seed,state
0,0,0.50,2025-01-01 10:00:00,0 days 00:01:01,strong,0,COMPLETE
1,1,0.48,2025-01-01 10:02:00,0 days 00:01:02,strong,1,COMPLETE
2,2,0.11,2025-01-01 10:04:00,0 days 00:00:09,strong,2,PRUNED
3,3,,2025-01-01 10:08:00,0 days 00:00:02,strong,3,FAIL
"""


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "results.csv").write_text(text)
        return tmp_path / "results.csv"

    return save


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name,clean,pgd10\na,85,50\nb,80,40\nc,75,30", [(50, 1), (40, 1), (30, 1)]),
        ("run,seed,clean,pgd10\na,0,85,50\na,1,85,48\nb,2,75,30\nb,3,75,32", [(49, 2), (31, 2)]),
        ("method,checkpoint,clean,pgd10\na,best,82,52\na,last,85,44", [(52, 1), (44, 1)]),
        ("method,seed,checkpoint,pgd10\na,0,best,52\na,0,last,44", [(52, 1), (44, 1)]),
        ("method,pgd_iter,clean,pgd10\na,10,85,52\na,50,85,48", [(52, 1), (48, 1)]),
        (
            "method,pgd_k,pgd10\na,7,52\na,20,48\nb,7,30\nb,20,28",
            [(52, 1), (48, 1), (30, 1), (28, 1)],
        ),
        (RAY, [(49, 2)]),
        (RAY_STATUS, [(49, 2)]),
    ],
)
def test_only_seeds_are_averaged(saved, text, expected):
    table = blacksmith.summarize(saved(text)).query("metric == 'pgd10'")
    assert list(zip(table["mean"].round(6), table["n"], strict=True)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "method,name,clean,pgd10\na,sunny-day-1,85,50\na,calm-sea-2,85,48",
        "method,seed,checkpoint,clean,pgd10\na,0,out/x.pt,85,50\na,1,out/y.pt,85,48",
    ],
)
def test_a_name_of_one_run_splits_no_mean(saved, text):
    assert set(blacksmith.summarize(saved(text))["n"]) == {2}


@pytest.mark.parametrize("step", ["_step", "training_iteration"])
def test_logged_steps_are_not_seeds(saved, step):
    refused = command("report", saved(f"method,{step},clean,pgd10\na,1,45,20\na,2,85,50"))
    assert refused.code == 2
    assert f"a row for each {step}" in refused.err


def test_optuna_s_value_counts_for_complete_trials_once_it_is_named(saved):
    assert "--metrics" in command("report", saved(OPTUNA)).err
    (row,) = blacksmith.summarize(saved(OPTUNA), metrics="value").itertuples()
    assert (row.method, row.mean, row.n) == ("strong", pytest.approx(0.49), 2)


@pytest.mark.parametrize("column", ["accuracy_drop", "robust_gap"])
def test_the_least_loss_of_accuracy_is_the_best(saved, column):
    rows = "strong,0,35\nstrong,1,35.2\nweak,0,45\nweak,1,45.2"
    out = command("report", saved(f"method,seed,{column}\n{rows}")).out
    assert "35.10 ± 0.14*" in out
    assert "45.10 ± 0.14*" not in out


def test_a_unit_that_no_column_settles_is_asked_for(saved):
    file = saved("method,seed,autoattack\na,0,0.8\na,1,0.4")
    assert "--unit" in command("report", file).err
    assert "0.60 ± 0.28" in blacksmith.report(file, unit="percent")
    assert "60.00 ± 28.28" in command("report", file, "--unit", "fraction").out
    assert "60.00" in blacksmith.report(saved("method,clean,autoattack\na,0.8,0.6"))
