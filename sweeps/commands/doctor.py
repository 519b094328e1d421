"""`blacksmith doctor`: checks a machine or a cluster before days are spent on it."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from blacksmith.common.errors import InputError
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.tracking.store import configure_mlflow, open_client
from blacksmith.trainable.checkup.findings import CheckFailed, Finding, finding

_DEVICES = ("auto", "cpu", "cuda", "mps")
_STORAGE_ADVICE = "Give --out a folder that you may write in, or a bucket with its credentials"
_TRACKING_ADVICE = (
    "Start that server, or correct --tracking-uri or MLFLOW_TRACKING_URI. Without either, a sweep "
    "logs into a SQLite file of its own"
)


def doctor(
    out: str, address: str | None, tracking_uri: str | None, device: str, say: Callable[[str], None]
) -> bool:
    """Say each finding as it is made, and return whether all checks have passed."""
    if device not in _DEVICES:
        raise InputError(f"--device {device}: expected one of {', '.join(_DEVICES)}")
    address = address or os.environ.get("RAY_ADDRESS")
    uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    failed = []
    for item in _findings(out, address, uri, device):
        say(str(item))
        if isinstance(item, Finding) and not item.has_passed:
            failed.append(item.name)
    say(f"Failed: {', '.join(dict.fromkeys(failed))}." if failed else "All checks have passed.")
    return not failed


def _findings(
    out: str, address: str | None, uri: str | None, device: str
) -> Iterator[Finding | str]:
    """Yield every finding, with a heading before those of each node."""
    mark = f".doctor-{secrets.token_hex(4)}"
    with ExitStack() as cleanup:
        storage = finding("storage", partial(_check_storage, out, mark, cleanup), _STORAGE_ADVICE)
        yield storage
        yield finding("tracking", partial(_check_tracking, uri), _TRACKING_ADVICE)
        if address is None:
            from blacksmith.trainable.checkup.machine import check_machine

            yield from check_machine(device)
            return
        from blacksmith.sweeps.execution.ray_session import ray_session

        def join() -> str:
            cleanup.enter_context(ray_session(address))
            return f"joined {address}"

        advice = "Check the address, and that RAY_AUTH_TOKEN is the cluster's token"
        yield (cluster := finding("cluster", join, advice))
        if cluster.has_passed:
            from blacksmith.sweeps.execution.node_checks import check_nodes

            store = Store.at(out) if storage.has_passed else None
            yield from check_nodes(device, store, mark, Console())


def _check_storage(out: str, mark: str, cleanup: ExitStack) -> str:
    """Check the store, and leave `mark` there for the nodes. `cleanup` removes every trace."""
    store = Store.at(out)
    if store.is_local:
        folder = Path(store.path)
        for absent in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
            cleanup.callback(_quietly, absent.rmdir)
    content = secrets.token_bytes(1024)
    store.write(mark, content)
    cleanup.callback(_quietly, partial(store.delete, mark))
    if mark not in store.names() or store.read(mark) != content:
        raise CheckFailed(f"{store} does not give back a file that was written there")
    if not store.is_local:
        return f"{store} can be written and read"
    free = shutil.disk_usage(store.path).free / 2**30
    return f"{store} can be written and read, and has {free:,.0f} GiB free"


def _quietly(step: Callable[[], None]) -> None:
    with suppress(OSError):
        step()


def _check_tracking(uri: str | None) -> str:
    if uri is None:
        return "no server is named, so a sweep logs into a SQLite file of its own"
    configure_mlflow()
    try:
        open_client(uri).search_experiments(max_results=1)
    except Exception as error:  # MLflow's stores raise their own libraries' errors
        root: BaseException = error
        while cause := root.__cause__ or root.__context__:
            root = cause
        raise CheckFailed(f"MLflow at {uri} cannot be used: {root}") from None
    return f"MLflow at {uri} answers"
