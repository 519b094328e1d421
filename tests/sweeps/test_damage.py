"""Nothing of the user's is touched, and damage stays with the file that has it."""

import io
import os
import random
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import blacksmith
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.storage.sweep_folder import StoredCell, SweepFolder
from tests.support import command, sweep_file, tiny
from tests.sweeps.helpers import assert_mirrored, begun, faulty

pytestmark = pytest.mark.usefixtures("local_ray")
BASE = tiny(epochs=2)
SWEEPS = {
    "grid": {
        "base": BASE,
        "seeds": [0, 1],
        "grid": {"loss": {"plain": {}, "smooth": {"label_smoothing": 0.1}}},
    },
    "search": {
        "base": BASE,
        "search": {
            "candidates": 5,
            "space": {"optimizer.lr": {"low": 1e-3, "high": 0.3, "log": True}},
        },
        "asha": {"quorum": 1},
    },
}
HARM = {
    "cut short": lambda content, chance: content[: chance.randrange(len(content))],
    "emptied": lambda content, chance: b"",
    "overwritten": lambda content, chance: chance.randbytes(len(content)),
    "deleted": lambda content, chance: None,
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, local_ray):
    root = tmp_path_factory.mktemp("finished")
    launch(root, "grid")
    return root


@pytest.fixture(scope="module")
def searched(finished):
    launch(finished, "search")


def launch(root, name):
    assert command("run", sweep_file(root, name, **SWEEPS[name]), "--out", root / name).code == 0


@pytest.fixture
def grid(finished, tmp_path):
    return shutil.copytree(finished / "grid", tmp_path / "grid")


def table(folder):
    done = command("report", folder, "--format", "csv")
    assert done.code == 0, done.err
    return pd.read_csv(io.StringIO(done.out)).query("metric in ['clean', 'pgd10']")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def harm_and_restore(finished, name, file, harm, copy, chance):
    expected = table(finished / name)
    shutil.copytree(finished / name, copy)
    target = copy / file.relative_to(finished / name)
    damaged = HARM[harm](target.read_bytes(), chance)
    target.unlink()
    if damaged is not None:
        target.write_bytes(damaged)
    what = f"{file.relative_to(finished)}, {harm}"

    assert command("status", copy).code == 0, what
    counted = [frame.query("metric == 'clean'")["n"].sum() for frame in (expected, table(copy))]
    assert counted[0] - counted[1] <= 1, what
    done = command("run", finished / f"{name}.yml", "--out", copy)
    assert (done.code, "behind" in done.err) == (0, False), f"{what}: {done.err}"
    assert table(copy).equals(expected), what
    assert "amaged" not in command("status", copy).out, what
    shutil.rmtree(copy)


def files_of(folder):
    files = sorted(file for file in folder.rglob("*") if file.is_file() and file.stat().st_size)
    return [file for file in files if "mlartifacts" not in file.parts]


def kind_of(file, folder):
    *folders, name = file.relative_to(folder).parts
    stem = "" if folders == ["asha"] else name.partition("-")[0]
    return (*folders[:1], *folders[2:], stem)


@pytest.mark.slow
@pytest.mark.usefixtures("searched")
@pytest.mark.parametrize("name", SWEEPS)
def test_damage_to_any_kind_of_file_loses_at_most_one_run(finished, tmp_path, name):
    chance, by_kind = random.Random(1), {}
    for file in files_of(finished / name):
        by_kind.setdefault(kind_of(file, finished / name), []).append(file)
    for kind, files in by_kind.items():
        if name == "grid" or kind[0] in ("search", "asha"):
            harm = chance.choice(list(HARM))
            harm_and_restore(finished, name, chance.choice(files), harm, tmp_path / "copy", chance)


def test_an_axis_named_as_a_result_is_an_axis(finished):
    assert table(finished / "grid")["loss"].tolist() == ["plain"] * 2 + ["smooth"] * 2


@pytest.mark.parametrize("pattern", ["evaluations/results.json", "manifest-*", "raw-0001-*"])
def test_a_damaged_run_is_named(grid, pattern):
    run = SweepFolder.at(grid).runs()[1]
    (file,) = (grid / "runs" / run.entry.run_id).glob(pattern)
    os.truncate(file, 20)
    for words in (["status"], ["report"]):
        done = command(*words, grid)
        assert done.code == 0
        assert f"plain seed=1 ({run.entry.run_id})" in " ".join(done.out.split())


def test_a_changed_digit_is_no_result(grid):
    expected = table(grid)
    file = next(grid.glob("runs/*/evaluations/results.json"))
    file.write_text(file.read_text().replace('"accuracy": 0.', '"accuracy": 1.'))
    assert table(grid).equals(expected)
    assert "fails its checksum" in command("status", grid).out


def test_a_deleted_run_is_shown_as_missing(grid):
    shutil.rmtree(grid / "runs" / SweepFolder.at(grid).runs()[0].entry.run_id)
    assert "1 missing" in command("status", grid).out
    assert " 1/2 " in next(
        line for line in command("report", grid).out.splitlines() if "1M" in line
    )


@pytest.mark.slow
@pytest.mark.usefixtures("searched")
@pytest.mark.parametrize("outcome", ["finished", "pruned"])
def test_a_candidate_that_is_trained_again_meets_the_same_decision(finished, tmp_path, outcome):
    folder = shutil.copytree(finished / "search", tmp_path / "search")
    before = {run.entry.run_id: run.record.outcome for run in SweepFolder.at(folder).runs()}
    searched = [run for run in SweepFolder.at(folder).runs() if run.entry.role == "search"]
    lost = next(run for run in searched if run.record.outcome == outcome)
    shutil.rmtree(folder / "runs" / lost.entry.run_id)
    assert "1 missing" in command("status", folder).out
    blacksmith.run(finished / "search.yml", out=folder)
    assert {run.entry.run_id: run.record.outcome for run in SweepFolder.at(folder).runs()} == before
    assert_mirrored(folder, folder)


def test_a_stored_sweep_file_that_was_cut_short_still_asks_for_every_run(grid):
    text = (grid / "sweep.yaml").read_text()
    (grid / "sweep.yaml").write_text(text.partition("grid:")[0])
    assert "4 runs" in command("run", grid, "--dry-run").out


@pytest.mark.parametrize("name", ["report.html", "runs.parquet", "launch.json", "mlflow.db"])
def test_a_user_s_file_is_never_overwritten(finished, tmp_path, name):
    (tmp_path / name).write_text("mine")
    done = command("run", finished / "grid.yml", "--out", tmp_path)
    assert (done.code, name in done.err) == (2, True)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_single_run_overwrites_no_file_either(tmp_path):
    (tmp_path / "epochs.parquet").write_text("mine")
    assert command("train", *(f"{k}={v}" for k, v in BASE.items()), "--out", tmp_path).code == 2
    assert contents(tmp_path) == {tmp_path / "epochs.parquet": b"mine"}


@pytest.mark.slow
def test_unrelated_files_may_lie_beside_a_sweep_and_in_its_runs(tmp_path):
    (tmp_path / "runs/tensorboard").mkdir(parents=True)
    (tmp_path / "runs/tensorboard/events").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    run = tmp_path / "runs" / blacksmith.run({"base": BASE}, out=tmp_path).runs["run_id"][0]
    next(run.glob("manifest-*")).unlink()
    for name in ("weights.safetensors", "manifest-of-mine.json"):
        (run / name).write_text("mine")
    assert blacksmith.run({"base": BASE}, out=tmp_path).runs["outcome"].tolist() == ["finished"]
    assert list(contents(tmp_path).values()).count(b"mine") == 4


def test_a_search_that_was_stopped_before_its_first_candidate_goes_on(tmp_path):
    for _ in range(2):
        with blacksmith.open_sweep(SWEEPS["search"], out=tmp_path) as sweep:
            assert not sweep.queue.is_done()


def test_another_sweep_s_folder_is_refused_but_a_renamed_sweep_resumes(grid, tmp_path):
    before = contents(grid)
    done = command("run", sweep_file(tmp_path, "other", base=tiny(epochs=1)), "--out", grid)
    assert (done.code, "holds the sweep 'grid'" in done.err) == (2, True)
    assert contents(grid) == before
    assert (
        command("run", sweep_file(tmp_path, "renamed", **SWEEPS["grid"]), "--out", grid).code == 0
    )


@pytest.mark.slow
def test_a_stalled_run_is_tried_again(tmp_path):
    control = tmp_path / "control"
    file = sweep_file(tmp_path, base=faulty(control), resources={"stall_minutes": 0.1})
    (control / "fault-0-1").write_text("hang once")
    done = command("run", file, "--out", tmp_path / "out")
    assert done.code == 0
    assert "is tried again. It made no progress for 0.1 minutes" in done.err
    assert [epoch for _, epoch, _ in begun(control)] == [0, 1, 1, 2]


def test_a_sweep_at_the_limit_reads_its_own_file(grid):
    earlier = SweepFolder.at(grid)
    cells = [StoredCell(name=f"{n} " + "long name " * 25, runs="a b") for n in range(20_000)]
    SweepFolder.write(earlier.store, earlier.sweep, cells, {}, earlier)
    assert (grid / "sweep.yaml").stat().st_size > 4 * 2**20
    assert SweepFolder.at(grid).cells == cells
    assert "4 runs" in command("run", grid, "--dry-run", "--out", grid / "elsewhere").out


def test_a_torn_read_of_any_file_in_a_bucket_is_read_again(tmp_path):
    disk = Store.at(tmp_path).filesystem

    class ReplacedWhileRead:
        get_file_info = disk.get_file_info

        def open_input_stream(self, path, compression):
            size = disk.get_file_info(path).size
            (tmp_path / "sweep.yaml").write_bytes(b"seeds: [0, 1]")
            return io.BytesIO(b"seeds: [0, 1]"[:size])

    (tmp_path / "sweep.yaml").write_bytes(b"seeds: [0]")
    assert Store(ReplacedWhileRead(), str(tmp_path), "s3://").read("sweep.yaml") == b"seeds: [0, 1]"


def test_several_processes_may_open_one_new_sqlite_store(tmp_path):
    script = (
        "import sys\nfrom blacksmith.sweeps.tracking.store import configure_mlflow, open_client\n"
        "configure_mlflow()\nimport mlflow.store.tracking.sqlalchemy_store\n"
        "print(flush=True)\ninput()\nopen_client(sys.argv[1]).create_experiment(sys.argv[2])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
    uri = f"sqlite:///{tmp_path}/shared.db"
    drivers = [subprocess.Popen([sys.executable, "-c", script, uri, n], **pipes) for n in "abc"]
    for driver in drivers:
        driver.stdout.readline()
    for driver in drivers:
        driver.stdin.write(b"\n")
        driver.stdin.flush()
    assert [driver.wait(timeout=300) for driver in drivers] == [0, 0, 0]
