"""Starts a private Ray on loopback, or joins a cluster."""

import gc
import json
import logging
import os
import secrets
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil

from blacksmith.common.errors import InputError
from blacksmith.common.storage.store import METADATA_SWITCH
from blacksmith.common.words import first_line, redacted
from blacksmith.sweeps.interrupts import children_spared_sigterm, handlers_kept
from blacksmith.trainable.runtime.graphs import EAGER_SWITCH
from blacksmith.trainable.runtime.hardware import usable_cpus

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
# Despite its name, this keeps Ray on loopback on Linux too. A cluster's nodes must not have it.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# At Ray's own niceness of 15, any other busy program starves the runs and spoils their times.
_NICENESS = {"RAY_worker_niceness": "0"}
# Tune gives its workers an environment of their own, so it cannot use those that Ray starts ahead.
_NO_IDLE_WORKERS = {"RAY_prestart_worker_first_driver": "0", "RAY_enable_worker_prestart": "0"}
_EMBEDDED = _LOOPBACK | _NICENESS | _NO_IDLE_WORKERS
_WORKER_SETUP = "blacksmith.sweeps.garbage.collect_rarely"
# In bytes.
_LONGEST_SOCKET_PATH = 107
_RAYS_PART_OF_THE_PATH = 68


@contextmanager
def ray_session(address: str | None = None) -> Iterator[bool]:
    """Within a `with` block, use a private Ray that listens on loopback alone and asks no host.

    With `address` or RAY_ADDRESS, it joins that cluster. A Ray that is already running is used as
    it is. The block gets whether the Ray is its own.
    """
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        is_own = address == "local"
        stack.enter_context(environment(_QUIET | _EMBEDDED if is_own else _QUIET))
        import ray

        from blacksmith.sweeps.execution import ray_private

        if ray.is_initialized():
            yield False
            return
        if is_own:
            _make_room_for_sockets(stack)
            stack.enter_context(ray_private.killed_without_sigterm())
        stack.enter_context(_own_processes_ended())
        # Workers get the driver's folder on their path, where a user's file may hide a library.
        empty = stack.enter_context(tempfile.TemporaryDirectory(prefix="blacksmith-"))
        if is_own:
            keep_to_this_machine(stack)
            options = {"include_dashboard": False, **_own_share(ray_private.counted_cpus())}
            options["runtime_env"] = {"worker_process_setup_hook": _WORKER_SETUP}
        else:
            options = {"runtime_env": _runtime_env()}
        if "RAY_AUTH_TOKEN" in os.environ:
            ray_private.forget_token()
        with (
            chdir(empty),
            children_spared_sigterm() if is_own else nullcontext(),
            handlers_kept(),
            ray_private.command_line_redacted(),
            warnings.catch_warnings(action="ignore"),
        ):
            try:
                ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                cause = first_line(error)
                raise InputError(redacted(f"cannot join Ray at {address}: {cause}")) from None
        yield is_own


def keep_to_this_machine(stack: ExitStack) -> None:
    """Keep the nodes that this process starts from asking any other host, until `stack` closes."""
    from blacksmith.sweeps.execution import ray_private

    token_file = os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token"
    if not Path(token_file).exists():  # or Ray would write one into the home folder
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    stack.enter_context(ray_private.loopback_only())
    stack.enter_context(ray_private.no_dashboard())


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables for a block. Afterwards the environment is as it was, whatever Ray has set."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _own_share(counted_cpus: int) -> dict[str, Any]:
    """Return the resources that Ray's own count of the machine would get wrong."""
    share = {"num_cpus": min(counted_cpus, usable_cpus())}
    # To CUDA, a negative id hides every GPU. Ray would count it as one.
    if os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("-"):
        share["num_gpus"] = 0
    return share


def _make_room_for_sockets(stack: ExitStack) -> None:
    # Ray keeps its sockets under TMPDIR, which batch systems make too long for a socket's path.
    room = _LONGEST_SOCKET_PATH - _RAYS_PART_OF_THE_PATH
    if "RAY_TMPDIR" not in os.environ and len(os.fsencode(os.environ.get("TMPDIR", ""))) > room:
        short = tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
        stack.enter_context(environment({"RAY_TMPDIR": stack.enter_context(short)}))


def _runtime_env() -> dict[str, Any]:
    """Ship this package to the workers, unless a submitted job ships modules."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    ours: dict[str, Any] = {"py_modules": [str(Path(__file__).parents[2])]}
    switches = [name for name in (METADATA_SWITCH, EAGER_SWITCH) if name in os.environ]
    if switches:
        ours["env_vars"] = {name: os.environ[name] for name in switches}
    # Ray refuses a field that both the job and its driver set.
    return {key: value for key, value in ours.items() if key not in (job.get("runtime_env") or {})}


def _shut_down() -> None:
    # Ray ends the process if another thread frees one of its handles while it shuts down.
    import ray

    gc.collect()
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def _own_processes_ended() -> Iterator[None]:
    """Shut Ray down after the block. It misses its workers, and what it was only just starting."""
    earlier = set(psutil.Process().children(recursive=True))
    try:
        yield
    finally:
        started = set(psutil.Process().children(recursive=True)) - earlier
        try:
            _shut_down()
        finally:
            for process in started:
                with suppress(psutil.Error):
                    if any("ray::" in word or "/ray/" in word for word in process.cmdline()):
                        process.kill()
