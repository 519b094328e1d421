"""The MLflow UI on a sweep's own store."""

import os
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from sweeps.console import Console
from sweeps.storage.locking import driver_lock, has_driver, local_home
from sweeps.storage.sweep_folder import SweepFolder
from sweeps.tracking.mirror import Mirror
from sweeps.tracking.store import ENVIRONMENT, configure_mlflow, local_uri
from trainable.errors import InputError

HOST = "127.0.0.1"


def serve(location: str, port: int) -> int:
    """Runs until it is interrupted."""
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
            runs = folder.runs()
            is_done = all(run.record.outcome != "unfinished" for run in runs)
            Mirror(folder, None, console.warn).finish("FINISHED" if is_done else "KILLED", runs, {})
    uri = local_uri(local_home(folder.store))
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning"]
    environment = os.environ | ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    console.say(f"MLflow will be at http://{HOST}:{port} in a few seconds. Ctrl-C ends it.")
    with tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch:
        log = Path(scratch) / "server.log"  # it is shown only if the server ends by itself
        with log.open("wb") as output:
            server = psutil.Popen(
                command, cwd=scratch, env=environment, stdout=output, stderr=output
            )
        try:
            server.wait()
            console.say(
                f"error: MLflow's server has ended.\n{log.read_text(errors='replace')[-2000:]}"
            )
            return 1
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*server.children(recursive=True), server]:
                    process.kill()
