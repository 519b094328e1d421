"""What the tests of whole sweeps share."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from blacksmith.sweeps.commands.ui import mirror_all
from blacksmith.sweeps.storage.locking import sqlite_uri
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.tracking.store import ENVIRONMENT
from tests.support import is_listening, last_weights, tiny, wait_for


def faulty(control, **changes):
    control.mkdir(exist_ok=True)
    file = str(Path(__file__).with_name("faulty_method.py"))
    return tiny(method={"name": "faulty", "file": file, "control": str(control)}, **changes)


def begun(control):
    """The seed, epoch and process of each epoch that was begun."""
    log = control / "begun"
    lines = log.read_text().splitlines() if log.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def weights_by_id(location):
    return {
        run.entry.run_id: last_weights(run.folder.store) for run in SweepFolder.at(location).runs()
    }


def tracked(location, name):
    """MLflow's client, the sweep's parent run, and its children."""
    from mlflow import MlflowClient

    client = MlflowClient(
        location if isinstance(location, str) else sqlite_uri(location / "mlflow.db")
    )
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    (parent,) = [run for run in runs if "blacksmith.run_id" not in run.data.tags]
    return client, parent, [run for run in runs if run is not parent]


def mirrored(folder, warn=pytest.fail):
    """Do what `blacksmith ui` does before it starts its server, and return what `tracked` does."""
    stored = SweepFolder.at(folder)
    place = mirror_all([stored], SimpleNamespace(say=print, warn=warn))
    return tracked(folder, place.experiment)


def assert_mirrored(location, folder):
    """One MLflow run for each run, with no gap or repeat in its curve."""
    stored = SweepFolder.at(folder)
    client, parent, children = tracked(location, stored.sweep.name)
    runs = {run.entry.run_id: run for run in stored.runs()}
    assert sorted(child.data.tags["blacksmith.run_id"] for child in children) == sorted(runs)
    for child in children:
        record = runs[child.data.tags["blacksmith.run_id"]].record
        curve = client.get_metric_history(child.info.run_id, "val_pgd")
        expected = [(row["epoch"], row["val_pgd"]) for row in record.history]
        assert sorted((point.step, point.value) for point in curve) == expected
        fine = client.get_metric_history(child.info.run_id, "alignment_fine")
        parts = [part for epoch in record.alignment_parts.values() for part in epoch]
        expected = [part for part in parts if part is not None]
        assert [point.value for point in sorted(fine, key=lambda point: point.step)] == expected
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert child.data.tags["outcome"] == record.outcome
        assert child.info.status != "RUNNING"


def end_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def alive(processes):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return [process for process in processes if is_alive(process)]


@contextlib.contextmanager
def mlflow_server(folder, port):
    folder.mkdir(exist_ok=True)
    arguments = ["--backend-store-uri", sqlite_uri(folder / "server.db"), "--workers", "1"]
    arguments += ["--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = psutil.Popen(
        [sys.executable, "-m", "mlflow", "server", *arguments],
        cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
    )  # fmt: skip
    try:
        wait_for(lambda: is_listening(port), "the MLflow server")
        yield f"http://127.0.0.1:{port}"
    finally:
        end_all([*server.children(recursive=True), server])
        server.wait()
