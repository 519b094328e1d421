"""Feeds MLflow from a thread of its own, so that a slow or dead server never holds up training."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from blacksmith.common.words import first_line, redacted
from blacksmith.sweeps.storage.frames import run_row, run_rows
from blacksmith.sweeps.storage.locking import local_home
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredRun, SweepFolder
from blacksmith.sweeps.tracking.store import (
    ANSWER_FILE,
    ARTIFACTS_FOLDER,
    configure_mlflow,
    local_uri,
    open_client,
)

_ROUND_SECONDS = 5  # between looks at the runs that have changed
_RETRY_SECONDS = 30
_STALL_SECONDS = 30  # without a run logged, after which a launch ends without MLflow
# A launch's ending: its status, its runs and its files.
_ABANDONED: tuple[str, Sequence[StoredRun], Mapping[str, bytes]] = ("KILLED", (), {})


class Mirror:
    """Keeps MLflow up to date with a sweep's folder, and only warns if it cannot."""

    def __init__(self, folder: SweepFolder, uri: str | None, warn: Callable[[str], None]) -> None:
        configure_mlflow()
        self._folder = folder
        self._warn = warn
        self._uri = uri or os.environ.get("MLFLOW_TRACKING_URI")
        self._experiment: Any = None
        self._began = time.time()
        self._changed: dict[str, Entry] = {}
        self._closing = threading.Event()
        self._ending = _ABANDONED
        self._last_progress = time.monotonic()
        self._is_silent = False  # once it has warned, or the launch has left it behind
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def changed(self, entry: Entry) -> None:
        self._changed[entry.run_id] = entry

    def finish(self, status: str, runs: Sequence[StoredRun], files: Mapping[str, bytes]) -> None:
        """Fill in all that is missing, from this launch or from earlier ones."""
        self._ending = (status, runs, files)
        self._last_progress = time.monotonic()
        self._closing.set()
        while self._thread.is_alive():
            self._thread.join(0.2)
            if self._uri and time.monotonic() - self._last_progress > _STALL_SECONDS:
                self._complain("it is too slow")
                return

    def abandon(self) -> None:
        """Take a moment after an interrupt to mark the open runs as killed, and no more."""
        if not self._closing.is_set():
            self._is_silent = True
            self._closing.set()
            self._thread.join(2 if self._experiment else 0)

    def _work(self) -> None:
        pause = 1
        while not self._closing.wait(pause):
            if not self._changed:  # importing MLflow any sooner would slow the workers' start
                continue
            pause = _ROUND_SECONDS if self._attempt(self._log_changes) else _RETRY_SECONDS
        if self._ending is not _ABANDONED:
            self._experiment = None  # users may have deleted runs since they were listed
        elif self._experiment is None:
            return  # no run is open
        self._attempt(self._log_all)

    def _attempt(self, step: Callable[[], None]) -> bool:
        was_open = self._experiment is not None
        try:
            self._experiment = self._experiment or self._open()
            step()
        except Exception as error:  # MLflow is only a mirror: nothing in it may end a sweep
            self._experiment = None  # what it holds is unknown now, so it is listed again
            if self._closing.is_set() or not was_open:
                self._complain(first_line(error)[:200])
            return False
        return True

    def _open(self) -> Any:
        from blacksmith.sweeps.tracking.experiment import Experiment, start_of

        began = min([self._began, *filter(None, map(start_of, self._ending[1]))])
        if self._uri:
            return Experiment(open_client(self._uri), self._folder, None, began)
        home = local_home(self._folder.store)
        client = open_client(local_uri(home, self._folder.id))
        return Experiment(client, self._folder, home / ARTIFACTS_FOLDER, began)

    def _log_changes(self) -> None:
        for run_id in list(self._changed):
            if self._closing.is_set():
                return
            run = StoredRun.read(self._changed.pop(run_id), self._folder.run_folder(run_id))
            if run.description:
                self._experiment.update(run, run_row(run, {}), is_training=True)
                self._upload(partial(self._experiment.attach_files, run))

    def _log_all(self) -> None:
        status, runs, files = self._ending
        runs = [run for run in runs if run.description]
        for run, row in zip(runs, run_rows(self._folder, runs), strict=True):
            self._experiment.update(run, row, is_training=False)
            self._last_progress = time.monotonic()
        self._experiment.close(status, files.get(ANSWER_FILE, b"").decode() if files else None)
        self._upload(partial(self._experiment.attach_to_parent, files))
        for run in runs:
            self._upload(partial(self._experiment.attach_files, run))

    def _upload(self, step: Callable[[], None]) -> None:
        # Files fail more often than metrics do, and one that fails holds up no other.
        try:
            step()
            self._last_progress = time.monotonic()
        except Exception as error:  # each artifact store raises its own kinds
            if self._closing.is_set():
                self._complain(f"an upload failed: {first_line(error)[:200]}")

    def _complain(self, cause: str) -> None:
        if not self._is_silent:
            self._is_silent = True
            self._warn(
                redacted(f"MLflow at {self._uri or self._folder.store} is behind: {cause}. ")
                + "No result is lost, and the same command fills it in later"
            )
