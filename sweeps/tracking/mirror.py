"""Feeds MLflow from a thread of its own, so that a slow or dead server never holds up training."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from blacksmith.common.settings.identity import MODEL_CODE
from blacksmith.common.storage.record import Row
from blacksmith.common.words import first_line, redacted
from blacksmith.sweeps.storage.choosing import chosen_models
from blacksmith.sweeps.storage.frames import run_row, run_rows
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredRun, SweepFolder
from blacksmith.sweeps.tracking.search_view import SearchView
from blacksmith.sweeps.tracking.store import (
    ARTIFACTS_FOLDER,
    Place,
    configure_mlflow,
    local_uri,
    open_client,
    place_of,
)

_ROUND_SECONDS = 5  # between looks at the runs that have changed
_RETRY_SECONDS = 30
_STALL_SECONDS = 30  # without a run logged, after which a launch ends without MLflow
_SLOWEST_UPLOAD = 1_000_000  # bytes a second, for which a model's upload is waited
# A launch's ending: its status, its runs and its files.
_ABANDONED: tuple[str, Sequence[StoredRun], Mapping[str, bytes]] = ("KILLED", (), {})


class Mirror:
    """Keeps MLflow up to date with a sweep's folder, and only warns if it cannot."""

    def __init__(
        self,
        folder: SweepFolder,
        uri: str | None,
        warn: Callable[[str], None],
        place: Place | None = None,
    ) -> None:
        configure_mlflow()
        self.wanted_models: Sequence[str] = ()  # the ids of runs, beside the advised and the best
        self.may_run_code = True  # that of a user's own model, which its logging needs
        self.model_uris: dict[str, str] = {}  # by the run's id, after `finish`
        self._place = place or place_of([folder])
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
        place = self._place
        client = open_client(self._uri or local_uri(place.home, self._folder.id))
        artifacts = None if self._uri else place.home / ARTIFACTS_FOLDER
        return Experiment(client, self._folder, place, artifacts, began)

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
        searches = SearchView(self._folder, runs)
        if self._ending is not _ABANDONED:
            self._experiment.advise(searches)
        rows = {row["run_id"]: row for row in run_rows(self._folder, runs)}
        for run in runs:
            row = rows[run.entry.run_id] | searches.columns.get(run.entry.run_id, {})
            self._experiment.update(run, row, is_training=False)
            self._last_progress = time.monotonic()
        trained = [run.record for run in runs if run.record.origins]
        latest = max(trained, key=lambda record: record.history[-1]["timestamp"], default=None)
        self._experiment.close(status, latest.origins[-1] if latest else None)
        self._upload(partial(self._experiment.attach_to_parent, files))
        for run in runs:
            self._upload(partial(self._experiment.attach_files, run))
        if runs:
            self._log_models(runs, rows, chosen_models(runs, searches.advised))

    def _log_models(
        self, runs: Sequence[StoredRun], rows: Mapping[str, Row], chosen: Mapping[str, list[str]]
    ) -> None:
        choices = {}
        for run in runs:
            run_id, weights = run.entry.run_id, run.record.selected_weights
            if weights is None or run_id not in (*chosen, *self.wanted_models):
                continue
            assert run.description is not None
            if MODEL_CODE in run.description.contents and not self.may_run_code:
                model = self._experiment.models.of(run)
                choices[model and model.model_id] = ", ".join(chosen.get(run_id, ()))
                continue
            self._last_progress = time.monotonic() + weights.file.size / _SLOWEST_UPLOAD
            try:
                model_id = self._experiment.log_model(run, rows[run_id])
            except Exception as error:  # a model may not be traceable, or its upload may fail
                self._warn(
                    redacted(f"MLflow has no model of {run.entry.name}: {first_line(error)}")
                )
                continue
            self.model_uris[run_id] = f"models:/{model_id}"
            choices[model_id] = ", ".join(chosen.get(run_id, ()))
        self._experiment.models.mark(choices)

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
