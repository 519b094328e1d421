"""What runs need from outside their settings: data, weights to start from, and users' code."""

import hashlib
from collections.abc import Mapping, Set
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from blacksmith.common.catalogue import NORMS
from blacksmith.common.errors import InputError
from blacksmith.common.settings import identity
from blacksmith.common.settings.blocks import too_large
from blacksmith.common.settings.merging import merge
from blacksmith.common.storage.description import Description
from blacksmith.common.storage.record import DataShape
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.trainable.data.batches import Extra, on_device
from blacksmith.trainable.data.extra import NO_PATH, ExtraImages, check_path, lacks_path, read_extra
from blacksmith.trainable.data.loading import load_source
from blacksmith.trainable.data.settings import DataSettings
from blacksmith.trainable.data.source import Labelled, Source, split_sizes
from blacksmith.trainable.methods.registry import is_built_in, method_class
from blacksmith.trainable.methods.trades import Trades
from blacksmith.trainable.models.building import (
    build_network,
    checked_network,
    statistics_in_checkpoint,
)
from blacksmith.trainable.models.catalogue import built_in_model
from blacksmith.trainable.models.checkpoints import State
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.models.normalization import (
    are_close,
    published_normalization,
    statistics_of_weights,
)
from blacksmith.trainable.models.pretrained import (
    adapted,
    fetch_weights,
    first_blocks,
    weights_file,
)
from blacksmith.trainable.models.settings import ModelSettings, Normalization
from blacksmith.trainable.run.majority import is_imbalanced
from blacksmith.trainable.run.overlap import check_extra_unseen, check_unseen
from blacksmith.trainable.run.parent import Parent, ancestors_of, read_parent
from blacksmith.trainable.run.settings import RunSettings, parse_settings
from blacksmith.trainable.run.trainer import rehearse
from blacksmith.trainable.runtime.randomness import CPU, seeded_globally
from blacksmith.trainable.training.layer_decay import number_layers
from blacksmith.trainable.user_code.own_code import OwnCode


@dataclass(frozen=True)
class RunSpec:
    """Validated settings, with the id that they and the content of their files give."""

    settings: RunSettings
    contents: dict[str, str]
    model_code: dict[str, Any] | None = None  # this and `parent` are as in Description
    parent: str | None = None
    # The base ids of those stored runs of earlier releases that today's rules would judge alike.
    kept_ids: Set[str] = frozenset()

    @property
    def base_id(self) -> str:
        """The hash of the settings and the files alone, which was the id up to release 0.2."""
        return identity.run_id(self.settings, self.contents)

    @property
    def id(self) -> str:
        base_id = self.base_id
        return base_id if base_id in self.kept_ids else identity.revised(base_id)

    def with_seed(self, seed: int) -> "RunSpec":
        return replace(self, settings=self.settings.model_copy(update={"seed": seed}))

    def describe_in(self, folder: RunFolder) -> None:
        description = Description(
            run_id=self.id,
            settings=self.settings.model_dump(mode="json"),
            contents=self.contents,
            model_code=self.model_code,
            parent=self.parent,
            revision=None if self.base_id in self.kept_ids else identity.REVISION,
        )
        folder.describe(description)


class Assets:
    """A cache. The driver fills it and workers share it, so they open none of the user's files."""

    def __init__(self) -> None:
        self.code = OwnCode()
        self.kept_ids: set[str] = set()  # as in RunSpec, once a launch has reviewed its folder
        self._sources: dict[str, Source] = {}
        self._extras: dict[str, ExtraImages] = {}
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
        if settings.data.download is None:
            source = self.source(settings.data)
            if not len(source.train.labels):
                raise InputError("data: there is only a test split, and no training split")
            source.check(settings.data, settings.seed)
            if source.content:
                contents["data.path"] = source.content
            if division := source.division_of(settings.data):
                contents[identity.DATA_DIVISION] = division
            if is_imbalanced(source.majority, source.shape.classes):
                # Release 0.1 selected a constant classifier on such data, so its runs are others.
                contents["data.majority"] = identity.digest(round(source.majority, 4))
        if settings.data.mixed_in and settings.data.mixed_in.path:
            contents[identity.EXTRA_DATA] = self.extra_images(settings.data).content
        if isinstance(settings.model.pretrained, str):
            contents["model.pretrained"] = self._weights_digest(settings.model)
        method = settings.method
        if not is_built_in(definition := method_class(method)):
            contents["method.file"] = self.code.take_up(
                "method", method.name, method.file, definition
            )
        if settings.precision == "fp16" and issubclass(definition, Trades):
            contents[identity.FP16_ATTACK] = "mean"
        of_model, model_code = self.identify_model(settings.model)
        parent = None
        if settings.init is not None:
            contents["init"] = self._parent(settings.init).digest
            parent = self._parent(settings.init).name
        check_radius(settings.norm, settings.epsilon, self.shape(settings.data))
        self._check_network(settings)
        self.check_parents(settings)
        return RunSpec(settings, contents | of_model, model_code, parent, self.kept_ids)

    def identify_model(self, model: ModelSettings) -> tuple[dict[str, str], dict[str, Any] | None]:
        """Return what a user's own model adds to a run's contents, and the code of its file."""
        if model.own is None:
            return {}, None
        contents = {
            identity.MODEL_CODE: self.code.take_up("model", model.name, model.file, model.own)
        }
        # In each run's folder, so that the folder alone is enough to load its model.
        return contents, asdict(self.code.bundles[model.file]) if model.file else None

    def fetch(self, settings: RunSettings) -> None:
        """Download whatever the run needs, and check that it fits."""
        check_path(settings.data)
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
        key = identity.digest([settings.init, settings.data.model_dump(), seed])
        if key in self._checked:
            return
        ancestors, is_whole = ancestors_of(self._parent(settings.init))
        compared = [check_unseen(settings, ancestor, self.source) for ancestor in ancestors]
        compared += [
            check_extra_unseen(settings, ancestor, self.source, self.extra_images)
            for ancestor in ancestors
            if identity.EXTRA_DATA in ancestor.contents
        ]
        if not (is_whole and all(compared)):
            self._uncompared.add(settings.init)
        self._checked.add(key)

    def published_digest(self, settings: RunSettings) -> str | None:
        """Return the digest of what `pretrained: true` gives. Only its name is in a run's id."""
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
        """Say what the data holds and how it was read, once it has been downloaded."""
        source = self._sources.get(_source_key(data))
        if source is None:
            return []
        lines = source.summary(data)
        if data.mixed_in and data.mixed_in.path:
            count = len(self.extra_images(data).marks)
            lines.append(f"{data.mixed_in.path} has {count} extra training images")
        return lines

    def warnings(self, settings: RunSettings) -> list[str]:
        """Return what the user should know before a run with these settings."""
        warnings = list(method_class(settings.method).warnings(settings.training))
        if lacks_path(settings.data):
            warnings.append(NO_PATH)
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

    def extra_images(self, data: DataSettings) -> ExtraImages:
        """Read `data.extra`. Published data is downloaded first, for its classes' names."""
        assert data.extra is not None
        key = identity.digest([_source_key(data), data.extra.model_dump(exclude={"share"})])
        if key not in self._extras:
            self._extras[key] = read_extra(data.extra, self.source(data).shape)
        return self._extras[key]

    def extra_of(self, settings: RunSettings, validation: Labelled) -> Extra | None:
        """Return what a run with these validation images mixes into its batches."""
        if (extra := settings.data.mixed_in) is None:
            return None
        images = self.extra_images(settings.data)
        barred = images.held_out_rows(self.source(settings.data), validation)
        return Extra(images.split, barred, extra.per_batch(settings.batch_size))

    def initial_network(self, settings: RunSettings) -> Network:
        source = self.source(settings.data)
        with seeded_globally(settings.seed, "network"):
            network = build_network(settings.model, source.shape, statistics_of(source))
        if settings.init:
            self._parent(settings.init).give_to(network, settings.model, source.shape)
        elif settings.model.pretrained:
            state = self._adapted(settings.model, network.body)
            network.body.load_state_dict(state, strict=False)
        return network

    def sizes(self, data: DataSettings) -> tuple[int, int, int]:
        """Count the training, validation and test images, without any download."""
        if (download := data.download) is None:
            return self.source(data).sizes(data)
        return split_sizes(data, download.train_images, download.test_images)

    def shape(self, data: DataSettings) -> DataShape:
        """Return the classes and the images' shape, without any download."""
        if (download := data.download) is None:
            return self.source(data).shape
        names = list(map(str, range(download.classes)))
        side = data.image_size or download.side
        return DataShape(class_names=names, channels=download.channels, side=side)

    def _with_statistics_of_weights(self, settings: RunSettings) -> RunSettings:
        """Give pretrained weights their own normalisation, unless the user has stated another."""
        model = settings.model
        wants_own = model.normalize == "pretrained" or "normalize" not in model.model_fields_set
        if not (model.pretrained and wants_own) or settings.init:
            return settings
        shape = self.shape(settings.data)
        key = identity.digest([_weights_key(model), shape.channels])
        if key not in self._own_statistics:
            stored = next(iter(statistics_in_checkpoint(model, shape).values()), None)
            self._own_statistics[key] = stored or statistics_of_weights(model, shape.channels)
        if (own := self._own_statistics[key]) is None:
            return settings
        by_name = published_normalization(model, shape.channels)
        normalize = "pretrained" if by_name and are_close(own, by_name) else own
        model = model.model_copy(update={"normalize": normalize})
        return settings.model_copy(update={"model": model})

    def _check_key(self, settings: RunSettings, what: Any) -> str:
        # A large ViT takes seconds to build, so a check that has passed is not made again.
        return identity.digest(
            [settings.model.model_dump(), self.shape(settings.data).model_dump(), what]
        )

    def _check_network(self, settings: RunSettings) -> None:
        method = method_class(settings.method)
        model = settings.model
        # The tests train every built-in pair. A user's method runs only in its own runs.
        needs_rehearsal = is_built_in(method) and bool(model.own or not built_in_model(model.name))
        check = method.check_network
        what = settings.method.name if needs_rehearsal else [check.__module__, check.__qualname__]
        optimizers = filter(None, (settings.optimizer, settings.natural_optimizer))
        has_decay = any(optimizer.layer_decay for optimizer in optimizers)
        key = self._check_key(settings, [what, settings.init, has_decay])
        if key in self._checked:
            return
        shape = self.shape(settings.data)
        network = checked_network(model, shape)
        check(network, model.name)
        if has_decay:
            number_layers(network.body, model.name)
        if settings.init:
            self._parent(settings.init).give_to(network, model, shape)
        elif isinstance(model.pretrained, str):
            self._adapted(model, network.body)
        if needs_rehearsal:
            rehearse(settings, network, shape)
        self._checked.add(key)

    def _adapted(self, model: ModelSettings, body: nn.Module) -> State:
        return adapted(first_blocks(self._published(model, body), model), body)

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


def check_radius(norm: str, epsilon: float, shape: DataShape) -> None:
    """Refuse a radius within which every image lies."""
    if epsilon >= (shape.channels * shape.side**2) ** (1 / NORMS[norm].order):
        raise InputError(f"epsilon = {epsilon:g}: {too_large(epsilon)}")


def _weights_key(model: ModelSettings) -> str:
    return identity.digest([model.name, model.pretrained, model.checkpoint_key])


def _source_key(data: DataSettings) -> str:
    return identity.digest(data.origin)


def statistics_of(source: Source) -> Normalization:
    """Return the mean and the deviation of a data set's training images."""
    return Normalization(mean=source.mean, std=source.std)
