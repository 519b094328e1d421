"""Tiny recipes, and ways to run the product as a user does."""

import contextlib
import io
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from blacksmith.common.settings.merging import merge
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store

ROOT = Path(__file__).parent.parent
BLACKSMITH = str(Path(sys.executable).with_name("blacksmith"))
TINY = {
    "data": {"name": "digits", "train_size": 96, "val_size": 32, "test_size": 40, "image_size": 8},
    "model": "small_cnn",
    "method": "fgsm_rs",
    "epsilon": 0.1,
    "epochs": 3,
    "batch_size": 32,
    "precision": "fp32",
    "probe": {"steps": 2, "gamma_images": 2},
}
# FGSM collapses on this in about ten epochs, and PGD-2 does not.
COLLAPSING = {
    "data": "digits",
    "model": "small_cnn",
    "method": "fgsm_at",
    "epsilon": 0.2,
    "epochs": 15,
    "batch_size": 64,
    "optimizer": {"lr": 0.2},
    "precision": "fp32",
}
GRID = {"base": TINY, "grid": {"method": ["fgsm_rs", "pgd2"]}, "seeds": [0, 1]}


def tiny(**changes):
    return merge(TINY, changes)


def open_run(folder, settings, assets=None, device="cpu"):
    from blacksmith.trainable.run.assets import Assets
    from blacksmith.trainable.run.run import Run
    from blacksmith.trainable.run.settings import parse_settings

    assets, run_folder = assets or Assets(), RunFolder(Store.at(folder))
    spec = assets.identify(parse_settings(settings))
    spec.describe_in(run_folder)
    return Run(spec.settings, run_folder, assets, device=device)


def finish(run):
    while not run.record.is_final:
        run.advance()
    return run.record


def last_weights(folder):
    """The bytes of a run's last weights."""
    run_folder = RunFolder(folder if isinstance(folder, Store) else Store.at(folder))
    return run_folder.load(run_folder.record().weights["last"].file)


class Finished(NamedTuple):
    code: int
    out: str
    err: str


def command(*arguments):
    """The `blacksmith` command, in this process."""
    from blacksmith.sweeps.cli import main

    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["blacksmith", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Finished(stop.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command always exits")


def start(*arguments, **options):
    """The `blacksmith` command, in a process of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([BLACKSMITH, *map(str, arguments)], **pipes | options)


def ended(process):
    out, err = process.communicate(timeout=900)
    return Finished(process.returncode, out, err)


def sweep_file(folder, name="sweep", **keys):
    from blacksmith.common.yaml_text import dump_yaml

    file = Path(folder) / f"{name}.yml"
    file.write_text(dump_yaml(keys))
    return file


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def grid_without_ray(keys, out, overrides=()):
    """A real grid's folder, trained and tested in this process, which saves Ray's start-up."""
    from blacksmith.sweeps.commands.results import write_results
    from blacksmith.sweeps.console import Console
    from blacksmith.sweeps.execution.evaluation import evaluate_here
    from blacksmith.sweeps.launch.opening import open_sweep
    from blacksmith.trainable.run.run import Run

    with open_sweep(keys, overrides, out=out) as sweep:
        assets = sweep.plan.assets
        for run in sweep.folder.runs():
            folder = sweep.state.folder(run.entry.run_id)
            finish(Run(assets.parse(run.settings), folder, assets, device="cpu"))
        attacks, launch = sweep.plan.sweep.attacks, sweep.state.launch
        evaluate_here(sweep.folder.runs(), attacks, assets, launch, Console())
        return write_results(sweep.folder, {})
