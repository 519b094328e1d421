"""A sweep's lock, which admits one driver at a time, and the SQLite files beside it."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from blacksmith.common.errors import InputError, StorageError
from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.launch import Launch, last_heartbeat
from blacksmith.common.storage.store import Store, cache_folder

_BEAT_SECONDS = 15
_SILENT_SECONDS = 60  # after which a driver on another machine is taken to be dead


def local_home(store: Store) -> Path:
    """Return where a sweep's SQLite files and its lock lie, which a bucket cannot hold."""
    return Path(store.path) if store.is_local else cache_folder() / "sweeps" / digest(str(store))


@contextmanager
def driver_lock(store: Store) -> Iterator[Launch]:
    """Hold the folder for one launch, and refuse it if another driver is at work there."""
    with folder_lock(store):
        launch = Launch.begin(store)
        with _beating(launch):
            yield launch


@contextmanager
def folder_lock(store: Store) -> Iterator[None]:
    """Hold the folder for a moment. This writes no byte, so it works on a full disk."""
    lock = _lock(store)
    try:
        local_home(store).mkdir(parents=True, exist_ok=True)
        # `status` holds the lock for an instant, to see whether it is free.
        lock.acquire(timeout=0.5)
    except Timeout:
        raise InputError(f"{store} is in use by another driver on this machine") from None
    except OSError as error:
        raise InputError(f"cannot use {local_home(store)} as a folder: {error.strerror}") from None
    try:
        if host := _other_host(store):
            raise InputError(
                f"{store} is in use by another driver, on {host}. If that one has died, try "
                f"again in {_SILENT_SECONDS} s"
            )
        yield
    finally:
        lock.release()


def has_driver(store: Store) -> bool:
    """Return whether a launch is under way in the folder, here or on another machine."""
    last = last_heartbeat(store)
    if last is None or last.ended:
        return False
    if last.host != socket.gethostname():
        return _other_host(store) is not None
    try:
        with _lock(store).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False


def _lock(store: Store) -> FileLock:
    return FileLock(local_home(store) / ".lock")


def _other_host(store: Store) -> str | None:
    last = last_heartbeat(store)
    if last is None or last.ended or time.time() - last.time > _SILENT_SECONDS:
        return None
    return None if last.host == socket.gethostname() else last.host


@contextmanager
def _beating(launch: Launch) -> Iterator[None]:
    has_ended = threading.Event()

    def announce() -> None:
        with suppress(StorageError):  # the runs meet the same fault, and report it
            launch.check()
            launch.announce(ended=has_ended.is_set())

    def beat() -> None:
        while not has_ended.wait(_BEAT_SECONDS):
            announce()

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        announce()


def sqlite_uri(file: Path) -> str:
    """Return the file's address for SQLAlchemy, whatever characters its path holds."""
    from sqlalchemy import URL  # a third of a second to import

    return URL.create("sqlite", database=str(file)).render_as_string()
