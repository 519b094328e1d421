"""Logs runs' networks as MLflow models, which open without this package."""

import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.entities import LoggedModelOutput, Metric

from blacksmith.common.errors import InputError
from blacksmith.sweeps.storage.sweep_folder import StoredRun
from blacksmith.sweeps.tracking.store import NOTE_TAG, RUN_TAG, SWEEP_TAG

_CHOICE_TAG = "chosen_as"
_NOT_CHOSEN = "other"
_WEIGHTS_TAG = "blacksmith.weights"  # their checksum


class LoggedModels:
    """One sweep's models in an experiment. A model that is there stays, since it may be in use."""

    def __init__(self, client: Any, experiment_id: str, sweep_id: str) -> None:
        self._client = client
        self._experiment_id = experiment_id
        self._sweep_id = sweep_id
        self._logged = {}  # by the run's id and the checksum of its weights
        for model in list(self._stored()):
            if model.status == "READY":
                self._logged[model.tags[RUN_TAG], model.tags[_WEIGHTS_TAG]] = model
            else:  # its upload broke off
                client.delete_logged_model(model.model_id)

    def of(self, run: StoredRun) -> Any:
        """Return the model with the run's selected weights, or None if it has not been logged."""
        return self._logged.get(_key(run))

    def log(self, run: StoredRun, copy_id: str, params: Mapping[str, str], is_lost: bool) -> Any:
        """Log the run's model under its copy in MLflow. `is_lost` uploads its files again."""
        model = self.of(run)
        if model is not None and not is_lost:
            return model
        weights = run.record.selected_weights
        assert weights is not None
        with tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch:
            files = Path(scratch) / "model"
            description = _saved(run, files)
            if model is None:
                tags = dict(zip((RUN_TAG, _WEIGHTS_TAG), _key(run), strict=True))
                model = self._client.create_logged_model(
                    self._experiment_id,
                    re.sub(r"[/:.%\"']", "_", run.entry.name),  # which MLflow refuses
                    copy_id,
                    tags | {SWEEP_TAG: self._sweep_id},
                    dict(params),
                )
                self._client.log_outputs(
                    copy_id, [LoggedModelOutput(model.model_id, weights.epoch)]
                )
            description.model_id, description.run_id = model.model_id, copy_id
            description.save(str(files / "MLmodel"))
            self._client.log_model_artifacts(model.model_id, str(files))
        self._logged[_key(run)] = self._client.finalize_logged_model(model.model_id, "READY")
        return self._logged[_key(run)]

    def log_figures(self, model: Any, copy_id: str, figures: list[Metric]) -> None:
        """Give a model those of its run's figures that it does not show yet."""
        shown = sorted(model.metrics or [], key=lambda metric: metric.timestamp)
        latest = {metric.key: metric.value for metric in shown}
        new = [
            Metric(figure.key, figure.value, figure.timestamp, figure.step, model.model_id)
            for figure in figures
            if latest.get(figure.key) != figure.value
        ]
        self._client.log_batch(copy_id, new)

    def mark(self, choices: Mapping[str, str]) -> None:
        """Say why each model is chosen now, by its id."""
        for model in self._logged.values():
            choice = choices.get(model.model_id) or _NOT_CHOSEN
            earlier = model.tags.get(_CHOICE_TAG)
            tags = {_CHOICE_TAG: choice}
            # MLflow's pages show no tag of a model, but its description, which users may edit.
            if model.tags.get(NOTE_TAG) in (None, f"Chosen as: {earlier}"):
                tags[NOTE_TAG] = f"Chosen as: {choice}"
            if choice != earlier:
                self._client.set_logged_model_tags(model.model_id, tags)

    def _stored(self) -> Iterator[Any]:
        query = f"tags.`{SWEEP_TAG}` = '{self._sweep_id}'"
        token = None
        while True:
            page = self._client.search_logged_models([self._experiment_id], query, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _key(run: StoredRun) -> tuple[str, str]:
    assert run.record.selected_weights is not None
    return run.entry.run_id, run.record.selected_weights.file.checksum_text


def _saved(run: StoredRun, folder: Path) -> Any:
    """Write the model's files, and return its MLmodel."""
    # torch takes seconds to import, and most looks at a sweep find their models logged.
    import mlflow.pytorch
    import torch
    from mlflow.models import Model, ModelSignature
    from mlflow.types import Schema, TensorSpec

    from blacksmith.trainable.exporting import traced_network

    record = run.record
    if record.elsewhere or record.shape is None or record.selected_weights is None:
        raise InputError(f"{run.entry.name} has no model that was trained here")
    shape, floats = record.shape, np.dtype("float32")
    signature = ModelSignature(
        Schema([TensorSpec(floats, (-1, shape.channels, shape.side, shape.side))]),
        Schema([TensorSpec(floats, (-1, shape.classes))]),
    )
    description = Model()
    with warnings.catch_warnings(action="ignore"):
        mlflow.pytorch.save_model(
            # As TorchScript. MLflow's other format refuses `eval()`, and any other device.
            traced_network(run.folder, record, record.selected_weights),
            folder,
            mlflow_model=description,
            serialization_format="pickle",
            signature=signature,
            pip_requirements=[f"torch=={torch.__version__.partition('+')[0]}"],
            metadata={"input": "pixels in [0, 1]", "class_names": shape.class_names},
        )
    return description
