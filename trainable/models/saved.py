"""Networks from run folders."""

import os
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor, nn

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import MODEL_CODE
from blacksmith.common.storage.record import Record, StoredFile, Weights
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.models.building import build_network
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.models.programs import Program, load_program
from blacksmith.trainable.models.settings import ModelSettings, Normalization
from blacksmith.trainable.runtime.randomness import CPU, seeded_globally
from blacksmith.trainable.user_code.bundle import CodeBundle
from blacksmith.trainable.user_code.own_code import OwnCode


def load_model(run_folder: str | os.PathLike[str]) -> nn.Module:
    """Load a run's selected weights, in eval mode on the CPU. They take N×C×H×W in [0,1].

    A model that has its own code is refused unless you have named that code's file in a command
    on this machine, or have called `trust` on the folder.
    """
    folder = RunFolder(Store.at(run_folder))
    folder.description()
    record = folder.record()
    if record.selected_weights is None:
        raise InputError(f"{folder.store} has no weights yet: the run is {record.outcome}")
    return load_classifier(folder, record, record.selected_weights, CPU)


def load_classifier(
    folder: RunFolder,
    record: Record,
    weights: Weights,
    device: torch.device,
    code: OwnCode | None = None,
) -> nn.Module:
    """Load a run's network, or the program that its folder holds, which goes to `device`."""
    if record.elsewhere is None or record.program is None:
        return load_network(folder, record, weights, code)
    stated = folder.description().settings["model"]["normalize"]
    return Program(
        load_program(trusted_program(folder, record.program, code or OwnCode()), device),
        Normalization.model_validate(stated),
        record.elsewhere.gives_probabilities,
    ).eval()


def trusted_program(folder: RunFolder, file: StoredFile, code: OwnCode) -> bytes:
    """Return a folder's TorchScript or torch.export file, if trusted, since it can run code."""
    content = folder.load(file)
    code.trust.require(content, f"the program {file.name}", folder.store)
    return content


def load_network(
    folder: RunFolder, record: Record, weights: Weights, code: OwnCode | None = None
) -> Network:
    """Load the run's network with one set of its stored weights, in eval mode."""
    assert record.shape is not None
    settings = stored_model(folder, code or OwnCode())
    with seeded_globally(0):  # leaves the caller's random state as it was
        network = build_network(settings, record.shape)
    network.load_state_dict(safetensors.torch.load(folder.load(weights.file)))
    return network.eval()


def stored_model(folder: RunFolder, code: OwnCode) -> ModelSettings:
    """Return a stored run's `model` block. `code` has the models that a program registered."""
    description = folder.description()
    settings = ModelSettings.model_validate(description.settings["model"])
    trained_with = description.contents.get(MODEL_CODE)
    if trained_with is None:
        return settings
    changed = InputError(
        f"the code of the model '{settings.name}' is not what the run {description.run_id} "
        "was trained with. That is kept in the folder `code`, beside the runs"
    )
    if settings.file is not None:
        bundle = CodeBundle.of_model(description)
        # The digests also differ where the file calls modules from elsewhere, and that case can
        # be checked only by running it.
        if bundle.digest != trained_with and not code.trust.covers(bundle.content):
            raise changed
        code.trust.require(bundle.content, f"its copy of {bundle.main}", folder.store)
        code = OwnCode({settings.file: bundle})
    settings._own = code.find("model", settings.name, settings.file)
    if code.take_up("model", settings.name, settings.file, settings.own) != trained_with:
        raise changed
    return settings


def packed(tensors: Mapping[str, Tensor]) -> bytes:
    """Write tensors as a safetensors file. It refuses shared memory, so such ones are copied."""
    separate = {}
    storages = set()
    for key, value in tensors.items():
        on_host = value.detach().cpu().contiguous()
        storage = on_host.untyped_storage().data_ptr()
        separate[key] = on_host.clone() if storage in storages else on_host
        storages.add(storage)
    return safetensors.torch.save(separate)
