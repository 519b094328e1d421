"""The MLflow UI on a sweep's own store, or on one that holds several sweeps."""

import os
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from http.client import HTTPConnection
from pathlib import Path

import psutil

from blacksmith.common.errors import InputError
from blacksmith.sweeps.commands.results import bring_up_to_date
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.storage.locking import driver_lock, has_driver
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.sweep_file.stored_text import SWEEP_FILE, is_stored
from blacksmith.sweeps.tracking.first_page import first_page
from blacksmith.sweeps.tracking.mirror import Mirror
from blacksmith.sweeps.tracking.server import SCRIPT_VARIABLE
from blacksmith.sweeps.tracking.store import (
    ENVIRONMENT,
    SERVED_FOLDER,
    Place,
    configure_mlflow,
    local_uri,
    open_client,
    place_of,
)

HOST = "127.0.0.1"


def serve(locations: Sequence[str], port: int) -> int:
    """Serve MLflow's pages until the command is interrupted."""
    console = Console()
    folders = _sweeps_at(locations, console)
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"--port {port}: {os.strerror(error.errno or 0)}. Choose another"
        ) from None
    configure_mlflow()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    place = mirror_all(folders, console)
    console.say("Starting MLflow's server, which takes some seconds")
    uri = local_uri(place.home, folders[0].id)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += ["--artifacts-destination", (place.home / SERVED_FOLDER).as_uri()]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning", "--app-name", "blacksmith"]
    environment = os.environ | ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    page, environment[SCRIPT_VARIABLE] = _first_page(folders, place, uri)
    address = f"http://{HOST}:{port}/{page}"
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


def _sweeps_at(locations: Sequence[str], console: Console) -> list[SweepFolder]:
    """Open each sweep once. A folder that is no sweep stands for the sweeps in it."""
    folders = []
    for location in locations:
        try:
            folders.append(SweepFolder.at(location))
        except InputError:
            inside = sorted(Path(location).expanduser().glob(f"*/{SWEEP_FILE}"))
            stored = [file.parent for file in inside if is_stored(file.read_bytes())]
            if not stored:
                raise
            folders += map(SweepFolder.at, stored)
    by_id: dict[str, SweepFolder] = {}
    for folder in folders:
        if str((first := by_id.setdefault(folder.id, folder)).store) != str(folder.store):
            console.warn(f"{folder.store} is left out, since it began as a copy of {first.store}")
    return list(by_id.values())


def mirror_all(folders: Sequence[SweepFolder], console: Console) -> Place:
    """Fill the store that shows these sweeps. It may be behind, or they logged to a server."""
    place = place_of(folders)
    for folder in folders:
        if not place.is_shared and has_driver(folder.store):  # that launch keeps it up to date
            continue
        console.say(f"Bringing {folder.sweep.name} up to date in MLflow")
        with nullcontext() if place.is_shared else driver_lock(folder.store):
            mirror = Mirror(folder, None, console.warn, place)
            mirror.may_run_code = False
            bring_up_to_date(folder, mirror)
    return place


def _first_page(folders: Sequence[SweepFolder], place: Place, uri: str) -> tuple[str, str]:
    experiment = open_client(uri).get_experiment_by_name(place.experiment)
    if experiment is None:  # a launch has only just begun
        return "#/experiments?workflowType=machine_learning", ""
    return first_page(folders, experiment.experiment_id)


def _answers(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
