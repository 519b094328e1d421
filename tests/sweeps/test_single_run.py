"""`train`, and `evaluate` on its folder. Neither needs Ray."""

import json
import shutil

import pandas as pd
import pytest
from PIL import Image

import blacksmith
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.execution import evaluation
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.evaluation import results
from tests.support import command, tiny
from tests.sweeps.helpers import faulty

pytestmark = pytest.mark.plots


@pytest.fixture
def folder(tmp_path):
    blacksmith.train(tiny(seed=1), out=tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def measured(monkeypatch):
    chunks, measure = [], evaluation.Tester.measure

    def noting(tester, folder, chunk):
        chunks.append(chunk)
        measure(tester, folder, chunk)

    monkeypatch.setattr(evaluation.Tester, "measure", noting)
    return chunks


def stored(folder):
    return results.stored_results(SweepFolder.at(folder).runs()[0].folder)


def test_train_writes_both_frames(folder):
    loaded = blacksmith.load(folder)
    (run,) = loaded.runs.to_dict("records")
    assert (run["dataset"], run["method"], run["seed"], run["outcome"]) == (
        "digits",
        "fgsm_rs",
        1,
        "finished",
    )
    assert run["clean"] >= run["pgd10"] >= run["worst_case"]
    assert loaded.epochs["epoch"].tolist() == [0, 1, 2]
    assert run["train_seconds"] == pytest.approx(loaded.epochs["train_seconds"].sum())


@pytest.mark.parametrize("format", ["terminal", "markdown", "latex", "csv", "html"])
def test_a_run_that_failed_before_any_epoch_is_reported_in_every_format(tmp_path, format):
    settings = faulty(tmp_path / "control")
    (tmp_path / "control/fault-0-0").write_text("raise")
    (cause,) = blacksmith.train(settings, out=tmp_path / "run").failures.values()
    assert cause == "ZeroDivisionError: a bug in the method"
    done = command("report", tmp_path / "run", "--format", format)
    assert done.code == 0
    assert format == "csv" or "1F" in done.out


def test_a_sigterm_lets_the_epoch_end_and_be_stored(tmp_path):
    control = tmp_path / "control"
    settings = [f"{key}={json.dumps(value)}" for key, value in faulty(control).items()]
    (control / "fault-0-1").write_text("be pre-empted")
    assert command("train", *settings, "--out", tmp_path / "out").code == 143
    assert len(SweepFolder.at(tmp_path / "out").runs()[0].record.history) == 2


def test_train_overwrites_nothing_that_is_not_its_own(folder, tmp_path):
    words = [f"{key}={value}" for key, value in tiny().items()]
    assert "other settings" in command("train", *words, "--out", folder).err
    (tmp_path / "mine.safetensors").touch()
    assert command("train", *words, "--out", tmp_path).code == 2
    assert (tmp_path / "mine.safetensors").exists()


def test_evaluate_adds_columns_and_measures_nothing_twice(folder, measured):
    flags = ["--attacks", "pgd10,fgsm", "--epsilon", "0.05,0.1"]
    assert command("evaluate", folder, *flags).code == 0
    assert sorted((c.attack.name, c.attack.epsilon) for c in measured) == [
        ("fgsm", 0.05),
        ("fgsm", 0.1),
        ("pgd10", 0.05),
    ]
    command("evaluate", folder, *flags)
    assert len(measured) == 3
    command("evaluate", folder, "--attacks", "pgd10", "--weights", "last", "--images", "9")
    run = pd.read_parquet(folder / "runs.parquet").iloc[0]
    assert run["pgd10@0.05"] >= run["pgd10"]
    assert (run["pgd10_images"], run["pgd10 (last weights)_images"]) == (40, 9)
    assert stored(folder)[1].details["torch"]


def test_an_evaluation_stopped_halfway_ends_with_the_same_flags(folder, measured, monkeypatch):
    monkeypatch.setattr("blacksmith.trainable.evaluation.chunks.QUICK_CHUNK", 10)
    whole = shutil.copytree(folder, folder.with_name("whole"))
    blacksmith.evaluate(whole, ["pgd3x2"])
    count, measure = len(measured), evaluation.Tester.measure

    def interrupted(*arguments):
        if len(measured) == count + 2:
            raise KeyboardInterrupt
        measure(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(evaluation.Tester, "measure", interrupted)
        with pytest.raises(KeyboardInterrupt):
            blacksmith.evaluate(folder, ["pgd3x2"])
    blacksmith.evaluate(folder, ["pgd3x2"])
    assert len(measured) == 2 * count
    assert stored(folder) == stored(whole)


def test_three_classes_pass_apgd_and_changed_data_is_refused(tmp_path):

    for number in range(60):
        (tmp_path / f"data/{number % 3}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 90 * (number % 3) + number // 3).save(
            tmp_path / f"data/{number % 3}/{number}.png"
        )
    data = {"name": "folder", "path": tmp_path / "data"}
    blacksmith.train(tiny() | {"data": data, "evaluate": ["apgd"]}, out=tmp_path / "run")
    assert "apgd-ce + apgd-dlr, for 3 classes" in " ".join(
        command("report", tmp_path / "run").out.split()
    )
    (tmp_path / "data/0/0.png").unlink()
    assert "has changed since" in command("evaluate", tmp_path / "run", "--attacks", "fgsm").err


def test_all_chunks_of_the_same_weights_read_them_once(folder, measured, monkeypatch):
    monkeypatch.setattr("blacksmith.trainable.evaluation.chunks.QUICK_CHUNK", 10)
    read, names = Store.read, []
    monkeypatch.setattr(Store, "read", lambda store, name: names.append(name) or read(store, name))
    blacksmith.evaluate(folder, ["pgd3", "fgsm"])
    assert len(measured) == 8
    assert len([name for name in names if name.endswith(".safetensors")]) == 1


COLUMNS = ["clean", "pgd10", "worst_case"]


def test_a_retrained_run_keeps_no_result_of_its_old_weights(tmp_path):
    settings = faulty(tmp_path / "control")
    old = blacksmith.train(settings | {"evaluate": ["pgd10", "fgsm"]}, out=tmp_path / "run").runs
    for file in (tmp_path / "run").glob("*.safetensors"):
        file.unlink()
    (tmp_path / "control/fault-0-0").write_text("forget")
    (tmp_path / "control/fault-0-2").write_text("forget")
    retrained = blacksmith.train(settings, out=tmp_path / "run").runs
    fresh = blacksmith.train(settings, out=tmp_path / "fresh").runs
    assert retrained[COLUMNS].equals(fresh[COLUMNS])
    assert not retrained[COLUMNS].equals(old[COLUMNS])
    assert "fgsm" not in retrained


def test_a_smaller_test_never_displaces_a_larger_one(tmp_path):
    small = blacksmith.train(tiny(evaluate=[{"name": "pgd10", "images": 10}]), out=tmp_path).runs
    full = blacksmith.evaluate(tmp_path, ["pgd10"]).runs
    assert (small["pgd10_images"][0], full["pgd10_images"][0]) == (10, 40)
    assert command("evaluate", tmp_path, "--attacks", "pgd10", "--images", "20").code == 0
    again = blacksmith.evaluate(tmp_path, [{"name": "pgd10", "images": 5}]).runs
    assert again.equals(full)
