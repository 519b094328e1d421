"""What runs need from outside their settings: data, weights to start from, and users' code."""

import hashlib
import math
from collections.abc import Mapping, Set
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from torch import nn

from trainable.data.batches import on_device
from trainable.data.loading import SPLIT_KEYS, load_source
from trainable.data.settings import PUBLISHED_COUNTS, DataSettings
from trainable.data.source import Source, split_sizes
from trainable.errors import InputError
from trainable.methods.registry import is_built_in, method_class
from trainable.methods.trades import Trades
from trainable.models.building import build_network, checked_network
from trainable.models.catalogue import built_in_model
from trainable.models.checkpoints import State
from trainable.models.network import Network
from trainable.models.normalization import (
    are_close,
    published_normalization,
    statistics_of_weights,
    stored_statistics,
)
from trainable.models.pretrained import adapted, fetch_weights, weights_file
from trainable.models.settings import ModelSettings, Normalization
from trainable.run.majority import is_imbalanced
from trainable.run.overlap import check_unseen
from trainable.run.parent import Parent, read_parent
from trainable.run.rehearsal import rehearse
from trainable.run.settings import RunSettings, parse_settings
from trainable.runtime.randomness import CPU, seeded_globally
from trainable.settings.blocks import too_large
from trainable.settings.identity import (
    DATA_DIVISION,
    FP16_ATTACK,
    MODEL_CODE,
    REVISION,
    digest,
    revised,
    run_id,
)
from trainable.settings.merging import merge
from trainable.storage.record import DataShape
from trainable.storage.run_folder import RunFolder
from trainable.user_code.own_code import OwnCode


@dataclass(frozen=True)
class RunSpec:
    """Validated settings, with the id that they and the content of their files give."""

    settings: RunSettings
    contents: dict[str, str]
    origins: dict[str, Any] = field(default_factory=dict)  # as `RunFolder.describe` takes them
    # The base ids of those stored runs of earlier releases that today's rules would judge alike.
    kept_ids: Set[str] = frozenset()

    @property
    def base_id(self) -> str:
        """Of the settings and the files alone. Up to release 0.2, this was the run's id."""
        return run_id(self.settings, self.contents)

    @property
    def id(self) -> str:
        base_id = self.base_id
        return base_id if base_id in self.kept_ids else revised(base_id)

    def with_seed(self, seed: int) -> "RunSpec":
        return replace(self, settings=self.settings.model_copy(update={"seed": seed}))

    def describe_in(self, folder: RunFolder) -> None:
        origins = self.origins | ({} if self.base_id in self.kept_ids else {"revision": REVISION})
        folder.describe(self.id, self.settings.model_dump(mode="json"), self.contents, **origins)


class Assets:
    """A cache. The driver fills it and workers share it, so they open none of the user's files."""

    def __init__(self) -> None:
        self.code = OwnCode()
        self.kept_ids: set[str] = set()  # as in RunSpec, once a launch has reviewed its folder
        self._sources: dict[str, Source] = {}
        self._weights: dict[str, dict[str, np.ndarray]] = {}
        self._file_digests: dict[str, str] = {}
        self._parents: dict[str, Parent] = {}
        self._own_statistics: dict[str, Normalization | None] = {}
        self._checked: set[str] = set()
        self._uncompared: set[str] = set()  # parents whose training images are not to be had

    def parse(self, given: Mapping[str, Any]) -> RunSettings:
        """Validate settings, with the user's files as this object first read them."""
        layer = merge(given)
        if isinstance(layer.get("init"), str) and "model" not in layer:
            parent = self._parent(layer["init"])
            parent.admit_code(self.code, layer["init"])
            layer["model"] = parent.model
        return self._with_statistics_of_weights(parse_settings(layer, self.code))

    def identify(self, settings: RunSettings) -> RunSpec:
        """Check all that can be checked without a download, and give the run its id."""
        contents = {}
        if settings.data.published_shape is None:
            source = self.source(settings.data)
            if not len(source.train.labels):
                raise InputError("data: there is only a test split, and no training split")
            source.check(settings.data, settings.seed)
            if source.content:
                contents["data.path"] = source.content
            if division := source.division_of(settings.data):
                contents[DATA_DIVISION] = division
            if is_imbalanced(source.majority, source.shape.classes):
                # Release 0.1 selected a constant classifier on such data, so its runs are others.
                contents["data.majority"] = digest(round(source.majority, 4))
        if isinstance(settings.model.pretrained, str):
            contents["model.pretrained"] = self._weights_digest(settings.model)
        method = settings.method
        if not is_built_in(definition := method_class(method)):
            contents["method.file"] = self.code.take_up(
                "method", method.name, method.file, definition
            )
        if settings.precision == "fp16" and issubclass(definition, Trades):
            contents[FP16_ATTACK] = "mean"
        of_model, origins = self.identify_model(settings.model)
        if settings.init is not None:
            contents["init"] = self._parent(settings.init).digest
            origins["parent"] = self._parent(settings.init).name
        check_radius(settings.epsilon, self.shape(settings.data))
        self._check_network(settings)
        self.check_parents(settings)
        return RunSpec(settings, contents | of_model, origins, self.kept_ids)

    def identify_model(self, model: ModelSettings) -> tuple[dict[str, str], dict[str, Any]]:
        """What a user's own model adds to a run's contents, and to its origins."""
        if model.own is None:
            return {}, {}
        contents = {MODEL_CODE: self.code.take_up("model", model.name, model.file, model.own)}
        # In each run's folder, so that the folder alone is enough to load its model.
        return contents, {"model_code": asdict(self.code.bundles[model.file])} if model.file else {}

    def fetch(self, settings: RunSettings) -> None:
        """Download whatever the run needs, and check that it fits."""
        self.source(settings.data).check(settings.data, settings.seed)
        self.check_parents(settings)
        key = self._check_key(settings, "weights")
        if settings.model.pretrained and not settings.init and key not in self._checked:
            self.initial_network(settings)
            self._checked.add(key)

    def check_parents(self, settings: RunSettings) -> None:
        """Refuse images that are held out here, and that an ancestor was trained on."""
        if settings.init is None or _source_key(settings.data) not in self._sources:
            return
        seed = settings.seed if settings.data.val_split == "seeded" else 0
        key = digest([settings.init, settings.data.model_dump(), seed])
        if key in self._checked:
            return
        ancestors = {settings.init: self._parent(settings.init).description}
        while (location := [*ancestors.values()][-1]["settings"].get("init")) not in ancestors:
            if location is None:
                break
            try:
                ancestors[location] = read_parent(location).description
            except InputError:
                self._uncompared.add(settings.init)
                break
        for ancestor in ancestors.values():
            if not check_unseen(settings, ancestor, self.source):
                self._uncompared.add(settings.init)
        self._checked.add(key)

    def published_digest(self, settings: RunSettings) -> str | None:
        """Of the weights that `pretrained: true` gives. Only their name is in a run's id."""
        if settings.model.pretrained is not True or settings.init:
            return None
        key = _weights_key(settings.model)
        if key not in self._weights:
            self.initial_network(settings)
        if key not in self._file_digests:
            whole = hashlib.sha256()
            for name, value in sorted(self._weights[key].items()):
                whole.update(name.encode() + value.tobytes())
            self._file_digests[key] = whole.hexdigest()[:16]
        return self._file_digests[key]

    def data_summary(self, data: DataSettings) -> list[str]:
        """What the data holds and how it was read. Nothing, until it has been downloaded."""
        source = self._sources.get(_source_key(data))
        return [] if source is None else source.summary(data)

    def warnings(self, settings: RunSettings) -> list[str]:
        """What the user should know before a run with these settings."""
        warnings = list(method_class(settings.method).warnings(settings.training))
        source = self._sources.get(_source_key(settings.data))
        if source is not None and settings.init:
            parent = self._parent(settings.init)
            if parent.class_names != source.shape.class_names:
                warnings.append(f"init: {parent.name} has other classes, so the head starts afresh")
            if settings.init in self._uncompared:
                warnings.append(
                    f"init: the data behind {parent.name} is gone or has changed, so it could not "
                    "be compared with this run's validation and test images"
                )
        return warnings

    def source(self, data: DataSettings) -> Source:
        key = _source_key(data)
        if key not in self._sources:
            self._sources[key] = load_source(data)
        return self._sources[key]

    def initial_network(self, settings: RunSettings) -> Network:
        source = self.source(settings.data)
        with seeded_globally(settings.seed, "network"):
            network = build_network(settings.model, source.shape, _statistics(source))
        if settings.init:
            self._parent(settings.init).give_to(network, settings.model, source.shape)
        elif settings.model.pretrained:
            state = adapted(self._published(settings.model, network.body), network.body)
            network.body.load_state_dict(state, strict=False)
        return network

    def sizes(self, data: DataSettings) -> tuple[int, int, int]:
        """The training, validation and test images, without any download."""
        if data.published_shape is None:
            return self.source(data).sizes(data)
        return split_sizes(data, *PUBLISHED_COUNTS[data.name])

    def shape(self, data: DataSettings) -> DataShape:
        """The classes and the images' shape, without any download."""
        if data.published_shape is None:
            return self.source(data).shape
        classes, channels, side = data.published_shape
        names = list(map(str, range(classes)))
        return DataShape(class_names=names, channels=channels, side=data.image_size or side)

    def _with_statistics_of_weights(self, settings: RunSettings) -> RunSettings:
        """Pretrained weights get their own normalisation, unless the user has stated another."""
        model = settings.model
        wants_own = model.normalize == "pretrained" or "normalize" not in model.model_fields_set
        if not (model.pretrained and wants_own) or settings.init:
            return settings
        shape = self.shape(settings.data)
        key = digest([_weights_key(model), shape.channels])
        if key not in self._own_statistics:
            stored = {}
            if isinstance(model.pretrained, str):
                plain = checked_network(model.model_copy(update={"normalize": False}), shape)
                stored = stored_statistics(model, plain.body, shape.channels)
            self._own_statistics[key] = next(iter(stored.values()), None) or statistics_of_weights(
                model, shape.channels
            )
        if (own := self._own_statistics[key]) is None:
            return settings
        by_name = published_normalization(model, shape.channels)
        normalize = "pretrained" if by_name and are_close(own, by_name) else own
        model = model.model_copy(update={"normalize": normalize})
        return settings.model_copy(update={"model": model})

    def _check_key(self, settings: RunSettings, what: Any) -> str:
        """A large ViT takes seconds to build, so a check that has passed is not made again."""
        return digest([settings.model.model_dump(), self.shape(settings.data).model_dump(), what])

    def _check_network(self, settings: RunSettings) -> None:
        method = method_class(settings.method)
        model = settings.model
        # The tests train every built-in pair. A user's method runs only in its own runs.
        needs_rehearsal = is_built_in(method) and bool(model.own or not built_in_model(model.name))
        check = method.check_network
        what = settings.method.name if needs_rehearsal else [check.__module__, check.__qualname__]
        key = self._check_key(settings, [what, settings.init])
        if key in self._checked:
            return
        shape = self.shape(settings.data)
        network = checked_network(model, shape)
        check(network, model.name)
        if settings.init:
            self._parent(settings.init).give_to(network, model, shape)
        elif isinstance(model.pretrained, str):
            adapted(self._published(model, network.body), network.body)
        if needs_rehearsal:
            rehearse(settings, network, shape)
        self._checked.add(key)

    def _published(self, model: ModelSettings, body: nn.Module) -> State:
        key = _weights_key(model)
        if key not in self._weights:
            with seeded_globally(0):
                state = fetch_weights(model, body)
            self._weights[key] = {
                name: value.detach().float().numpy() for name, value in state.items()
            }
        return {name: on_device(value, CPU) for name, value in self._weights[key].items()}

    def _weights_digest(self, model: ModelSettings) -> str:
        key = str(model.pretrained)
        if key not in self._file_digests:
            with weights_file(model).open("rb") as file:
                self._file_digests[key] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        return self._file_digests[key]

    def _parent(self, location: str) -> Parent:
        if location not in self._parents:
            self._parents[location] = read_parent(location)
        return self._parents[location]


def check_radius(epsilon: float, shape: DataShape) -> None:
    """Refuse an L2 radius within which every image lies."""
    if epsilon >= shape.side * math.sqrt(shape.channels):
        raise InputError(f"epsilon = {epsilon:g}: {too_large(epsilon)}")


def _weights_key(model: ModelSettings) -> str:
    return digest([model.name, model.pretrained, model.checkpoint_key])


def _source_key(data: DataSettings) -> str:
    return digest(data.model_dump(exclude=SPLIT_KEYS))


def _statistics(source: Source) -> Normalization:
    return Normalization(mean=source.mean, std=source.std)
