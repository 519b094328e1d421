"""Networks from run folders."""

import os
from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from trainable.errors import InputError
from trainable.models.building import build_network
from trainable.models.network import Network
from trainable.models.settings import ModelSettings
from trainable.runtime.randomness import seeded_globally
from trainable.storage.record import Record, Weights
from trainable.storage.run_folder import RunFolder
from trainable.storage.store import Store


def load_model(run_folder: str | os.PathLike[str]) -> Network:
    """A run's selected weights: in eval mode, on the CPU, taking N×C×H×W pixels in [0,1]."""
    folder = RunFolder(Store.at(run_folder))
    folder.description()
    record = folder.record()
    if record.selected_weights is None:
        raise InputError(f"{folder.store} has no weights yet: the run is {record.outcome}")
    return load_network(folder, record, record.selected_weights)


def load_network(folder: RunFolder, record: Record, weights: Weights) -> Network:
    """The run's network with one set of its stored weights, in eval mode."""
    assert record.shape is not None
    settings = ModelSettings.model_validate(folder.description()["settings"]["model"])
    with seeded_globally(0):  # leaves the caller's random state as it was
        network = build_network(settings, record.shape)
    network.load_state_dict(safetensors.torch.load(folder.load(weights.file)))
    return network.eval()


def packed(tensors: Mapping[str, Tensor]) -> bytes:
    """As a safetensors file. That format refuses tensors that share memory, so they are copied."""
    separate = {}
    storages = set()
    for key, value in tensors.items():
        on_host = value.detach().cpu().contiguous()
        storage = on_host.untyped_storage().data_ptr()
        separate[key] = on_host.clone() if storage in storages else on_host
        storages.add(storage)
    return safetensors.torch.save(separate)
