"""Brings MLflow's copy of a sweep up to date. Every step can be repeated without a duplicate."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.entities import Dataset, DatasetInput, InputTag, Param, RunTag
from mlflow.exceptions import MlflowException

from blacksmith.common.errors import Damaged
from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.origin import Origin
from blacksmith.common.storage.record import Record, Row
from blacksmith.common.storage.run_folder import SETTINGS_FILE
from blacksmith.sweeps.storage.sweep_folder import StoredRun, SweepFolder
from blacksmith.sweeps.tracking import appearance
from blacksmith.sweeps.tracking.appearance import MOST_CHARACTERS, key_of
from blacksmith.sweeps.tracking.curves import curve_points, summary_points
from blacksmith.sweeps.tracking.models import LoggedModels
from blacksmith.sweeps.tracking.search_view import SCORE, SearchView
from blacksmith.sweeps.tracking.store import (
    CURVES_FILE,
    ERROR_FILE,
    NOTE_TAG,
    RUN_TAG,
    SWEEP_TAG,
    WEIGHTS_FILE,
    Place,
)

PARENT_TAG = "mlflow.parentRunId"
# What has been logged: epochs, the last one's timestamp, and a digest of all the rest.
_LOGGED_TAG = "blacksmith.logged"
_ATTACHED_TAG = "blacksmith.attached"  # that digest, once the files that go with it are there
_ADVISED_TAG = "blacksmith.advised"  # the names of the parent's parameters that hold advice
# Users edit these in MLflow. Each is rewritten only while it holds what was last written here.
_EDITABLE_TAGS = (NOTE_TAG, "mlflow.runName", "mlflow.runColor")
_WRITTEN_PREFIX = "blacksmith.wrote."  # before such a tag's key: the digest of what that was
# In bytes. Larger weights would outlast the time limits on a slow link, and hold up all metrics.
_LARGEST_UPLOAD = 10_000_000
_ALL_UPLOADS = 100_000_000  # of a sweep's weights, so that its copy takes little disk
_STATUSES = {"failed": "FAILED", "pruned": "KILLED", "unfinished": "KILLED"}


@dataclass
class _Copy:
    id: str
    status: str
    began: float  # in seconds, like `timestamp`
    epochs: int = 0
    timestamp: float = 0.0
    fingerprint: str = ""
    attached: str = ""  # the fingerprint whose files have been uploaded


class Experiment:
    """One sweep in MLflow: a parent run, and a child for each of its runs."""

    def __init__(
        self, client: Any, folder: SweepFolder, place: Place, artifacts: Path | None, began: float
    ) -> None:
        """Open the copy. `artifacts` is a local store's folder, and `began` the sweep's start."""
        self._client = client
        self._folder = folder
        self._artifacts = artifacts
        location = artifacts.as_uri() if artifacts else None
        self.id = self._experiment_id(place.experiment, location)
        self._sweep_filter = f"tags.`{SWEEP_TAG}` = '{folder.id}'"
        most_runs = len(folder.cells) * folder.sweep.most_runs_in_a_cell
        self._largest_copy = min(_LARGEST_UPLOAD, _ALL_UPLOADS / most_runs)
        self._appearance = appearance.Appearance(folder)
        self._copies: dict[str, _Copy] = {}  # by our run id; the parent's is ""
        for run in list(self._stored_runs()):  # a deletion would shift the later pages
            key = run.data.tags.get(RUN_TAG, "")
            logged = json.loads(run.data.tags.get(_LOGGED_TAG, "[]"))
            if key in self._copies:  # a request that timed out had gone through after all
                client.delete_run(run.info.run_id)
            else:
                self._copies[key] = _Copy(
                    run.info.run_id, run.info.status, run.info.start_time / 1000, *logged
                )
                self._copies[key].attached = run.data.tags.get(_ATTACHED_TAG, "")
        for copy in self._copies.values():
            if copy.status == "RUNNING":
                self._set_status(copy, "KILLED")  # until this launch takes it up
        if "" not in self._copies:
            self._create("", folder.sweep.name, {}, began)
        self._set_status(self._copies[""], "RUNNING")

    def update(self, run: StoredRun, row: Row, is_training: bool) -> None:
        record = run.record
        if not (record.history or record.error):
            return
        copy = self._copy_of(run)
        tags = self._appearance.tags(run, row) | {PARENT_TAG: self._copies[""].id}
        summary = appearance.summary_metrics(row)
        fingerprint = digest([tags, summary, len(record.history)])
        if fingerprint != copy.fingerprint:
            self._log(copy, run, summary)
            last = record.history[-1]["timestamp"] if record.history else 0.0
            logged = len(record.history), last, fingerprint
            tags[_LOGGED_TAG] = json.dumps(logged)  # last, so that it vouches for the rest
            self._set_tags(copy, tags)
            if copy.fingerprint and record.outcome != "failed":
                self._forget_error(copy)
            copy.epochs, copy.timestamp, copy.fingerprint = logged
        is_training = is_training and record.outcome == "unfinished"
        self._set_status(
            copy, "RUNNING" if is_training else _STATUSES.get(record.outcome, "FINISHED")
        )

    def attach_files(self, run: StoredRun) -> None:
        """Upload the files of a run that has ended, after `update`, unless they are there."""
        copy = self._copies.get(run.entry.run_id)
        if copy is None or run.record.outcome == "unfinished":
            return
        if copy.attached != copy.fingerprint or self._has_lost_files(copy, run):
            self._attach(copy, self._files_of(run))
            self._client.set_tag(copy.id, _ATTACHED_TAG, copy.fingerprint)
            copy.attached = copy.fingerprint

    def attach_to_parent(self, files: Mapping[str, bytes]) -> None:
        self._attach(self._copies[""], files)

    def advise(self, searches: SearchView) -> None:
        """Give the parent run the advice. Call this first, since it may need a new parent."""
        parent = self._copies[""]
        values = {key_of(key): str(value) for key, value in searches.advised_values().items()}
        held = self._client.get_run(parent.id).data
        if any(values.get(key) != held.params.get(key) for key in _advised_keys(held.tags)):
            self._client.delete_run(parent.id)  # since MLflow never changes a parameter
            parent = self._create("", self._folder.sweep.name, held.tags, parent.began)
        params = [Param(key, text[:MOST_CHARACTERS]) for key, text in values.items()]
        score = searches.parent_score()
        scores = {} if score is None else {SCORE: score}
        self._client.log_batch(parent.id, summary_points(Record(), scores), params)
        note = f"{searches.note(self.id, self._sweep_filter)}\n\n{appearance.METRICS_NOTE}"
        self._set_tags(parent, {NOTE_TAG: note.strip(), _ADVISED_TAG: json.dumps(list(values))})

    def log_model(self, run: StoredRun, row: Row) -> str:
        """Log a run's model unless it is there, after `update`. Returns its id."""
        copy = self._copies[run.entry.run_id]
        model = self.models.of(run)
        is_lost = False
        if model is not None and self._artifacts is not None:
            is_lost = not (self._artifacts / "models" / model.model_id / "artifacts/data").exists()
        model = self.models.log(run, copy.id, appearance.parameters(run), is_lost)
        figures = summary_points(run.record, appearance.summary_metrics(row))
        self.models.log_figures(model, copy.id, [f for f in figures if f.key.startswith("test_")])
        return model.model_id

    @cached_property
    def models(self) -> LoggedModels:
        return LoggedModels(self._client, self.id, self._folder.id)

    def close(self, status: str, origin: Origin | None) -> None:
        """End the open runs. `origin` is that of the latest launch that has trained one."""
        parent = self._copies[""]
        self._set_tags(parent, appearance.source_tags(origin) if origin else {})
        # The sweep ends with its last epoch, however often it is mirrored afterwards.
        parent.timestamp = max(parent.began, *(copy.timestamp for copy in self._copies.values()))
        for key, copy in self._copies.items():
            if copy.status == "RUNNING":
                self._set_status(copy, "KILLED" if key else status)

    def _experiment_id(self, name: str, artifacts: str | None) -> str:
        found = self._client.get_experiment_by_name(name)
        if found is None:
            try:
                return self._client.create_experiment(name, artifacts)
            except MlflowException:  # another sweep of this name may have just made it
                found = self._client.get_experiment_by_name(name)
                if found is None:
                    raise
        if found.lifecycle_stage == "deleted":  # its name cannot be used again
            self._client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def _stored_runs(self) -> Iterator[Any]:
        query = self._sweep_filter
        token = None
        while True:
            page = self._client.search_runs([self.id], query, max_results=200, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _copy_of(self, run: StoredRun) -> _Copy:
        key = run.entry.run_id
        history = run.record.history
        copy = self._copies.get(key)
        tags = {RUN_TAG: key, PARENT_TAG: self._copies[""].id}
        if run.record.origins and (user := run.record.origins[-1].user):
            tags["mlflow.user"] = user  # MLflow reads it only as it creates a run
        if copy and copy.epochs:
            timestamps = [row["timestamp"] for row in history[copy.epochs - 1 : copy.epochs]]
            if timestamps != [copy.timestamp]:  # epochs were trained again, after damage
                held = self._client.get_run(copy.id).data.tags
                tags |= {name: held[name] for name in held if _may_be_users(name)}
                self._client.delete_run(copy.id)  # MLflow keeps it among the deleted runs
                copy = None
        return copy or self._create(key, run.entry.name, tags, start_of(run))

    def _create(self, key: str, name: str, tags: dict[str, str], began: float | None) -> _Copy:
        tags = {SWEEP_TAG: self._folder.id, **tags}
        run = self._client.create_run(self.id, began and int(1000 * began), tags, name)
        self._copies[key] = _Copy(run.info.run_id, "RUNNING", run.info.start_time / 1000)
        return self._copies[key]

    def _set_tags(self, copy: _Copy, tags: Mapping[str, Any]) -> None:
        held = self._client.get_run(copy.id).data.tags
        texts = {}
        for key, value in tags.items():
            if value in (None, "") or _is_edited(key, held):
                continue
            text = str(value)[:MOST_CHARACTERS]
            if key in _EDITABLE_TAGS:
                texts[_WRITTEN_PREFIX + key] = digest(text)
            texts[key_of(key)] = text
        self._client.log_batch(copy.id, tags=[RunTag(*pair) for pair in texts.items()])

    def _log(self, copy: _Copy, run: StoredRun, summary: Mapping[str, float]) -> None:
        record = run.record
        metrics = list(curve_points(record, copy.epochs))
        if record.outcome != "unfinished":
            metrics += summary_points(record, summary)
        params = {} if copy.fingerprint else appearance.parameters(run)
        self._client.log_batch(copy.id, metrics, [Param(*pair) for pair in params.items()])
        if record.data_digest and not copy.epochs:
            self._client.log_inputs(copy.id, [_dataset_of(run, record.data_digest)])

    def _forget_error(self, copy: _Copy) -> None:
        if "error" in self._client.get_run(copy.id).data.tags:
            self._client.delete_tag(copy.id, "error")

    def _has_lost_files(self, copy: _Copy, run: StoredRun) -> bool:
        if self._artifacts is None:
            return False
        names = [SETTINGS_FILE, CURVES_FILE]
        if run.record.is_final and (weights := run.record.selected_weights):
            names += [WEIGHTS_FILE] if weights.file.size <= self._largest_copy else []
        return not all((self._artifacts / copy.id / "artifacts" / name).exists() for name in names)

    def _files_of(self, run: StoredRun) -> dict[str, bytes]:
        assert run.description is not None
        record = run.record
        files = {
            SETTINGS_FILE: run.description.as_json(),
            CURVES_FILE: pd.DataFrame(record.history).to_csv(index=False).encode(),
        }
        if record.error:
            files[ERROR_FILE] = record.error.encode()
        if record.is_final and record.selected_weights:
            weights = record.selected_weights.file
            if weights.size > self._largest_copy:
                files["weights-location.txt"] = f"{run.folder.store}/{weights.name}\n".encode()
            else:
                with suppress(Damaged):  # a launch trains that run again, and this logs it anew
                    files[WEIGHTS_FILE] = run.folder.load(weights)
        return files

    def _attach(self, copy: _Copy, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch:
            for name, content in files.items():
                (Path(scratch) / name).write_bytes(content)
            self._client.log_artifacts(copy.id, scratch)

    def _set_status(self, copy: _Copy, status: str) -> None:
        if status == copy.status:
            return
        if status == "RUNNING":
            self._client.update_run(copy.id, status=status)
        else:
            self._client.set_terminated(
                copy.id, status, round(1000 * (copy.timestamp or copy.began))
            )
        copy.status = status


def start_of(run: StoredRun) -> float | None:
    """Return when a run's first epoch began, in seconds, or None if it has no epoch."""
    history = run.record.history
    return history[0]["timestamp"] - history[0]["train_seconds"] if history else None


def _dataset_of(run: StoredRun, data_digest: str) -> DatasetInput:
    data = run.settings["data"]
    source = json.dumps({"uri": data.get("path") or data["name"]})
    dataset = Dataset(data.get("label") or data["name"], data_digest, "local", source)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


def _advised_keys(tags: Mapping[str, str]) -> list[str]:
    return json.loads(tags.get(_ADVISED_TAG, "[]"))


def _is_edited(key: str, held: Mapping[str, str]) -> bool:
    if key not in _EDITABLE_TAGS or key not in held:
        return False
    if _WRITTEN_PREFIX + key in held:
        return digest(held[key]) != held[_WRITTEN_PREFIX + key]
    if key != NOTE_TAG:
        return False
    # Release 0.2 kept no digest. Its note was the same sentences, and then indented lines.
    first, *rest = held[key].splitlines() or [""]
    return first != appearance.METRICS_NOTE or any(line[:4].strip() for line in rest)


def _may_be_users(tag: str) -> bool:
    is_ours = tag in appearance.TAG_COLUMNS or tag.startswith(("mlflow.", "blacksmith."))
    return tag == NOTE_TAG or not is_ours
