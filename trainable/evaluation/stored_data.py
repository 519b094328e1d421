"""The images that a stored run is validated and tested on."""

import os

from torch import Tensor

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import DATA_DIVISION
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.data.batches import as_tensors
from blacksmith.trainable.data.loading import data_of
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.models.saved import stored_model, trusted_program
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.runtime.randomness import CPU


def load_test_data(run_folder: str | os.PathLike[str]) -> tuple[Tensor, Tensor]:
    """Return a run's test images, as N×C×H×W floats in [0,1], and their labels."""
    return own_tensors(held_out_split(RunFolder(Store.at(run_folder)), Assets()))


def own_tensors(split: Labelled) -> tuple[Tensor, Tensor]:
    """Return a split's pixels and labels on the CPU, in memory of their own."""
    images, labels = as_tensors(split, CPU)
    return images.contiguous(), labels.clone()


def held_out_split(folder: RunFolder, assets: Assets) -> Labelled:
    """Return the run's test split, and refuse data that is no longer what the run had."""
    description = folder.description()
    data = data_of(description)
    source = assets.source(data)
    if source.content != description.contents.get("data.path"):
        path = description.settings["data"]["path"]
        raise InputError(
            f"data.path: {path} has changed since {folder.store} was trained, or an earlier "
            "release misread it. Train the run again to test it"
        )
    return source.test.take(slice(source.sizes(data)[2]))


def validation_split(folder: RunFolder, assets: Assets) -> Labelled:
    """Return the images that the run's probe took its own from."""
    held_out_split(folder, assets)
    description = folder.description()
    data = data_of(description)
    source = assets.source(data)
    if source.division_of(data) != description.contents.get(DATA_DIVISION):
        raise InputError(
            f"{folder.store} has other validation images than its data gives now. Train it again"
        )
    return source.split(data, description.seed).validation


def count_test_images(folder: RunFolder, assets: Assets) -> int:
    """Count a run's test images, and take its data and model code into `assets` for workers."""
    stored_model(folder, assets.code)
    if program := folder.record().program:
        trusted_program(folder, program, assets.code)
    return len(held_out_split(folder, assets).labels)
