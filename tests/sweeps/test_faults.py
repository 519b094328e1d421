"""Drivers in processes of their own, which are killed, interrupted and cut off from MLflow."""

import contextlib
import json
import os
import random
import signal
import socket
import threading
import time

import psutil
import pytest

import blacksmith
from blacksmith.common.errors import InputError
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.storage.locking import driver_lock
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.tracking.mirror import Mirror
from tests.support import (
    ROOT,
    command,
    ended,
    free_port,
    grid_without_ray,
    start,
    sweep_file,
    tiny,
    wait_for,
)
from tests.sweeps.helpers import (
    alive,
    assert_mirrored,
    begun,
    end_all,
    faulty,
    mlflow_server,
    weights_by_id,
)


def family(driver):
    return psutil.Process(driver.pid).children(recursive=True)


@pytest.mark.slow
def test_interrupts_a_second_driver_and_a_kill(tmp_path):
    control, out = tmp_path / "control", tmp_path / "out"
    file = sweep_file(tmp_path, base=faulty(control, epochs=7), seeds=[0, 1], evaluate=["pgd2"])
    brief = "resources.notice_minutes=0.01"  # the held epoch would never end
    # A user's own modules, with our packages' names, must not get in the way.
    (tmp_path / "sweeps").mkdir()
    for name in ("analysis.py", "trainable.py", "sweeps/__init__.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")

    for epoch, number in ((1, signal.SIGINT), (2, signal.SIGTERM)):
        (control / f"hold-{epoch}").touch()
        driver = start("run", file, brief, "--out", out, cwd=tmp_path, process_group=0)
        wait_for(lambda epoch=epoch: epoch in [line[1] for line in begun(control)], "training")
        second = command("run", file, "--out", out)
        assert (second.code, "in use by another driver" in second.err) == (2, True)
        assert "sweep: running." in blacksmith.status(out)
        processes = family(driver)
        # A terminal sends Ctrl-C to Ray's processes too.
        (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
        done = ended(driver)
        assert done.code == 128 + number
        assert done.err.endswith("Run the same command again to resume.\n")
        assert "Traceback" not in done.err
        wait_for(lambda processes=processes: not alive(processes), "Ray to end", seconds=20)
        (control / f"hold-{epoch}").unlink()

    # Slurm gives its notice to every process of a job.
    (control / "hold-3").touch()
    driver = start("run", file, "--out", out, cwd=tmp_path, process_group=0)
    wait_for(lambda: [line[1] for line in begun(control)].count(3) == 2, "both runs")
    for process in (driver, *family(driver)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    wait_for(lambda: "SIGTERM" in driver.stderr.readline(), "the notice")
    (control / "hold-3").unlink()
    done = ended(driver)
    assert (done.code, done.err.count("\n")) == (143, 1), done.err
    assert [len(run.record.history) for run in SweepFolder.at(out).runs()] == [4, 4]

    driver = start("run", file, "--out", out, cwd=tmp_path)
    wait_for(lambda: 5 in [line[1] for line in begun(control)], "training")
    orphans = family(driver)
    driver.kill()
    try:
        driver.wait()
        assert "stopped" in blacksmith.status(out)
        assert ended(start("run", file, "--out", out, cwd=tmp_path)).code == 0
    finally:
        end_all(orphans)
    assert (
        len(begun(control)) <= 2 * 7 + 3 * 2 * 2
    )  # three times, two epochs in flight for each run
    assert_mirrored(out, out)


@pytest.mark.slow
def test_mlflow_that_hangs_or_is_down_holds_nothing_up_and_is_filled_in_later(
    tmp_path, monkeypatch
):
    port, out, file = free_port(), tmp_path / "out", sweep_file(tmp_path, base=tiny(), seeds=[0, 1])
    arguments = ["run", file, "--out", out, "--tracking-uri", f"http://me:hunter2@127.0.0.1:{port}"]
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
    with socket.create_server(("127.0.0.1", port)):  # takes requests, and never answers
        driver = start(*arguments)
        assert "mean ±" in driver.stdout.readline()
    done = ended(driver)
    assert done.code == 0
    assert done.err.count("MLflow at http://127.0.0.1") == 1
    assert "hunter2" not in done.err
    with mlflow_server(tmp_path / "server", port) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        for _ in range(2):
            assert command("run", file, "--out", out).code == 0
            assert_mirrored(uri, out)


def test_a_mirror_that_an_interrupt_leaves_behind_says_and_asks_no_more():
    folder, warnings = SweepFolder.at(ROOT / "tests/stored/format-1"), []
    with socket.create_server(("127.0.0.1", 0)) as server:
        earlier = set(threading.enumerate())
        mirror = Mirror(folder, f"http://127.0.0.1:{server.getsockname()[1]}", warnings.append)
        (thread,) = set(threading.enumerate()) - earlier
        mirror.changed(folder.runs()[0].entry)
        server.settimeout(300)
        with server.accept()[0]:  # its request fails only after the interrupt
            mirror.abandon()
        thread.join()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert warnings == []


def test_a_driver_on_another_machine_holds_the_folder_until_it_falls_silent(tmp_path):
    store = Store.at(tmp_path)
    beat = {"id": "00007xabc", "host": "elsewhere", "ended": False}
    store.write_json("launch.json", beat | {"time": time.time()})
    with pytest.raises(InputError, match="another driver, on elsewhere"), driver_lock(store):
        pass
    store.write_json("launch.json", beat | {"time": time.time() - 61})
    with driver_lock(store) as launch:
        assert launch.id.startswith("00008")


@pytest.mark.slow
def test_a_worker_that_always_dies_fails_its_run_also_under_a_long_tmpdir(tmp_path, monkeypatch):
    (long := tmp_path / ("t" * 100)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    file = sweep_file(tmp_path, base=faulty(tmp_path / "control"), seeds=[0, 1])
    (tmp_path / "control/fault-0-1").write_text("die")
    done = ended(start("run", file, "--out", tmp_path / "out"))
    assert done.code == 1
    assert "seed=0 failed: Its worker died 3 times in one epoch, perhaps out of memory" in done.err
    assert "seed=1: finished" in done.err
    assert "The actor died unexpectedly" in blacksmith.status(tmp_path / "out")


@pytest.mark.slow
def test_kills_at_random_moments_change_no_result(tmp_path, one_thread):
    # So little training between writes that many kills fall into one.
    control, out, chance = tmp_path / "control", tmp_path / "out", random.Random(0)
    base = faulty(control, epochs=25, data={"train_size": 8, "val_size": 4}, on_collapse="continue")
    file = sweep_file(tmp_path, base=base, seeds=[0, 1], evaluate=["pgd2"])
    for _ in range(3):
        goal, driver = len(begun(control)) + 2, start("run", file, "--out", out)
        wait_for(lambda goal=goal: len(begun(control)) >= goal, "training")
        processes = family(driver)
        time.sleep(chance.uniform(0, 0.5))
        end_all([driver, *processes])
        driver.wait()
    assert command("run", file, "--out", out).code == 0
    assert len(begun(control)) <= 2 * 25 + 3 * 2 * 2
    assert_mirrored(out, out)
    grid_without_ray(file, tmp_path / "calm")
    assert weights_by_id(out) == weights_by_id(tmp_path / "calm")


@pytest.mark.slow
def test_a_capture_that_spoils_or_kills_its_process_costs_no_run(tmp_path):
    control, out = tmp_path / "control", tmp_path / "out"
    file = sweep_file(tmp_path, base=faulty(control), seeds=[0, 1])
    for seed, fault in enumerate(["spoil the GPU in a capture", "die in a capture"]):
        (control / f"fault-{seed}-1").write_text(fault)
    assert command("run", file, "--out", out).code == 0
    runs = blacksmith.load(out).runs
    assert runs["outcome"].tolist() == ["finished", "finished"]
    assert runs["epochs_done"].tolist() == [3, 3]


def test_a_single_run_goes_on_without_graphs_after_its_process_was_spoilt(tmp_path):
    control = tmp_path / "control"
    settings = [f"{key}={json.dumps(value)}" for key, value in faulty(control).items()]
    (control / "fault-0-1").write_text("spoil the GPU in a capture")
    arguments = ["train", *settings, "evaluate=[]", "--out", tmp_path / "out"]
    assert "goes on from its last epoch" in ended(start(*arguments)).err
    assert command(*arguments).code == 0
