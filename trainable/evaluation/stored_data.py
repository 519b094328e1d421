"""What a stored run is tested on: its images, and its norm."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from trainable.data.batches import on_device, to_pixels
from trainable.data.labelled import Labelled
from trainable.data.settings import Data, DataSettings
from trainable.errors import InputError
from trainable.models.saved import stored_model, trusted_program
from trainable.run.assets import Assets
from trainable.runtime.randomness import CPU
from trainable.settings.identity import DATA_DIVISION
from trainable.storage.run_folder import RunFolder
from trainable.storage.store import Store

_DATA: TypeAdapter[DataSettings] = TypeAdapter(Data)


def load_test_data(run_folder: str | os.PathLike[str]) -> tuple[Tensor, Tensor]:
    """A run's test images, as N×C×H×W floats in [0,1], and their labels."""
    return as_tensors(held_out_split(RunFolder(Store.at(run_folder)), Assets()))


def as_tensors(split: Labelled) -> tuple[Tensor, Tensor]:
    """Pixels and labels on the CPU, in memory of their own."""
    return to_pixels(on_device(split.images, CPU)).contiguous(), on_device(
        split.labels, CPU
    ).clone()


def held_out_split(folder: RunFolder, assets: Assets) -> Labelled:
    """The run's test split. The data is taken into `assets`, and must be what the run had."""
    description = folder.description()
    data = data_of(description["settings"])
    source = assets.source(data)
    if source.content != description["contents"].get("data.path"):
        path = description["settings"]["data"]["path"]
        raise InputError(
            f"data.path: {path} has changed since {folder.store} was trained, or an earlier "
            "release misread it. Train the run again to test it"
        )
    return source.test.take(slice(source.sizes(data)[2]))


def validation_split(folder: RunFolder, assets: Assets) -> Labelled:
    """The images that the run's probe took its own from."""
    held_out_split(folder, assets)
    description = folder.description()
    data = data_of(description["settings"])
    source = assets.source(data)
    if source.division_of(data) != description["contents"].get(DATA_DIVISION):
        raise InputError(
            f"{folder.store} has other validation images than its data gives now. Train it again"
        )
    return source.split(data, description["settings"]["seed"]).validation


def count_test_images(folder: RunFolder, assets: Assets) -> int:
    """Also takes the run's data and its model's code into `assets`, for the workers."""
    stored_model(folder, assets.code)
    record = folder.record()
    if record.elsewhere and record.elsewhere.is_program:
        trusted_program(folder, record.weights["last"], assets.code)
    return len(held_out_split(folder, assets).labels)


def data_of(settings: Mapping[str, Any]) -> DataSettings:
    """Of a stored run."""
    return _DATA.validate_python(settings["data"])


def norm_of(settings: Mapping[str, Any]) -> str:
    """Of a stored run. Release 0.1 had L∞ alone, and did not state it."""
    return settings.get("norm", "linf")
