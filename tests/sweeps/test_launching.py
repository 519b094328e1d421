"""Whole sweeps on one real Ray, with MLflow."""

import html
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import blacksmith
from blacksmith.common.storage.launch import Launch
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.execution.cluster import Allocation, check_workers
from blacksmith.sweeps.storage.locking import sqlite_uri
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.methods.registry import METHODS
from tests.support import ROOT, command, finish, last_weights, open_run, sweep_file, tiny
from tests.sweeps.helpers import assert_mirrored, begun, faulty, tracked, weights_by_id

pytestmark = [pytest.mark.plots, pytest.mark.usefixtures("local_ray")]
GRID = {"name": "my grid", "base": tiny(), "seeds": [0, 1]}
GRID["grid"] = {"recipe": {"<RS>": {}, "Smith": {"model": "small_vit", "method": "blacksmith"}}}


@pytest.fixture(scope="module")
def first_launch(tmp_path_factory, local_ray):
    folder = tmp_path_factory.mktemp("grid") / "résults 100%"
    return folder, command("run", sweep_file(folder.parent, **GRID), "--out", folder)


@pytest.fixture
def moved(first_launch, tmp_path):
    return shutil.copytree(first_launch[0], tmp_path / "moved")


def test_a_grid_ends_with_its_table_its_frames_and_its_report(first_launch):
    folder, done = first_launch
    assert done.code == 0, done.err
    assert re.search(r"Smith .* ± .* 2/2 +0/2", done.out)
    assert all(
        re.match(r"my grid:|<RS>|fgsm_rs|Smith|\d:\d\d", line) for line in done.err.splitlines()
    )
    results = blacksmith.load(folder)
    columns = (
        "run_id dataset model method epsilon seed role candidate outcome epochs_done collapse_epoch"
    )
    columns += (
        " train_seconds peak_memory_gb device val_clean val_pgd clean pgd10 recipe optimizer.lr"
    )
    assert set(columns.split()) <= set(results.runs.columns)
    assert (len(results.runs), len(results.epochs)) == (4, 12)
    assert "&lt;RS&gt;" in (folder / "report.html").read_text()
    assert "done. 4 runs: 4 finished" in blacksmith.status(folder)


def test_a_reused_actor_gives_the_bits_of_a_run_alone(first_launch, tmp_path, one_thread):
    for run in SweepFolder.at(first_launch[0]).runs():
        finish(open_run(tmp_path / run.entry.run_id, run.settings))
        assert last_weights(tmp_path / run.entry.run_id) == last_weights(run.folder.store)


def test_mlflow_mirrors_the_runs(first_launch):
    folder = first_launch[0]
    assert_mirrored(folder, folder)
    client, parent, children = tracked(folder, "my grid")
    child = next(child for child in children if child.info.run_name == "Smith seed=1")
    assert child.data.params["method.forge_rate.start"] == "0.66"
    assert child.data.metrics["test_pgd10"] == blacksmith.load(folder).runs["pgd10"].iloc[3]
    files = {file.path for file in client.list_artifacts(child.info.run_id)}
    assert files == {"settings.json", "curves.csv", "weights.safetensors"}
    assert "report.html" in {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert parent.info.status == "FINISHED"


def test_a_moved_folder_and_an_edited_file_reuse_what_is_unchanged(moved):
    before = blacksmith.load(moved)
    edited = GRID | {"seeds": [0, 1, 2], "grid": {"recipe": {"<RS>": {}, "Smith": {"epochs": 1}}}}
    after = blacksmith.run(edited, out=moved)
    kept = after.epochs[after.epochs["run_id"].isin(before.runs["run_id"])]
    assert kept["timestamp"].tolist() == before.epochs["timestamp"].head(6).tolist()
    assert set(after.runs["model"]) == {"small_cnn"}
    assert blacksmith.summarize(moved, metrics="clean")["n"].tolist() == [3, 3]
    _, _, children = tracked(moved, "my grid")
    assert len(children) == 4 + 4
    assert all(child.info.artifact_uri.startswith(moved.as_uri()) for child in children)


def test_deleted_mlflow_runs_come_back_once(moved):
    client, parent, children = tracked(moved, "my grid")
    for run in (parent, children[0]):
        client.delete_run(run.info.run_id)
    for _ in range(2):
        blacksmith.run(moved / "sweep.yaml", out=moved)
        assert_mirrored(moved, moved)
    client.delete_experiment(parent.info.experiment_id)
    blacksmith.run(GRID, out=moved)
    assert_mirrored(moved, moved)


def test_evaluate_adds_to_the_table_and_to_mlflow(moved):
    done = command("evaluate", moved, "--attacks", "fgsm,cr", "--images", "4")
    assert re.search(r"clean +pgd10 +cascade +fgsm +cr +worst_case", done.out)
    assert all("test_cr" in child.data.metrics for child in tracked(moved, "my grid")[2])
    assert_mirrored(moved, moved)


@pytest.mark.slow
def test_failed_runs_spare_the_others_and_a_later_launch_retries_them(tmp_path):
    control, out = tmp_path / "control", tmp_path / "out"
    file = sweep_file(tmp_path, base=faulty(control), seeds=[0, 1, 2, 3])
    for seed, fault in enumerate(["raise", "allocate", "die once"]):
        (control / f"fault-{seed}-1").write_text(fault)
    done = command("run", file, "--out", out)
    assert done.code == 1
    assert "seed=0 failed: ZeroDivisionError: a bug in the method" in done.err
    assert re.search("seed=1 failed: .*allocate", done.err)
    assert re.search(r"2/4 +0/2 +2F", done.out)
    assert 'raise ZeroDivisionError("a bug' in blacksmith.status(out)
    assert (
        sorted(child.info.status for child in tracked(out, "sweep")[2])
        == ["FAILED"] * 2 + ["FINISHED"] * 2
    )

    for fault in control.glob("fault-*"):
        fault.unlink()
    assert command("run", file, "--out", out).code == 0
    assert len(begun(control)) == 4 * 3 + 3
    assert_mirrored(out, out)
    assert not any("error" in child.data.tags for child in tracked(out, "sweep")[2])


@pytest.mark.slow
def test_one_at_a_time_lost_storage_and_a_spoilt_gpu_fail_only_their_own_runs(tmp_path):
    control, out = tmp_path / "control", tmp_path / "out"
    file = sweep_file(tmp_path, base=faulty(control), seeds=[0, 1, 2, 3])
    for seed, fault in enumerate(["lose the storage once", "lose the storage", "spoil the GPU"]):
        (control / f"fault-{seed}-1").write_text(fault)
    done = command("run", file, "--out", out, "--parallel", 1)
    assert done.code == 1
    outcomes = blacksmith.load(out).runs["outcome"].tolist()
    assert outcomes == ["finished", "failed", "failed", "finished"]
    assert "seed=0 is tried again. cannot write a file" in done.err
    assert "seed=1 failed: cannot write a file: Connection timed out" in done.err
    assert "seed=2 failed: RuntimeError: CUDA error: device-side assert" in done.err
    seeds, _, processes = zip(*begun(control), strict=True)
    assert list(seeds) == sorted(seeds)
    assert processes[-1] not in processes[: seeds.index(3)]


def test_a_server_gets_only_the_location_of_large_weights(moved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("blacksmith.sweeps.tracking.experiment._LARGEST_UPLOAD", 100_000)
    uri = sqlite_uri(tmp_path / "elsewhere.db")
    blacksmith.run(GRID, out=moved, tracking_uri=uri)
    client, _, children = tracked(uri, "my grid")
    for child in children:
        files = {file.path for file in client.list_artifacts(child.info.run_id)}
        is_large = child.data.params["model"] == "small_vit"
        assert files - {"settings.json", "curves.csv"} == {
            "weights-location.txt" if is_large else "weights.safetensors"
        }
        if is_large:
            note = client.download_artifacts(child.info.run_id, "weights-location.txt", tmp_path)
            assert Path(Path(note).read_text().strip()).stat().st_size > 100_000


@pytest.mark.slow
def test_a_disk_that_fills_ends_the_launch_with_the_cause(tmp_path):
    file = sweep_file(tmp_path, base=faulty(tmp_path / "control"))
    (tmp_path / "control/fault-0-2").write_text("fill the disk")
    done = command("run", file, "--out", tmp_path / "out")
    assert done.code == 1
    assert re.search(r"error: cannot write .*safetensors: File too large\n$", done.err)
    assert re.search(r"unfinished +2/3 epochs", blacksmith.status(tmp_path / "out"))


def test_a_method_from_a_program_runs_on_workers(tmp_path):
    @blacksmith.register_method("from_a_program")
    class Plain(blacksmith.Method):
        def step(self, batch):
            self.update(self.loss(self.forward(batch.images), batch.labels))

    try:
        result = blacksmith.run({"base": tiny(method="from_a_program")}, out=tmp_path / "program")
    finally:
        del METHODS["from_a_program"]
    assert result.runs["outcome"].tolist() == ["finished"]


@pytest.mark.slow
def test_a_search_prunes_and_tests_only_its_confirmation(tmp_path):
    space = {
        "optimizer.lr": {"low": 1e-5, "high": 0.3, "log": True},
        "method.forge_rate.start": {"low": 0, "high": 1},
    }
    # With these changes some candidates learn, so that the search has a ranking to draw.
    changes = {"epsilon": 0.02, "data": {"train_size": 256}, "batch_size": 16}
    base = tiny(epochs=4, model="small_vit", method="blacksmith", **changes)
    result = blacksmith.run(
        {
            "base": base,
            "search": {"candidates": 10, "space": space, "score": "pgd"},
            "asha": {"quorum": 1},
            "evaluate": ["pgd10"],
        },
        out=tmp_path,
    )
    searching = result.runs["role"] == "search"
    assert {"pruned", "finished"} <= set(result.runs["outcome"][searching])
    assert (result.runs["pgd10"].isna() == searching).all()
    assert_mirrored(tmp_path, tmp_path)
    won = result.searches[0].sentences[0]
    assert won in html.unescape(tracked(tmp_path, "sweep")[1].data.tags["mlflow.note.content"])
    assert won in html.unescape((tmp_path / "report.html").read_text()).partition("<h2>Results")[0]
    assert "The λ schedules of the best" in (tmp_path / "report.html").read_text()
    scores = {c.data.metrics["candidate_score"] for c in tracked(tmp_path, "sweep")[2]}
    assert scores == {0, *result.runs["candidate_score"].dropna()}
    assert "Search in blacksmith. Permutation importance" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("resources", [{"cpu": 4096}, {"gpu": 0.5, "cpu": 4096}])
def test_resources_that_no_node_has_are_refused(tmp_path, resources):
    done = command(
        "run", sweep_file(tmp_path, base=tiny(), resources=resources), "--out", tmp_path / "out"
    )
    assert done.code == 2
    assert "no node could ever hold a run of cpu 4096" in done.err


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc")
def test_storage_that_workers_cannot_see_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    private = Store(Store.at(".").filesystem, "/proc/self/cwd/out")  # another folder in a worker
    with pytest.raises(blacksmith.InputError, match="cannot see /proc/self/cwd/out"):
        check_workers(Launch.begin(private), Allocation(1, 0, "cpu", 1, 60))


@pytest.mark.slow
def test_a_sweep_in_a_bucket(tmp_path, bucket, first_launch):
    done = command("run", sweep_file(tmp_path, **GRID), "--out", bucket)
    assert done.code == 0, done.err
    assert weights_by_id(bucket) == weights_by_id(first_launch[0])
    outputs = [
        done,
        *(
            command(*words, bucket)
            for words in (["status"], ["evaluate", "--attacks", "fgsm"], ["report"])
        ),
    ]
    assert [output.code for output in outputs] == [0] * 4
    assert "fgsm " in outputs[-1].out
    assert len(blacksmith.load(bucket).runs) == 4
    store = Store.at(bucket)
    files = [
        store.read(name) for name in ("sweep.yaml", "report.html", "launch.json", "runs.parquet")
    ]
    assert not any("not-for-logs" in str(part) for part in [*outputs, *files])


def test_a_stored_sweep_of_format_1_resumes_and_reports(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")
    expected = pd.read_csv(folder / "expected.csv")
    pd.testing.assert_frame_equal(
        blacksmith.summarize(folder)[["mean", "n"]],
        expected[["mean", "n"]],
    )
    before = {run.entry.run_id: run.record.history for run in SweepFolder.at(folder).runs()}
    assert any(0 < len(history) < 4 for history in before.values())
    result = blacksmith.run(folder / "sweep.yaml", out=folder)
    after = {run.entry.run_id: run.record.history for run in SweepFolder.at(folder).runs()}
    assert all(after[run_id][: len(history)] == history for run_id, history in before.items())
    assert result.runs.query("role == 'confirm'")["cascade"].notna().all()
    assert "done." in blacksmith.status(folder)
