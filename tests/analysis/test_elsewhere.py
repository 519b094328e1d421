"""Results from other tools. In every file, `strong` is the better method."""

import re

import pytest

import blacksmith
from tests.support import command

FOUR = "strong,0,85,50\nstrong,1,83,48\nweak,0,75,30\nweak,1,73,28\n"
TRACKERS = {
    "MLflow's search_runs": """\
run_id,status,params.method,params.seed,metrics.clean_acc,metrics.pgd10,metrics.lr,tags.mlflow.runName
a0,FINISHED,,,,,,the parent
a1,FINISHED,strong,0,0.85,0.50,0.01,r1
a2,FINISHED,strong,1,0.83,0.48,0.02,r2
a3,FAILED,strong,2,0.10,0.02,0.03,r3
a4,FINISHED,weak,0,0.75,0.40,0.04,r4
""",
    "MLflow's page": """\
Duration,Run ID,Status,method,seed,clean,pgd10
10.1min,a1,FINISHED,strong,0,0.85,0.50
10.2min,a2,FINISHED,strong,1,0.83,0.48
3s,a3,FAILED,strong,2,0.10,0.02
10.3min,a4,FINISHED,weak,0,0.75,0.40
""",
    "W&B": """\
Name,State,Created,Runtime,method,seed,test/clean_acc,test/pgd10,_step,epoch,grad/norm
r1,finished,2025-01-01T10:00:00Z,610,strong,0,0.85,0.50,900,30,1.5
r2,finished,2025-01-01T11:00:00Z,620,strong,1,0.83,0.48,901,30,1.6
r3,crashed,2025-01-01T12:00:00Z,30,strong,2,0.10,0.02,9,1,1.7
r4,finished,2025-01-01T13:00:00Z,590,weak,0,0.75,0.40,902,30,1.8
""",
    "a seed that crashed and was run again": """\
method,seed,state,clean,pgd10
strong,0,finished,85,50
strong,1,crashed,10,2
strong,1,finished,83,48
weak,0,finished,75,40
""",
}


def saved(tmp_path, text, name="runs.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


def row_of(text, label):
    return re.split(r"\s{2,}", next(line for line in text.splitlines() if line.startswith(label)))


@pytest.mark.parametrize(
    "headers", ["clean_error,robust_error", "Test Error (%),ASR", "error,pgd10_err"]
)
def test_the_lowest_error_rate_is_the_best(tmp_path, headers):
    rows = "strong,0,15,50\nstrong,1,17,52\nweak,0,25,70\nweak,1,27,72\n"
    text = blacksmith.report(saved(tmp_path, f"method,seed,{headers}\n{rows}"))
    assert row_of(text, "strong") == ["strong", "16.00 ± 1.41*", "51.00 ± 1.41*", "2/2"]
    assert "Error rates in %" in text


@pytest.mark.parametrize(
    "headers", ["top1,eval.robust_top1", "Clean Acc.,C&W", "Natural,val/PGD-20 ↑", "acc@1,AA (%)"]
)
def test_common_headers_are_accuracies(tmp_path, headers):
    text = blacksmith.report(saved(tmp_path, f"Method,Seed,{headers}\n{FOUR}"), metrics="")
    assert row_of(text, "strong")[1] == "84.00 ± 1.41*"
    summary = blacksmith.summarize(tmp_path / "runs.csv")
    assert set(summary["n"]) == {2}


@pytest.mark.parametrize("tracker", TRACKERS)
@pytest.mark.parametrize("pool", [[], ["seed"]])
def test_a_tracker_s_export_gives_means_and_marks_failed_runs(tmp_path, tracker, pool):
    file = saved(tmp_path, TRACKERS[tracker])
    text = blacksmith.report(file, pool=pool)
    assert row_of(text.replace("*", ""), "strong") == [
        "strong",
        "84.00 ± 1.41",
        "49.00 ± 1.41",
        "2/3",
        "1F",
    ]
    summary = blacksmith.summarize(file)
    assert set(summary["metric"]) == {"clean", "pgd10"}
    assert summary["collapsed"].isna().all()


def test_a_crashed_run_is_in_no_pooled_mean(tmp_path):
    rows = "strong,0,finished,85\nstrong,1,finished,83\nstrong,2,crashed,10\n"
    summary = blacksmith.summarize(
        saved(tmp_path, f"method,seed,state,clean\n{rows}"), pool="state"
    )
    assert summary["mean"].tolist() == pytest.approx([84])


@pytest.mark.parametrize("header", ["PGD\u00a010", "PGD\u201110", "PGD–10", "PGD  10"])
def test_any_space_or_dash_in_a_header_joins_another_file_s_column(tmp_path, header):
    first = saved(tmp_path, f"method,seed,{header}\na,0,50\n", "first.csv")
    second = saved(tmp_path, "method,seed,pgd10\na,1,48\n", "second.csv")
    summary = blacksmith.summarize(first, second)
    assert summary[["metric", "n"]].to_numpy().tolist() == [["pgd10", 2]]


@pytest.mark.parametrize("word", ["Total", "Avg.", "mean ± std"])
def test_a_total_is_no_method(tmp_path, word):
    text = blacksmith.report(saved(tmp_path, f"method,clean\nstrong,45\nweak,35\n{word},80\n"))
    assert row_of(text, "strong")[1] == "45.00"
    assert "Left out of runs.csv, as totals or means: line 4." in text


def test_a_mean_is_no_seed(tmp_path):
    text = blacksmith.report(saved(tmp_path, f"method,seed,clean,pgd10\n{FOUR}strong,Mean,84,49\n"))
    assert row_of(text, "strong")[1:] == ["84.00 ± 1.41*", "49.00 ± 1.41*", "2/2"]


def test_words_under_a_result_s_name_are_a_setting(tmp_path):
    file = saved(tmp_path, "method,loss,seed,clean\na,ce,0,80\na,trades,0,70\n")
    assert blacksmith.summarize(file)["loss"].tolist() == ["ce", "trades"]


@pytest.mark.parametrize(
    ("paper", "model", "figure"), [("blacksmith", "ViT-B", 88.03), ("fastat", "ResNet-18", 69.17)]
)
def test_published_figures_are_for_the_paper_s_model_alone(tmp_path, paper, model, figure):
    method = "pgd2" if paper == "blacksmith" else "fgsm_at"
    rows = "".join(f"cifar10,{name},{method},8/255,0.55\n" for name in ("small_cnn", model))
    file = saved(tmp_path, f"dataset,model,method,epsilon,clean\n{rows}")
    published = blacksmith.summarize(file, compare=paper)["published_mean"]
    assert published.fillna(-1).tolist() == [-1, figure]
    assert f"on {model}" in " ".join(blacksmith.report(file, compare=paper).split())


@pytest.mark.parametrize("headers", ["clean,pgd", "val/acc,val/pgd10_acc"])
def test_curves_without_fgsm_are_replayed_by_the_fall_rule(tmp_path, headers):
    file = saved(tmp_path, f"epoch,{headers}\n0,50,30\n1,60,36\n2,66,40\n3,70,42\n4,78,1\n5,82,0\n")
    done = command("replay", file, "--probe-size", 1000, "--classes", 10, "--format", "csv")
    assert done.out == "outcome,epoch\ncollapsed,4\n"
    assert "no FGSM accuracy, so only the fall rule" in done.err
