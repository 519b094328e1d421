"""What runs need from outside their settings: data, pretrained weights and users' methods."""

import hashlib
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainable.data.batches import on_device
from trainable.data.loading import SPLIT_KEYS, load_source
from trainable.data.settings import DataSettings
from trainable.data.source import Source
from trainable.methods import registry
from trainable.methods.base import Method, MethodSettings
from trainable.models.building import build_network, checked_network
from trainable.models.network import Network
from trainable.models.pretrained import State, adapted, fetch_weights, weights_file
from trainable.models.settings import ModelSettings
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

    def with_seed(self, seed: int) -> "RunSpec":
        return RunSpec(self.settings.model_copy(update={"seed": seed}), self.contents)

    def describe_in(self, folder: RunFolder) -> None:
        folder.describe(self.id, self.settings.model_dump(mode="json"), self.contents)


class Assets:
    """A cache. The driver fills it and workers share it, so they open none of the user's files."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._weights: dict[str, dict[str, np.ndarray]] = {}
        self._file_digests: dict[str, str] = {}
        self._method_files: dict[str, str] = {}
        self._checked: set[str] = set()
        self.script_methods: dict[str, type[Method]] = {}  # registered by the user's own program

    def identify(self, settings: RunSettings) -> RunSpec:
        """Check all that can be checked without a download, and give the run its id."""
        contents = {}
        if settings.data.published_shape is None:
            source = self.source(settings.data)
            source.sizes(settings.data)
            if source.content:
                contents["data.path"] = source.content
        if isinstance(settings.model.pretrained, str):
            contents["model.pretrained"] = self._weights_digest(settings.model)
        if (code := self._own_code(settings.method)) is not None:
            contents["method.file"] = digest(code)
        self._check_network(settings)
        return RunSpec(settings, contents)

    def fetch(self, settings: RunSettings) -> None:
        """Download whatever the run needs, and check that it fits."""
        self.source(settings.data).sizes(settings.data)
        if settings.model.pretrained and self._first_check(settings, "weights"):
            self.initial_network(settings)

    def install_methods(self) -> None:
        """Make the driver's own methods known in a worker."""
        registry.SHIPPED_FILES.update(self._method_files)
        registry.METHODS.update(self.script_methods)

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
            state = adapted(self._published(settings.model), network.body)
            network.body.load_state_dict(state, strict=False)
        return network

    def _shape(self, data: DataSettings) -> DataShape:
        if data.published_shape is None:
            return self.source(data).shape
        classes, channels, side = data.published_shape
        names = list(map(str, range(classes)))
        return DataShape(class_names=names, channels=channels, side=data.image_size or side)

    def _first_check(self, settings: RunSettings, what: Any) -> bool:
        """A large ViT takes seconds to build, so each check of a network is made once."""
        key = digest([settings.model.model_dump(), self._shape(settings.data).model_dump(), what])
        is_first = key not in self._checked
        self._checked.add(key)
        return is_first

    def _check_network(self, settings: RunSettings) -> None:
        check = registry.method_class(settings.method).check_network
        if self._first_check(settings, [check.__module__, check.__qualname__]):
            check(checked_network(settings.model, self._shape(settings.data)), settings.model.name)

    def _published(self, model: ModelSettings) -> State:
        key = model.name if model.pretrained is True else str(model.pretrained)
        if key not in self._weights:
            with seeded_globally(0):
                state = fetch_weights(model)
            self._weights[key] = {name: value.float().numpy() for name, value in state.items()}
        return {name: on_device(value, CPU) for name, value in self._weights[key].items()}

    def _weights_digest(self, model: ModelSettings) -> str:
        key = str(model.pretrained)
        if key not in self._file_digests:
            with weights_file(model).open("rb") as file:
                self._file_digests[key] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        return self._file_digests[key]

    def _own_code(self, settings: MethodSettings) -> str | None:
        """The source of a user's method, which this also keeps for the workers."""
        if settings.file is not None:
            return self._method_files.setdefault(settings.file, registry.file_text(settings.file))
        method = registry.method_class(settings)
        if registry.is_built_in(method):
            return None
        self.script_methods[settings.name] = method
        return "".join(
            _source_of(member)
            for kind in method.__mro__[: method.__mro__.index(Method)]
            if not registry.is_built_in(kind)
            for member in vars(kind).values()
            if inspect.isfunction(member)
        )


def _source_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # typed at a prompt, which keeps no source
        return function.__code__.co_code.hex()
