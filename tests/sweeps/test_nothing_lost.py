"""No default deletes what cannot be made again, or runs code that a folder brings along."""

import errno
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import blacksmith
from blacksmith.sweeps.launch.opening import open_sweep
from tests.support import command, grid_without_ray, tiny

KEYS = {"base": tiny(epochs=1, natural_epochs=1), "seeds": [0, 1], "evaluate": ["fgsm"]}
OWN = """import pathlib
from torch import nn

pathlib.Path({mark!r}).touch()

def Net(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))

def darken(model, images, labels, epsilon):
    return images - epsilon
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    grid_without_ray(KEYS, folder)
    return folder


@pytest.fixture
def sweep(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "sweep")


@pytest.fixture
def disk_with_room_for(monkeypatch):
    """A mock of a disk that takes so many bytes more, and then fails in the middle of a file."""
    write_bytes = Path.write_bytes

    def fill(room):
        def write(file, content):
            nonlocal room
            write_bytes(file, content[: max(0, room)])
            room -= len(content)
            if room < 0:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(Path, "write_bytes", write)

    return fill


def test_a_trained_run_goes_only_when_it_is_named(sweep):
    listed, unlisted = blacksmith.load(sweep).runs["run_id"]
    grid_without_ray(KEYS | {"seeds": [0]}, sweep)
    (sweep / "runs" / unlisted / "notes.txt").write_text("mine")
    assert unlisted in command("clean", sweep, "--yes").out
    blacksmith.load_model(sweep / "runs" / unlisted)

    assert command("clean", sweep, "--run", listed, "--yes").code == 2
    assert command("clean", sweep, "--run", unlisted, "--yes").code == 0
    assert [file.name for file in (sweep / "runs" / unlisted).iterdir()] == ["notes.txt"]


def test_clean_frees_only_its_own_files_also_on_a_full_disk(sweep, disk_with_room_for):
    blacksmith.train(tiny(epochs=1, evaluate=[]), out=sweep / "starts/mine")
    lookalike = f"{'0' * 16}-{'0' * 8}.safetensors"
    (sweep / "starts" / lookalike).write_text("mine")
    disk_with_room_for(0)
    assert "Freed" in command("clean", sweep, "--yes").out
    assert {path.name for path in (sweep / "starts").iterdir()} == {"mine", lookalike}


def test_the_parent_of_a_search_that_has_not_begun_is_kept(sweep):
    parent = sweep / "runs" / blacksmith.load(sweep).runs["run_id"][0]
    search = {"space": {"optimizer.lr": [0.1, 0.2]}}
    with open_sweep({"base": tiny(init=str(parent)), "search": search}, out=sweep):
        pass
    command("clean", sweep, "--yes")
    assert command("clean", sweep, "--run", parent.name, "--yes").code == 2
    blacksmith.load_model(parent)


def test_an_output_appears_whole_or_not_at_all(sweep, tmp_path, disk_with_room_for):
    export = ("export", sweep, tmp_path / "out/model", "--seed", 0)
    plot = ("plot", sweep, "--out", tmp_path / "figure.png")
    assert command(*plot).code == 0
    figure = (tmp_path / "figure.png").read_bytes()
    command("export", sweep, tmp_path / "measured", "--seed", 0)
    disk_with_room_for((tmp_path / "measured/model.pt").stat().st_size + 1000)
    for arguments in (export, plot, ("init", tmp_path / "out/new.yaml")):
        assert command(*arguments).code == 1
    assert (tmp_path / "figure.png").read_bytes() == figure
    assert not [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    disk_with_room_for(10**9)
    assert command(*export).code == 0


def test_python_reads_the_run_folders_as_the_command_does(sweep):
    shutil.rmtree(sweep / "runs" / blacksmith.load(sweep).runs["run_id"][1])
    assert set(blacksmith.summarize(sweep)["n"]) == {1}
    (sweep / "runs.parquet").unlink()
    assert blacksmith.load(sweep).runs["clean"].count() == 1


@pytest.fixture
def from_someone_else(tmp_path, monkeypatch):
    """A sweep with its own model and attack, on a machine that has never seen their file."""
    mark = tmp_path / "has-run"
    file = tmp_path / "own.py"
    file.write_text(OWN.format(mark=str(mark)))
    base = tiny(epochs=1, model={"name": "Net", "file": str(file)})
    keys = {"base": base, "evaluate": [{"name": "darken", "file": str(file)}]}
    run_id = grid_without_ray(keys, tmp_path / "sweep").runs["run_id"][0]
    mark.unlink()
    monkeypatch.setenv("BLACKSMITH_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setattr("blacksmith.trainable.user_code.registry._of_files", {})
    for name in [name for name in sys.modules if name.startswith("blacksmith_code_")]:
        monkeypatch.delitem(sys.modules, name)
    return tmp_path / "sweep", tmp_path / "sweep/runs" / run_id, mark


@pytest.mark.parametrize("is_file_there", [True, False])
def test_a_folder_s_code_runs_only_once_it_is_trusted(from_someone_else, tmp_path, is_file_there):
    sweep, run, mark = from_someone_else
    if not is_file_there:
        (tmp_path / "own.py").unlink()
    child = (f"init={run}", "method=natural", "epsilon=0.1", "epochs=1", "evaluate=[]")
    data = "data={name: digits, image_size: 8, val_size: 32, train_size: 32}"
    needing_code = [
        ("evaluate", run, "--attacks", "fgsm"),
        ("export", run, tmp_path / "exported"),
        ("train", *child, data, "--out", tmp_path / "child"),
        ("evaluate", sweep),
    ]
    assert [command(*arguments).code for arguments in needing_code] == [2] * 4
    with pytest.raises(blacksmith.InputError, match="blacksmith trust"):
        blacksmith.load_model(run)
    assert [command(name, sweep).code for name in ("report", "status", "trust")] == [0] * 3
    assert not mark.exists()
    assert [command(*arguments).code for arguments in needing_code] == [0] * 4
    assert mark.exists()


def test_changed_code_is_refused_before_it_runs(from_someone_else):
    _, run, mark = from_someone_else
    description = json.loads((run / "settings.json").read_text())
    description["model_code"]["files"]["own.py"] += "print('added')\n"
    (run / "settings.json").write_text(json.dumps(description))
    with pytest.raises(blacksmith.InputError, match="is not what the run"):
        blacksmith.load_model(run)
    assert not mark.exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_folder_s_program_is_code_too(tmp_path, monkeypatch):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(256, 10))
    torch.jit.trace(model, torch.zeros(2, 1, 16, 16)).save(tmp_path / "net.pt")
    settings = ("data=digits", "epsilon=0.1", "model.normalize=false", "--attacks=fgsm")
    assert command("evaluate", tmp_path / "net.pt", *settings, "--out", tmp_path / "out").code == 0
    blacksmith.load_model(tmp_path / "out")
    monkeypatch.setenv("BLACKSMITH_CACHE", str(tmp_path / "another cache"))
    with pytest.raises(blacksmith.InputError, match="blacksmith trust"):
        blacksmith.load_model(tmp_path / "out")
    blacksmith.trust(tmp_path / "out")
    blacksmith.load_model(tmp_path / "out")
