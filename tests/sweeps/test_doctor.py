"""`doctor` and `--estimate`, and what a machine without Ray can do."""

import re
import subprocess
import sys

import pytest

from blacksmith.sweeps.commands import dry_run
from blacksmith.trainable.checkup.pace import Pace
from tests.support import ROOT, command, free_port, sweep_file, tiny

WITHOUT_RAY = f"""
import sys
sys.modules.update(ray=None, mlflow=None, optuna=None)
sys.path.append({str(ROOT)!r})
import benchmarks.__main__
from tests.support import command, tiny
import blacksmith
blacksmith.train(tiny(epochs=1), out="run")
assert command("evaluate", "run", "--attacks", "fgsm").code == 0
done = command("doctor", "--out", "new/folder")
print(done.out)
sys.exit(done.code)
"""


@pytest.mark.slow
def test_doctor_passes_and_it_train_and_evaluate_need_no_ray_mlflow_or_optuna(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_RAY], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    checks = "storage tracking versions device methods attack resume speed".split()
    assert re.findall(r"^ok +(\w+)", done.stdout, re.M) == checks
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_each_failure_of_doctor_says_what_to_do(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "63")
    monkeypatch.setattr(
        "blacksmith.trainable.runtime.gpu.fault_of", lambda _: "the driver is too old"
    )
    uri = f"http://me:hunter2@127.0.0.1:{free_port()}"
    done = command("doctor", "--out", tmp_path / "file/out", "--tracking-uri", uri)
    assert done.code == 1
    assert re.search("FAILED +storage +cannot write .*Not a directory. Give --out", done.out)
    assert re.search("FAILED +tracking +MLflow at .*refused. Start that server", done.out)
    assert re.search("FAILED +device .*: the driver is too old. Install a driver", done.out)
    assert done.out.endswith("Failed: storage, tracking, device.\n")
    assert "hunter2" not in done.out


def hours_in(text):
    """Each line's figure, or the two ends of its range."""
    found = re.findall(r"([\d.]+(?: to [\d.]+)?) device hours", text)
    return [[float(end) for end in figures.split(" to ")] for figures in found]


def test_an_estimate_times_each_distinct_cell_and_downloads_and_writes_nothing(tmp_path):
    base = tiny(natural_epochs=1, batch_size=4) | {"data": {"name": "svhn", "image_size": 8}}
    file = sweep_file(tmp_path, base=base, grid={"epsilon": [0.1, 0.2]})
    done = command("run", file, "--out", tmp_path / "out", "--dry-run", "--estimate")
    assert done.code == 0, done.err
    assert done.err.count("timing ") == 1
    (training,), probes, tests, total = hours_in(done.out)
    assert training > 0
    assert probes[0] < probes[1]
    assert training + probes[1] + tests[1] == pytest.approx(total[1], abs=0.002)
    assert not (tmp_path / "out").exists()


def test_a_step_that_is_too_slow_for_a_cpu_is_timed_on_fewer_images(tmp_path, monkeypatch):
    monkeypatch.setattr("blacksmith.trainable.checkup.pace._LONGEST_CPU_STEP_SECONDS", 0)
    monkeypatch.setattr("blacksmith.trainable.checkup.pace._SECONDS", 1e-9)
    file = sweep_file(tmp_path, base=tiny(data={"augment": "cutmix"}), resources={"gpu": 0})
    done = command("run", file, "--out", tmp_path / "out", "--estimate")
    assert "batches of only 2 images were timed" in done.out


def test_an_estimate_s_sums_are_those_worked_out_by_hand(tmp_path, monkeypatch):
    pace = Pace(
        image_seconds=1e-3,
        natural_image_seconds=5e-4,
        pass_seconds=1e-4,
        fp32_pass_seconds=2e-4,
        memory_gib=4.0,
        weights_bytes=2**28,
        state_bytes=2**29,
        is_averaged=False,
        is_vit=False,
    )
    monkeypatch.setattr(dry_run, "measure_pace", lambda *_: pace)
    monkeypatch.setattr(dry_run.cost, "memory_of", lambda _: 24 * 2**30)
    base = {"data": "cifar10", "model": "small_cnn", "method": "n_fgsm", "epsilon": "8/255"}
    attacks = ["pgd50", {"name": "autoattack", "images": 1000}]
    file = sweep_file(tmp_path, base=base | {"natural_epochs": 2}, seeds=[0, 1], evaluate=attacks)
    text = command("run", file, "--out", tmp_path / "out", "--estimate", "--parallel", 1).out
    training = 2 * 49_000 * (30 * 1e-3 + 2 * 5e-4)
    confirming = 2 * 2 * (2 * 4 * 1000 + 1000 * 400) * 2e-4
    probes = 2 * 30 * 1000 * 1e-4, 2 * 30 * (1000 * 24 + 128 * 90) * 1e-4 + confirming
    first_passes = 2 * 4 * 21_000 * 2e-4
    tests = first_passes, first_passes + 2 * (10_000 * 100 * 1e-4 + 1000 * 9700 * 2e-4)
    expected = [[round(s / 3600, 3) for s in part] for part in ([training], probes, tests)]
    assert hours_in(text)[:3] == expected
    assert re.search(r"disk +2\.500 GiB", text)
    assert "GPU's memory: 4, with resources.gpu=0.25." in text
