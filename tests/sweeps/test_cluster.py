import contextlib
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from packaging.requirements import Requirement

import blacksmith
from blacksmith.common.yaml_text import load_yaml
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
from tests.sweeps.helpers import assert_mirrored, begun, faulty, mlflow_server, weights_by_id


def test_cluster_yaml_is_valid_pinned_and_closed():
    from ray.autoscaler._private.util import prepare_config, validate_config

    text = (ROOT / "cluster.yaml").read_text()
    config = prepare_config(load_yaml(text, "cluster.yaml"))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert not any(
        word in str(config) for word in ("0.0.0.0", "IpPermissions", "ray-wheels/latest")
    )
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (ray,) = [Requirement(line) for line in required if line.startswith("ray")]
    for image in ("head_image", "worker_image"):
        version, python, _ = config["docker"][image].partition(":")[2].split("-")
        assert (version in ray.specifier, python) == (True, "py311")
        assert f"=={version}" in config["setup_commands"][0]


def test_the_head_may_launch_workers_and_their_gpus_must_work():
    text = (ROOT / "cluster.yaml").read_text()
    config = load_yaml(text, "cluster.yaml")
    for kind in config["available_node_types"].values():
        assert {"IamInstanceProfile", "ImageId"} <= set(kind["node_config"])
    assert len(re.findall(r"(ImageId|IamInstanceProfile): .* # CHANGE", text)) == 4
    assert "device='cuda'" in config["worker_setup_commands"][0]
    policy = re.search(r"```json\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.S)[1]
    (passing,) = [s for s in json.loads(policy)["Statement"] if s["Action"] == "iam:PassRole"]
    assert passing["Resource"].endswith(":role/blacksmith-worker")


@contextlib.contextmanager
def nodes_from(monkeypatch, script, *arguments):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    with subprocess.Popen(
        [sys.executable, "-P", ROOT / "tests/sweeps" / script, *map(str, arguments)],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=os.sep,
    ) as cluster:  # fmt: skip
        yield cluster.stdout.readline().strip(), cluster


@pytest.mark.slow
def test_a_grid_survives_a_node_kill_and_a_driver_kill(tmp_path, monkeypatch, bucket, one_thread):
    control = tmp_path / "control"
    # Large enough for the cache, which the driver does not share with the second node.
    images = np.random.default_rng(0).integers(256, size=(6000, 32, 32, 3), dtype="u1")
    np.savez(tmp_path / "large.npz", x_train=images, y_train=np.arange(6000) % 10)
    data = {"name": "npz", "path": "large.npz", "image_size": 8}
    base = faulty(control, epochs=10, average_decay=0.9)
    base["data"] = base["data"] | data
    monkeypatch.setenv("BLACKSMITH_CACHE", str(tmp_path / "node"))
    grid = {"optimizer.lr": [0.1, 0.2]}
    file = sweep_file(tmp_path, base=base, seeds=[0, 1], grid=grid, evaluate=["pgd10"])
    (control / "slow").touch()
    with (
        nodes_from(monkeypatch, "two_nodes.py", 0) as (address, cluster),
        mlflow_server(tmp_path / "mlflow", free_port()) as uri,
    ):
        monkeypatch.setenv("BLACKSMITH_CACHE", str(tmp_path / "driver"))
        arguments = ["run", file, "--out", bucket, "--address", address, "--tracking-uri", uri]
        driver = start(*arguments)
        wait_for(lambda: len(begun(control)) >= 15, "training")
        driver.kill()
        driver.wait()
        earlier, driver = {line[2] for line in begun(control)}, start(*arguments)
        (control / "hold-9").touch()
        wait_for(lambda: len({line[2] for line in begun(control)} - earlier) == 2, "both nodes")
        print(file=cluster.stdin, flush=True)
        assert cluster.stdout.readline() == "killed\n"
        (control / "hold-9").unlink()
        done = ended(driver)
        assert done.code == 0, done.err
        assert done.out == command("report", bucket).out  # with no word of Ray's on the dead node
        assert_mirrored(uri, bucket)
    assert len(begun(control)) <= 4 * 10 + (2 + 1) * 2
    (copy,), (original,) = ((tmp_path / n).rglob("training.bytes") for n in ("node", "driver"))
    assert copy.read_bytes() == original.read_bytes()

    (control / "slow").unlink()
    grid_without_ray(file, tmp_path / "calm")
    assert weights_by_id(bucket) == weights_by_id(tmp_path / "calm")
    shaken, calm = (blacksmith.load(source) for source in (bucket, tmp_path / "calm"))
    assert shaken.runs[["clean", "pgd10"]].equals(calm.runs[["clean", "pgd10"]])
    assert shaken.epochs[["epoch", "val_pgd"]].equals(calm.epochs[["epoch", "val_pgd"]])


@pytest.mark.slow
def test_a_job_that_is_granted_a_gpu_which_does_not_work_fails_and_doctor_says_so(
    tmp_path, monkeypatch
):
    file = sweep_file(tmp_path, base=tiny(), resources={"cpu": 0.5, "gpu": 0.5})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "63")  # so that no real GPU answers
    with nodes_from(monkeypatch, "two_nodes.py", 1) as (address, _):
        # As `ray job submit` starts a driver. Its own server asks cloud metadata addresses.
        job = {"runtime_env": {"env_vars": {"AWS_EC2_METADATA_DISABLED": "true"}}, "metadata": {}}
        given = {"RAY_ADDRESS": address, "RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job)}
        done = ended(start("run", file, "--out", tmp_path / "out", env=os.environ | given))
        checked = command("doctor", "--address", address, "--out", tmp_path / "out")
    unusable = f"{socket.gethostname()} should compute on a GPU, but torch .*, built .*, cannot: "
    assert done.code == 1
    assert re.search(f"seed=0 failed: {unusable}", done.err)
    assert checked.code == 1
    assert re.search(f"1 CPUs with 1 GPUs:\n.*\nFAILED +device +{unusable}", checked.out)
    assert checked.out.count("sees the driver's file") == 2


@pytest.mark.slow
def test_a_cluster_grows_from_no_worker_and_the_sweep_says_what_it_waits_for(tmp_path, monkeypatch):
    file = sweep_file(tmp_path, base=tiny(), seeds=[0, 1], evaluate=["pgd2"])
    with nodes_from(monkeypatch, "growing_cluster.py", tmp_path) as (address, cluster):
        driver = start("run", file, "--out", tmp_path / "out", "--address", address)
        said = ""
        while "waiting" not in said and (line := driver.stderr.readline()):
            said += line
        print(file=cluster.stdin, flush=True)
        done = ended(driver)
    assert "add resources.gpu=1" in said
    assert "a run of cpu 1 and gpu 0. The live nodes have 0 CPUs with 0 GPUs" in said
    assert done.code == 0, said + done.err
    assert blacksmith.load(tmp_path / "out").runs["pgd2"].notna().tolist() == [True, True]
