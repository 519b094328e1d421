"""What runs need from outside their settings: data and pretrained weights, each fetched once."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainable.data.batches import on_device
from trainable.data.loading import SPLIT_KEYS, load_source
from trainable.data.settings import DataSettings
from trainable.data.source import Source
from trainable.methods.registry import method_class
from trainable.models.building import build_network, checked_network
from trainable.models.network import Network
from trainable.models.pretrained import adapted, fetch_weights, weights_file
from trainable.settings.identity import digest, run_id
from trainable.settings.run import RunSettings
from trainable.storage.record import DataShape
from trainable.storage.run_folder import RunFolder
from trainable.training.randomness import CPU, seeded_globally


@dataclass(frozen=True)
class RunSpec:
    """Validated settings, with the id that they and the content of their files give."""

    settings: RunSettings
    contents: dict[str, str]

    @property
    def id(self) -> str:
        return run_id(self.settings, self.contents)

    def describe_in(self, folder: RunFolder) -> None:
        folder.describe(self.id, self.settings.model_dump(mode="json"), self.contents)


class Assets:
    """A cache. The driver fills it and workers share it, so they open none of the user's files."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._weights: dict[str, dict[str, np.ndarray]] = {}
        self._file_digests: dict[str, str] = {}
        self._checked: set[str] = set()

    def identify(self, settings: RunSettings) -> RunSpec:
        """Check all that can be checked without a download, and give the run its id."""
        contents = {}
        if settings.data.published_shape is None:
            source = self.source(settings.data)
            source.sizes(settings.data)
            if source.content:
                contents["data.path"] = source.content
        if isinstance(settings.model.pretrained, str):
            contents["model.pretrained"] = self._weights_digest(settings)
        self._check_network(settings)
        return RunSpec(settings, contents)

    def fetch(self, settings: RunSettings) -> None:
        """Download whatever the run needs."""
        self.source(settings.data).sizes(settings.data)
        if settings.model.pretrained:
            self._pretrained(settings)

    def source(self, data: DataSettings) -> Source:
        key = digest(data.model_dump(exclude=SPLIT_KEYS))
        if key not in self._sources:
            self._sources[key] = load_source(data)
        return self._sources[key]

    def initial_network(self, settings: RunSettings) -> Network:
        source = self.source(settings.data)
        with seeded_globally(settings.seed, "network"):
            network = build_network(settings.model, source.shape, source.mean, source.std)
        if settings.model.pretrained:
            weights = self._pretrained(settings)
            state = {key: on_device(value, CPU) for key, value in weights.items()}
            network.body.load_state_dict(state, strict=False)
        return network

    def _shape(self, data: DataSettings) -> DataShape:
        if data.published_shape is None:
            return self.source(data).shape
        classes, channels, side = data.published_shape
        names = list(map(str, range(classes)))
        return DataShape(class_names=names, channels=channels, side=data.image_size or side)

    def _network_key(self, settings: RunSettings, *more: Any) -> str:
        return digest([settings.model.model_dump(), self._shape(settings.data).model_dump(), *more])

    def _check_network(self, settings: RunSettings) -> None:
        method = method_class(settings.method)
        # Methods that share a check share its result, since a large ViT takes seconds to build.
        key = self._network_key(settings, method.check_network.__qualname__)
        if key not in self._checked:
            network = checked_network(settings.model, self._shape(settings.data))
            method.check_network(network, settings.model.name)
            self._checked.add(key)

    def _pretrained(self, settings: RunSettings) -> dict[str, np.ndarray]:
        key = self._network_key(settings)
        if key not in self._weights:
            body = checked_network(settings.model, self._shape(settings.data)).body
            with seeded_globally(0):
                state = adapted(fetch_weights(settings.model), body)
            self._weights[key] = {name: value.numpy() for name, value in state.items()}
        return self._weights[key]

    def _weights_digest(self, settings: RunSettings) -> str:
        key = str(settings.model.pretrained)
        if key not in self._file_digests:
            with weights_file(settings.model).open("rb") as file:
                self._file_digests[key] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        return self._file_digests[key]
