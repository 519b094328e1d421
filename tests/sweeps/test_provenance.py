"""What a run records of its origin, where that is shown, and `blacksmith verify`."""

import getpass
import html
import re
import shutil
import subprocess
import sys

import pytest
import sklearn.datasets
import torch

import blacksmith
from blacksmith.common.storage.origin import Commit, Origin
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.runtime import gpu
from tests.support import ROOT, command, grid_without_ray, sweep_file, tiny
from tests.sweeps.helpers import mirrored

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def committed(folder):
    """Make the folder a repository, and return its commit."""

    def git(*arguments):
        named = ["git", "-c", "user.name=test", "-c", "user.email=", "-C", folder, *arguments]
        return subprocess.run(named, check=True, capture_output=True, text=True).stdout.strip()

    git("init")
    git("remote", "add", "origin", "https://me:hunter2@example.org/paper.git")
    git("add", ".")
    git("commit", "-m", "A sweep")
    return git("rev-parse", "HEAD")


@needs_git
def test_the_report_and_mlflow_name_the_commit_the_data_the_settings_and_the_epoch(
    tmp_path, monkeypatch
):
    (paper := tmp_path / "paper").mkdir()
    file = sweep_file(paper, base=tiny(label_smoothing=0.25), evaluate=[])
    commit = committed(paper)
    monkeypatch.setattr(sys, "argv", ["/bin/blacksmith", "run", "<sweep>"])
    grid_without_ray(file, tmp_path / "out")
    sweep_file(paper, base=tiny(label_smoothing=0.25), evaluate=[], seeds=[0, 1])
    grid_without_ray(file, tmp_path / "out")

    runs = blacksmith.load(tmp_path / "out").runs
    assert runs["git_commit"].tolist() == [commit, f"{commit} with changes"]
    page = blacksmith.report(tmp_path / "out", format="html").partition("numbers come from")[2]
    rows = [re.findall("<td>(.*?)</td>", row) for row in re.findall("<tr><td>.*", page)]
    for launch, (row, run) in enumerate(zip(rows, runs.itertuples(), strict=True), 1):
        facts = [run.seed, run.outcome, run.selected_epoch, 3, run.run_id, run.weights_checksum]
        assert row == list(map(str, [*facts, run.data_digest, run.git_commit, launch]))
    assert "<span>label_smoothing:</span> 0.25" in page
    assert "blacksmith run '<sweep>'" in html.unescape(page)
    assert f"torch {torch.__version__.partition('+')[0]}" in page
    assert "<sweep>" not in page
    assert "hunter2" not in page

    client, parent, children = mirrored(tmp_path / "out")
    for run in (parent, *children):
        assert run.data.tags["mlflow.source.git.commit"] == commit
        assert run.data.tags["mlflow.source.git.repoURL"] == "https://example.org/paper.git"
        assert run.data.tags["mlflow.source.name"] == "blacksmith run '<sweep>'"
    (used,) = client.get_run(children[0].info.run_id).inputs.dataset_inputs
    assert (used.dataset.name, used.dataset.digest) == ("digits", runs["data_digest"][0])
    assert children[0].info.user_id == getpass.getuser()


def test_an_origin_holds_no_secret_and_needs_neither_git_nor_a_repository(tmp_path, monkeypatch):
    words = [
        "my.py",
        "--out",
        "s3://me:hunter2@bucket/a",
        "--api-key",
        "hunter2 2",
        "--token=hunter2",
    ]
    monkeypatch.setattr(sys, "argv", words)
    monkeypatch.chdir(tmp_path)
    origin = Origin.here()
    assert origin.command == "my.py --out s3://bucket/a --api-key *** --token=***"
    assert origin.commit is None
    monkeypatch.setenv("PATH", "")
    assert Commit.of(ROOT) is None


def test_a_gpu_s_readings_become_system_metrics(tmp_path, monkeypatch):
    for name, value in {"utilization": 80, "device_memory_used": 2e9, "power_draw": 3e5}.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, value=value: value)
    on_cuda = gpu.readings_of(torch.device("cuda"))
    assert gpu.readings_of(torch.device("cpu")) == {}
    monkeypatch.setattr("blacksmith.trainable.run.run.readings_of", lambda _: on_cuda)
    grid_without_ray({"base": tiny(epochs=1), "evaluate": []}, tmp_path)
    (child,) = mirrored(tmp_path)[2]
    assert {key: value for key, value in child.data.metrics.items() if "system/" in key} == {
        "system/gpu_0_utilization_percentage": 80,
        "system/gpu_0_memory_usage_megabytes": 2000,
        "system/gpu_0_power_usage_watts": 300,
    }


def stored(sweep):
    return SweepFolder.at(sweep).runs()


def contents_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_verify_passes_on_a_moved_sweep_and_writes_nothing(sweep):
    before = contents_of(sweep)
    done = command("verify", sweep, "--runs", 2)
    assert done.code == 0, done.out
    assert done.out.endswith("Checked the files of 4 runs, and tested 2 again. All holds.\n")
    assert len(re.findall("^ok .*: clean .*; pgd10 .*; cascade ", done.out, re.MULTILINE)) == 2
    assert contents_of(sweep) == before


@pytest.mark.parametrize(
    ("swapped", "cause"),
    [
        ("weights", "fails its checksum"),
        ("all but the tests", "tests are of other weights"),
        ("folders", "its folder holds the run"),
    ],
)
def test_verify_names_each_run_whose_weights_were_swapped(sweep, swapped, cause):
    first, second, *others = stored(sweep)
    one, other = (sweep / "runs" / run.entry.run_id for run in (first, second))
    if swapped == "weights":
        one, other = one / first.record.selected_weights.file.name, other
        other = other / second.record.selected_weights.file.name
    pairs = [(one, other)]
    if swapped == "all but the tests":
        pairs += [(one / name, other / name) for name in ("settings.json", "evaluations")]
    for a, b in pairs:
        a.rename(sweep / "aside")
        b.rename(a)
        (sweep / "aside").rename(b)
    done = command("verify", sweep, "--runs", 0)
    assert done.code == 1
    for run in (first, second):
        assert re.search(f"FAILED +{run.entry.name} .*{cause}", done.out)
    assert not any(run.entry.name in done.out for run in others)


def test_verify_finds_figures_and_data_that_no_longer_hold(sweep, monkeypatch):
    digits = sklearn.datasets.load_digits()
    digits.images = 16 - digits.images
    monkeypatch.setattr(sklearn.datasets, "load_digits", lambda: digits)
    done = command("verify", sweep, "--runs", 1)
    assert done.code == 1
    assert re.search("FAILED .*its data has changed.*; clean .*, where it was", done.out)


def test_verify_reads_the_last_release_s_sweeps(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-1-raced-search", tmp_path / "old")
    done = command("verify", next(folder.rglob("sweep.yaml")).parent, "--runs", 1)
    assert (done.code, done.out[:2]) == (0, "ok"), done.out + done.err
