"""`init`: the weights of an earlier run, or of an exported model, that a run goes on from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError

from blacksmith.common.errors import Damaged, InputError
from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.description import Description
from blacksmith.common.storage.record import DataShape
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.common.words import redacted
from blacksmith.trainable.models.building import build_network
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.models.normalization import normalization_of
from blacksmith.trainable.models.settings import ModelSettings
from blacksmith.trainable.runtime.randomness import seeded_globally
from blacksmith.trainable.user_code.bundle import CodeBundle
from blacksmith.trainable.user_code.own_code import OwnCode

EXPORTED_PROGRAM = "model.pt"
EXPORTED_WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Parent:
    """What a run starts from."""

    name: str  # for tables
    digest: str
    model: dict[str, Any]  # its `model` block
    class_names: list[str]
    weights: dict[str, np.ndarray]  # with its normalisation
    description: Description

    def admit_code(self, code: OwnCode, location: str) -> None:
        """Let a run take the parent's own model, if the user has named or trusted its code."""
        file = self.model.get("file")
        if file is None or file in code.bundles:
            return
        is_there = Path(file).is_file()
        bundle = CodeBundle.read(file) if is_there else CodeBundle.of_model(self.description)
        if is_there and not code.trust.covers(bundle.content):
            raise InputError(
                f"init: the parent's model is defined in {file}, which you have not named as it "
                f"is now. To run it, add model.file={file} and model.name={self.model['name']}"
            )
        code.trust.require(bundle.content, f"its copy of {bundle.main}", location)
        code.bundles[file] = bundle

    def give_to(self, network: Network, model: ModelSettings, shape: DataShape) -> None:
        """Load every weight, but for the head if the classes are others."""
        fresh = set() if shape.class_names == self.class_names else _head_of(network, model, shape)
        self._check_fit(network, model, fresh)
        kept = {key: torch.tensor(value) for key, value in self.weights.items() if key not in fresh}
        network.load_state_dict(kept, strict=False)
        if model.normalize is not True:
            self._check_normalization(model, shape)

    def _check_fit(self, network: Network, model: ModelSettings, fresh: set[str]) -> None:
        ours = {key: tuple(value.shape) for key, value in network.state_dict().items()}
        theirs = {key: value.shape for key, value in self.weights.items()}
        for key in ours | theirs:
            if key not in fresh and ours.get(key) != theirs.get(key):
                raise InputError(
                    f"init: the weights of {self.model['name']} in {self.name} do not fit "
                    f"{model.name} on this data. '{key.removeprefix('body.')}' is "
                    f"{theirs.get(key, 'absent')} there, and {ours.get(key, 'absent')} here"
                )

    def _check_normalization(self, model: ModelSettings, shape: DataShape) -> None:
        stated = normalization_of(model, shape.channels, None)
        for key in ("mean", "std"):
            if not np.allclose(getattr(stated, key), self.weights[key].flatten()):
                raise InputError(
                    f"model.normalize: {self.name} was trained with another normalisation. Leave "
                    "this setting out, and the run keeps its parent's"
                )


def read_parent(location: str) -> Parent:
    """Read a run's folder, or what `export` has written, as the parent of another run."""
    if redacted(location) != location:
        raise InputError("init: a run stores this setting, so give credentials in the environment")
    store = Store.at(location)
    path = PurePosixPath(store.path)
    if path.name in (EXPORTED_PROGRAM, EXPORTED_WEIGHTS):
        store = Store(store.filesystem, str(path.parent), store.scheme)
    try:
        return _read(RunFolder(store))
    except (InputError, Damaged, SafetensorError) as error:
        raise InputError(f"init: {error}") from None


def ancestors_of(parent: Parent) -> tuple[list[Description], bool]:
    """Return the parent's run and those that it went on from, and whether all could be read."""
    ancestors = [parent.description]
    while location := ancestors[-1].settings.get("init"):
        try:
            ancestor = read_parent(location).description
        except InputError:
            return ancestors, False
        if ancestor in ancestors:
            break
        ancestors.append(ancestor)
    return ancestors, True


def _read(folder: RunFolder) -> Parent:
    description = folder.read_description().content
    if description is None:
        raise InputError(
            f"{folder.store} is not the folder of a run or of an exported model. In a sweep, a "
            "run is in runs/ID. For a checkpoint from elsewhere, use model.pretrained"
        )
    exported = description.model_extra or {}
    if "class_names" in exported and folder.store.exists(EXPORTED_WEIGHTS):
        content = folder.store.read(EXPORTED_WEIGHTS)
        class_names = exported["class_names"]
        epoch = exported["weights"]["epoch"]
    else:
        record = folder.record()
        if not record.is_final or record.selected_weights is None or record.shape is None:
            raise InputError(f"{folder.store} has no final weights: the run is {record.outcome}")
        if record.program:
            raise InputError(f"{folder.store} holds a traced model, which cannot be trained")
        content = folder.load(record.selected_weights.file)
        class_names = record.shape.class_names
        epoch = record.selected_weights.epoch
    name = f"{description.method} {description.run_id[:8]}"
    own_weights = {"pretrained": False, "checkpoint_key": None, "normalize": True}
    return Parent(
        name=name if epoch < 0 else f"{name} epoch {epoch}",
        digest=digest([hashlib.sha256(content).hexdigest(), class_names]),
        model=description.settings["model"] | own_weights,
        class_names=class_names,
        weights=safetensors.numpy.load(content),
        description=description,
    )


def _head_of(network: Network, model: ModelSettings, shape: DataShape) -> set[str]:
    """Return the weights whose shape follows the number of classes, or else the last layer's."""
    one_more = shape.model_copy(update={"class_names": [*shape.class_names, ""]})
    with seeded_globally(0):
        wider = build_network(model, one_more).state_dict()
    state = network.state_dict()
    head = {key for key in state if state[key].shape != wider[key].shape}
    last_layer = list(dict(network.named_parameters()))[-1].rpartition(".")[0]
    return head or {key for key in state if key.rpartition(".")[0] == last_layer}
