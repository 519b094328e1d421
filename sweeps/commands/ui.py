"""The MLflow UI on a sweep's own store."""

import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import psutil

from blacksmith.common.errors import InputError
from blacksmith.sweeps.commands.results import files_of_sweep
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.storage.frames import frames_of
from blacksmith.sweeps.storage.locking import driver_lock, has_driver, local_home
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.tracking.appearance import ranking_metric
from blacksmith.sweeps.tracking.mirror import Mirror
from blacksmith.sweeps.tracking.store import (
    ENVIRONMENT,
    SERVED_FOLDER,
    configure_mlflow,
    local_uri,
    open_client,
)

HOST = "127.0.0.1"


def serve(location: str, port: int) -> int:
    """Serve MLflow's pages until the command is interrupted."""
    folder = SweepFolder.at(location)
    console = Console()
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"--port {port}: {os.strerror(error.errno or 0)}. Choose another"
        ) from None
    configure_mlflow()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    if not has_driver(folder.store):  # the store may be behind, or the sweep logged to a server
        with driver_lock(folder.store):
            bring_up_to_date(folder, console.warn)
    home = local_home(folder.store)
    uri = local_uri(home, folder.id)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += ["--artifacts-destination", (home / SERVED_FOLDER).as_uri()]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning"]
    environment = os.environ | ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    address = f"http://{HOST}:{port}/{_page_of(folder, uri)}"
    with tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch:
        log = Path(scratch) / "server.log"  # it is shown only if the server ends by itself
        with log.open("wb") as output:
            server = psutil.Popen(
                command, cwd=scratch, env=environment, stdout=output, stderr=output
            )
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                console.say("MLflow is ready at this address. Ctrl-C ends it.")
                print(address, flush=True)
            server.wait()
            console.say(
                f"error: MLflow's server has ended.\n{log.read_text(errors='replace')[-2000:]}"
            )
            return 1
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*server.children(recursive=True), server]:
                    process.kill()


def bring_up_to_date(folder: SweepFolder, warn: Callable[[str], None]) -> None:
    """Mirror all that the folder holds into its own store."""
    runs = folder.runs()
    outcomes = {run.record.outcome for run in runs}
    status = (
        "KILLED" if "unfinished" in outcomes else "FAILED" if "failed" in outcomes else "FINISHED"
    )
    files = files_of_sweep(folder, frames_of(folder, runs))
    Mirror(folder, None, warn).finish(status, runs, files)


def _page_of(folder: SweepFolder, uri: str) -> str:
    """Return the page of the sweep's runs. By itself, MLflow opens those for language models."""
    experiment = open_client(uri).get_experiment_by_name(
        folder.sweep.experiment or folder.sweep.name
    )
    query = {"workflowType": "machine_learning"}
    if experiment is None:
        return f"#/experiments?{urlencode(query)}"
    # Under any order but the default one, the runs are not folded away under their parent.
    query |= {
        "orderByKey": f"metrics.`{ranking_metric(folder.sweep.attacks)}`",
        "orderByAsc": "false",
    }
    return f"#/experiments/{experiment.experiment_id}/runs?{urlencode(query)}"


def _answers(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
