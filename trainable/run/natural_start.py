"""`natural_epochs`: ordinary training before a run's own, stored once for runs that share it."""

import safetensors.torch

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import run_id
from blacksmith.common.storage.run_folder import RunFolder, read_start, start_file_name
from blacksmith.common.storage.store import Store
from blacksmith.trainable.data.batches import Batches
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.models.saved import packed
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.hardware import Hardware


def give_natural_start(
    network: Network,
    settings: RunSettings,
    folder: RunFolder,
    batches: Batches,
    classes: int,
    hardware: Hardware,
    pretrained_digest: str | None,
) -> None:
    """Turn the run's initial network into the one that its natural epochs leave."""
    natural = natural_settings(settings, hardware)
    contents = folder.description().contents
    if pretrained_digest is not None:
        contents["model.pretrained"] = pretrained_digest
    name = run_id(natural, {key: contents[key] for key in contents if key != "method.file"})
    weights = _stored(folder.starts, name)
    if weights is None:
        trainer = Trainer(natural, network, batches, classes, hardware)
        for epoch in range(natural.epochs):
            trainer.train_epoch(epoch)
        if not trainer.is_finite():
            raise InputError("the natural epochs diverged. Lower natural_optimizer.lr")
        weights = packed(network.state_dict())
        folder.check_fence()
        folder.starts.write(start_file_name(name, weights), weights)
    network.load_state_dict(safetensors.torch.load(weights))


def natural_settings(settings: RunSettings, hardware: Hardware) -> RunSettings:
    """Return all that the start depends on, which leaves out the method, ε and the schedule."""
    shared = ("data", "seed", "batch_size", "grad_clip")
    return RunSettings.model_validate(
        settings.model_dump(mode="json", include=set(shared))
        | {
            "model": settings.model,
            "method": "natural",
            "epsilon": "1/255",  # nothing attacks these epochs, but every run has a radius
            "epochs": settings.natural_epochs,
            "optimizer": (settings.natural_optimizer or settings.optimizer).model_dump(),
            "precision": hardware.precision,
        }
    )


def _stored(starts: Store, name: str) -> bytes | None:
    for file in starts.names():
        if file.startswith(f"{name}-") and (weights := read_start(starts, file)):
            return weights
    return None
